"""The `columns` section of a dataset."""

from typing import TYPE_CHECKING

from pydantic import Field

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import ColumnFormat, Locale, Scalar, TypeName
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.models.preparation import PrepareSteps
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


class DeclaredColumn(Section):
    type: TypeName | None = None
    """The column's type. By default the first values decide."""
    from_: Scalar | None = Field(None, alias="from")
    """The header that fills this column, if it is not the column's name."""
    label: Scalar | None = None
    """The name that people see. By default the header as written."""
    description: Scalar | None = None
    """What the column means."""
    tags: tuple[Scalar, ...] = ()
    """Words that classify the column. [Masking rules](masking.md) and `dsp erase --all` go by them."""
    prepare: PrepareSteps = ()
    """[Steps](preparation.md) that clean the text before it is typed and keys are compared."""
    format: ColumnFormat | None = None
    """How the values are written: a date pattern such as "%d/%m/%Y", epoch_seconds, epoch_milliseconds or
    excel_serial; or padded, for whole numbers with leading zeros or a plus sign."""
    locale: Locale | None = None
    """For this column, instead of source.format.locale."""
    default: Scalar | None = None
    """The value of new rows that have none, with a decimal point and ISO dates whatever the locale."""
    unique: bool = False
    """No two rows may hold the same value. Nulls do not count."""
    nullable: bool = True
    """Whether a row may have no value."""
    max_length: int | None = Field(None, ge=1)
    """The most characters that a text value may have. Longer ones are refused, never cut."""
    index: bool = False
    """Sort each load by this column, so that a filter on it skips most data files."""

    @property
    def has_only_tags(self) -> bool:
        """Whether it states nothing, or nothing but tags."""
        return not self.model_dump(exclude_defaults=True, exclude={"tags"})


def validate_columns(config: "DatasetConfig") -> Violations:
    headers: dict[str, str] = {}
    for name, column in config.columns.items():
        if column.from_ and headers.setdefault(column.from_, name) != name:
            yield ("columns", name, "from"), f"this header already fills {headers[column.from_]}"
        if name in config.source.add_columns and (column.type or column.from_ or column.default):
            yield ("columns", name), "is filled by source.add_columns, so it takes no type, from or default"
        if column.prepare and name in config.source.add_columns:
            yield ("columns", name, "prepare"), "does not apply to a column that source.add_columns fills"
        if column.prepare and column.type and (column.type.is_nested or column.type == BINARY):
            yield ("columns", name, "prepare"), f"does not apply to {column.type.with_article}"
        if column.max_length and column.type not in (None, STRING):
            yield ("columns", name, "max_length"), f"applies to text, and the type is {column.type}"
        if column.type and column.type.is_nested and (column.unique or column.index or name in config.key):
            yield ("columns", name), f"{column.type.with_article} cannot be a key, unique or an index"
        if column.format == "padded" and not (column.type and column.type.is_number):
            yield ("columns", name, "format"), "padded needs a number as the column's type"
        elif column.format not in (None, "padded") and not (column.type and column.type.is_temporal):
            yield ("columns", name, "format"), "needs date, timestamp or timestamp_tz as the column's type"
        if column.default is None:
            continue
        if name in config.key and config.mode in KEYED_MODES:
            yield ("columns", name, "default"), "a key cannot have a default"
        if column.max_length and len(column.default) > column.max_length:
            yield ("columns", name, "default"), "is longer than max_length"
        try:
            parse_literal(column.default, column.type or STRING)
        except ValueError as error:
            yield ("columns", name, "default"), str(error)
