"""Small pieces of wording that messages share."""

import difflib
import json
from collections.abc import Iterable

MAX_SHOWN_LENGTH = 80


def shortened(text: str) -> str:
    """`text`, cut to the length that a message shows of a value."""
    return text if len(text) <= MAX_SHOWN_LENGTH else text[: MAX_SHOWN_LENGTH - 1] + "…"


def quoted(text: str) -> str:
    """`text` shortened and in double quotes, with control characters escaped."""
    return json.dumps(shortened(text), ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    """The number with the noun in singular or plural: "1 row", "2 batches"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith(("ch", "sh")) else f"{number:,} {noun}s"


def short_list(items: Iterable[object], limit: int = 10) -> str:
    """The first items and a count of the others: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:limit])
    return f"{shown} and {len(texts) - limit:,} more" if len(texts) > limit else shown


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the closest choice. Empty if none is close."""
    close = difflib.get_close_matches(word, list(choices), 1)
    return f' Did you mean "{close[0]}"?' if close else ""
