"""Finds the first value that a format cannot hold."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from dataset_platform.delivery.extract import Extract
from dataset_platform.errors import PlatformError


class ValueLimit(NamedTuple):
    column: str
    is_broken: pl.Expr
    reason: str


def check_limits(limits: Sequence[ValueLimit], extract: Extract) -> None:
    if not limits:
        return
    passed = 0
    for block in extract.blocks():
        firsts = block.select(limit.is_broken.arg_true().first().alias(str(n)) for n, limit in enumerate(limits))
        for limit, first in zip(limits, firsts.row(0), strict=True):
            if first is not None:
                raise PlatformError(
                    f"{extract.dataset_id}, row {passed + first + 1}, column {limit.column}: {limit.reason}. "
                    "Nothing was exported. Leave the column out with --columns, or use another format."
                )
        passed += block.height
