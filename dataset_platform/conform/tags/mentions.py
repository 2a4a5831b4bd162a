"""Finds what is plainly personal anywhere in a text."""

import re
from collections.abc import Callable

import polars as pl

from dataset_platform.conform.tags import names
from dataset_platform.conform.tags.values import CARD, EMAIL, IBAN, IP, PHONE, STREET, is_card, is_iban, is_ip, is_phone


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
