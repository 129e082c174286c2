"""What is to be learned: tasks, their sequence, and what the agent is told of it. Nothing here imports torch."""
