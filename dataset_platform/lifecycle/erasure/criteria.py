"""How the user names the rows to erase: by a SQL condition, or by one value in some columns.

Both kinds have the same three members. They are personal data, so they have no `repr`.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle.erasure.matcher import (
    Preparation,
    RowMatcher,
    is_stored_as_written,
    matcher_from_sql,
    matcher_from_test,
)
from dataset_platform.lifecycle.erasure.text_search import TextSearch, whole_word_pattern
from dataset_platform.schema.columns import Columns

_CODE_TAGS = {"iban", "card_number", "national_id", "passport", "postcode"}
"""Tags whose values are written with and without spaces and hyphens."""
_PHONE_ENDING_DIGITS = 6
_INNER_APOSTROPHE = r"\b'\b"
"""Inside a word, an apostrophe is part of an address: o'brien@example.com is not brien@example.com."""


@dataclass(frozen=True, repr=False)
class SqlCriteria:
    """The rows that satisfy a SQL condition."""

    sql: str

    @property
    def identity(self) -> str:
        """A text that is the same for a second run of the same command."""
        return self.sql

    def matcher(self, config: DatasetConfig, columns: Columns, preparations: Sequence[Preparation]) -> RowMatcher:
        """Raises ConfigError if the criteria do not suit the columns."""
        return matcher_from_sql(self.sql, config, columns)

    def blocklist_condition(self, matcher: RowMatcher, matched_values: Sequence[pl.DataFrame]) -> str | None:
        """The SQL condition that later loads are to skip. `matched_values` are those that the search found."""
        return self.sql


@dataclass(frozen=True, repr=False)
class ValueCriteria:
    """The rows that have the value in one of the columns, in any spelling that means the same for this tag."""

    tag: str
    value: str
    columns: tuple[str, ...]
    is_within_text: bool = False
    """Whether a cell also matches if it has the value among other words."""
    country_codes: set[int | None] = field(default_factory=set)
    """Of the phone numbers that have matched so far. Numbers of two countries are not one person's."""

    @property
    def identity(self) -> str:
        return f"{self.tag}:{self.value.strip().lower()}"

    def matcher(self, config: DatasetConfig, columns: Columns, preparations: Sequence[Preparation]) -> RowMatcher:
        spellings = {name: self._spellings(name, preparations) for name in self.columns}

        def test(rows: pl.DataFrame) -> pl.Series:
            by_column = [self.has_value(rows[name], spellings[name]).alias(name) for name in self.columns]
            return pl.DataFrame(by_column).select(pl.any_horizontal(pl.all())).to_series()

        word_sets: list[tuple[str, ...]] = [(text,) for texts in spellings.values() for text in texts]
        has_many_spellings = self.tag == "phone" or self.tag in _CODE_TAGS
        if has_many_spellings or not all(is_stored_as_written(name, config, columns) for name in self.columns):
            word_sets.append(())  # a text without these words may still hold the person
        matcher = replace(matcher_from_test(config, columns, self.columns, test), preparations=preparations)
        sql = self.blocklist_condition(matcher, [])
        # An ignored column has no tag, so it is only reported. Its cell may be all that shows whose row it is.
        return replace(
            matcher, text_search=TextSearch(word_sets), needs_one_column=True, sql=sql, clears_ignored_cells=False
        )

    def blocklist_condition(self, matcher: RowMatcher, matched_values: Sequence[pl.DataFrame]) -> str | None:
        """Lists, for each column, the given value and every spelling of it that was found."""
        from sqlglot import exp

        conditions = []
        for name in self.columns:
            column = matcher.columns.get(name)
            if column and column.stored_type.is_nested:
                continue
            spellings = self._spellings(name, matcher.preparations)
            texts: set[str] = set()
            for values in matched_values:
                texts.update(values_as_text(values[name].filter(self.has_value(values[name], spellings))))
            if column and column.stored_type.kind == "string":
                texts.update(spellings, map(str.lower, spellings))
            if texts:
                conditions.append(exp.column(name, quoted=True).isin(*map(exp.Literal.string, sorted(texts))).sql())
        return " OR ".join(conditions) or None

    def has_value(self, cells: pl.Series, spellings: Sequence[str]) -> pl.Series:
        """Which cells have the value, given its known `spellings`."""
        texts = values_as_text(cells)
        wanted = pl.Series(spellings, dtype=pl.String)
        is_match = self._normalize(texts).is_in(self._normalize(wanted).implode())
        if cells.dtype.is_integer():
            is_match |= cells.is_in(wanted.cast(cells.dtype, strict=False).drop_nulls().implode())
        if cells.dtype.is_nested():
            is_match |= texts.str.contains("|".join(f'(?i:"{pl.escape_regex(text)}")' for text in spellings))
        if self.is_within_text:
            is_match |= texts.str.contains(whole_word_pattern(spellings))
        elif self.tag == "email":  # as in "Jo <jo@example.com>", or in a list of addresses
            addresses = whole_word_pattern(re.sub(_INNER_APOSTROPHE, "_", text) for text in spellings)
            is_match |= texts.str.replace_all(_INNER_APOSTROPHE, "_").str.contains(addresses)
        if self.tag == "phone":
            is_match |= self._is_same_phone(texts)
        return is_match.fill_null(False)

    def _spellings(self, name: str, preparations: Sequence[Preparation]) -> list[str]:
        """The value as it was given, and as each of the column's preparations would store it."""
        value = self.value.strip()
        prepared = [
            apply_steps(pl.Series([value]), steps[name]).values.item() for steps in preparations if name in steps
        ]
        return [text for text in dict.fromkeys([value, *prepared]) if text]

    def _normalize(self, texts: pl.Series) -> pl.Series:
        texts = texts.str.normalize("NFKC").str.to_lowercase()
        if self.tag in _CODE_TAGS:
            return texts.str.replace_all(r"[\s.-]", "").replace("", None)
        return texts.str.replace_all(r"\s+", " ").str.strip_chars()

    def _is_same_phone(self, texts: pl.Series) -> pl.Series:
        """With or without the country code. The library tests only the few texts that contain the same last digits."""
        import phonenumbers

        ending = re.sub(r"\D", "", unicodedata.normalize("NFKC", self.value))[-_PHONE_ENDING_DIGITS:]
        if len(ending) < _PHONE_ENDING_DIGITS:
            return pl.repeat(False, len(texts), eager=True)
        wanted = _with_plus_prefix(self.value)
        candidates = texts.filter(texts.str.replace_all(r"\D", "").str.contains(ending, literal=True)).unique()
        matching_texts = []
        for text in candidates:
            for number in map(_with_plus_prefix, re.split(r'[;,"]', text)):
                if phonenumbers.is_number_match(wanted, number) >= phonenumbers.MatchType.NSN_MATCH:
                    matching_texts.append(text)
                    with suppress(phonenumbers.NumberParseException):  # it has no country code
                        self.country_codes.add(phonenumbers.parse(number).country_code)
        if len(self.country_codes) > 1:
            raise ConfigError("The value matches phone numbers of several countries. Write it with its country code.")
        return texts.is_in(pl.Series(matching_texts, dtype=pl.String).implode())


ErasureCriteria = SqlCriteria | ValueCriteria


def _with_plus_prefix(number: str) -> str:
    return re.sub(r"^\s*00", "+", number)
