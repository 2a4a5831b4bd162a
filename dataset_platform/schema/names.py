"""From a header as people write it to a column name."""

import re
import unicodedata
from collections.abc import Container


def column_name(header: str) -> str:
    """Lower snake_case, keeping letters of any script. Empty if the header has no letter or digit."""
    text = unicodedata.normalize("NFKC", header)
    name = ""
    for position, character in enumerate(text):
        if unicodedata.category(character)[0] not in "LNM":
            name += "_"
        else:
            name += ("_" if position and _starts_word(text, position) else "") + character.lower()
    return re.sub("_+", "_", name).strip("_")


def _starts_word(text: str, position: int) -> bool:
    before, after = text[position - 1], text[position + 1 : position + 3]
    if not text[position].isupper():
        return False
    is_plural = after[:1] == "s" and not after[1:].islower()  # the D of "IDs"
    return before.islower() or (before.isalnum() and after[:1].islower() and not is_plural)


def loose_name(header: str) -> str:
    """The header without case, accents and separators. `1.2` and `12` stay apart."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column_name(header).casefold()))
    return re.sub(r"(?<!\d)_|_(?!\d)", "", plain)


def header_symbols(header: str) -> set[str]:
    """The signs that tell `fee $` from `fee %`."""
    return {character for character in header if character in "%#‰" or unicodedata.category(character)[0] == "S"}


def unique_name(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
