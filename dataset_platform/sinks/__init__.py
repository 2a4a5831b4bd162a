"""Sends datasets to tables of other databases."""
