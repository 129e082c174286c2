"""Methods that penalise change."""
