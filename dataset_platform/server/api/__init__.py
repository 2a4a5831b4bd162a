"""The JSON routes: catalog, rows, downloads, uploads and monitoring. Their docstrings appear in /docs."""
