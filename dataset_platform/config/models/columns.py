"""The `columns` section of a dataset: declared types, header mapping and constraints."""

import re
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import Locale, Scalar, TypeName, one_or_many
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import BINARY, STRING, parse_literal

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

PERSONAL_TAGS = {
    "personal",
    "pii",
    "email",
    "phone",
    "name",
    "address",
    "postcode",
    "iban",
    "card_number",
    "ip_address",
    "birth_date",
    "national_id",
    "passport",
    "password",
    "token",
}
"""The tags that mark a column as personal data (PII)."""
_NAMED_FORMATS = ("padded", "epoch_seconds", "epoch_milliseconds", "excel_serial")


def _column_format(text: str) -> str:
    """Accepts a named format, or a strptime pattern that has each part of a date at most once."""
    if text in _NAMED_FORMATS:
        return text
    codes = re.findall(r"%.?", text)
    if unknown := [code for code in codes if code[1:] not in set("YymdbBaAHIMSfpz%")]:
        raise ValueError(f"{unknown[0]} is not one of %Y %y %m %d %b %B %a %A %H %I %M %S %f %p %z")
    synonyms = {"%y": "%Y", "%b": "%m", "%B": "%m", "%I": "%H"}
    parts = [synonyms.get(code, code) for code in codes if code not in ("%%", "%a", "%A")]
    if not {"%Y", "%m"} <= set(parts) or len(set(parts)) < len(parts):
        raise ValueError(f'must give year and month once, as in "%d/%m/%Y", or be one of {", ".join(_NAMED_FORMATS)}')
    if ("%I" in codes) != ("%p" in codes):
        raise ValueError("%I and %p go together")
    return text


def _dump_headers(headers: tuple[str, ...]) -> str | list[str] | None:
    """A single header is dumped as text, which is the form that stored fingerprints hash."""
    return list(headers) if len(headers) > 1 else next(iter(headers), None)


_Headers = Annotated[
    tuple[Scalar, ...],
    BeforeValidator(one_or_many, json_schema_input_type=Scalar | list[Scalar]),
    PlainSerializer(_dump_headers),
]


class DeclaredColumn(Section):
    """The settings of one column."""

    type: TypeName | None = None
    """The column's type. By default it is inferred from the first values."""
    from_: _Headers = Field((), alias="from")
    """The source header to map to this column, if it differs from the column's name. A list gives the names that the
    header has had, of which a file may have only one."""
    label: Scalar | None = None
    """The display name. By default the header as written."""
    description: Scalar | None = None
    """What the column means."""
    tags: tuple[Scalar, ...] = ()
    """Tags that classify the column. [Masking rules](masking.md) and `dsp erase --all` use them."""
    prepare: PrepareSteps = ()
    """[Steps](preparation.md) that clean the text before it is cast and before keys are compared."""
    format: Annotated[str, AfterValidator(_column_format)] | None = None
    """The format of the values: a date pattern such as "%d/%m/%Y", epoch_seconds, epoch_milliseconds or
    excel_serial; or padded, for integers with leading zeros or a plus sign."""
    locale: Locale | None = None
    """Overrides source.format.locale for this column."""
    default: Scalar | None = None
    """The value for new rows that have none. Write it with a decimal point and ISO dates, whatever the locale."""
    unique: bool = False
    """No two rows may have the same value. Nulls are ignored."""
    nullable: bool = True
    """Whether the value may be null."""
    max_length: int | None = Field(None, ge=1)
    """The maximum number of characters. Longer values are refused, never truncated."""
    index: bool = False
    """Sort each load by this column, so that a filter on it skips most data files."""

    @property
    def headers(self) -> tuple[str, ...]:
        """The distinct headers of `from`."""
        return tuple(dict.fromkeys(filter(None, self.from_)))

    @property
    def has_only_tags(self) -> bool:
        """Whether every setting other than `tags` is at its default."""
        return not self.model_dump(exclude_defaults=True, exclude={"tags"})


def validate_columns(config: "DatasetConfig") -> Violations:
    """Each column's settings must fit its type and its role in the dataset."""
    column_by_header: dict[str, str] = {}
    for name, column in config.columns.items():
        for header in column.headers:
            if column_by_header.setdefault(header, name) != name:
                yield ("columns", name, "from"), f"this header already fills {column_by_header[header]}"
        is_cursor = name == getattr(config.source, "cursor", None)
        if is_cursor and len(column.headers) > 1 and loose_name(name) not in map(loose_name, column.headers):
            yield ("source", "cursor"), f"columns.{name}.from has several names. Give the one that the source has now"
        if name in config.source.add_columns:
            if column.type or column.headers or column.default:
                yield ("columns", name), "is filled by source.add_columns, so it takes no type, from or default"
            if column.prepare:
                yield ("columns", name, "prepare"), "does not apply to a column that source.add_columns fills"
        yield from _validate_against_type(name, column, is_key=name in config.key)
        yield from _validate_default(name, column, is_key=name in config.key and config.load_mode.needs_key)


def _validate_against_type(name: str, column: DeclaredColumn, *, is_key: bool) -> Violations:
    column_type = column.type
    if column.prepare and column_type and (column_type.is_nested or column_type == BINARY):
        yield ("columns", name, "prepare"), f"does not apply to {column_type.with_article}"
    if column.max_length and column_type not in (None, STRING):
        yield ("columns", name, "max_length"), f"applies to text, and the type is {column_type}"
    if column_type and column_type.is_nested and (column.unique or column.index or is_key):
        yield ("columns", name), f"{column_type.with_article} cannot be a key, unique or an index"
    if column.format == "padded":
        if not (column_type and column_type.is_number):
            yield ("columns", name, "format"), "padded needs a number as the column's type"
    elif column.format and not (column_type and column_type.is_temporal):
        yield ("columns", name, "format"), "needs date, timestamp or timestamp_tz as the column's type"


def _validate_default(name: str, column: DeclaredColumn, *, is_key: bool) -> Violations:
    if column.default is None:
        return
    path = ("columns", name, "default")
    if is_key:
        yield path, "a key cannot have a default"
    if column.max_length and len(column.default) > column.max_length:
        yield path, "is longer than max_length"
    try:
        parse_literal(column.default, column.type or STRING)
    except ValueError as error:
        yield path, str(error)
