"""Pulls the tables and views of SQL databases.

`connector.py` builds the query. One module for each database maps its result's types to ours, and fetches the rows
without losing precision. Connecting, quoting and errors are the job of the engines in `db/`.
"""
