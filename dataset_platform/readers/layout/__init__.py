"""Finds the table in delimited text or a sheet that was made for people: with titles, totals or footnotes.

A row is data unless it differs from the table's body. What certainly differs is left out and noted. What is in doubt
rejects the file, and the row's position chooses the setting to offer.

- Evidence: `body.py` for shapes and empty cells, `labels.py` for texts that name columns, `totals.py` for sums.
- Positions: `header.py` above the body, `inner_rows.py` inside it, `footer.py` below it. `tables.py` divides a file.
"""
