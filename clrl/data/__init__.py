"""Experience: the batch of a round, replay, stored rows and returns."""
