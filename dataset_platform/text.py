"""Small pieces of wording that messages share."""

import json

LONGEST_VALUE_SHOWN = 80


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE_SHOWN else text[: LONGEST_VALUE_SHOWN - 1] + "…"


def quoted(text: str) -> str:
    return json.dumps(shortened(text), ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('h') else 's'}"
