"""Finds the table in delimited text or a sheet that was made for people: with titles, totals or footnotes.

A row is classified by how it differs from the table's body (`body.py`). `header.py` applies that above the body,
`footer.py` below it, and `totals.py` adds arithmetic. What is certainly not data is skipped and noted. What is in doubt
rejects the file, with the setting that decides it.
"""
