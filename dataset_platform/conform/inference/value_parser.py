"""The interface through which type inference parses text, and the parser for booleans."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from dataset_platform.readers.type_hints import BOOLEAN_HINT, TypeHint
from dataset_platform.schema.types import BOOLEAN, ColumnType

TypeRequirements = dict[str, int]
"""What a column's values need from a type, such as `scale: 2`. Chunks combine by the maximum of each entry."""


class ValueParser(Protocol):
    """Parses text as one family of types, in two stages.

    `parse` gives the values in a normalized form that has lost nothing. `cast` turns those into a column type.
    """

    conventions: Sequence[str]
    """The competing ways to read the same text, such as `dmy` and `mdy`. The ledger stores these names."""

    def parse(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        """By convention, the normalized values. Null where the text does not follow that convention."""

    def parse_native(self, text: pl.Series) -> pl.Series:
        """The normalized form of values that had a type in their file, and so follow no locale."""

    def requirements(self, normalized: pl.Series, text: pl.Series) -> TypeRequirements: ...

    def narrowest_type(self, requirements: TypeRequirements) -> ColumnType | None:
        """The narrowest type that changes no value. None if the column has to stay text."""

    def cast(self, normalized: pl.Series, column_type: ColumnType) -> pl.Series:
        """Null where a value does not fit exactly."""

    def type_hint(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        requirements: TypeRequirements,
        *,
        are_native: bool,
    ) -> TypeHint | None:
        """A hint for values written like `text`. All conventions must read them alike, and they must fit the type."""


class BooleanParser:
    """Parses true and false in the languages of spreadsheets. Yes, no, 1 and 0 count only in a declared boolean."""

    conventions: Sequence[str] = ("words",)
    _PAIRS = "true/false vrai/faux wahr/falsch verdadero/falso vero/falso verdadeiro/falso waar/onwaar"
    _DECLARED_PAIRS = "yes/no y/n t/f 1/0 on/off oui/non ja/nein"

    def __init__(self, *, declared: bool) -> None:
        pairs = self._PAIRS.split()
        if declared:
            pairs += self._DECLARED_PAIRS.split()
        self._words: dict[str, bool] = {}
        for pair in pairs:
            true_word, false_word = pair.split("/")
            self._words |= {true_word: True, false_word: False}

    def parse(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        return {"words": self.parse_native(text)}

    def parse_native(self, text: pl.Series) -> pl.Series:
        is_true = text == "true"
        if (is_true | (text == "false")).all():
            return is_true
        return text.str.to_lowercase().replace_strict(self._words, default=None, return_dtype=pl.Boolean)

    def requirements(self, normalized: pl.Series, text: pl.Series) -> TypeRequirements:
        return {"words": 1}  # any entry will do: none means that no value was parsed

    def narrowest_type(self, requirements: TypeRequirements) -> ColumnType | None:
        return BOOLEAN

    def cast(self, normalized: pl.Series, column_type: ColumnType) -> pl.Series:
        return normalized

    def type_hint(self, *_: object, are_native: bool) -> TypeHint:
        return BOOLEAN_HINT
