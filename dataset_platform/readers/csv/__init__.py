"""Delimited text. `reader.py` is the entry, and the general path. `fast_path.py` and `multi_file.py` are fast paths."""
