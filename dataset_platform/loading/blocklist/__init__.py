"""Keeps erased people out of a dataset: recording them, and skipping their rows in later deliveries."""
