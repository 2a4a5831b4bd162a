"""One way to mask one column."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl


class MaskNotApplicable(Exception):
    """A method cannot mask a column. The words follow the method's name, and hold no value."""


@dataclass(frozen=True)
class MaskingMethod:
    apply: Callable[..., pl.Series]
    """Takes the column and, for a mask with `by`, that column too."""
    keeps_unique: bool
    longest: int = 0
    """The most characters that it gives, where that can be more than it took."""
