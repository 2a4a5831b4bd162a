"""Data cleansing: the steps of a column's `prepare`, which rewrite its text before it gets a type.

The steps are declared in `config/models/preparation.py`, and run in `steps.py`.
"""
