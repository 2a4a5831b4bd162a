"""Suggests tags for a table's columns, by weighing each name against a sample of the values.

A nested column is split into its leaves, and gets the tags of all of them.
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

MAX_VALUES = 2_000
MAX_MAP_KEYS = 50

MIN_LENIENT_SHARE = 0.3
"""The share of values that must pass a tag's lenient test, if the column's name points to that tag."""
MIN_STRICT_SHARE = 0.6
"""The share of values that must pass a tag's strict test, if the name does not help."""
_MIN_STRICT_SHARE_BY_TAG = {"country": 0.9, "card_number": 0.8, "name": 0.5}
_MIN_DISTINCT_BY_TAG = {"country": 3, "name": 3}
MIN_GIVEN_NAME_SHARE = 0.25
MIN_NAME_LIKE_SHARE = 0.6

_GENERIC_FIELD_NAMES = {
    *("value", "text", "number", "name", "first", "last", "given", "family", "date", "code"),
    *("line", "line1", "line2", "line_1", "line_2", "home", "work", "nom", "nombre"),
}
_TAGS_OF_A_PERSON = {"email", "phone", "name", "birth_date"}
_TAGS_OF_NUMBERS = {"phone", "postcode", "card_number", "birth_date", "national_id", "passport", "password"}


@dataclass(frozen=True)
class TagSuggestion:
    """A tag that a column seems to deserve."""

    column: str
    tag: str
    reason: str
    """It quotes no value."""


@dataclass(frozen=True)
class _Leaf:
    """A plain column, or one field inside a nested column."""

    path: tuple[str, ...]
    dtype: pl.DataType
    values: pl.Series
    """As text, without nulls and blanks."""

    @property
    def name(self) -> str:
        return name_for_path(self.path)

    def may_hold(self, tag: str) -> bool:
        """Whether its type can hold values of the tag."""
        if self.dtype.is_temporal():
            return tag == "birth_date"
        if self.dtype.is_numeric():
            return tag in _TAGS_OF_NUMBERS
        return self.dtype != pl.Boolean


def name_for_path(path: tuple[str, ...]) -> str:
    """The name by which a field is judged. A generic one needs its parent's: `company.name` is `company_name`."""
    name = names.normalize_name(path[-1])
    if len(path) > 1 and name in _GENERIC_FIELD_NAMES:
        return f"{names.normalize_name(path[-2])}_{name}"
    return name


def suggest_tags(sample: pl.DataFrame, dataset_id: str) -> list[TagSuggestion]:
    """Suggest tags for the sample's columns. A column without values is judged by its name and type."""
    leaves = []
    for leaf in _leaves_of(sample):
        step = len(leaf.values) // MAX_VALUES + 1
        leaves.append(replace(leaf, values=leaf.values.gather_every(step)))
    reasons_by_leaf = [(leaf, _detect_tag(leaf)) for leaf in leaves]

    # The structs that describe a person. The empty path stands for the table itself.
    person_paths = {leaf.path[:-1] for leaf, reasons in reasons_by_leaf if _TAGS_OF_A_PERSON & reasons.keys()}
    table_name = names.normalize_name(dataset_id)
    if names.refers_to_people(table_name):
        person_paths.add(())
    elif names.refers_to_things(table_name):
        person_paths.discard(())

    suggestions: dict[tuple[str, str], TagSuggestion] = {}
    for leaf, reasons in reasons_by_leaf:
        column = leaf.path[0]
        prefix = f"{'.'.join(leaf.path)}: " if len(leaf.path) > 1 else ""
        reasons = reasons or _detect_person_name(leaf, is_about_people=leaf.path[:-1] in person_paths)
        for tag, reason in reasons.items():
            suggestions.setdefault((column, tag), TagSuggestion(column, tag, prefix + reason))
    return list(suggestions.values())


def columns_mentioning_personal_data(rows: pl.DataFrame) -> set[str]:
    """The columns in which any value contains an email, IBAN, card number, phone number, IP or street address."""
    leaves = (leaf for leaf in _leaves_of(rows) if leaf.may_hold("card_number"))  # text and numbers
    return {leaf.path[0] for leaf in leaves if _mentions_personal_data(leaf)}


def _leaves_of(rows: pl.DataFrame) -> Iterator[_Leaf]:
    for column in rows:
        yield from _leaves((column.name,), column)


def _leaves(path: tuple[str, ...], values: pl.Series) -> Iterator[_Leaf]:
    dtype = values.dtype
    values = values.drop_nulls()
    if isinstance(dtype, pl.Map):
        yield from _leaves_of_map(path, values)
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _leaves((*path, field.name), values.struct.field(field.name))
    elif isinstance(dtype, pl.List):
        yield from _leaves(path, values.explode())
    elif dtype == pl.Binary:
        yield _Leaf(path, dtype, pl.Series([value.decode(errors="replace") for value in values], dtype=pl.String))
    else:
        text = values.cast(pl.String).str.replace_all(r"\s+", " ").str.strip_chars()
        if dtype.is_numeric():
            text = text.str.replace(r"\.0+$", "")
        yield _Leaf(path, dtype, text.filter(text != ""))


def _leaves_of_map(path: tuple[str, ...], maps: pl.Series) -> Iterator[_Leaf]:
    """All keys, all values, and the values under each key that is named like a tag."""
    keys, values = maps.map.entries().explode().drop_nulls().struct.unnest().get_columns()
    yield from _leaves(path, keys)
    yield from _leaves(path, values)
    if keys.dtype != pl.String:
        return
    for key in keys.unique(maintain_order=True).head(MAX_MAP_KEYS):
        # The path is shown in the reason, and any other key may itself be data.
        if key.isidentifier() and names.tags_for_name(names.normalize_name(key)):
            yield from _leaves((*path, key), values.filter(keys == key))


def _detect_tag(leaf: _Leaf) -> dict[str, str]:
    """At most one tag, with its reason: first by name and a lenient test, then by a strict test alone."""
    values = leaf.values
    named_tags = [tag for tag in names.tags_for_name(leaf.name) if leaf.may_hold(tag)]
    if values.is_empty():
        return {named_tags[0]: "by its name"} if named_tags else {}
    for tag in named_tags:
        count = LENIENT_TESTS[tag](values).sum()
        if count >= MIN_LENIENT_SHARE * len(values):
            return {tag: f"by its name, and {count:,} of {len(values):,} values fit"}
    for tag, test in STRICT_TESTS.items():
        if not _strict_test_applies(tag, leaf):
            continue
        passed = values.filter(test(values))
        min_share = _MIN_STRICT_SHARE_BY_TAG.get(tag, MIN_STRICT_SHARE)
        if len(passed) >= min_share * len(values) and passed.n_unique() >= _MIN_DISTINCT_BY_TAG.get(tag, 1):
            return {tag: f"by {len(passed):,} of {len(values):,} values"}
    return {}


def _strict_test_applies(tag: str, leaf: _Leaf) -> bool:
    """False where the name or the type suggests a lookalike, such as a version number that looks like an IP address."""
    if not leaf.may_hold(tag):
        return False
    if leaf.dtype.is_numeric() and tag != "card_number":
        return False
    match tag:
        case "phone" | "card_number" | "national_id":
            return not names.is_code(leaf.name)
        case "country":
            return not names.is_region(leaf.name)
        case "ip_address":
            return not names.is_version(leaf.name)
        case "name":
            return not names.refers_to_things(leaf.name)
    return True


def _detect_person_name(leaf: _Leaf, *, is_about_people: bool) -> dict[str, str]:
    """Decide whether a column such as `name` or `owner` holds the names of people, and not of things."""
    values = leaf.values
    is_generic = names.is_generic_name(leaf.name)
    if not leaf.may_hold("name") or not (is_generic or names.refers_to_people(leaf.name)):
        return {}
    count = has_given_name(values).sum()
    if count and count >= MIN_GIVEN_NAME_SHARE * len(values):
        return {"name": f"by its name, and {count:,} of {len(values):,} values have a common given name"}
    if is_generic and is_about_people and could_be_name(values).sum() >= MIN_NAME_LIKE_SHARE * len(values):
        return {"name": "by its name, in a dataset about people"}
    return {}


# Personal data inside free text


def _mentions_personal_data(leaf: _Leaf) -> bool:
    texts = leaf.values
    phone_texts = texts.filter(~texts.str.contains(r"^[0-9 ./-]+$")) if names.is_code(leaf.name) else texts
    return (
        _any_match(texts, EMAIL)
        or _any_match(texts, rf"\b{IBAN}\b", _starts_with_iban)
        or _any_match(_without_long_ids(texts), rf"(?:[0-9]\.)?\b(?:{CARD})\b", is_card)
        or _any_match(phone_texts, rf"(?:^|[^\w+./-]|\p{{L}}\.)(?:{PHONE})\b", _contains_phone)
        or (not names.is_version(leaf.name) and _any_match(texts, rf"(?:\p{{L}}/|\b)(?:{IP})(?:\.[0-9]+)*\b", is_ip))
        or _any_match(texts, STREET)
    )


def _any_match(texts: pl.Series, pattern: str, is_valid: Callable[[str], bool] = bool) -> bool:
    """Whether any text has a match of the pattern that also passes `is_valid`."""
    texts = texts.filter(texts.str.contains(pattern))
    return not texts.is_empty() and any(map(is_valid, texts.str.extract_all(pattern).explode().unique()))


def _prefixes(text: str) -> Iterator[str]:
    """The text's prefixes that end at a word's end. A pattern may have run on into the words that follow."""
    return (text[:end] for end in range(len(text), 7, -1) if not text[end : end + 1].isalnum())


def _starts_with_iban(text: str) -> bool:
    return any(map(is_iban, _prefixes(text)))


def _contains_phone(text: str) -> bool:
    number = re.sub(r"^[^+(0-9]+", "", text)
    return is_phone(number) or (" " in number and any(map(is_phone, _prefixes(number))))


def _without_long_ids(texts: pl.Series) -> pl.Series:
    """Drop bare long numbers unless most are card numbers. One id in ten has a valid check digit by chance."""
    is_long_number = texts.str.contains(r"^[0-9]{13,19}$")
    numbers = texts.filter(is_long_number).unique().head(100)
    are_mostly_cards = 2 * sum(map(is_card, numbers)) >= len(numbers)
    return texts if are_mostly_cards else texts.filter(~is_long_number)
