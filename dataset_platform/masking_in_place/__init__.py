"""Masks a source database's tables in place, and writes the originals back."""
