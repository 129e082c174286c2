"""Models that make up states for rehearsal."""
