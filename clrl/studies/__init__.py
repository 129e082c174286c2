"""Studies: many runs from one file, and the statistics that compare them."""
