"""JSON and JSON Lines. `reader.py` is the entry. `codec.py` and `record_paths.py` also serve the API connectors."""
