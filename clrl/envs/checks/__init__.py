"""Finding what is wrong with an env, before training and during it."""
