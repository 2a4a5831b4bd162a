"""Which of a database's tables a masking rule overwrites."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dataset_platform.config.fields import Scalar, Section, one_or_many

OverwriteMode = Literal["update", "merge"]


class OverwriteSettings(Section):
    tables: Annotated[tuple[Scalar, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])] = ()
    """As `dsp discover` lists them. A job takes these unless it names others."""
    mode: OverwriteMode = "update"
    """Whether saved rows that were deleted meanwhile stay away, or come back at a restart and a rollback."""
    triggers: Literal["refuse", "fire"] = "refuse"
    """What to do about a table's triggers. A rollback does not take back what they did."""
    chunk_rows: int = Field(5000, ge=1, le=1_000_000)
    """How many rows are locked, saved and written at a time."""
