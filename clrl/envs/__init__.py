"""Building and stepping envs. Nothing here imports torch, so env workers start quickly."""
