"""Keeps erased people out of a dataset, even if its source still delivers them.

An erasure stores salted hashes of the keys and values that it removed (`recording`, `conditions`, `hashing`). Each
later load drops the rows that have them (`filtering`).
"""
