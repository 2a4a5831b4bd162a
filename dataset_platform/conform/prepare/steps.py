"""Runs preparation steps on a column of text.

A column with preparation steps: whatever its file holds becomes text, is prepared, and then gets its type.
"""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dataset_platform.config.models.preparation import (
    PhoneStep,
    PrepareStep,
    PrepareSteps,
    RegexStep,
    ReplaceStep,
    contact_kind,
    holds_contacts,
)
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.document_column import DocumentConverter, unquoted
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.row_errors import ErrorSample, RowErrors, values_as_text
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.shapes import NO_SHAPE, NestedShape
from dataset_platform.schema.types import BINARY, STRING, ColumnType

_WRAPPED = r'^(?:"[^"]*"|[^<>@"]*|[^<>@\s]+@[^<>@\s]+)\s*<([^<>]*)>$'
_ADDRESS = r'^[^\s@<>()\[\],;:"\\]+@[\w-]+(?:\.[\w-]+)+$'
_UNMARKED = dict(
    zip("øØłŁđĐðÐħĦ\u0131ßẞæÆœŒ", [*"oOlLdDdDhHi", "ss", "SS", "ae", "AE", "oe", "OE"], strict=True),
)
"""Letters that Unicode does not take apart."""


@dataclass(frozen=True)
class PreparedValues:
    values: pl.Series
    """Null where the steps left nothing."""
    is_unparsed: pl.Series
    """Where an email or phone step could not make sense of the value, whatever its `invalid` says."""
    is_rejected: pl.Series
    """Where that step has `invalid: reject`. These values are null."""


def apply_steps(text: pl.Series, steps: PrepareSteps) -> PreparedValues:
    values = text.cast(pl.String)
    is_odd = is_rejected = pl.repeat(False, len(text), eager=True)
    for step in steps:
        if not contact_kind(step):
            values = _rewritten(values, step)
            continue
        written = _or_null(values.str.strip_chars())
        values = _phones(written, step.phone) if isinstance(step, PhoneStep) else _emails(written)
        failed, invalid = values.is_null() & written.is_not_null(), getattr(step, "invalid", "keep")
        is_odd = is_odd | failed
        if invalid == "reject":
            is_rejected = is_rejected | failed
        elif invalid == "keep":
            values = values.zip_with(~failed, written)
    return PreparedValues(_or_null(values).alias(text.name), is_odd, is_rejected)


def _rewritten(text: pl.Series, step: PrepareStep) -> pl.Series:
    match step:
        case "trim":
            return text.str.strip_chars()
        case "lowercase":
            return text.str.to_lowercase()
        case "uppercase":
            return text.str.to_uppercase()
        case "titlecase":
            return text.str.to_titlecase()
        case "strip_accents":
            # In other scripts a mark makes another letter or is a vowel.
            bare = text.str.normalize("NFD").str.replace_all(r"([\p{Latin}\p{Greek}])\p{Mn}+", "$1")
            return bare.str.normalize("NFC").str.replace_many(_UNMARKED)
        case ReplaceStep():
            return text.str.replace_many([step.replace], [step.with_])
        case RegexStep():
            # Polars leaves $0 and $$ as they are if the pattern looks like plain text.
            return text.str.replace_all(f"(?:){step.regex}", step.with_)
    raise AssertionError(step)


def _emails(text: pl.Series) -> pl.Series:
    text = text.str.to_lowercase()
    if text.str.ends_with(">").any():
        text = text.str.replace(_WRAPPED, "$1").str.strip_chars()
    if text.str.starts_with("mailto:").any():
        text = text.str.replace(r"^mailto:\s*([^?]*)(?:\?.*)?$", "$1")
    return null_unless(text, text.str.contains(_ADDRESS))


def _phones(text: pl.Series, region: str) -> pl.Series:
    from dataset_platform.conform.prepare.phones import to_e164

    return to_e164(text, region)


def _or_null(text: pl.Series) -> pl.Series:
    return null_unless(text, text != "")


_AS_PROGRAMS_WRITE = r"(?i)^(?:-?(?:[0-9.]+(?:e[-+]?[0-9]+)?|inf|infinity)|nan|true|false|[0-9]{4}-[0-9]{2}-[0-9].*)$"
_NOUNS = {"email": "an email address", "phone": "a phone number"}


class PreparingConverter:
    """A value that has a type in its file takes the steps only on its way into a column of text.

    Otherwise a step that drops the point of `1.234,50` would make 12345 of a sheet's number 1234.5.
    """

    def __init__(
        self, plain: ColumnConverter, expected: ColumnSpec, steps: PrepareSteps, shape: NestedShape, is_typed: bool
    ) -> None:
        """`plain` would convert the column without steps. `is_typed`: the file has it in a type other than text."""
        self._expected, self._steps, self._odd = expected, steps, ErrorSample()
        self._keeps_types = not holds_contacts(steps)
        self._is_typed = is_typed and (self._keeps_types or expected.type == STRING)
        is_document = isinstance(plain, DocumentConverter) or is_typed
        self._inner = TextConverter(expected) if is_document and not self._is_typed else plain
        self._cells = DocumentConverter(replace(expected, type=STRING, declared=True), NO_SHAPE)
        self._check_is_flat(shape.kind in ("array", "struct") and expected.type != STRING)

    @property
    def type(self) -> ColumnType | None:
        return self._inner.type

    @property
    def needs_second_pass(self) -> bool:
        return self._inner.needs_second_pass

    def convert(
        self, values: Any, lines: pl.Series, faults: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        if self._is_typed:
            typed = self._inner.convert(values, lines, faults)
            self._check_is_flat()
            if typed is None or self.type != STRING:
                return typed
            return self._judged(apply_steps(typed, self._steps), typed, lines, faults)
        if not isinstance(values, pl.Series):
            if self._expected.value_kind != "xml":
                native = unquoted(values)
            values = self._cells.convert(values, lines, faults)
        written = values_as_text(values)
        text = self._judged(apply_steps(written, self._steps), written, lines, faults)
        if self._expected.type == STRING:
            return text
        bare = text.str.strip_chars()  # "12 €" without its sign
        bare = null_unless(bare, bare != "")
        if native is not None:
            if self._keeps_types:
                bare = written.zip_with((native & written.str.contains(_AS_PROGRAMS_WRITE)).fill_null(False), bare)
            native = native & bare.eq_missing(written)
        converted = self._inner.convert(bare, lines, faults, native)
        return text if self.type == STRING else converted

    def freeze(self) -> None:
        self._odd = ErrorSample()
        self._inner.freeze()

    def inferred_formats(self) -> dict[str, str]:
        return self._inner.inferred_formats()

    def ambiguities(self, beside_commas: bool) -> list[Finding]:
        return self._inner.ambiguities(beside_commas)

    def notes(self) -> list[Finding]:
        empties = any(getattr(step, "invalid", None) == "empty" for step in self._steps)
        reason = f"{self._reason}, and was {'emptied' if empties else 'kept as written'}"
        fix = f"To change that, state `invalid` in the step of {self._expected.setting}.prepare."
        return [*self._odd.findings(self._expected.name, reason, fix, most=3), *self._inner.notes()]

    @property
    def _reason(self) -> str:
        return "is not " + " or ".join(dict.fromkeys(_NOUNS[k] for k in map(contact_kind, self._steps) if k))

    def _judged(self, result: PreparedValues, written: pl.Series, lines: pl.Series, faults: RowErrors) -> pl.Series:
        fix = f"Mend the file, or change `invalid` in {self._expected.setting}.prepare."
        faults.add(result.is_rejected, written, lines, self._expected.name, self._reason, fix)
        noted = result.is_unparsed & ~result.is_rejected
        self._odd.add(lines.filter(noted), written.filter(noted))
        return result.values

    def _check_is_flat(self, is_nested: bool = False) -> None:
        known = self._expected.type or self.type
        if is_nested or (known and (known.is_nested or known == BINARY)):
            fix = f"Remove {self._expected.setting}.prepare."
            raise Rejected(Finding("is nested or binary, and steps prepare text", column=self._expected.name, fix=fix))
