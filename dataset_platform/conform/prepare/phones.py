"""Normalizes phone numbers to E.164.

The phonenumbers library defines the result, one number at a time. A fast path repeats the steps of its `parse` on whole
columns, with the patterns of its metadata, for numbers that have only digits and common separators.

A number is valid if it has the length and the general form of its country's numbers. Whether its range is in use does
not count: that changes with the library's data, and stored keys must not change.
"""

import re
from collections.abc import Iterator
from functools import cache

import phonenumbers
import polars as pl
from phonenumbers import PhoneMetadata

from dataset_platform.config import fast_paths
from dataset_platform.readers.cells import null_unless

MIN_VECTORIZED_ROWS = 50
"""For fewer numbers of a foreign country, compiling its patterns takes longer than the library does."""
_SEPARATORS = " .-()/\u00a0\u202f"
_DIGITS_AND_SEPARATORS = rf"^\(?\+?[0-9{pl.escape_regex(_SEPARATORS)}]+$"
_WRITTEN_AS_FLOAT = r"^([1-9][0-9]{6,})\.0+$"
_NO_LETTER_AFTER_DIGIT = r"^\D*\d\P{L}*$"
"""A label may come first. The library would dial later letters, or drop what follows them."""
_CALLING_CODE = f"^({'|'.join(map(str, phonenumbers.COUNTRY_CODE_TO_REGION_CODE))})"


def to_e164(text: pl.Series, region: str) -> pl.Series:
    """Null for what is not one phone number. `region` is the country of numbers without a calling code."""
    if text.str.contains(_WRITTEN_AS_FLOAT).any():
        text = text.str.replace(_WRITTEN_AS_FLOAT, "$1")
    numbers = pl.Series(dtype=pl.String).clear(len(text))
    needs_library = text.is_not_null()
    if fast_paths.are_enabled():
        rows = pl.DataFrame({"text": text}).with_row_index("row").drop_nulls()
        parsed = pl.concat(_parse_columns(rows.filter(pl.col("text").str.contains(_DIGITS_AND_SEPARATORS)), region))
        positions = pl.Series(dtype=pl.UInt32).clear(len(text))
        positions.scatter(parsed["row"], pl.int_range(len(parsed), eager=True))
        numbers = parsed["number"].gather(positions)
        needs_library &= positions.is_null()
    if not needs_library.any():
        return numbers
    remaining = text.filter(needs_library).unique()
    remaining = remaining.filter(remaining.str.contains(_NO_LETTER_AFTER_DIGIT))
    if remaining.is_empty():
        return numbers
    results = pl.Series([parse_with_library(number, region) for number in remaining], dtype=pl.String)
    return text.replace_strict(remaining, results, default=None).zip_with(needs_library, numbers)


def parse_with_library(text: str, region: str) -> str | None:
    """The general path, for one number."""
    try:
        number = phonenumbers.parse(text.replace("\u202f", " "), region)
    except phonenumbers.NumberParseException:
        return None
    code = number.country_code or 0
    national = phonenumbers.national_significant_number(number)
    is_valid = len(national) in _lengths(_main_plan(code)) and re.fullmatch(_pattern_of_code(code), national)
    return f"+{code}{national}" if is_valid and not number.extension else None


def _parse_columns(rows: pl.DataFrame, region: str) -> Iterator[pl.DataFrame]:
    """The fast path: frames of `row` and `number`. A row that none of them has is left to the library."""
    home = PhoneMetadata.metadata_for_region(region)
    assert home is not None and home.country_code is not None
    text = rows["text"]
    for separator in _SEPARATORS:
        if text.str.contains(separator, literal=True).any():
            text = text.str.replace_all(separator, "", literal=True)
    rows = rows.with_columns(text)

    has_plus = text.str.starts_with("+")
    with_plus = rows.filter(has_plus).with_columns(pl.col("text").str.slice(1))
    rows = rows.filter(~has_plus)
    after_prefix = _strip_prefix(rows["text"], home.international_prefix)
    has_prefix = (after_prefix != rows["text"]) & ~after_prefix.str.starts_with("0")
    with_prefix = rows.with_columns(after_prefix).filter(has_prefix)

    yield from _parse_national(rows.filter(~has_prefix), home, home.country_code)
    yield from _parse_international(pl.concat([with_plus, with_prefix]), home.country_code)


def _parse_national(rows: pl.DataFrame, home: PhoneMetadata, home_code: int) -> Iterator[pl.DataFrame]:
    """For numbers without a plus or an international prefix. They may still start with the home calling code."""
    starts_like_code = rows["text"].str.starts_with(str(home_code))
    unsure = rows.filter(starts_like_code)
    digits = unsure["text"]
    after_code = _strip_trunk_prefix(digits.str.slice(len(str(home_code))), home)
    is_too_long = digits.str.len_bytes() > max(_lengths(home))
    has_code = (~_fits_plan(digits, home) & _fits_plan(after_code, home)) | is_too_long
    yield _format_numbers(unsure.with_columns(after_code).filter(has_code), _main_plan(home_code))
    yield _format_numbers(pl.concat([rows.filter(~starts_like_code), unsure.filter(~has_code)]), home)


def _parse_international(rows: pl.DataFrame, home_code: int) -> Iterator[pl.DataFrame]:
    """For numbers that start with their calling code."""
    is_home = rows["text"].str.starts_with(str(home_code))
    foreign = rows.filter(~is_home).with_columns(code=pl.col("text").str.extract(_CALLING_CODE)).drop_nulls()
    groups = {str(home_code): rows.filter(is_home)}
    groups |= {code: group for (code,), group in foreign.partition_by("code", as_dict=True).items()}
    for code, group in groups.items():
        if group.height >= MIN_VECTORIZED_ROWS:
            yield _format_numbers(group.with_columns(pl.col("text").str.slice(len(code))), _main_plan(int(code)))


def _format_numbers(rows: pl.DataFrame, plan: PhoneMetadata) -> pl.DataFrame:
    """`text` holds the digits after the calling code. An invalid number becomes null."""
    code = plan.country_code or 0
    national = _strip_trunk_prefix(rows["text"], plan)
    length = national.str.len_bytes()
    national = national.zip_with(length.is_in(_lengths(plan)) | (length > max(_lengths(plan))), rows["text"])
    is_valid = national.str.len_bytes().is_in(_lengths(_main_plan(code))) & _matches(national, _pattern_of_code(code))
    return rows.select("row", number=null_unless(f"+{code}" + national, is_valid))


def _strip_trunk_prefix(digits: pl.Series, plan: PhoneMetadata) -> pl.Series:
    """Remove what is dialled only inside the country, such as the first 0, unless that makes a valid number invalid."""
    prefix = plan.national_prefix_for_parsing
    rule = plan.national_prefix_transform_rule
    stripped = _strip_prefix(digits, prefix)
    if prefix and rule:
        rule_applies = digits.str.extract(f"^(?:{prefix})", re.compile(prefix).groups).is_not_null()
        transformed = digits.str.replace(f"^(?:{prefix})", re.sub(r"\\(\d)", r"${\1}", rule))
        stripped = transformed.zip_with(rule_applies, stripped)
    if stripped.equals(digits):
        return stripped
    was_valid = _fits_plan(digits, plan)
    return digits.zip_with(was_valid & ~_fits_plan(stripped, plan), stripped) if was_valid.any() else stripped


def _strip_prefix(digits: pl.Series, prefix: str | None) -> pl.Series:
    if not prefix:
        return digits
    return digits.str.strip_prefix(prefix) if prefix.isdigit() else digits.str.replace(f"^(?:{prefix})", "")


def _fits_plan(digits: pl.Series, plan: PhoneMetadata) -> pl.Series:
    return _matches(digits, _pattern_of_plan(plan))


def _matches(digits: pl.Series, pattern: str) -> pl.Series:
    return digits.str.contains(f"^(?:{pattern})$".replace(r"\d", "[0-9]"))


def _pattern_of_plan(plan: PhoneMetadata) -> str:
    assert plan.general_desc is not None
    return plan.general_desc.national_number_pattern or ""


def _lengths(plan: PhoneMetadata) -> list[int]:
    assert plan.general_desc is not None
    return list(plan.general_desc.possible_length)


@cache
def _pattern_of_code(code: int) -> str:
    return "|".join(map(_pattern_of_plan, _plans(code)))


def _main_plan(code: int) -> PhoneMetadata:
    return _plans(code)[0]


@cache
def _plans(code: int) -> list[PhoneMetadata]:
    """The numbering plans of the countries that share a calling code, the main country first."""
    regions = phonenumbers.COUNTRY_CODE_TO_REGION_CODE[code]
    return [plan for region in regions if (plan := PhoneMetadata.metadata_for_region_or_calling_code(code, region))]
