"""The masking methods: null, hash, redact, partial, date_shift and fake.

A method's output depends only on the value, the mask and the key, never on the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache

import polars as pl

from dataset_platform.config.models.masking import ColumnMask
from dataset_platform.privacy.masking.key import MaskingKey, index_from_digest
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import BINARY, STRING, ColumnType, parse_literal
from dataset_platform.text import did_you_mean

UNIQUE_HASH_LENGTH = 32
"""Hexadecimal digits, or 128 bits. A trillion values then collide once in 10^15 tries."""
_MIN_DAY = (date.min - date(1970, 1, 1)).days
_MAX_DAY = (date.max - date(1970, 1, 1)).days

FAKE_POOL_DRAWS = 5_000
DEFAULT_EMAIL_LENGTH = 50
_EMAIL_HASH_LENGTH = 20
"""Hexadecimal digits, or 80 bits. A billion addresses then collide under one key in two million."""
_RESERVED_DOMAINS = ["example.com", "example.net", "example.org"]
_RESERVED_NETWORKS = ["192.0.2", "198.51.100", "203.0.113"]
_FAKER_METHODS = {
    "phone": "phone_number",
    "address": "street_address",
    "card_number": "credit_card_number",
    "text": "sentence",
}


class MaskNotApplicable(Exception):
    """A method cannot mask a column. The text continues a sentence that starts with the method's name."""


@dataclass(frozen=True)
class MaskingMethod:
    """A mask, bound to a column type and a key."""

    apply: Callable[..., pl.Series]
    """Takes the column and, for a mask with `by`, that column too."""
    keeps_unique: bool = False
    max_length: int = 0
    """The length of its longest output, if that can be longer than the input."""


def build_method(mask: ColumnMask, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    """Raises MaskNotApplicable if the mask does not suit the type."""
    is_integer = column_type.kind in ("integer", "long") or (column_type.kind == "decimal" and column_type.scale == 0)
    match mask.method:
        case "null":
            return MaskingMethod(lambda values: values.clear(len(values)))
        case "hash" if column_type in (STRING, BINARY):
            return _hash_text(mask.length or UNIQUE_HASH_LENGTH, column_type, key)
        case "hash" if is_integer:
            return _hash_integer(mask, column_type, key)
        case "fake" if column_type == STRING:
            return _fake(mask, key)
        case "redact" if not column_type.is_nested:
            return _redact(mask.with_, column_type)
        case "partial" if column_type == STRING:
            return _partial(mask)
        case "date_shift" if column_type.is_temporal:
            return _date_shift(mask, key)
    raise MaskNotApplicable(f"does not apply to {column_type.with_article}. Use {_suitable_methods(column_type)}")


def _suitable_methods(column_type: ColumnType) -> str:
    if column_type.is_nested:
        return "null or exclude_columns"
    if column_type == STRING:
        return "hash, fake, partial, redact or null"
    if column_type.is_temporal:
        return "date_shift, redact or null"
    if column_type.kind in ("integer", "long", "binary"):
        return "hash, redact or null"
    return "redact or null"


def _hash_text(length: int, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    def apply(values: pl.Series) -> pl.Series:
        return key.digests(values, "hash").bin.encode("hex").str.head(length).cast(dtype_of(column_type))

    return MaskingMethod(apply, keeps_unique=length >= UNIQUE_HASH_LENGTH, max_length=length)


def _hash_integer(mask: ColumnMask, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    """A permutation, so that keys stay unique and keep their type."""
    if mask.length:
        raise MaskNotApplicable("takes a length only for text")
    if column_type.kind == "decimal" and column_type.precision < 5:
        raise MaskNotApplicable(f"gives numbers of up to 5 digits, which {column_type.with_article} cannot hold")

    def apply(values: pl.Series) -> pl.Series:
        numbers = values.cast(pl.Int64, strict=False)
        if numbers.null_count() > values.null_count():
            raise MaskNotApplicable("met a number that is too large for a long")
        permuted = key.permute(numbers).cast(values.dtype, strict=False)
        if permuted.null_count() > values.null_count():
            raise MaskNotApplicable("gives numbers of up to 32,767, which the column cannot hold")
        return permuted

    return MaskingMethod(apply, keeps_unique=True)


def _redact(replacement: str | None, column_type: ColumnType) -> MaskingMethod:
    """One constant in place of every value but null."""
    if replacement is None and column_type != STRING:
        raise MaskNotApplicable(f'needs "with", the value to put in {column_type.with_article}')
    try:
        constant = parse_literal("***" if replacement is None else replacement, column_type)
    except ValueError as error:
        raise MaskNotApplicable(f'has a wrong "with": {error}') from None

    def apply(values: pl.Series) -> pl.Series:
        return pl.select(pl.when(values.is_not_null()).then(pl.lit(constant, dtype_of(column_type)))).to_series()

    return MaskingMethod(apply, max_length=len(constant) if isinstance(constant, str) else 0)


def _partial(mask: ColumnMask) -> MaskingMethod:
    """Stars for all but the first and last characters. A value that would be shown whole is starred whole."""
    first = mask.first
    default_last = 0 if first else 4
    last = default_last if mask.last is None else mask.last
    text = pl.first()
    stars = text.str.replace_all("(?s).", "*")
    partly_shown = text.str.head(first) + stars.str.slice(first + last) + text.str.tail(last)
    masked = pl.when(text.str.len_chars() > first + last).then(partly_shown).otherwise(stars)
    return MaskingMethod(lambda values: values.to_frame().select(masked).to_series())


def _date_shift(mask: ColumnMask, key: MaskingKey) -> MaskingMethod:
    """Move by whole days, and never by zero. 0001-01-01 and 9999-12-31 stand for "no date", and stay."""

    def apply(values: pl.Series, by: pl.Series | None = None) -> pl.Series:
        days = values.cast(pl.Date).cast(pl.Int64)
        shifts = _shifts_by_date(days, mask.days, key) if by is None else _shifts_by_column(by, mask.days, key)
        is_real = ~days.is_in([_MIN_DAY, _MAX_DAY])
        if (is_real & ~(days + shifts).is_between(_MIN_DAY, _MAX_DAY, closed="none")).any():
            raise MaskNotApplicable("would move a date out of the years 1 to 9999")
        durations = pl.duration(days=pl.lit(shifts * is_real.cast(pl.Int64)))
        return pl.select(values + durations).to_series().cast(values.dtype)

    return MaskingMethod(apply, keeps_unique=mask.by is None)


def _shifts_by_date(days: pl.Series, max_days: int, key: MaskingKey) -> pl.Series:
    """Cut the calendar into windows, and rotate each by its own amount. So no two dates collide."""
    window = max_days + 1
    rotations = index_from_digest(key.digests(days // window, "date runs"), max_days) + 1
    return (days + rotations) % window - days % window


def _shifts_by_column(by: pl.Series, max_days: int, key: MaskingKey) -> pl.Series:
    """One shift for each value of `by`, so that the intervals between one person's dates stay."""
    subjects = by.cast(pl.Binary if by.dtype == pl.Binary else pl.String).fill_null("")
    shifts = index_from_digest(key.digests(subjects, "date shifts"), 2 * max_days) - max_days
    return shifts + (shifts >= 0).cast(pl.Int64)  # skips zero


def _fake(mask: ColumnMask, key: MaskingKey) -> MaskingMethod:
    """Realistic values. Faker is too slow to call per row, so it fills a pool from which each value's hash picks."""
    from faker.config import AVAILABLE_LOCALES

    assert mask.kind and mask.locale
    if mask.locale not in AVAILABLE_LOCALES:
        raise MaskNotApplicable(f'has no locale "{mask.locale}".{did_you_mean(mask.locale, AVAILABLE_LOCALES)}')
    if mask.kind == "email":
        return _fake_email(mask.locale, mask.length or DEFAULT_EMAIL_LENGTH, key)
    pool = _up_to_length(_fake_pool(mask.kind, mask.locale), mask.length)
    return MaskingMethod(lambda values: _pick(pool, key.digests(values, "fake")), max_length=_max_length(pool))


def _fake_email(locale: str, length: int, key: MaskingKey) -> MaskingMethod:
    """FIRST.LAST.HASH@DOMAIN. The hash keeps the addresses unique."""
    fixed_length = len("..@") + _EMAIL_HASH_LENGTH + len(_RESERVED_DOMAINS[0])
    name_length = (length - fixed_length) // 2
    first_names = _up_to_length(_ascii_pool("first_name", locale), name_length)
    last_names = _up_to_length(_ascii_pool("last_name", locale), name_length)

    def apply(values: pl.Series) -> pl.Series:
        digests = key.digests(values, "fake")
        names = _pick(first_names, digests, slot=0) + "." + _pick(last_names, digests, slot=1)
        hashes = digests.bin.encode("hex").str.tail(_EMAIL_HASH_LENGTH)
        return names + "." + hashes + "@" + _pick(pl.Series(_RESERVED_DOMAINS), digests, slot=2)

    max_length = fixed_length + _max_length(first_names) + _max_length(last_names)
    return MaskingMethod(apply, keeps_unique=True, max_length=max_length)


@cache
def _fake_pool(kind: str, locale: str) -> pl.Series:
    """The values to pick from. They are the same in every process."""
    from faker import Faker

    if kind == "ip_address":
        return pl.Series([f"{network}.{host}" for network in _RESERVED_NETWORKS for host in range(1, 255)])
    if kind == "url":
        return pl.concat([f"https://{domain}/" + _ascii_pool("last_name", locale) for domain in _RESERVED_DOMAINS])
    faker = Faker(locale, use_weighting=False)
    faker.seed_instance(0)
    for provider in faker.get_providers():
        cities = getattr(provider, "cities", None)
        if isinstance(cities, list):
            vars(provider)["cities"] = sorted(cities)  # Italy's come from a set, in another order in each process
    generate = getattr(faker, _FAKER_METHODS.get(kind, kind), None)
    if generate is None:
        raise MaskNotApplicable(f"has no {kind} for {locale}. Set another locale for this column")
    return pl.Series(sorted({" ".join(generate().split()) for _ in range(FAKE_POOL_DRAWS)} - {""}))


def _ascii_pool(kind: str, locale: str) -> pl.Series:
    """Names in lower-case ASCII letters. A locale with another script gets English ones."""
    names = _fake_pool(kind, locale).str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase()
    names = names.filter(names.str.contains("^[a-z]+$"))
    return names if len(names) >= 20 else _ascii_pool(kind, "en_US")


def _up_to_length(pool: pl.Series, length: int | None) -> pl.Series:
    if length is not None:
        pool = pool.filter(pool.str.len_chars().cast(pl.Int64) <= length)
    if pool.is_empty():
        raise MaskNotApplicable("has no value as short as its length")
    return pool


def _max_length(pool: pl.Series) -> int:
    return max(map(len, pool))


def _pick(pool: pl.Series, digests: pl.Series, slot: int = 0) -> pl.Series:
    return pool.gather(index_from_digest(digests, len(pool), slot))
