"""What all connectors to databases and APIs share. One request for a source's rows is a pull.

A connector gets `ExtractOptions`, and writes the rows to a `RowWriter`, which is a Parquet file. For an incremental
source, `increment` then drops the rows that an earlier pull brought, and works out the next cursor. The file is loaded
as `PulledRows`, and kept as the original.
"""
