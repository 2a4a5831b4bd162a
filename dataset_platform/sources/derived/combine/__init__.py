"""Computes a source of type `combine`: it unions datasets and merges matching rows into records, in DuckDB.

`statement.compute` is the entry. `staging` prepares each input, `records` matches and merges the rows, and
`placeholders` and `shared_keys` keep unrelated rows from being merged.
"""
