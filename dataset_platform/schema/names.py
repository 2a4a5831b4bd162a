"""Normalizes source headers to column names."""

import re
import unicodedata
from collections.abc import Container


def column_name(header: str) -> str:
    """Lower snake_case, keeping letters of any script. Empty if the header has no letter or digit."""
    text = unicodedata.normalize("NFKC", header)
    name = ""
    for position, character in enumerate(text):
        if unicodedata.category(character)[0] not in "LNM":  # neither a letter, a number nor a combining mark
            name += "_"
        else:
            if position > 0 and _starts_word(text, position):
                name += "_"
            name += character.lower()
    return re.sub("_+", "_", name).strip("_")


def _starts_word(text: str, position: int) -> bool:
    """Whether a new word of a camelCase header starts here, as at the I of `orderId` and the S of `HTTPStatus`."""
    if not text[position].isupper():
        return False
    before = text[position - 1]
    after = text[position + 1 : position + 3]
    is_plural = after[:1] == "s" and not after[1:].islower()  # the D of "IDs"
    return before.islower() or (before.isalnum() and after[:1].islower() and not is_plural)


def loose_name(header: str) -> str:
    """A key for matching headers that ignores case, accents and separators. `1.2` and `12` stay distinct."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column_name(header).casefold()))
    return re.sub(r"(?<!\d)_|_(?!\d)", "", plain)


def header_symbols(header: str) -> set[str]:
    """The symbols that distinguish `fee $` from `fee %`, which the column name loses."""
    return {character for character in header if character in "%#‰" or unicodedata.category(character)[0] == "S"}


def unique_name(name: str, taken: Container[str]) -> str:
    """The name or, if it is taken, the first free one of NAME_2, NAME_3 and so on."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
