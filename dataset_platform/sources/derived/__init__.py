"""Datasets that are built from other datasets."""
