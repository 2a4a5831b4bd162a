"""Type inference and strict casting for one column of text.

Every way to read the column is a candidate: a number with a decimal point, a date with the day first, and so on. Each
chunk is parsed by the remaining candidates, and one that fails on too many values drops out. The best candidate casts
the chunk. If a later chunk changes the choice, the converter asks for a second pass over the file.

A column with a declared or stored type goes the same way, with only that type's candidates.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.cast_errors import describe_cast_error, failed_casts
from dataset_platform.conform.inference.evidence import (
    DATE_ORDERS,
    AmbiguousValue,
    Clue,
    clues_in_text,
    date_separator,
    may_be_codes,
    may_be_id_lists,
    settle_date_order,
    settle_decimal_mark,
)
from dataset_platform.conform.inference.numbers import NumberParser
from dataset_platform.conform.inference.timestamps import TimestampParser
from dataset_platform.conform.inference.units import UnitEvidence
from dataset_platform.conform.inference.value_parser import BooleanParser, TypeRequirements, ValueParser
from dataset_platform.conform.row_errors import ErrorSample, RowErrors
from dataset_platform.conform.widening import TypeWidener
from dataset_platform.errors import Choice, Finding
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.type_hints import TypeHint
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import BINARY, BOOLEAN, MAX_PRECISION, STRING, decimal_type

MAX_OUTLIERS = 20
"""A candidate that fails on more values than this drops out."""
_PROBE_ROWS = 64
"""The first values, which rule out most candidates before any parses a whole chunk."""
_SAMPLE_ROWS = 1_000
"""The first values, from which a type hint is derived for the rest of the first chunk, and clues from text."""
_MAX_UNUSUAL_SHARE = 0.25
"""If more of a chunk's values do not match the hint, all of them go through inference."""

_CHOICES = {
    "dmy": Choice("The day comes first: 03/04/2025 is 3 April", {"date_order": "dmy"}),
    "mdy": Choice("The month comes first: 03/04/2025 is March 4", {"date_order": "mdy"}),
    "point": Choice("Decimals follow a point, as in 1,234.50", {"decimal_mark": "point"}),
    "comma": Choice("Decimals follow a comma, as in 1.234,50", {"decimal_mark": "comma"}),
}
"""By convention, the answer that sets it."""
_CENTURY_CHOICES = (
    Choice("No date is in the future", {"latest_year": "+0"}),
    Choice("All dates are in this century", {"latest_year": "2099"}),
)

_ByConvention = dict[str, pl.Series]
"""Normalized values, as each convention reads them."""


@dataclass
class _Candidate:
    """One way to read the column, with the evidence so far."""

    parser: ValueParser
    convention: str
    parsed_count: int = 0
    outliers: ErrorSample = field(default_factory=ErrorSample)
    """The values that it could not parse."""
    is_proven: bool = False
    """Whether it has parsed a value that the parser's other convention could not."""
    requirements: TypeRequirements = field(default_factory=dict)
    """Empty until it has parsed a value, and always if the column's type is known."""


@dataclass(frozen=True)
class _TextChunk:
    """The arguments of one call of `convert`."""

    text: pl.Series
    lines: pl.Series
    native: pl.Series | None

    def head(self, rows: int) -> "_TextChunk":
        native = None if self.native is None else self.native.head(rows)
        return _TextChunk(self.text.head(rows), self.lines.head(rows), native)

    def filter(self, is_kept: pl.Series) -> "_TextChunk":
        native = None if self.native is None else self.native.filter(is_kept)
        return _TextChunk(self.text.filter(is_kept), self.lines.filter(is_kept), native)

    def native_count(self) -> int:
        """A cell that `null_values` has emptied does not count."""
        return 0 if self.native is None else int((self.native & self.text.is_not_null()).sum())


class TextConverter:
    """The `ColumnConverter` for text."""

    def __init__(self, spec: ColumnSpec) -> None:
        self.spec = spec
        self._reset()

    def _reset(self) -> None:
        self.type = self.spec.type
        self.needs_second_pass = False
        self.type_hint: TypeHint | None = None
        """How the latest chunk was written, if more values like that cannot change the type or the format."""
        self._usual_hint: TypeHint | None = None
        """The same, even if a few values were written otherwise. A reader cannot use such a hint."""
        self._hint_is_native = False
        self._widener = TypeWidener(self.spec)
        self._candidates = [
            _Candidate(parser, convention) for parser in _parsers(self.spec) for convention in parser.conventions
        ]
        self._chosen: _Candidate | None = None
        self._dropped: dict[ValueParser, _Candidate] = {}
        self._ambiguous_values: dict[ValueParser, AmbiguousValue] = {}
        self._has_whole_numbers = False
        self._may_be_codes = not (self.spec.declared or self.spec.numeric)
        self._around_first_comma: _TextChunk | None = None
        self._date_separator: str | None = None
        self._clues_in_text: list[Clue] | None = None
        self._clues: Collection[Clue] = ()
        self._settled_convention: str | None = None
        self._units = UnitEvidence(self.spec)
        self._conflicting: set[ValueParser] = set()
        """The parsers whose two conventions are both proven."""
        self._unclear_century: Finding | None = None
        self._has_started = False
        self._is_frozen = False

    def convert(
        self, text: pl.Series, lines: pl.Series, row_errors: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        chunk = _TextChunk(text, lines, native)
        hinted = self._convert_by_hint(chunk, row_errors)
        return self._convert_by_inference(chunk, row_errors) if hinted is None else hinted

    def accept_hinted(self, values: pl.Series) -> pl.Series:
        """Count values that were cast by `type_hint` as evidence, and return them."""
        self._units.note_plain_numbers(values)
        self._has_whole_numbers |= values.dtype.is_integer() and values.count() > 0
        digits = 0
        if self.spec.type is None and values.dtype.is_numeric() and values.count():
            extremes: list[Any] = [values.min(), values.max()]
            digits = len(str(int(max(map(abs, extremes)))))
        for candidate in self._candidates:
            candidate.parsed_count += values.count()
            if digits > candidate.requirements.get("whole_digits", digits):
                candidate.requirements["whole_digits"] = digits
        return values

    def freeze(self) -> None:
        self._is_frozen = True
        self.needs_second_pass = False

    def inferred_formats(self) -> dict[str, str]:
        formats = self._units.inferred_formats()
        if self._proven_convention:
            formats[self.spec.name] = self._proven_convention
        return formats

    def clues(self) -> list[Clue]:
        """What this column tells about the conventions of the file's other columns."""
        name = self.spec.name
        chosen = self._chosen
        if chosen is None:
            return self._clues_in_text or []
        if len(chosen.parser.conventions) == 1:
            return []
        earlier = self._earlier_conventions(chosen.parser)
        if chosen.parser in self._conflicting:
            return [Clue(name, convention, self._date_separator) for convention in chosen.parser.conventions]
        if chosen.is_proven:
            is_known = earlier == [chosen.convention]
            return [Clue(name, chosen.convention, self._date_separator, is_known=is_known, is_weak=self._may_be_codes)]
        if len(earlier) == 1 and (self._date_separator or earlier[0] not in DATE_ORDERS):
            return [Clue(name, earlier[0], self._date_separator, is_shown=False, is_known=True)]
        return []

    def settle(self, clues: Collection[Clue]) -> None:
        """After a pass, read ambiguous values as the clues of all columns suggest. That may need a second pass."""
        self._clues = clues
        conventions = self._supported_conventions()
        if self._chosen and conventions and len(conventions) == 1 and self._chosen.convention not in conventions:
            (self._settled_convention,) = conventions
            if self.spec.type:  # the other reading may have widened it
                self.type = self.spec.type
                self._widener = TypeWidener(self.spec)
            self._choose()

    @property
    def assumed_convention(self) -> str | None:
        """How ambiguous values were read, if neither the column's own values nor a setting says."""
        chosen = self._chosen
        if chosen is None or self._set_convention(chosen.parser):
            return None
        return chosen.convention if self._supported_conventions() else None

    @property
    def ambiguous_parser(self) -> ValueParser | None:
        """The chosen parser, if a part of the values might not prove its convention, or might be lists of ids."""
        chosen = self._chosen
        if chosen and (chosen.parser in self._ambiguous_values or self._proven_convention in DATE_ORDERS):
            return chosen.parser
        return chosen.parser if chosen and self._proven_convention == "point" and self._around_first_comma else None

    def ambiguities(self) -> list[Finding]:
        if self._chosen is None:
            return []
        findings = [
            self._ambiguous_format(self._chosen) or self._id_lists(self._chosen),
            self._units.mixed_units(),
            self._units.mixed_scales(),
        ]
        if isinstance(self._chosen.parser, TimestampParser):
            findings.append(self._unclear_century)
        return [finding for finding in findings if finding]

    def notes(self) -> list[Finding]:
        """The outliers, if only a few of them keep the column text."""
        near_misses = [
            candidate
            for candidate in self._candidates
            if 0 < candidate.outliers.count <= candidate.parsed_count
            and candidate.requirements
            and candidate.parser.narrowest_type(candidate.requirements)
        ]
        if self.type != STRING or not near_misses:
            return []
        best = min(near_misses, key=lambda candidate: candidate.outliers.count)
        reason = f"keeps the column text; the other values are of type {best.parser.narrowest_type(best.requirements)}"
        return best.outliers.findings(self.spec.name, reason)

    # The general path

    def _convert_by_inference(self, chunk: _TextChunk, row_errors: RowErrors) -> pl.Series | None:
        normalized: _ByConvention = {}
        if self._is_frozen:
            if self._chosen:
                normalized = self._parse(self._chosen.parser, [self._chosen.convention], chunk)
        elif chunk.text.count():
            normalized = self._evaluate_candidates(chunk)
            self._choose()
        units = None
        if self._chosen and normalized:
            self._compare_with_dropped(self._chosen, normalized, chunk)
            self._check_century(self._chosen.parser, normalized[self._chosen.convention], chunk)
            if isinstance(self._chosen.parser, NumberParser):
                units = self._chosen.parser.units(chunk.text)
            if units is not None:
                self._units.note_units(units, normalized[self._chosen.convention], chunk.text, chunk.lines)
        self._note_notation(chunk.text)
        self._note_first_comma(chunk)
        values = self._cast(chunk, normalized, row_errors)
        if values is not None:
            self._units.note_plain_numbers(values if units is None else values.filter(units.is_null()))
        self._has_started = True
        self._hint_is_native = chunk.native_count() > 0
        self._derive_hints(chunk.text)
        return values

    def _cast(self, chunk: _TextChunk, normalized: _ByConvention, row_errors: RowErrors) -> pl.Series | None:
        text = chunk.text
        if self.type is None:
            return None
        if self.type == STRING:
            return text
        if self._chosen and normalized:
            parser = self._chosen.parser
            values, wider = self._widener.cast(normalized[self._chosen.convention], self.type, parser.cast)
            self.needs_second_pass |= self._has_started and wider != self.type
            self.type = wider
        elif self.type == BINARY:
            values = text.str.decode("base64", strict=False)
        else:
            values = pl.Series(dtype=dtype_of(self.type)).clear(len(text))
        if values.null_count() > text.null_count() and (has_failed := failed_casts(text, values)).any():
            reason, fix = describe_cast_error(self.spec, self.type, text.filter(has_failed))
            row_errors.add(has_failed, text, chunk.lines, self.spec.name, reason, fix)
        return values

    def _parse(self, parser: ValueParser, conventions: Sequence[str], chunk: _TextChunk) -> _ByConvention:
        """Native values follow no convention. In JSON, a quoted value is never inferred to be a number or a boolean."""
        text = chunk.text
        if chunk.native is None:
            return parser.parse(text, conventions)
        only_native = self.spec.value_kind == "json" and not self.spec.type and not isinstance(parser, TimestampParser)
        if not only_native and not chunk.native.any():
            return parser.parse(text, conventions)
        native_values = parser.parse_native(null_unless(text, chunk.native))
        if only_native or native_values.null_count() == text.null_count():
            return dict.fromkeys(conventions, native_values)
        others = parser.parse(null_unless(text, native_values.is_null()), conventions)
        return {name: pl.select(pl.coalesce(native_values, values)).to_series() for name, values in others.items()}

    def _evaluate_candidates(self, chunk: _TextChunk) -> _ByConvention:
        """Parse the chunk with every candidate, and drop those that fail on too many values."""
        may_stay_text = self.spec.type is None and not self.spec.numeric
        if may_stay_text and not self._has_started and len(chunk.text) > _PROBE_ROWS:
            self._drop_hopeless_parsers(chunk.head(_PROBE_ROWS))
        normalized: _ByConvention = {}
        for parser in dict.fromkeys(candidate.parser for candidate in self._candidates):
            candidates = [candidate for candidate in self._candidates if candidate.parser is parser]
            normalized |= self._parse(parser, [candidate.convention for candidate in candidates], chunk)
            self._add_evidence(candidates, normalized, chunk)
            if len(candidates) == 2:
                self._compare(candidates[0], candidates[1], normalized, chunk)

        limit = MAX_OUTLIERS
        if not may_stay_text:  # the best candidate must remain, however many values are invalid
            limit += min((candidate.outliers.count for candidate in self._candidates), default=0)
        self._dropped |= {other.parser: other for other in self._candidates if other.outliers.count > limit}
        self._candidates = [candidate for candidate in self._candidates if candidate.outliers.count <= limit]
        return normalized

    def _drop_hopeless_parsers(self, probe: _TextChunk) -> None:
        for parser in {candidate.parser for candidate in self._candidates}:
            best = max(self._parse(parser, parser.conventions, probe).values(), key=pl.Series.count)
            if probe.text.count() - best.count() > MAX_OUTLIERS and failed_casts(probe.text, best).sum() > MAX_OUTLIERS:
                self._candidates = [candidate for candidate in self._candidates if candidate.parser is not parser]

    def _add_evidence(self, candidates: list[_Candidate], normalized: _ByConvention, chunk: _TextChunk) -> None:
        requirements_by_id: dict[int, TypeRequirements] = {}  # conventions often agree, and then share one series
        for candidate in candidates:
            values = normalized[candidate.convention]
            candidate.parsed_count += values.count()
            if values.null_count() > chunk.text.null_count():
                has_failed = failed_casts(chunk.text, values)
                candidate.outliers.add(chunk.lines.filter(has_failed), chunk.text.filter(has_failed))
            if self.spec.type is None and values.count():
                if id(values) not in requirements_by_id:
                    requirements_by_id[id(values)] = candidate.parser.requirements(values, chunk.text)
                for name, amount in requirements_by_id[id(values)].items():
                    candidate.requirements[name] = max(amount, candidate.requirements.get(name, 0))

    def _choose(self) -> None:
        """Pick the candidate and the type. A tie goes to the convention that `settle` chose or earlier files proved."""

        def rank(candidate: _Candidate) -> tuple[int, bool]:
            settled = self._settled_convention
            preferred = [settled] if settled else self._earlier_conventions(candidate.parser)
            return candidate.outliers.count, [candidate.convention] != preferred

        ranked = sorted(self._candidates, key=rank)
        chosen = ranked[0] if ranked else None
        column_type = self.type if self.spec.type else None  # a stored type may have widened
        if column_type is None and chosen and self.spec.numeric:
            if chosen.requirements:  # the layout says that these are numbers, even if they look like codes
                column_type = chosen.parser.narrowest_type(chosen.requirements | {"amounts": 1, "trailing_minus": 0})
            column_type = column_type or decimal_type(MAX_PRECISION, 0)
        elif column_type is None:
            chosen = next((other for other in ranked if other.parsed_count and not other.outliers.count), None)
            column_type = chosen.parser.narrowest_type(chosen.requirements) if chosen else None
            if column_type is None:
                chosen = None
                column_type = STRING
        has_changed = column_type != self.type or (self._chosen is not None and chosen is not self._chosen)
        if self._has_started and has_changed:
            self.needs_second_pass = True
        self._chosen = chosen
        self.type = column_type

    # Ambiguous values, such as 03/04/2025 and 1,234

    def _compare(self, first: _Candidate, second: _Candidate, normalized: _ByConvention, chunk: _TextChunk) -> None:
        """Note whether the chunk proves either of a parser's two conventions, and a value that they disagree on."""
        parser = first.parser
        first_values = normalized[first.convention]
        second_values = normalized[second.convention]
        if first_values is second_values:
            self._has_whole_numbers |= isinstance(parser, NumberParser) and first_values.count() > 0
            return
        first.is_proven |= (first_values.is_not_null() & second_values.is_null()).any()
        second.is_proven |= (second_values.is_not_null() & first_values.is_null()).any()
        if first.is_proven and second.is_proven:
            self._conflicting.add(parser)

        differs = first_values.is_not_null() & second_values.is_not_null() & first_values.ne_missing(second_values)
        if differs.any():
            self._note_ambiguous_values(parser, chunk.text.filter(differs), chunk.lines.filter(differs))
        if isinstance(parser, NumberParser) and not (first.is_proven or second.is_proven or self._has_whole_numbers):
            self._has_whole_numbers = chunk.text.str.contains("^-?[1-9][0-9]{0,2}$").any()

    def _note_ambiguous_values(self, parser: ValueParser, text: pl.Series, lines: pl.Series) -> None:
        """Keep the first one, but prefer one with a comma: an implied decimal point does not settle that."""
        kept = self._ambiguous_values.get(parser) or AmbiguousValue(lines[0], text[0])
        if isinstance(parser, NumberParser):
            has_comma = text.str.contains(",", literal=True)
            if "," not in kept.text and has_comma.any():
                row = has_comma.arg_true()[0]
                kept = replace(kept, line=lines[row], text=text[row])
            is_round = text.str.contains(".000", literal=True)
            kept = replace(
                kept,
                has_round_thousands=kept.has_round_thousands or is_round.any(),
                has_fractions=kept.has_fractions or not is_round.all(),
            )
        self._ambiguous_values[parser] = kept

    def _note_notation(self, text: pl.Series) -> None:
        """Take what `clues` needs from the first values."""
        if self.type is None or text.null_count() == len(text):
            return
        is_point_implied = self.spec.decimal_point_implied
        if self.type == STRING and self._clues_in_text is None:
            sample = text.drop_nulls().head(_SAMPLE_ROWS).alias(self.spec.name)
            self._clues_in_text = clues_in_text(sample, decimal_point_implied=is_point_implied)
            if self.spec.value_kind in ("json", "xml"):  # a document may have a price for display beside plain numbers
                self._clues_in_text = [replace(clue, is_weak=True) for clue in self._clues_in_text]
        elif self.type.is_number and self._may_be_codes and (mark := self._proven_convention):
            self._may_be_codes = may_be_codes(text, mark, decimal_point_implied=is_point_implied)
        elif self.type.is_temporal and self._date_separator is None:
            separators = map(date_separator, text.drop_nulls().head(_PROBE_ROWS))
            self._date_separator = next(filter(None, separators), None)

    def _note_first_comma(self, chunk: _TextChunk) -> None:
        """Keep the values from which `_id_lists` judges a column of numbers."""
        if self._around_first_comma or not self.type or not self.type.is_number:
            return
        rows = chunk.text.str.contains(",", literal=True).arg_true()
        if len(rows):
            start = rows[0] - rows[0] % _SAMPLE_ROWS
            text = chunk.text.slice(start, _SAMPLE_ROWS)
            self._around_first_comma = _TextChunk(text, chunk.lines.slice(start, _SAMPLE_ROWS), None)

    def _id_lists(self, chosen: _Candidate) -> Finding | None:
        """The finding for numbers that may be lists of ids, unless the settings or earlier files tell."""
        spec = self.spec
        values = self._around_first_comma
        is_settled = spec.declared or spec.numeric or spec.settings.locale or spec.keeps_earlier_format
        if (
            values is None
            or is_settled
            or "comma" in spec.earlier_formats
            or spec.settings.decimal_mark == chosen.convention
            or not isinstance(chosen.parser, NumberParser)
        ):
            return None
        if not may_be_id_lists(spec.name, values.text, chosen.convention, self._clues):
            return None
        row = values.text.str.contains(",", literal=True).arg_true()[0]
        fix = f"For lists, declare {spec.setting}.type: string. For numbers, set {spec.setting}.locale, such as de_DE."
        choices = [Choice("These are numbers", {"decimal_mark": chosen.convention})]
        reason = "may be a number or a list of ids"
        return Finding(reason, values.lines[row], spec.name, values.text[row], fix, choices=choices)

    def _compare_with_dropped(self, chosen: _Candidate, normalized: _ByConvention, chunk: _TextChunk) -> None:
        """A convention that has dropped out may yet parse values that the chosen one cannot."""
        parser = chosen.parser
        dropped = self._dropped.get(parser)
        was_conflicting = parser in self._conflicting
        if dropped and (was_conflicting or normalized[chosen.convention].null_count() > chunk.text.null_count()):
            self._compare(chosen, dropped, normalized | self._parse(parser, [dropped.convention], chunk), chunk)
            if not was_conflicting and parser in self._conflicting and parser not in self._ambiguous_values:
                self.needs_second_pass = True  # earlier chunks may have values that the two read differently

    @property
    def _proven_convention(self) -> str | None:
        chosen = self._chosen
        return chosen.convention if chosen and chosen.is_proven and chosen.parser not in self._conflicting else None

    def _supported_conventions(self) -> set[str] | None:
        """The readings of an ambiguous value that some evidence supports. None if the column itself leaves no doubt."""
        if self._chosen is None or self._chosen.parser not in self._ambiguous_values:
            return None
        parser = self._chosen.parser
        setting = self._set_convention(parser)
        if self._proven_convention:
            return None if setting in (None, self._proven_convention) else set(parser.conventions)
        value = self._ambiguous_values[parser]
        earlier = self._earlier_conventions(parser)
        if parser in self._conflicting:
            return set(parser.conventions)
        if setting:
            return {setting}
        if self.spec.keeps_earlier_format and len(earlier) == 1:
            return set(earlier)
        if isinstance(parser, TimestampParser):
            return settle_date_order(self.spec, value, self._clues)
        marks = settle_decimal_mark(self.spec, value, self._clues, has_whole_numbers=self._has_whole_numbers)
        if self.spec.keeps_earlier_format and self.spec.decimal_point_implied and len(marks) != 1:
            return {"point"}  # as versions up to 0.3 loaded it
        return marks

    def _ambiguous_format(self, chosen: _Candidate) -> Finding | None:
        """The finding for a value that neither this file, nor earlier ones, nor the file's format settles."""
        conventions = self._supported_conventions()
        if conventions is None or conventions == {chosen.convention}:
            return None
        value = self._ambiguous_values[chosen.parser]
        is_number = isinstance(chosen.parser, NumberParser)
        reason = "may have decimals or thousands" if is_number else "may have the day or the month first"
        evidence = "other values disagree" if conventions else "no other value tells which"
        fix = "Set source.format.locale, such as en_US, en_GB or de_DE."
        is_open = chosen.parser not in self._conflicting and not self._set_convention(chosen.parser)
        choices = [_CHOICES[convention] for convention in chosen.parser.conventions] if is_open else []
        return Finding(f"{reason}, and {evidence}", value.line, self.spec.name, value.text, fix, choices=choices)

    def _set_convention(self, parser: ValueParser) -> str | None:
        """The one of the parser's conventions that `date_order` or `decimal_mark` names."""
        settings = self.spec.settings
        return next((name for name in parser.conventions if name in (settings.date_order, settings.decimal_mark)), None)

    def _earlier_conventions(self, parser: ValueParser) -> list[str]:
        return [name for name in self.spec.earlier_formats if name in parser.conventions]

    def _check_century(self, parser: ValueParser, normalized: pl.Series, chunk: _TextChunk) -> None:
        if self._unclear_century or not isinstance(parser, TimestampParser):
            return
        row = parser.first_with_unclear_century(normalized, chunk.text)
        if row is not None:
            fix = "Set source.format.latest_year: +0 if no date is in the future, or a year such as 2099."
            reason = "may be in this century or in the last"
            self._unclear_century = Finding(
                reason, chunk.lines[row], self.spec.name, chunk.text[row], fix, choices=_CENTURY_CHOICES
            )

    # The fast path: type hints

    def _convert_by_hint(self, chunk: _TextChunk, row_errors: RowErrors) -> pl.Series | None:
        """Cast a chunk with little or no inference. None unless nearly all of its values match the hint."""
        if not self.spec.uses_type_hints:
            return None
        if not self._has_started and len(chunk.text) > 4 * _SAMPLE_ROWS and self._candidates:
            return self._convert_like_sample(chunk)
        hint = self._usual_hint
        if hint is None:
            return None
        is_usual = self._matches(hint, chunk)
        if not is_usual.all():
            return self._convert_in_two_parts(hint, chunk, is_usual, row_errors)
        values = _try_cast(hint, chunk.text)
        if values is None:
            return None
        self.type_hint = hint
        return self.accept_hinted(values)

    def _convert_like_sample(self, chunk: _TextChunk) -> pl.Series | None:
        """Derive the first hint from the start of a large first chunk."""
        self._convert_by_inference(chunk.head(_SAMPLE_ROWS), RowErrors())
        hint = self.type_hint
        values = _try_cast(hint, chunk.text) if hint and self._matches(hint, chunk).all() else None
        if values is not None:
            self.accept_hinted(values.slice(_SAMPLE_ROWS))
        elif self._candidates:  # otherwise the sample has shown that the column is text
            self._reset()
        return values

    def _convert_in_two_parts(
        self, hint: TypeHint, chunk: _TextChunk, is_usual: pl.Series, row_errors: RowErrors
    ) -> pl.Series | None:
        """Cast the usual values by the hint, and infer the few others, such as invalid ones and words for null."""
        unusual = chunk.filter(~is_usual)
        separators = "[,.]" if len(self._candidates) > 1 else ","  # these are judged by the values around them
        if len(unusual.text) > _MAX_UNUSUAL_SHARE * len(is_usual) or unusual.text.str.contains(separators).any():
            return None
        values = _try_cast(hint, null_unless(chunk.text, is_usual))
        if values is None:
            return None
        self.accept_hinted(values)
        was_native = self._hint_is_native
        earlier_clues = self._clues_in_text
        others = self._convert_by_inference(unusual, row_errors)
        self._hint_is_native = was_native
        if self.type == STRING:  # the clues of a column that turns into text are in its usual values too
            self._clues_in_text = earlier_clues
            self._note_notation(chunk.text)
        self._derive_hints(chunk.text.filter(is_usual).head(_SAMPLE_ROWS))
        self.type_hint = None
        if others is None or others.dtype != values.dtype:  # the type has changed, so a second pass follows
            return values
        positions = ((~is_usual).cum_sum().cast(pl.Int64) - 1).clip(0)
        return values.zip_with(is_usual, others.gather(positions))

    def _matches(self, hint: TypeHint, chunk: _TextChunk) -> pl.Series:
        """Which values are null, or are written as the hint says and are native like those before them."""
        matches = hint.matches_each(chunk.text)
        if chunk.native is not None:
            matches &= chunk.native if self._hint_is_native else ~chunk.native
        return matches | chunk.text.is_null()

    def _derive_hints(self, text: pl.Series) -> None:
        """Set the hints after inference has seen the text. Most of it must match them."""
        hint = self._candidate_hint(text)
        mismatches = (~hint.matches_each(text)).sum() if hint else 0
        self._usual_hint = hint if mismatches <= _MAX_UNUSUAL_SHARE * text.count() else None
        self.type_hint = None if mismatches else hint

    def _candidate_hint(self, text: pl.Series) -> TypeHint | None:
        """A hint for text like this, if the remaining candidates differ only in their convention."""
        chosen = self._chosen
        if not self.spec.uses_type_hints or not chosen or not self.type or chosen.parser in self._conflicting:
            return None
        candidates = [chosen] if self._is_frozen else self._candidates
        if any(other.parser is not chosen.parser or other.requirements != chosen.requirements for other in candidates):
            return None
        is_quoted_json = self.spec.value_kind == "json" and not self._hint_is_native
        if is_quoted_json and not isinstance(chosen.parser, TimestampParser):
            return None
        conventions = [candidate.convention for candidate in candidates]
        hint = chosen.parser.type_hint(
            text, conventions, self.type, chosen.requirements, are_native=self._hint_is_native
        )
        if hint is None:
            return None
        for word in self.spec.settings.null_values:  # the JSON reader may cast longer numbers than the hint matches
            if hint.matches(word) or (hint.dtype.is_numeric() and any(map(str.isdigit, word))):
                return None
        return hint


def _try_cast(hint: TypeHint, text: pl.Series) -> pl.Series | None:
    try:
        return hint.cast(text)
    except pl.exceptions.PolarsError:
        return None


def _parsers(spec: ColumnSpec) -> list[ValueParser]:
    if spec.type is None and not spec.numeric:
        return [NumberParser(spec), BooleanParser(declared=False), TimestampParser(spec)]
    if spec.type is None or spec.type.is_number:
        return [NumberParser(spec)]
    if spec.type == BOOLEAN:
        return [BooleanParser(declared=spec.declared)]
    return [TimestampParser(spec)] if spec.type.is_temporal else []
