"""Masking in place: overwrites a database's own tables with masked values, after a backup, and rolls that back.

`run.py` has the entry points. `planning.py` validates a request and makes a job of it. `masking.py` and `rollback.py`
work through a table in chunks, over a `session.py` with the database. `jobs.py`, `chunks.py` and `reports.py` are what
the lake keeps. No message, report or log of this package may hold a value of a row.
"""
