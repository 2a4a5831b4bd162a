"""XML. `record_paths.py` finds the records, `reader.py` streams them, and `elements.py` parses them.

`shared_values.py` adds what their wrappers say about them.
"""
