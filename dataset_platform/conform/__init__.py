"""Turns a parsed file into typed, valid rows of its dataset. It writes nothing: `loading` stores what it yields.

Start at `file.py`, which runs these steps:

1. `mapping.py` maps each header to a column, and names new columns.
2. `prepare/` runs a column's cleansing steps.
3. A converter (`converter.py`) gives each column its type: `inference/` does type inference and casting for text,
   `document_column.py` for JSON and XML values, and `typed_column.py` casts values that have a type already.
4. `constraints.py` checks single values, and `row_errors.py` collects the invalid rows.

Schema evolution starts here, with new columns and nested fields (`nested.py`). `loading/schema_evolution.py` applies it
to the table.
"""
