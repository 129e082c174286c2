"""Continual-learning methods, one to a file."""
