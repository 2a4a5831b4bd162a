"""Settles ambiguous values, such as 03/04/2025 and 1,234, by evidence from outside their column.

That evidence is the file's other columns, the column in earlier files, and the file's format. A convention that is
chosen this way is an assumption, which a later file may disprove.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.units import CURRENCY_SIGN
from dataset_platform.conform.inference.value_parser import ValueParser
from dataset_platform.schema.types import INTEGER, LONG

OPPOSITE = {"point": "comma", "comma": "point", "dmy": "mdy", "mdy": "dmy"}
"""By convention, the one that competes with it."""
DATE_ORDERS = ("dmy", "mdy")
_DATE_SEPARATOR = re.compile(r"(?<![0-9./-])[0-9]{1,2}([./-]) ?[0-9]{1,2}[./-]")
_MONEY = f"(?:{CURRENCY_SIGN}|EUR|USD|GBP|CHF|SEK|NOK|DKK|PLN|CZK|BRL|Euro)"
_UNIT = rf"(?:{_MONEY}|%|(?:[kmc]?[gml]|t|h|kWh|Stk?)(?-u:\b))"


def _quantity_pattern(decimal: str, group: str) -> str:
    """A number that has a unit or thousands separators, and follows only this convention."""
    grouped = f"[0-9]{{1,3}}(?:[{group}][0-9]{{3}})+[{decimal}][0-9]+"
    whole = "(?:[0-9]+|[0-9]{1,3}(?: [0-9]{3})+)"
    millions = f"[0-9]{{1,3}}(?:[{group}][0-9]{{3}}){{2,}}"
    number = f"(?:{grouped}|{millions}|{whole}[{decimal}](?:[0-9]{{1,2}}|[0-9]{{4,}}|-))"
    space = "[ \u00a0\u202f]?"
    return f"(?:{_MONEY}{space}-?{number}|{number}-?{space}{_UNIT}|{grouped})"


_QUANTITIES = {"comma": _quantity_pattern(",", "."), "point": _quantity_pattern(".", ",")}
_COMMA_AMOUNT = f"[0-9],[0-9]{{2}} ?{_MONEY}|{_MONEY} ?[0-9.]+,[0-9]{{2}}(?:[^0-9]|$)"
_MAX_QUANTITY_BYTES = 32
"""A longer cell is a sentence."""
_ANY_PAIR = "[0-9]+,[1-9][0-9]*"
_CHOICES = "|".join(f"{first},[{first + 1}-9]" for first in range(1, 9))
"""Two answers to a multiple-choice question, such as `1,3`."""
_ID_LIST = "^[1-9][0-9]*(?:,[1-9][0-9]*)+$"
_LIST_NAME = re.compile(r"(^|_)(ids|codes|tags|refs|keys|options|choices|answers|categories)(_[0-9]+)?$")
LISTS = "lists"
"""Stands for the convention in the clue of a column with values such as `1,2,3`."""
_OUTLINE_NUMBER = r"[0-9]{1,2}\.(?:[01]?[0-9]|(?:19|20)[0-9]{2})"
"""An item, a version or part of a date, such as `1.2`, `28.03` or `10.2025`."""


@dataclass(frozen=True)
class Clue:
    """A convention that one column of a file follows."""

    column: str
    convention: str
    date_separator: str | None = None
    """Dates with points say nothing about dates with slashes, which may come from another system."""
    is_shown: bool = True
    """Whether this file's values show it clearly. Otherwise earlier files do, or an amount among words."""
    is_known: bool = False
    """Whether the column had it in all earlier files."""
    is_weak: bool = False
    """Whether the values may be something else. Such a clue can cause a rejection, but settles no decimal mark."""


@dataclass(frozen=True)
class AmbiguousValue:
    """A value that two conventions read differently, and what else its column holds."""

    line: int
    text: str
    has_round_thousands: bool = False
    """Whether some such value ends like `2.000`."""
    has_fractions: bool = False
    """Whether some such value does not."""


def date_separator(text: str) -> str | None:
    """What stands between day and month. None unless a date starts with them, as numbers."""
    match = _DATE_SEPARATOR.search(text)
    return match[1] if match else None


def may_be_codes(text: pl.Series, mark: str, *, decimal_point_implied: bool) -> bool:
    """Whether all values with this decimal mark may be lists or codes instead of fractions."""
    lists = _ANY_PAIR if decimal_point_implied else _CHOICES
    pattern = _OUTLINE_NUMBER if mark == "point" else lists
    return text.filter(text.str.contains("[0-9][.,][0-9]")).str.contains(f"^(?:{pattern})$").all()


def may_be_id_lists(name: str, text: pl.Series, mark: str, clues: Collection[Clue]) -> bool:
    """Whether values such as `3,1` and `10,20`, which read as numbers with this decimal mark, may be lists of ids.

    It takes evidence, since most such columns are numbers: the column's name, the same ids standing alone, or other
    columns that have lists or decimal points.
    """
    text = text.drop_nulls()
    with_comma = text.filter(text.str.contains(",", literal=True))
    if not with_comma.str.contains(_ID_LIST).all():
        return False
    lists = with_comma.str.split(",")
    if (lists.list.n_unique() < lists.list.len()).any():  # no list has an id twice
        return False
    if _LIST_NAME.search(name):
        return True
    others = {clue.convention for clue in clues if clue.column != name and clue.is_shown and not clue.is_weak}
    fractions = lists.list.last()
    has_fixed_scale = len(with_comma) == len(text) and len(text) > 2 and fractions.str.len_bytes().n_unique() == 1
    if "comma" in others or has_fixed_scale or fractions.is_in(["5", "25", "50", "75"]).all():
        return False
    ids = lists.explode()
    stand_alone = ids.is_in(text.implode()).all() and (with_comma.n_unique() > 1 or (ids.str.len_bytes() > 1).all())
    return stand_alone or (mark == "comma" and not others.isdisjoint(("point", LISTS)))


def clues_in_text(text: pl.Series, *, decimal_point_implied: bool = False) -> list[Clue]:
    """The decimal marks in a column that stays text, such as `2,50 €`. The series has the column's name."""
    with_marks = text.filter(text.str.contains("[0-9][.,][-0-9]"))
    if with_marks.is_empty():
        return []
    cells = with_marks.filter(with_marks.str.len_bytes() <= _MAX_QUANTITY_BYTES)
    is_about_numbers = 2 * text.str.contains(r"^\P{L}*(?:\p{L}{1,4}\P{L}*)?$").sum() > len(text)
    clues = []
    for mark, quantity in _QUANTITIES.items():
        if is_about_numbers and cells.str.contains(f"^[-−+(]?{quantity}[-)]?$").any():
            clues.append(Clue(text.name, mark))
        elif cells.str.contains(f"^[^0-9]*{quantity}[^0-9]*$").any():  # a name such as `Cola 0,5 l` is typed by hand
            clues.append(Clue(text.name, mark, is_shown=False, is_weak=True))
    has_lists = cells.str.contains("[0-9],[0-9]+,[0-9]").any()
    if 2 * cells.str.contains("^-?[0-9]+,[0-9]{2}$").sum() >= len(text) and not has_lists:  # beside words like k.A.
        is_weak = may_be_codes(cells, "comma", decimal_point_implied=decimal_point_implied)
        clues.append(Clue(text.name, "comma", is_weak=is_weak))
    if not clues and with_marks.str.contains(_COMMA_AMOUNT).any():  # a sentence may quote a foreign price
        return [Clue(text.name, "comma", is_shown=False, is_weak=True)]
    if cells.str.contains("^[0-9]+(?:,[0-9]+)+,[0-9]{1,2}$").any():
        clues.append(Clue(text.name, LISTS))
    return clues


def settle_date_order(spec: ColumnSpec, value: AmbiguousValue, clues: Collection[Clue]) -> set[str]:
    """The orders of day and month that the evidence supports. The value is settled if there is exactly one."""
    separator = date_separator(value.text)
    alike = [clue for clue in clues if clue.convention in DATE_ORDERS and clue.date_separator in (separator, None)]
    orders = _supported(spec, DATE_ORDERS, alike)
    has_decimal_commas = any(clue.convention == "comma" for clue in clues)
    if separator == "." and has_decimal_commas and not orders:
        return {"dmy"}
    return orders


def settle_decimal_mark(
    spec: ColumnSpec, value: AmbiguousValue, clues: Collection[Clue], *, has_whole_numbers: bool
) -> set[str]:
    """The decimal marks that the evidence supports. The value is settled if there is exactly one."""
    alike = [clue for clue in clues if clue.convention in ("point", "comma")]
    marks = _supported(spec, ("point", "comma"), alike)
    if len(marks) == 1 and not _is_certain(spec, next(iter(marks)), alike):
        return {"point", "comma"}
    if "," in value.text:
        return marks or ({"point"} if re.search("^[^0-9]*[$£]", value.text) else set())
    if spec.earlier_formats:
        may_have_changed = spec.decimal_point_implied and not any(clue.is_shown for clue in alike)
        return marks | {"point"} if may_have_changed else marks

    # Among whole numbers, 2.000 looks like two thousand.
    is_whole_column = spec.type in (INTEGER, LONG)
    if marks == {"point"} and value.has_fractions:
        return marks
    if is_whole_column or (has_whole_numbers and value.has_round_thousands):
        return marks | {"comma"} if marks else marks
    has_dotted_dates = any(clue.date_separator == "." for clue in clues)
    has_other_currency = re.search(r"[^-−+0-9.()%£\s]", value.text) is not None  # $1.200 may be pesos
    is_point_implied = spec.decimal_point_implied and not has_dotted_dates and not has_other_currency
    if is_point_implied and not any(clue.is_shown for clue in alike):
        return marks | {"point"}
    return marks


def _is_certain(spec: ColumnSpec, mark: str, clues: Collection[Clue]) -> bool:
    """Whether the evidence for a decimal mark is strong enough to read values by it."""
    if mark in spec.earlier_formats or (mark == "point" and spec.decimal_point_implied):
        return True
    strong = [clue for clue in clues if clue.convention == mark and not clue.is_weak]
    if mark == "comma" and not spec.decimal_point_implied:
        return bool(strong)
    return any(clue.is_shown for clue in strong)  # the ledger does not tell how strong an earlier file's clue was


def _supported(spec: ColumnSpec, conventions: Collection[str], clues: Collection[Clue]) -> set[str]:
    """Which of two conventions the column's earlier files and the other columns support.

    A column keeps its earlier convention beside one that has always had the other, but not beside one that changes.
    """
    earlier = {convention for convention in spec.earlier_formats if convention in conventions}
    others = [clue for clue in clues if clue.column != spec.name]
    shown = {clue.convention for clue in others if clue.is_shown}
    if len(earlier) == 1:
        return earlier | {clue.convention for clue in others if clue.is_shown and not clue.is_known}
    return shown or earlier or {clue.convention for clue in others}


def files_with_id_lists(name: str, text: pl.Series, file_numbers: pl.Series) -> set[int]:
    """Of several files that were read as one, those whose own values may pass `may_be_id_lists`."""
    values = pl.DataFrame({"file": file_numbers, "text": text})
    lists = values.filter(pl.col("text").str.contains(_ID_LIST))
    if not _LIST_NAME.search(name):
        for edge in ("^[0-9]+", "[0-9]+$"):  # the first and the last id must also stand alone
            ids = [pl.col("file"), pl.col("text").str.extract(edge, 0)]
            lists = lists.join(values, left_on=ids, right_on=["file", "text"], how="semi")
    return set(lists["file"].unique())


def files_without_proof(parser: ValueParser, text: pl.Series, file_numbers: pl.Series) -> set[int]:
    """Of several files that were read as one, those whose own values leave the column's convention ambiguous."""
    distinct = text.unique()
    first, second = parser.parse(distinct, parser.conventions).values()
    proofs = distinct.filter(first.is_null() != second.is_null())
    ambiguous = distinct.filter(first.is_not_null() & second.is_not_null() & first.ne_missing(second))
    proven_files = set(file_numbers.filter(text.is_in(proofs.implode())).unique())
    return set(file_numbers.filter(text.is_in(ambiguous.implode())).unique()) - proven_files
