"""Tasks, sequences and batched stepping. Nothing here imports torch, so env workers start quickly."""
