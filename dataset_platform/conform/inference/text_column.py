"""Judges a column of text over a whole file, and casts it strictly.

Each block is cast by what the blocks so far have shown. If a later block overturns that, the file is read once more.

Words for text that does not fit its column's type.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.numbers import NumberParser
from dataset_platform.conform.inference.timestamps import TimestampParser
from dataset_platform.conform.inference.value_parser import BooleanParser, TypeRequirements, ValueParser
from dataset_platform.conform.row_errors import ErrorSample, RowErrors
from dataset_platform.errors import Finding
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.type_hints import TypeHint
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import BINARY, BOOLEAN, MAX_PRECISION, STRING, TIMESTAMP_TZ, ColumnType, decimal_type

NULL_WORDS = ["", "NULL", "N/A", "NA", "#N/A", r"\N"]
MAX_OUTLIERS = 20
_PROBE = 64
_SAMPLE_ROWS = 1_000
"""So many values are judged first, in the hope that the rest of their block is usual."""


@dataclass
class _Candidate:
    spelling: ValueParser
    convention: str
    strays: ErrorSample = field(default_factory=ErrorSample)
    matches: int = 0
    is_proven: bool = False
    """Whether it has read a value that its rival could not."""
    traits: TypeRequirements = field(default_factory=dict)


class TextConverter:
    def __init__(self, expected: ColumnSpec) -> None:
        self.spec = expected
        self._begin()

    def _begin(self) -> None:
        expected = self.spec
        self.type = expected.type
        self.needs_second_pass = False
        self._candidates = [
            _Candidate(spelling, convention) for spelling in _spellings(expected) for convention in spelling.conventions
        ]
        self._chosen: _Candidate | None = None
        self._given_up: dict[ValueParser, _Candidate] = {}
        self._doubts: dict[ValueParser, tuple[int, str]] = {}
        self._contested: set[ValueParser] = set()
        """Those whose conventions have each read a value that the other could not."""
        self._unclear_century: Finding | None = None
        self._started = self._settled = False
        self.type_hint: TypeHint | None = None
        """Most blocks are written like the one before them, in a way that can change no judgement."""
        self._is_usually_native = False

    def convert(
        self, text: pl.Series, lines: pl.Series, faults: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        if not self._started and len(text) > 4 * _SAMPLE_ROWS and self._candidates:
            if (usual := self._take_like_opening(text, lines, native)) is not None:
                return usual
        elif (usual := self._cast_by_hint(text, native)) is not None:
            return self.accept_hinted(usual)
        plain: dict[str, pl.Series] = {}
        if self._settled:
            plain = self._read(self._chosen.spelling, [self._chosen.convention], text, native) if self._chosen else {}
        elif text.null_count() < len(text):
            plain = self._weigh(text, lines, native)
            self._choose()
        if self._chosen and plain:
            self._consult_rival(self._chosen, plain, text, lines, native)
            self._check_century(self._chosen.spelling, plain[self._chosen.convention], text, lines)
        self._started, self._is_usually_native = True, _natives(text, native) > 0
        self.type_hint = self._derive_hint(text, self._is_usually_native)
        if self.type is None or self.type == STRING:
            return text if self.type else None
        if self._chosen and plain:
            values = self._chosen.spelling.cast(plain[self._chosen.convention], self.type)
        elif self.type == BINARY:
            values = text.str.decode("base64", strict=False)
        else:
            values = pl.Series(dtype=dtype_of(self.type)).clear(len(text))
        if values.null_count() > text.null_count() and (lost := _lost(text, values)).any():
            faults.add(
                lost, text, lines, self.spec.name, *_describe_cast_error(self.spec, self.type, text.filter(lost))
            )
        return values

    def accept_hinted(self, values: pl.Series) -> pl.Series:
        """Those that `usual` has cast."""
        digits = 0
        if self.spec.type is None and values.dtype.is_numeric() and values.count():
            ends: list[Any] = [values.min(), values.max()]
            digits = len(str(int(max(map(abs, ends)))))
        for rival in self._candidates:
            rival.matches += values.count()
            if digits > rival.traits.get("whole_digits", digits):
                rival.traits["whole_digits"] = digits
        return values

    def freeze(self) -> None:
        self._settled, self.needs_second_pass = True, False

    def inferred_formats(self) -> dict[str, str]:
        chosen = self._chosen
        is_proven = chosen and chosen.is_proven and chosen.spelling not in self._contested
        return {self.spec.name: chosen.convention} if chosen and is_proven else {}

    def ambiguities(self, beside_commas: bool) -> list[Finding]:
        has_dates = self._chosen is not None and isinstance(self._chosen.spelling, TimestampParser)
        century = [self._unclear_century] if self._unclear_century and has_dates else []
        return [*self._doubts_of_convention(beside_commas), *century]

    def _check_century(self, spelling: ValueParser, plain: pl.Series, text: pl.Series, lines: pl.Series) -> None:
        if self._unclear_century or not isinstance(spelling, TimestampParser):
            return
        if (row := spelling.first_with_unclear_century(plain, text)) is not None:
            fix = "Set source.format.latest_year: +0 if no date is in the future, or a year such as 2099."
            reason = "may be in this century or in the last"
            self._unclear_century = Finding(reason, lines[row], self.spec.name, text[row], fix)

    def _doubts_of_convention(self, beside_commas: bool) -> list[Finding]:
        if not self._chosen or self.inferred_formats() or not (doubt := self._doubts.get(self._chosen.spelling)):
            return []
        (line, value), spelling = doubt, self._chosen.spelling
        earlier, is_number = self._earlier(spelling), isinstance(spelling, NumberParser)
        is_point = is_number and self.spec.decimal_point_implied and "," not in value and not beside_commas
        if spelling not in self._contested and ("comma" not in earlier if is_point else len(earlier) == 1):
            return []
        reason = "may have decimals or thousands" if is_number else "may have the day or the month first"
        others = "other values disagree" if spelling in self._contested else "no other value tells which"
        fix = "State source.format.locale, such as en_US, en_GB or de_DE."
        return [Finding(f"{reason}, and {others}", line, self.spec.name, value, fix)]

    def notes(self) -> list[Finding]:
        """The few values that keep a column text."""
        near = [c for c in self._candidates if 0 < c.strays.count <= c.matches and c.traits]
        near = [c for c in near if c.spelling.narrowest(c.traits)]
        if self.type != STRING or not near:
            return []
        best = min(near, key=lambda candidate: candidate.strays.count)
        reason = f"keeps the column text; the other values are of type {best.spelling.narrowest(best.traits)}"
        return best.strays.findings(self.spec.name, reason)

    def _take_like_opening(self, text: pl.Series, lines: pl.Series, native: pl.Series | None) -> pl.Series | None:
        self.convert(
            text.head(_SAMPLE_ROWS),
            lines.head(_SAMPLE_ROWS),
            RowErrors(),
            None if native is None else native.head(_SAMPLE_ROWS),
        )
        if (usual := self._cast_by_hint(text, native)) is not None:
            self.accept_hinted(usual.slice(_SAMPLE_ROWS))
        elif self._candidates:  # otherwise the opening has shown that it is text
            self._begin()
        return usual

    def _cast_by_hint(self, text: pl.Series, native: pl.Series | None) -> pl.Series | None:
        if not self.type_hint:
            return None
        if _natives(text, native) != text.count() * self._is_usually_native or not self.type_hint.matches_all(text):
            return None
        try:
            return self.type_hint.cast(text)
        except pl.exceptions.PolarsError:
            return None

    def _derive_hint(self, text: pl.Series, are_native: bool) -> TypeHint | None:
        chosen = self._chosen
        if not chosen or not self.type or chosen.spelling in self._contested:
            return None
        rivals = [chosen] if self._settled else self._candidates
        if any(rival.spelling is not chosen.spelling or rival.traits != chosen.traits for rival in rivals):
            return None
        if self.spec.value_kind == "json" and not are_native and not isinstance(chosen.spelling, TimestampParser):
            return None
        conventions = [rival.convention for rival in rivals]
        if not (usual := chosen.spelling.usual(text, conventions, self.type, chosen.traits, are_native)):
            return None
        for word in self.spec.settings.null_values:  # a reader of JSON may cast longer numbers than were asked for
            if usual.matches(word) or (usual.dtype.is_numeric() and any(map(str.isdigit, word))):
                return None
        return usual if usual.matches_all(text) else None

    def _read(
        self, spelling: ValueParser, conventions: Sequence[str], text: pl.Series, native: pl.Series | None
    ) -> dict[str, pl.Series]:
        if native is None:
            return spelling.read(text, conventions)
        is_quoted_text = (
            self.spec.value_kind == "json" and not self.spec.type and not isinstance(spelling, TimestampParser)
        )
        if not is_quoted_text and not native.any():
            return spelling.read(text, conventions)
        own = spelling.read_native(null_unless(text, native))
        if is_quoted_text or own.null_count() == text.null_count():
            return dict.fromkeys(conventions, own)
        readings = spelling.read(null_unless(text, own.is_null()), conventions)
        return {convention: pl.select(pl.coalesce(own, plain)).to_series() for convention, plain in readings.items()}

    def _weigh(self, text: pl.Series, lines: pl.Series, native: pl.Series | None) -> dict[str, pl.Series]:
        is_open = self.spec.type is None and not self.spec.numeric
        if is_open and len(text) > _PROBE and not self._started:
            # The first values spare most columns a full reading in every wrong way.
            probe, own = text.head(_PROBE), None if native is None else native.head(_PROBE)
            hopeless = {s for s in {c.spelling for c in self._candidates} if self._is_hopeless(s, probe, own)}
            self._candidates = [c for c in self._candidates if c.spelling not in hopeless]
        plain: dict[str, pl.Series] = {}
        for spelling in dict.fromkeys(candidate.spelling for candidate in self._candidates):
            candidates = [candidate for candidate in self._candidates if candidate.spelling is spelling]
            plain |= self._read(spelling, [candidate.convention for candidate in candidates], text, native)
            self._count(candidates, plain, text, lines)
            if len(candidates) == 2:
                self._compare(candidates, plain, text, lines)
        fewest = 0 if is_open else min((c.strays.count for c in self._candidates), default=0)
        self._given_up |= {c.spelling: c for c in self._candidates if c.strays.count > fewest + MAX_OUTLIERS}
        self._candidates = [c for c in self._candidates if c.strays.count <= fewest + MAX_OUTLIERS]
        return plain

    def _is_hopeless(self, spelling: ValueParser, text: pl.Series, native: pl.Series | None) -> bool:
        most_read = max(self._read(spelling, spelling.conventions, text, native).values(), key=pl.Series.count)
        return text.count() - most_read.count() > MAX_OUTLIERS and _lost(text, most_read).sum() > MAX_OUTLIERS

    def _count(
        self, candidates: list[_Candidate], plain: dict[str, pl.Series], text: pl.Series, lines: pl.Series
    ) -> None:
        traits: dict[int, TypeRequirements] = {}  # conventions often agree, and then share one series
        for candidate in candidates:
            values = plain[candidate.convention]
            candidate.matches += len(values) - values.null_count()
            if values.null_count() > text.null_count():
                lost = _lost(text, values)
                candidate.strays.add(lines.filter(lost), text.filter(lost))
            if self.spec.type is None and values.null_count() < len(values):
                if id(values) not in traits:
                    traits[id(values)] = candidate.spelling.traits(values, text)
                found = traits[id(values)].items()
                candidate.traits |= {name: max(need, candidate.traits.get(name, 0)) for name, need in found}

    def _compare(
        self, rivals: list[_Candidate], plain: dict[str, pl.Series], text: pl.Series, lines: pl.Series
    ) -> None:
        """Note what proves either convention, and a value that they read differently."""
        spelling, (first, second) = rivals[0].spelling, (plain[rival.convention] for rival in rivals)
        if first is second:
            return
        rivals[0].is_proven |= (first.is_not_null() & second.is_null()).any()
        rivals[1].is_proven |= (second.is_not_null() & first.is_null()).any()
        if rivals[0].is_proven and rivals[1].is_proven:
            self._contested.add(spelling)
        differs = first.is_not_null() & second.is_not_null() & first.ne_missing(second)
        if "," in self._doubts.get(spelling, (0, ""))[1] or not differs.any():
            return
        if (with_comma := differs & text.str.contains(",", literal=True)).any():  # no layout settles these
            differs = with_comma
        elif spelling in self._doubts:
            return
        row = differs.arg_true()[0]
        self._doubts[spelling] = (lines[row], text[row])

    def _consult_rival(
        self,
        chosen: _Candidate,
        plain: dict[str, pl.Series],
        text: pl.Series,
        lines: pl.Series,
        native: pl.Series | None,
    ) -> None:
        """A convention that was given up may yet read values that the chosen one cannot."""
        spelling, was_contested = chosen.spelling, chosen.spelling in self._contested
        rival = self._given_up.get(spelling)
        if rival and (was_contested or plain[chosen.convention].null_count() > text.null_count()):
            self._compare([chosen, rival], plain | self._read(spelling, [rival.convention], text, native), text, lines)
            if not was_contested and spelling in self._contested and spelling not in self._doubts:
                self.needs_second_pass = True  # earlier blocks may have values that the two read differently

    def _choose(self) -> None:
        ranked = sorted(self._candidates, key=lambda c: (c.strays.count, [c.convention] != self._earlier(c.spelling)))
        chosen, column_type = next(iter(ranked), None), self.spec.type
        if chosen and column_type is None and self.spec.numeric:
            needs = chosen.traits and chosen.traits | {"amounts": 1, "odd_minus": 0}
            column_type = (chosen.spelling.narrowest(needs) if needs else None) or decimal_type(MAX_PRECISION, 0)
        elif column_type is None:
            chosen = next((c for c in ranked if c.matches and not c.strays.count), None)
            column_type = chosen.spelling.narrowest(chosen.traits) if chosen else None
            if column_type is None:
                chosen, column_type = None, STRING
        changed = column_type != self.type or (self._chosen is not None and chosen is not self._chosen)
        self.needs_second_pass |= self._started and changed
        self._chosen, self.type = chosen, column_type

    def _earlier(self, spelling: ValueParser) -> list[str]:
        return [name for name in self.spec.inferred_formats.get(self.spec.name, ()) if name in spelling.conventions]


def _spellings(expected: ColumnSpec) -> list[ValueParser]:
    known = expected.type
    if known is None:
        others: list[ValueParser] = (
            [] if expected.numeric else [BooleanParser(declared=False), TimestampParser(expected)]
        )
        return [NumberParser(expected), *others]
    if known == BOOLEAN:
        return [BooleanParser(expected.declared)]
    return [NumberParser(expected)] if known.is_number else [TimestampParser(expected)] if known.is_temporal else []


def _natives(text: pl.Series, native: pl.Series | None) -> int:
    """A cell that source.format.null_values has emptied does not count."""
    return 0 if native is None else int((native & text.is_not_null()).sum())


def _lost(text: pl.Series, values: pl.Series) -> pl.Series:
    """Where text gave no value, other than a word for null."""
    lost = values.is_null() & text.is_not_null()
    return lost & ~text.str.to_uppercase().is_in(NULL_WORDS) if lost.any() else lost


def _describe_cast_error(expected: ColumnSpec, column_type: ColumnType, values: pl.Series) -> tuple[str, str]:
    """The reason, and how to mend it."""
    settings = expected.settings
    reason, fix = f"is not {column_type.with_article}", expected.fix
    if column_type == BINARY:
        reason = "is not base64, as a binary column needs"
    elif expected.numeric and not expected.type:
        reason, fix = "is not a number", "Mend the file or its layout."
    elif column_type.is_temporal and expected.format:
        reason += f" in format {expected.format}"
    elif settings.locale and (column_type.is_number or column_type.is_temporal):
        reason += f" in locale {settings.locale}"
    if column_type == TIMESTAMP_TZ and settings.timezone != "UTC":
        reason += f", or is a time that clocks in {settings.timezone} skip or repeat"
    if column_type.is_temporal and values.str.contains(r"[.,][0-9]{6}0*[1-9]").all():
        reason, fix = "is finer than a microsecond", f"To keep it, declare {expected.setting}.type: string."
    elif column_type.is_temporal and not expected.format:
        fix = f"Mend the file, or state how it writes dates in {expected.setting}.format, or change its type."
    if column_type.is_number and not expected.format and values.str.contains(r"^(?:\+|-?0)[0-9]+$").all():
        fix = f"To keep its zeros or sign, declare {expected.setting}.type: string; to drop them, format: padded."
    return reason, fix
