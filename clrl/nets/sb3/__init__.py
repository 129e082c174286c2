"""How a standard network maps onto a stable-baselines3 policy. Nothing here imports that library."""
