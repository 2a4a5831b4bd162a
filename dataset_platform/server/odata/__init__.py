"""Each dataset as a read-only OData v4 service.

A request passes `routes` and `protocol`. `query` parses its options, with `operands` and `operators`, into Polars
expressions. `feed` reads a page with `table` and writes it with `json_rows`. `edm` maps columns to OData's types.
"""
