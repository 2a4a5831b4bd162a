"""Finds the table in delimited text or a sheet that was made for people: with titles, totals or footnotes.

`body.py` weighs the evidence that a row differs from the table's body, and `totals.py` adds arithmetic. `header.py` and
`footer.py` skip and note what is certainly not data, and reject what is in doubt with the setting for its position.
"""
