"""Finds the table in delimited text or a sheet that was made for people: with a title, totals or footnotes.

What is clearly not data is skipped and noted. What is in doubt rejects the file, with the setting that decides it.
"""
