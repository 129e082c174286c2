"""One file for each agent, what they share, and the collector that steps the envs for them."""
