"""Column types and column names: the vocabulary that every other package shares.

Only `dtypes` and `value_text` import Polars, so that reading the config does not need it.
"""
