"""Studies: many runs from one file, planned and handed to an executor."""
