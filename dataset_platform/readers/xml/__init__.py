"""XML. `reader.py` finds the records, and `elements.py` parses them."""
