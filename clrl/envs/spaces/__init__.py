"""The one format in which an agent sees every task's observations and actions."""
