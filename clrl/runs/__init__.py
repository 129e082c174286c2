"""An experiment's config, the trainer, and the run folder."""
