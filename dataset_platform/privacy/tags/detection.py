"""Finds what is plainly personal anywhere in a text.

Weighs a column's name against its values. A nested column has the tags of all that is inside it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.privacy.tags import names
from dataset_platform.privacy.tags.values import (
    CARD,
    EMAIL,
    IBAN,
    IP,
    LENIENT_TESTS,
    PHONE,
    STREET,
    STRICT_TESTS,
    could_be_name,
    has_given_name,
    is_card,
    is_iban,
    is_ip,
    is_phone,
)


def _starts_with(check: Callable[[str], bool]) -> Callable[[str], bool]:
    """A pattern may have run on into the words or figures that follow."""
    return lambda text: any(check(text[:end]) for end in range(len(text), 7, -1) if not text[end : end + 1].isalnum())


def _is_phone_within(text: str) -> bool:
    number = re.sub(r"^[^+(0-9]+", "", text)
    return is_phone(number) or (" " in number and _starts_with(is_phone)(number))


_PLAINLY: dict[str, tuple[str, Callable[[str], bool]]] = {
    "email": (EMAIL, bool),
    "iban": (rf"\b{IBAN}\b", _starts_with(is_iban)),
    "card_number": (rf"(?:[0-9]\.)?\b(?:{CARD})\b", is_card),
    "phone": (rf"(?:^|[^\w+./-]|\p{{L}}\.)(?:{PHONE})\b", _is_phone_within),
    "ip_address": (rf"(?:\p{{L}}/|\b)(?:{IP})(?:\.[0-9]+)*\b", is_ip),
    "address": (STREET, bool),
}


def mentioned(values: pl.Series, name: str = "") -> list[str]:
    """The tags of what any of the values has in it. `name` is the plain name of their column."""
    found = []
    for tag, (pattern, check) in _PLAINLY.items():
        if tag == "ip_address" and names.is_version(name):
            continue
        texts = _without_long_ids(values) if tag == "card_number" else values
        if tag == "phone" and names.is_code(name):
            texts = texts.filter(~texts.str.contains(r"^[0-9 ./-]+$"))
        texts = texts.filter(texts.str.contains(pattern))
        if len(texts) and any(map(check, texts.str.extract_all(pattern).explode().unique())):
            found.append(tag)
    return found


def _without_long_ids(values: pl.Series) -> pl.Series:
    """One long id in ten has a card's check digit by chance."""
    is_number = values.str.contains(r"^[0-9]{13,19}$")
    numbers = values.filter(is_number).unique().head(100)
    return values if 2 * sum(map(is_card, numbers)) >= len(numbers) else values.filter(~is_number)


MOST_VALUES = 2_000
MOST_MAP_KEYS = 50
_TAKE_THEIR_PARENTS_NAME = {"value", "text", "number", "name", "first", "last", "given", "family", "date", "code"}
_TAKE_THEIR_PARENTS_NAME |= {"line", "line1", "line2", "line_1", "line_2", "home", "work", "nom", "nombre"}
_OF_A_PERSON = {"email", "phone", "name", "birth_date"}
_AS_NUMBERS = {"phone", "postcode", "card_number", "birth_date", "national_id", "passport", "password"}


@dataclass(frozen=True)
class TagSuggestion:
    column: str
    tag: str
    reason: str
    """It quotes no value."""


@dataclass(frozen=True)
class _Leaf:
    path: tuple[str, ...]
    dtype: pl.DataType
    values: pl.Series
    """As text, without nulls and blanks."""

    @property
    def name(self) -> str:
        return name_for_path(self.path)

    def may_hold(self, tag: str) -> bool:
        if self.dtype.is_temporal():
            return tag == "birth_date"
        return tag in _AS_NUMBERS if self.dtype.is_numeric() else self.dtype != pl.Boolean


def name_for_path(path: tuple[str, ...]) -> str:
    """`company.name` is judged as `company_name`, but `company.email` as `email`."""
    own = names.normalize_name(path[-1])
    return f"{names.normalize_name(path[-2])}_{own}" if len(path) > 1 and own in _TAKE_THEIR_PARENTS_NAME else own


def suggest_tags(sample: pl.DataFrame, dataset_id: str) -> list[TagSuggestion]:
    """A column without values is judged by its name and type."""
    leaves = [leaf for column in sample for leaf in _leaves((column.name,), column)]
    leaves = [replace(leaf, values=leaf.values.gather_every(len(leaf.values) // MOST_VALUES + 1)) for leaf in leaves]
    verdicts = [_judged(leaf) for leaf in leaves]
    subject = names.normalize_name(dataset_id)
    of_people = {leaf.path[:-1] for leaf, found in zip(leaves, verdicts, strict=True) if _OF_A_PERSON & found.keys()}
    if names.refers_to_people(subject):
        of_people.add(())
    elif names.refers_to_things(subject):
        of_people.discard(())
    suggestions: dict[tuple[str, str], TagSuggestion] = {}
    for leaf, found in zip(leaves, verdicts, strict=True):
        for tag, reason in (found or _as_open_name(leaf, leaf.path[:-1] in of_people)).items():
            place = f"{'.'.join(leaf.path)}: " if len(leaf.path) > 1 else ""
            suggestions.setdefault((leaf.path[0], tag), TagSuggestion(leaf.path[0], tag, place + reason))
    return list(suggestions.values())


def columns_mentioning_personal_data(rows: pl.DataFrame) -> set[str]:
    """The columns in which any value has something plainly personal in it."""
    leaves = (leaf for column in rows for leaf in _leaves((column.name,), column) if leaf.may_hold("card_number"))
    return {leaf.path[0] for leaf in leaves if mentioned(leaf.values, leaf.name)}


def _leaves(path: tuple[str, ...], values: pl.Series) -> Iterator[_Leaf]:
    values, dtype = values.drop_nulls(), values.dtype
    if isinstance(dtype, pl.Map):
        entries = values.map.entries().explode().drop_nulls().struct.unnest()
        keys, items = entries.get_columns()
        yield from _leaves(path, keys)
        yield from _leaves(path, items)
        for key in keys.unique(maintain_order=True).head(MOST_MAP_KEYS) if keys.dtype == pl.String else ():
            if key.isidentifier() and names.tags_for_name(names.normalize_name(key)):  # any other key may be a value
                yield from _leaves((*path, key), items.filter(keys == key))
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _leaves((*path, field.name), values.struct.field(field.name))
    elif isinstance(dtype, pl.List):
        yield from _leaves(path, values.explode())
    elif dtype == pl.Binary:
        yield _Leaf(path, dtype, pl.Series([value.decode(errors="replace") for value in values], dtype=pl.String))
    else:
        text = values.cast(pl.String).str.replace_all(r"\s+", " ").str.strip_chars()
        text = text.str.replace(r"\.0+$", "") if dtype.is_numeric() else text
        yield _Leaf(path, dtype, text.filter(text != ""))


def _judged(leaf: _Leaf) -> dict[str, str]:
    name, values = leaf.name, leaf.values
    said = [tag for tag in names.tags_for_name(name) if leaf.may_hold(tag)]
    if values.is_empty():
        return dict.fromkeys(said[:1], "by its name")
    for tag in said:
        if (count := LENIENT_TESTS[tag](values).sum()) >= 0.3 * len(values):
            return {tag: f"by its name, and {count:,} of {len(values):,} values fit"}
    for tag, test in STRICT_TESTS.items():
        if _can_be_proved(tag, leaf):
            passed = values.filter(test(values))
            least, distinct = {"country": (0.9, 3), "card_number": (0.8, 1), "name": (0.5, 3)}.get(tag, (0.6, 1))
            if len(passed) >= least * len(values) and passed.n_unique() >= distinct:
                return {tag: f"by {len(passed):,} of {len(values):,} values"}
    return {}


def _can_be_proved(tag: str, leaf: _Leaf) -> bool:
    if tag in ("phone", "card_number", "national_id") and names.is_code(leaf.name):
        return False
    if leaf.dtype.is_numeric() or not leaf.may_hold(tag):
        return tag == "card_number" and leaf.may_hold(tag)
    if tag == "country":
        return not names.is_region(leaf.name)
    if tag == "ip_address":
        return not names.is_version(leaf.name)
    return tag != "name" or not names.refers_to_things(leaf.name)


def _as_open_name(leaf: _Leaf, is_among_personal: bool) -> dict[str, str]:
    """A column called `name` or `owner` may be of people or of things."""
    is_any_name, values = names.is_generic_name(leaf.name), leaf.values
    if not leaf.may_hold("name") or not (is_any_name or names.refers_to_people(leaf.name)):
        return {}
    if (count := has_given_name(values).sum()) and count >= 0.25 * len(values):
        return {"name": f"by its name, and {count:,} of {len(values):,} values have a common given name"}
    if is_any_name and is_among_personal and could_be_name(values).sum() >= 0.6 * len(values):
        return {"name": "by its name, in a dataset about people"}
    return {}
