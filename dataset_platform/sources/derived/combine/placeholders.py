"""Recognizes placeholders, such as "unknown", that stand for a missing key and must not match anything.

No list of them is complete. `shared_keys` finds the others from the rows that have them.
"""

from dataclasses import dataclass

import polars as pl

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import contact_kind
from dataset_platform.privacy.tags.names import is_generic_name, normalize_name, tags_for_name

CONTACT_TAGS = frozenset({"email", "phone"})
_IDENTIFYING_TAGS = CONTACT_TAGS | {"name", "address", "birth_date"}
_WORDS = """
    unknown none null nil nan undefined missing empty blank tbd tba anonymous withheld redacted refused declined
    unavailable unspecified placeholder dummy not_(?:available|applicable|provided|given|known|specified|set)
    no_(?:e_mail|mail|phone|number|name|data|value|address|id|reply)(?:_address|_number)? do_not_reply
    inconnue? aucune? n[ée]ant non_(?:renseign|communiqu)[ée]e? pas_d[e']?_(?:e_)?mail sans_objet
    unbekannt keine? keine_(?:angabe|e_mail|mail) nicht_(?:bekannt|vorhanden|angegeben)
    desconocid[oa] ningun[oa] no_(?:tiene|aplica|disponible) sin_(?:datos|correo|e_mail|tel[ée]fono)
    sconosciut[oa] nessun[oa] non_disponibile desconhecid[oa] nenhuma? n[ãa]o_(?:informado|tem) sem_e_mail
    onbekend geen ok[äa]nd ukjent ukendt tuntematon nieznany brak nezn[áa]m[ýy] ismeretlen bilinmiyor
    неизвестно нет 不明 未知 なし 无 없음
"""
"""Regular expressions for "no value" in many languages. A _ stands for any separator, or none."""
_ALSO_PERSON_NAMES = ("Nan", "Nil", "Blank", "Geen", "Brak")
"""Written like this in a column of names, these words are people's names."""
_WORD = "|".join(_WORDS.split()).replace("_", "[ ._-]*")
_ABBREVIATION = r"n ?[/.] ?[acdr]\.?|k\. ?a\.?|s/[nd]|x{4,}"
_SEPARATORS = r"[ ()./+-]*"
_PUNCTUATION = r"[\s<>()\[\]#*?./_–—-]*"
_KEY_PLACEHOLDER = (
    rf"(?i)^{_PUNCTUATION}(?:{_WORD}|{_ABBREVIATION}|(?:0{_SEPARATORS}){{7,}}|(?:{_WORD})@.*)?{_PUNCTUATION}$"
)
_REPEATED_DIGIT = "|".join(f"(?:{digit}{_SEPARATORS}){{8,}}" for digit in range(10))
_CONTACT_PLACEHOLDER = rf"^(?:[0 ()+-]+|[+(]*[0-9]{{0,3}}{_SEPARATORS}(?:{_REPEATED_DIGIT})|0?1234567890?)$"

_ONE_DIGIT_ONLY = "|".join(rf"[{digit} -]{{5,}}" for digit in range(10))
_SUSPICIOUS_MAILBOX = rf"(?:[a-z]|a+|x+|na|no|abc|asdf|test|fake|guest|nobody|noone|sans|user|example|e?mail|{_WORD})"
SUSPICIOUS_PATTERN = (
    rf"(?i)^(?:na|nd|nc|no|unk|x+|test|other|guest|default|0+|-[19]+|9{{3,}}|{_ONE_DIGIT_ONLY}|0?123456\d*"
    rf"|{_SUSPICIOUS_MAILBOX}[0-9]*@.*|(?:0001|1900|1970)-01-01.*|(?:1899|9999)-12-3.*)$"
    rf"|{_KEY_PLACEHOLDER}"
)
"""Values that are often placeholders, but may be real: NA is Namibia, and 0 may be the first id."""


@dataclass(frozen=True)
class PlaceholderMatcher:
    """Finds the placeholders of one key column."""

    pattern: str | None
    """The built-in placeholders, if they apply to the column."""
    configured: tuple[str, ...]
    """From source.placeholders, normalized."""
    real_keys: tuple[str, ...]
    """From source.real_keys, normalized. They override the pattern."""
    holds_names: bool

    def matches(self, values: pl.Series) -> pl.Series:
        """For each value, whether it is a placeholder. Never null."""
        text = values.cast(pl.String)
        if self.pattern:
            is_placeholder = text.str.contains(self.pattern)
        else:
            is_placeholder = pl.repeat(value=False, n=len(text), eager=True)
        if self.holds_names:
            is_placeholder &= ~text.is_in(_ALSO_PERSON_NAMES)
        if self.configured or self.real_keys:
            normalized = text.str.strip_chars().str.to_lowercase()
            is_placeholder = (is_placeholder & ~normalized.is_in(self.real_keys)) | normalized.is_in(self.configured)
        return is_placeholder.fill_null(value=False)


def placeholder_matcher(config: DatasetConfig, source: CombineSource, name: str) -> PlaceholderMatcher | None:
    """The matcher for a combined column, or None if no rows are matched or joined by it.

    In a composite key, "n/a" may be a real part, such as the size of a product that has none. There, the built-in
    placeholders apply only to columns that identify people.
    """
    if name not in source.matched_columns:
        return None
    tags = column_tags(config, source, name)
    is_whole_key = (name,) in source.keys
    pattern = None
    if not has_only_real_keys(source, name) and (is_whole_key or tags & _IDENTIFYING_TAGS):
        pattern = f"{_KEY_PLACEHOLDER}|{_CONTACT_PLACEHOLDER}" if tags & CONTACT_TAGS else _KEY_PLACEHOLDER
    return PlaceholderMatcher(
        pattern,
        configured=normalize_values(source.placeholders.get(name)),
        real_keys=normalize_values(source.real_keys.get(name)),
        holds_names="name" in tags,
    )


def has_only_real_keys(source: CombineSource, name: str) -> bool:
    """Whether source.real_keys lists the column as a whole, and not just some of its values."""
    return name in source.real_keys and source.real_keys[name] is None


def column_tags(config: DatasetConfig, source: CombineSource, name: str) -> set[str]:
    """What a combined column holds, judged by its name, its declared tags and its preparation steps."""
    normalized_name = normalize_name(name)
    tags = {"name"} if is_generic_name(normalized_name) else set(tags_for_name(normalized_name))
    input_columns = [table.columns[name] for table in source.datasets.values() if name in table.columns]
    steps = [step for column in input_columns for step in column.prepare]
    if declared := config.columns.get(name):
        tags.update(declared.tags)
        steps += declared.prepare
    return tags | {kind for step in steps if (kind := contact_kind(step))}


def normalize_values(values: tuple[str, ...] | None) -> tuple[str, ...]:
    """Configured values are compared without case and outer spaces."""
    return tuple(value.strip().lower() for value in values or ())
