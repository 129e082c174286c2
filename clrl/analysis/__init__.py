"""Reading finished work: scales, metrics, statistics and diagnostics."""
