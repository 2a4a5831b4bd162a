"""Small pieces of wording that messages share."""

import difflib
import json
from collections.abc import Iterable

LONGEST_VALUE_SHOWN = 80


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE_SHOWN else text[: LONGEST_VALUE_SHOWN - 1] + "…"


def quoted(text: str) -> str:
    return json.dumps(shortened(text), ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('h') else 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), 1)
    return f' Did you mean "{close[0]}"?' if close else ""
