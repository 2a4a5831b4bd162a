"""Runs preparation steps on a column of text."""

from dataclasses import dataclass

import polars as pl

from dataset_platform.config.preparation import (
    PhoneStep,
    PrepareStep,
    PrepareSteps,
    RegexStep,
    ReplaceStep,
    contact_kind,
)
from dataset_platform.readers.cells import null_unless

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
    from dataset_platform.conform.phones import to_e164

    return to_e164(text, region)


def _or_null(text: pl.Series) -> pl.Series:
    return null_unless(text, text != "")
