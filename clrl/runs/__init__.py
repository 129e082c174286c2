"""The trainer, the session that it drives, and the run folder."""
