"""Phone numbers as E.164.

The phonenumbers library says what is right, one number at a time. For numbers that are only digits and common signs,
the steps of its `parse` are taken here on whole columns, with the patterns of its metadata.

A number counts if it has the length and the general form of its country's numbers. Whether its range is in use is not
asked: that changes with each release of the library, and stored keys must not.
"""

import re
from collections.abc import Iterator
from functools import cache

import phonenumbers
import polars as pl
from phonenumbers import PhoneMetadata

from dataset_platform.readers.cells import null_unless

MIN_VECTORIZED_ROWS = 50
"""For fewer numbers of a country, compiling its patterns takes longer than the library does."""
_SIGNS = " .-()/\u00a0\u202f"
_PLAIN = rf"^\(?\+?[0-9{pl.escape_regex(_SIGNS)}]+$"
_FLOAT = r"^([1-9][0-9]{6,})\.0+$"
_NO_WORDS = r"^\D*\d\P{L}*$"
"""A label may come first. The library would dial later letters, or drop what follows them."""
_CODES = f"^({'|'.join(map(str, phonenumbers.COUNTRY_CODE_TO_REGION_CODE))})"


def to_e164(text: pl.Series, region: str) -> pl.Series:
    """Null for what is not one phone number."""
    if text.str.contains(_FLOAT).any():
        text = text.str.replace(_FLOAT, "$1")
    rows = pl.DataFrame({"text": text}).with_row_index("row").drop_nulls()
    numbers, is_left = pl.Series(dtype=pl.String).clear(len(text)), text.is_not_null()
    if done := list(_by_columns(rows.filter(pl.col("text").str.contains(_PLAIN)), region)):
        found = pl.concat(done)
        places = pl.Series(dtype=pl.UInt32).clear(len(text)).scatter(found["row"], pl.int_range(len(found), eager=True))
        numbers, is_left = found["number"].gather(places), is_left & places.is_null()
    if not is_left.any():
        return numbers
    left = text.filter(is_left).unique()
    left = left.filter(left.str.contains(_NO_WORDS))
    answers = pl.Series([parse_with_library(each, region) for each in left], dtype=pl.String)
    return text.replace_strict(left, answers, default=None).zip_with(is_left, numbers) if len(left) else numbers


def parse_with_library(text: str, region: str) -> str | None:
    try:
        number = phonenumbers.parse(text.replace("\u202f", " "), region)
    except phonenumbers.NumberParseException:
        return None
    code, national = number.country_code or 0, phonenumbers.national_significant_number(number)
    is_sound = len(national) in _lengths(_main_plan(code)) and re.fullmatch(_any_form(code), national)
    return f"+{code}{national}" if is_sound and not number.extension else None


def _by_columns(rows: pl.DataFrame, region: str) -> Iterator[pl.DataFrame]:
    """The `row` and `number` of those rows that are settled."""
    home, text = PhoneMetadata.metadata_for_region(region), rows["text"]
    assert home is not None and home.country_code is not None
    code = str(home.country_code)
    for sign in _SIGNS:
        if text.str.contains(sign, literal=True).any():
            text = text.str.replace_all(sign, "", literal=True)
    rows, has_plus = rows.with_columns(text), text.str.starts_with("+")
    abroad, rows = rows.filter(has_plus).with_columns(pl.col("text").str.slice(1)), rows.filter(~has_plus)

    rest = _without(rows["text"], home.international_prefix)
    dials_out = (rest != rows["text"]) & ~rest.str.starts_with("0")
    abroad, rows = pl.concat([abroad, rows.with_columns(rest).filter(dials_out)]), rows.filter(~dials_out)

    begins_alike = rows["text"].str.starts_with(code)
    unsure, text = rows.filter(begins_alike), rows["text"].filter(begins_alike)
    rest = _without_trunk(text.str.slice(len(code)), home)
    lacks_plus = (~_has_form(text, home) & _has_form(rest, home)) | (text.str.len_bytes() > max(_lengths(home)))
    yield _numbers(unsure.with_columns(rest).filter(lacks_plus), _main_plan(home.country_code))
    yield _numbers(pl.concat([rows.filter(~begins_alike), unsure.filter(~lacks_plus)]), home)

    is_own = abroad["text"].str.starts_with(code)
    others = abroad.filter(~is_own).with_columns(code=pl.col("text").str.extract(_CODES)).drop_nulls()
    for (found,), group in [((code,), abroad.filter(is_own)), *others.partition_by("code", as_dict=True).items()]:
        if group.height >= MIN_VECTORIZED_ROWS:
            yield _numbers(group.with_columns(pl.col("text").str.slice(len(found))), _main_plan(int(found)))


def _numbers(rows: pl.DataFrame, plan: PhoneMetadata) -> pl.DataFrame:
    """`text` holds the digits after the calling code."""
    code, digits = plan.country_code or 0, rows["text"]
    national = _without_trunk(digits, plan)
    size = national.str.len_bytes()
    national = national.zip_with(size.is_in(_lengths(plan)) | (size > max(_lengths(plan))), digits)
    is_sound = national.str.len_bytes().is_in(_lengths(_main_plan(code))) & _is(national, _any_form(code))
    return rows.select("row", number=null_unless(f"+{code}" + national, is_sound))


def _without_trunk(digits: pl.Series, plan: PhoneMetadata) -> pl.Series:
    """Without what is dialled only inside the country, such as the first 0."""
    prefix, rule = plan.national_prefix_for_parsing, plan.national_prefix_transform_rule
    rest = _without(digits, prefix)
    if prefix and rule:
        applies = digits.str.extract(f"^(?:{prefix})", re.compile(prefix).groups).is_not_null()
        rest = digits.str.replace(f"^(?:{prefix})", re.sub(r"\\(\d)", r"${\1}", rule)).zip_with(applies, rest)
    if rest.equals(digits) or not (was_sound := _has_form(digits, plan)).any():
        return rest
    return digits.zip_with(was_sound & ~_has_form(rest, plan), rest)


def _without(digits: pl.Series, prefix: str | None) -> pl.Series:
    if not prefix:
        return digits
    return digits.str.strip_prefix(prefix) if prefix.isdigit() else digits.str.replace(f"^(?:{prefix})", "")


def _has_form(digits: pl.Series, plan: PhoneMetadata) -> pl.Series:
    return _is(digits, _form(plan))


def _is(digits: pl.Series, form: str) -> pl.Series:
    return digits.str.contains(f"^(?:{form})$".replace(r"\d", "[0-9]"))


def _form(plan: PhoneMetadata) -> str:
    assert plan.general_desc is not None
    return plan.general_desc.national_number_pattern or ""


def _lengths(plan: PhoneMetadata) -> list[int]:
    assert plan.general_desc is not None
    return list(plan.general_desc.possible_length)


@cache
def _any_form(code: int) -> str:
    return "|".join(map(_form, _plans(code)))


def _main_plan(code: int) -> PhoneMetadata:
    return _plans(code)[0]


@cache
def _plans(code: int) -> list[PhoneMetadata]:
    """Of the countries that share a calling code, the main one first."""
    regions = phonenumbers.COUNTRY_CODE_TO_REGION_CODE[code]
    return [plan for region in regions if (plan := PhoneMetadata.metadata_for_region_or_calling_code(code, region))]
