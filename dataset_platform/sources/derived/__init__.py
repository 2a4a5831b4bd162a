"""Derived datasets: those built from other datasets, their inputs.

Each type of source has a module with a `compute` function that fills a `DerivedResult`: `query`, `python`, `masked` and
`combine.statement`. `upstream_status` decides when to run, and whether incrementally. `loading` stores the result.
"""
