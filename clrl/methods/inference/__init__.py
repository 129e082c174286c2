"""Telling from observations alone which task the agent is in."""
