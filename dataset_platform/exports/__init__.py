"""Reading a table's rows for use outside the platform, and writing them in a file format.

`extract.py` selects the rows, for exports, sinks and the HTTP API alike. `export.py` turns an extract into bytes, with
one writer per format from `formats.py`, `sql.py` and `xlsx.py`.
"""
