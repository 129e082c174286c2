"""Labelled data sets as a source of tasks."""
