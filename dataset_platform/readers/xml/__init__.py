"""XML. `record_paths.py` finds the records, `reader.py` streams them, and `elements.py` parses them."""
