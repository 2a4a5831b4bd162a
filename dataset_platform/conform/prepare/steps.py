"""Runs a column's preparation steps: on any text with `apply_steps`, and in a load with `PreparingConverter`."""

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
from dataset_platform.conform.document_column import DocumentConverter, is_unquoted
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.row_errors import ErrorSample, RowErrors, values_as_text
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.shapes import NO_SHAPE, NestedShape
from dataset_platform.schema.types import BINARY, STRING, ColumnType

_NAME_AND_ADDRESS = r'^(?:"[^"]*"|[^<>@"]*|[^<>@\s]+@[^<>@\s]+)\s*<([^<>]*)>$'
_EMAIL_ADDRESS = r'^[^\s@<>()\[\],;:"\\]+@[\w-]+(?:\.[\w-]+)+$'
_WITHOUT_ACCENT = dict(
    zip("øØłŁđĐðÐħĦ\u0131ßẞæÆœŒ", [*"oOlLdDdDhHi", "ss", "SS", "ae", "AE", "oe", "OE"], strict=True),
)
"""The letters that Unicode does not decompose."""
_NATIVE_VALUE = r"(?i)^(?:-?(?:[0-9.]+(?:e[-+]?[0-9]+)?|inf|infinity)|nan|true|false|[0-9]{4}-[0-9]{2}-[0-9].*)$"
"""The text that a reader gives for a number, a boolean or a date."""
_CONTACT_NOUNS = {"email": "an email address", "phone": "a phone number"}


@dataclass(frozen=True)
class PreparedValues:
    """The result of a column's steps."""

    values: pl.Series
    """Null where the steps left nothing."""
    is_unparsed: pl.Series
    """Where an email or phone step could not parse the value, whatever its `invalid` says."""
    is_rejected: pl.Series
    """Where that step also has `invalid: reject`. These values are null."""


def apply_steps(text: pl.Series, steps: PrepareSteps) -> PreparedValues:
    values = text.cast(pl.String)
    is_unparsed = pl.repeat(False, len(text), eager=True)
    is_rejected = is_unparsed
    for step in steps:
        if not contact_kind(step):
            values = _apply_text_step(values, step)
            continue
        written = _empty_as_null(values.str.strip_chars())
        values = _normalize_phones(written, step.phone) if isinstance(step, PhoneStep) else _normalize_emails(written)
        has_failed = values.is_null() & written.is_not_null()
        is_unparsed = is_unparsed | has_failed
        on_invalid = getattr(step, "invalid", "keep")
        if on_invalid == "reject":
            is_rejected = is_rejected | has_failed
        elif on_invalid == "keep":
            values = values.zip_with(~has_failed, written)
    return PreparedValues(_empty_as_null(values).alias(text.name), is_unparsed, is_rejected)


class PreparingConverter:
    """The `ColumnConverter` for a column with steps: its values become text, are prepared, and then get their type.

    A value that has a type in its file takes the steps only if its column is text. Otherwise a step that drops the
    point of `1.234,50` would turn a sheet's number 1234.5 into 12345.
    """

    def __init__(
        self, inner: ColumnConverter, spec: ColumnSpec, steps: PrepareSteps, shape: NestedShape, *, is_typed: bool
    ) -> None:
        """`inner` would convert the column without steps. `is_typed` says that its values are not text."""
        self._spec = spec
        self._steps = steps
        self._unparsed = ErrorSample()
        self._keeps_native_values = not holds_contacts(steps)  # a phone number may be stored as a number
        self._converts_first = is_typed and (self._keeps_native_values or spec.type == STRING)
        needs_text_converter = (is_typed or isinstance(inner, DocumentConverter)) and not self._converts_first
        self._inner = TextConverter(spec) if needs_text_converter else inner
        self._document_to_text = DocumentConverter(replace(spec, type=STRING, declared=True), NO_SHAPE)
        self._reject_unless_flat(has_nested_values=shape.kind in ("array", "struct") and spec.type != STRING)

    @property
    def inner(self) -> ColumnConverter:
        """The converter that casts the prepared values."""
        return self._inner

    @property
    def type(self) -> ColumnType | None:
        return self._inner.type

    @property
    def needs_second_pass(self) -> bool:
        return self._inner.needs_second_pass

    def convert(
        self, values: Any, lines: pl.Series, row_errors: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        if self._converts_first:
            typed = self._inner.convert(values, lines, row_errors)
            self._reject_unless_flat()
            if typed is None or self.type != STRING:
                return typed
            return self._prepare(typed, lines, row_errors)

        if not isinstance(values, pl.Series):
            if self._spec.value_kind != "xml":
                native = is_unquoted(values)
            values = self._document_to_text.convert(values, lines, row_errors)
        written = values_as_text(values)
        prepared = self._prepare(written, lines, row_errors)
        if self._spec.type == STRING:
            return prepared
        trimmed = _empty_as_null(prepared.str.strip_chars())  # removing the € of "12 €" leaves a space
        if native is not None:
            if self._keeps_native_values:
                trimmed = written.zip_with((native & written.str.contains(_NATIVE_VALUE)).fill_null(False), trimmed)
            native = native & trimmed.eq_missing(written)
        converted = self._inner.convert(trimmed, lines, row_errors, native)
        return prepared if self.type == STRING else converted

    def freeze(self) -> None:
        self._unparsed = ErrorSample()
        self._inner.freeze()

    def inferred_formats(self) -> dict[str, str]:
        return self._inner.inferred_formats()

    def ambiguities(self) -> list[Finding]:
        return self._inner.ambiguities()

    def notes(self) -> list[Finding]:
        empties = any(getattr(step, "invalid", None) == "empty" for step in self._steps)
        reason = f"{self._unparsed_reason}, and was {'emptied' if empties else 'kept as written'}"
        fix = f"To change that, set `invalid` in the step of {self._spec.setting}.prepare."
        return [*self._unparsed.findings(self._spec.name, reason, fix, limit=3), *self._inner.notes()]

    @property
    def _unparsed_reason(self) -> str:
        nouns = dict.fromkeys(_CONTACT_NOUNS[kind] for kind in map(contact_kind, self._steps) if kind)
        return "is not " + " or ".join(nouns)

    def _prepare(self, written: pl.Series, lines: pl.Series, row_errors: RowErrors) -> pl.Series:
        """Apply the steps, and record each value that they could not parse as an error or a note."""
        result = apply_steps(written, self._steps)
        fix = f"Fix the data, or change `invalid` in {self._spec.setting}.prepare."
        row_errors.add(result.is_rejected, written, lines, self._spec.name, self._unparsed_reason, fix)
        is_noted = result.is_unparsed & ~result.is_rejected
        self._unparsed.add(lines.filter(is_noted), written.filter(is_noted))
        return result.values

    def _reject_unless_flat(self, *, has_nested_values: bool = False) -> None:
        column_type = self._spec.type or self.type
        if has_nested_values or (column_type and (column_type.is_nested or column_type == BINARY)):
            fix = f"Remove {self._spec.setting}.prepare."
            raise Rejected(Finding("is nested or binary, and steps prepare text", column=self._spec.name, fix=fix))


def _apply_text_step(text: pl.Series, step: PrepareStep) -> pl.Series:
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
            # In other scripts than Latin and Greek, a mark makes another letter or is a vowel.
            stripped = text.str.normalize("NFD").str.replace_all(r"([\p{Latin}\p{Greek}])\p{Mn}+", "$1")
            return stripped.str.normalize("NFC").str.replace_many(_WITHOUT_ACCENT)
        case ReplaceStep():
            return text.str.replace_many([step.replace], [step.with_])
        case RegexStep():
            # Without the empty group, Polars leaves $0 and $$ as they are if the pattern looks like plain text.
            return text.str.replace_all(f"(?:){step.regex}", step.with_)
    raise AssertionError(step)


def _normalize_emails(text: pl.Series) -> pl.Series:
    """Null for what is not an email address."""
    text = text.str.to_lowercase()
    if text.str.ends_with(">").any():
        text = text.str.replace(_NAME_AND_ADDRESS, "$1").str.strip_chars()
    if text.str.starts_with("mailto:").any():
        text = text.str.replace(r"^mailto:\s*([^?]*)(?:\?.*)?$", "$1")
    return null_unless(text, text.str.contains(_EMAIL_ADDRESS))


def _normalize_phones(text: pl.Series, region: str) -> pl.Series:
    from dataset_platform.conform.prepare.phones import to_e164  # the library is slow to import

    return to_e164(text, region)


def _empty_as_null(text: pl.Series) -> pl.Series:
    return null_unless(text, text != "")
