"""Access to SQL databases: one engine for each kind of database.

An engine knows how to connect, encrypt, quote, read the catalog, classify errors and bulk load. SQL sources, sinks and
masking in place all go through it, and keep for themselves only what is particular to pulling, pushing or masking.
Start at `engine.py`. `duckdb_sandbox.py` stands apart: it runs users' SQL on the lake, and is no connection.
"""
