"""Realistic values. Faker fills a list once, and a value's keyed hash picks from it: Faker is too slow for each row."""

from functools import cache

import polars as pl
from faker import Faker
from faker.config import AVAILABLE_LOCALES

from dataset_platform.config.models.masking import ColumnMask
from dataset_platform.privacy.masking.key import MaskingKey, draw
from dataset_platform.privacy.masking.methods import MaskingMethod, MaskNotApplicable
from dataset_platform.text import did_you_mean

DRAWS = 5_000
LONGEST_EMAIL = 50
_SUFFIX = 20
"""Hexadecimal digits. Two of a billion addresses have the same 80 bits once in two million keys; names add more."""
_DOMAINS = ["example.com", "example.net", "example.org"]
_NETWORKS = ["192.0.2", "198.51.100", "203.0.113"]
_PROVIDERS = {"phone": "phone_number", "address": "street_address", "card_number": "credit_card_number"}
_PROVIDERS |= {"text": "sentence"}


def fake(mask: ColumnMask, key: MaskingKey) -> MaskingMethod:
    assert mask.kind and mask.locale
    if mask.locale not in AVAILABLE_LOCALES:
        raise MaskNotApplicable(f'has no locale "{mask.locale}".{did_you_mean(mask.locale, AVAILABLE_LOCALES)}')
    if mask.kind == "email":
        return _email(mask.locale, mask.length or LONGEST_EMAIL, key)
    choices = _within(_choices(mask.kind, mask.locale), mask.length)
    return MaskingMethod(lambda values: _picked(choices, key.digests(values, "fake")), False, _longest(choices))


def _email(locale: str, length: int, key: MaskingKey) -> MaskingMethod:
    rest = len("..@") + _SUFFIX + len(_DOMAINS[0])
    firsts, lasts = (_within(_in_ascii(kind, locale), (length - rest) // 2) for kind in ("first_name", "last_name"))

    def apply(values: pl.Series) -> pl.Series:
        digests = key.digests(values, "fake")
        name = _picked(firsts, digests) + "." + _picked(lasts, digests, 1)
        return name + "." + digests.bin.encode("hex").str.tail(_SUFFIX) + "@" + _picked(pl.Series(_DOMAINS), digests, 2)

    return MaskingMethod(apply, True, rest + _longest(firsts) + _longest(lasts))


@cache
def _choices(kind: str, locale: str) -> pl.Series:
    if kind == "ip_address":
        return pl.Series([f"{network}.{host}" for network in _NETWORKS for host in range(1, 255)])
    if kind == "url":
        return pl.concat([f"https://{domain}/" + _in_ascii("last_name", locale) for domain in _DOMAINS])
    faker = Faker(locale, use_weighting=False)
    faker.seed_instance(0)
    for provider in faker.get_providers():
        if isinstance(cities := getattr(provider, "cities", None), list):
            vars(provider)["cities"] = sorted(cities)  # Italy's come from a set, in another order in each process
    if not (make := getattr(faker, _PROVIDERS.get(kind, kind), None)):
        raise MaskNotApplicable(f"has no {kind} for {locale}. State another locale for this column")
    return pl.Series(sorted({" ".join(make().split()) for _ in range(DRAWS)} - {""}))


def _in_ascii(kind: str, locale: str) -> pl.Series:
    """Names in another script give way to English ones."""
    plain = _choices(kind, locale).str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase()
    plain = plain.filter(plain.str.contains("^[a-z]+$"))
    return plain if len(plain) >= 20 else _in_ascii(kind, "en_US")


def _within(choices: pl.Series, length: int | None) -> pl.Series:
    fitting = choices if length is None else choices.filter(choices.str.len_chars().cast(pl.Int64) <= length)
    if fitting.is_empty():
        raise MaskNotApplicable("has no value as short as its length")
    return fitting


def _longest(choices: pl.Series) -> int:
    return max(map(len, choices))


def _picked(choices: pl.Series, digests: pl.Series, turn: int = 0) -> pl.Series:
    return choices.gather(draw(digests, len(choices), turn))
