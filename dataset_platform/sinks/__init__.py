"""Sinks: keeps a copy of a dataset in a table of another database.

`push.py` runs one push and files its report. `transfer.py` is the database transaction inside it: it asks `planning.py`
what to send, reads those rows through `outgoing.py`, writes them through `table.py`, and records the new position in
`bookkeeping.py`. `target.py` and `problems.py` answer from the lake alone, so they import no database driver.
"""
