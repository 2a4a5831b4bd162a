"""What the ways of writing numbers, dates and booleans as text have in common."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from dataset_platform.readers.type_hints import BOOLEAN_HINT, TypeHint
from dataset_platform.schema.types import BOOLEAN, ColumnType

TypeRequirements = dict[str, int]
"""What a column's values need from its type. Blocks combine by the greatest of each trait."""


class ValueParser(Protocol):
    conventions: Sequence[str]
    """Rival ways to read the same text, such as day first or month first."""

    def read(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        """Per convention, the values in a plain form; null where the text is not written that way."""

    def read_native(self, text: pl.Series) -> pl.Series:
        """The same for values that had a type in their file, and whose text is ours."""

    def usual(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        traits: TypeRequirements,
        are_native: bool,
    ) -> TypeHint | None:
        """A plain way of writing, like that of the text, that all conventions read alike and that keeps the type."""

    def traits(self, plain: pl.Series, text: pl.Series) -> TypeRequirements: ...

    def narrowest(self, traits: TypeRequirements) -> ColumnType | None:
        """The type that every value survives, if there is one."""

    def cast(self, plain: pl.Series, column_type: ColumnType) -> pl.Series:
        """Null where a value does not fit exactly."""


def max_byte_length(text: pl.Series) -> int:
    length = text.str.len_bytes().max()
    return length if isinstance(length, int) else 0


class BooleanParser:
    """True and false as spreadsheets write them. Yes, no, 1 and 0 count only in a declared boolean."""

    conventions: Sequence[str] = ("words",)
    _PAIRS = "true/false vrai/faux wahr/falsch verdadero/falso vero/falso verdadeiro/falso waar/onwaar"
    _DECLARED_PAIRS = " yes/no y/n t/f 1/0 on/off oui/non ja/nein"

    def __init__(self, declared: bool) -> None:
        pairs = [pair.split("/") for pair in (self._PAIRS + self._DECLARED_PAIRS * declared).split()]
        self._words = {word: word == pair[0] for pair in pairs for word in pair}

    def read(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        is_true = text == "true"
        if (is_true | (text == "false")).all():
            return {"words": is_true}
        return {"words": text.str.to_lowercase().replace_strict(self._words, default=None, return_dtype=pl.Boolean)}

    def read_native(self, text: pl.Series) -> pl.Series:
        return self.read(text, self.conventions)["words"]

    def usual(self, *_: object) -> TypeHint:
        return BOOLEAN_HINT

    def traits(self, plain: pl.Series, text: pl.Series) -> TypeRequirements:
        return {"words": 1}

    def narrowest(self, traits: TypeRequirements) -> ColumnType | None:
        return BOOLEAN

    def cast(self, plain: pl.Series, column_type: ColumnType) -> pl.Series:
        return plain
