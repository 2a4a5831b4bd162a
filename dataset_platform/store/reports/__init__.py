"""The report of each run, and the other files in a table's `_reports/` folder. None of them commits with the rows."""
