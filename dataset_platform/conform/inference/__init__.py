"""Type inference and strict casting for columns of text.

`text_column.py` decides a column's type. It tries one `ValueParser` (`value_parser.py`) for each family of types:
numbers (`numbers.py`), dates and timestamps (`timestamps.py`), and booleans. `units.py` splits off
currencies and percent signs, and `evidence.py` settles ambiguous values.
"""
