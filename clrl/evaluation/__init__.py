"""Retention, plasticity probes and metrics."""
