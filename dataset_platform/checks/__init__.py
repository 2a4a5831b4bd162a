"""Judges rows and tables by a dataset's checks."""
