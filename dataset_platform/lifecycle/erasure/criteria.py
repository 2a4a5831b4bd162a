"""How the user names the rows to erase: by a SQL condition, or by one value in some columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle.erasure.matcher import RowMatcher, is_spelled_as_stored, matcher_by_test, matcher_of
from dataset_platform.lifecycle.erasure.text_search import TextSearch, whole_words
from dataset_platform.schema.columns import Columns

Preparations = Sequence[Mapping[str, PrepareSteps]]
_CODE_TAGS = {"iban", "card_number", "national_id", "passport", "postcode"}
"""Their values are written with and without spaces and hyphens."""
_PHONE_ENDING_DIGITS = 6
_APOSTROPHE = r"\b'\b"
"""Inside a word it is part of an address: o'brien@example.com is not brien@example.com."""


class ErasureCriteria(Protocol):
    @property
    def identity(self) -> str:
        """The same for a second run of the same command. It holds personal data."""

    def matcher(self, config: DatasetConfig, columns: Columns, preparations: Preparations) -> RowMatcher: ...

    def blocked(self, matcher: RowMatcher, found: Sequence[pl.DataFrame]) -> str | None:
        """The SQL condition for the blocklist. `found` are the values that satisfied the matcher's condition."""


@dataclass(frozen=True, repr=False)
class SqlCriteria:
    identity: str

    def matcher(self, config: DatasetConfig, columns: Columns, preparations: Preparations) -> RowMatcher:
        return matcher_of(self.identity, config, columns)

    def blocked(self, matcher: RowMatcher, found: Sequence[pl.DataFrame]) -> str | None:
        return self.identity


@dataclass(frozen=True, repr=False)
class ValueCriteria:
    """The rows that have the value in one of the columns, in any spelling that means the same for this tag."""

    tag: str
    value: str
    columns: tuple[str, ...]
    is_within_text: bool = False
    """Whether a cell also counts if it has the value among other words."""
    country_codes: set[int | None] = field(default_factory=set)
    """Of the phone numbers that have matched so far. Those of two countries are not one person's."""

    @property
    def identity(self) -> str:
        return f"{self.tag}:{self.value.strip().lower()}"

    def matcher(self, config: DatasetConfig, columns: Columns, preparations: Preparations) -> RowMatcher:
        spellings = {name: self._spellings(name, preparations) for name in self.columns}

        def test(rows: pl.DataFrame) -> pl.Series:
            hits = [self.has_value(rows[name], spellings[name]).alias(name) for name in self.columns]
            return pl.DataFrame(hits).select(pl.any_horizontal(pl.all())).to_series()

        alternatives: list[tuple[str, ...]] = [(text,) for texts in spellings.values() for text in texts]
        has_one_spelling = self.tag != "phone" and self.tag not in _CODE_TAGS
        if not has_one_spelling or not all(is_spelled_as_stored(name, config, columns) for name in self.columns):
            alternatives.append(())
        matcher = replace(matcher_by_test(config, columns, self.columns, test), preparations=preparations)
        return replace(
            matcher, text_search=TextSearch(alternatives), needs_one_column=True, sql=self.blocked(matcher, [])
        )

    def blocked(self, matcher: RowMatcher, found: Sequence[pl.DataFrame]) -> str | None:
        conditions = []
        for name in self.columns:
            if name in matcher.columns and matcher.columns[name].stored_type.is_nested:
                continue
            spellings = self._spellings(name, matcher.preparations)
            texts = {
                text
                for rows in found
                for text in values_as_text(rows[name].filter(self.has_value(rows[name], spellings)))
            }
            if name in matcher.columns and matcher.columns[name].stored_type.kind == "string":
                texts |= {*spellings, *(text.lower() for text in spellings)}
            if texts:
                literals = ", ".join("'" + text.replace("'", "''") + "'" for text in sorted(texts))
                conditions.append(f'"{name}" IN ({literals})')
        return " OR ".join(conditions) or None

    def has_value(self, cells: pl.Series, spellings: Sequence[str]) -> pl.Series:
        texts = values_as_text(cells)
        wanted = pl.Series(spellings, dtype=pl.String)
        found = self._comparable(texts).is_in(self._comparable(wanted).implode())
        if cells.dtype.is_integer():
            found |= cells.is_in(wanted.cast(cells.dtype, strict=False).drop_nulls().implode())
        if cells.dtype.is_nested():
            found |= texts.str.contains("|".join(f'(?i:"{pl.escape_regex(text)}")' for text in spellings))
        if self.is_within_text:
            found |= texts.str.contains(whole_words(spellings))
        elif self.tag == "email":  # as in "Jo <jo@example.com>", or in a list of addresses
            addresses = whole_words(re.sub(_APOSTROPHE, "_", text) for text in spellings)
            found |= texts.str.replace_all(_APOSTROPHE, "_").str.contains(addresses)
        if self.tag == "phone":
            found |= self._is_same_phone(texts)
        return found.fill_null(False)

    def _spellings(self, name: str, preparations: Preparations) -> list[str]:
        """The value as it was given, and as each of the column's preparations would store it."""
        value = pl.Series([self.value.strip()])
        stored = [apply_steps(value, steps[name]).values.item() for steps in preparations if name in steps]
        return [text for text in dict.fromkeys([value.item(), *stored]) if text]

    def _comparable(self, texts: pl.Series) -> pl.Series:
        texts = texts.str.normalize("NFKC").str.to_lowercase()
        if self.tag in _CODE_TAGS:
            return texts.str.replace_all(r"[\s.-]", "").replace("", None)
        return texts.str.replace_all(r"\s+", " ").str.strip_chars()

    def _is_same_phone(self, texts: pl.Series) -> pl.Series:
        """With or without the country's code. The library judges only the few texts that end in the same digits."""
        import phonenumbers

        ending = re.sub(r"\D", "", unicodedata.normalize("NFKC", self.value))[-_PHONE_ENDING_DIGITS:]
        if len(ending) < _PHONE_ENDING_DIGITS:
            return pl.repeat(False, len(texts), eager=True)
        wanted, same = _with_plus(self.value), []
        for text in texts.filter(texts.str.replace_all(r"\D", "").str.contains(ending, literal=True)).unique():
            for number in map(_with_plus, re.split(r'[;,"]', text)):
                if phonenumbers.is_number_match(wanted, number) >= phonenumbers.MatchType.NSN_MATCH:
                    same.append(text)
                    with suppress(phonenumbers.NumberParseException):  # it has no country's code
                        self.country_codes.add(phonenumbers.parse(number).country_code)
        if len(self.country_codes) > 1:
            raise ConfigError("--value matches phone numbers of several countries. Write it with its country's code.")
        return texts.is_in(pl.Series(same, dtype=pl.String).implode())


def _with_plus(number: str) -> str:
    return re.sub(r"^\s*00", "+", number)
