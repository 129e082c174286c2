"""Back ends that step many copies of a task at once."""
