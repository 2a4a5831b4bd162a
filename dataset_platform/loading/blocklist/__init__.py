"""Keeps erased people out of a dataset: recording them, finding their rows in later deliveries, and lifting them."""
