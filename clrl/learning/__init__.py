"""The learner, its optimizer and the hooks that methods attach to."""
