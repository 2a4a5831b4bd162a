"""How much harm a dataset's or a connection's values can do."""

import typing
from typing import Literal

Sensitivity = Literal["internal", "sensitive", "restricted"]


def sensitivity_rank(level: Sensitivity) -> int:
    return typing.get_args(Sensitivity).index(level)
