"""Evaluates a dataset's data quality checks. The YAML of a check is in `config.models.checks`.

A load evaluates them in two places, both before its commit: `written_rows` tests the rows of each file, and `table`
tests the table as a whole. `rows`, `sql` and `freshness` implement the kinds of check. Nothing here writes to the lake.
"""
