"""Recognises the values that stand for a missing key, such as "unknown", by how they are written.

No list is complete. `shared_keys` finds the others by the rows that have them.
"""

from dataclasses import dataclass

import polars as pl

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import contact_kind
from dataset_platform.privacy.tags.names import is_generic_name, normalize_name, tags_for_name

CONTACTS = frozenset({"email", "phone"})
_IDENTIFYING = CONTACTS | {"name", "address", "birth_date"}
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
_ALSO_NAMES = ("Nan", "Nil", "Blank", "Geen", "Brak")
"""Written like this in a column of names, these words are people's names."""
_WORD = "|".join(_WORDS.split()).replace("_", "[ ._-]*")
_ABBREVIATION = r"n ?[/.] ?[acdr]\.?|k\. ?a\.?|s/[nd]|x{4,}"
_SEPARATORS = r"[ ()./+-]*"
_FILLER = r"[\s<>()\[\]#*?./_–—-]*"
_ANY_KEY = rf"(?i)^{_FILLER}(?:{_WORD}|{_ABBREVIATION}|(?:0{_SEPARATORS}){{7,}}|(?:{_WORD})@.*)?{_FILLER}$"
_REPEATED_DIGIT = "|".join(f"(?:{digit}{_SEPARATORS}){{8,}}" for digit in range(10))
_CONTACT = rf"^(?:[0 ()+-]+|[+(]*[0-9]{{0,3}}{_SEPARATORS}(?:{_REPEATED_DIGIT})|0?1234567890?)$"

_FILLED_IN = "|".join(rf"[{digit} -]{{5,}}" for digit in range(10))
_DOUBTFUL_USER = rf"(?:[a-z]|a+|x+|na|no|abc|asdf|test|fake|guest|nobody|noone|sans|user|example|e?mail|{_WORD})"
DOUBTFUL = (
    rf"(?i)^(?:na|nd|nc|no|unk|x+|test|other|guest|default|0+|-[19]+|9{{3,}}|{_FILLED_IN}|0?123456\d*"
    rf"|{_DOUBTFUL_USER}[0-9]*@.*|(?:0001|1900|1970)-01-01.*|(?:1899|9999)-12-3.*)$"
    rf"|{_ANY_KEY}"
)
"""Values that are often placeholders, and may be real: NA is Namibia, and 0 may be the first id."""


@dataclass(frozen=True)
class Placeholders:
    """Those of one combined column."""

    stated: tuple[str, ...]
    pattern: str | None
    real: tuple[str, ...]
    is_name: bool

    def found_in(self, values: pl.Series) -> pl.Series:
        text = values.cast(pl.String)
        found = pl.repeat(False, len(text), eager=True)
        if self.pattern:
            found = text.str.contains(self.pattern)
        if self.is_name:
            found &= ~text.is_in(_ALSO_NAMES)
        if self.stated or self.real:
            lowered = text.str.strip_chars().str.to_lowercase()
            found = (found & ~lowered.is_in(self.real)) | lowered.is_in(self.stated)
        return found.fill_null(False)


def placeholders_of(config: DatasetConfig, source: CombineSource, name: str) -> Placeholders | None:
    """None for a column that matches no rows.

    In a key of several columns, "n/a" may be a real part, such as the size of a product that has none. It is a
    placeholder there only in a column that identifies people.
    """
    if name not in source.matched_columns:
        return None
    tags = tags_of(config, source, name)
    is_all_real = name in source.real_keys and source.real_keys[name] is None
    pattern = None
    if not is_all_real and ((name,) in source.keys or tags & _IDENTIFYING):
        pattern = f"{_ANY_KEY}|{_CONTACT}" if tags & CONTACTS else _ANY_KEY
    stated, real = lowered(source.placeholders.get(name)), lowered(source.real_keys.get(name))
    return Placeholders(stated, pattern, real, is_name="name" in tags)


def tags_of(config: DatasetConfig, source: CombineSource, name: str) -> set[str]:
    """What a combined column holds, by its name, its declared tags and its preparation steps."""
    tags = {"name"} if is_generic_name(normalize_name(name)) else set(tags_for_name(normalize_name(name)))
    steps = [step for part in source.datasets.values() if name in part.columns for step in part.columns[name].prepare]
    if declared := config.columns.get(name):
        tags.update(declared.tags)
        steps += declared.prepare
    return tags | {kind for step in steps if (kind := contact_kind(step))}


def lowered(values: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(value.strip().lower() for value in values or ())
