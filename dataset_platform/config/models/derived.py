"""The `source` sections that build a dataset from other datasets."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.fields import Scalar, Section, one_or_many, parse_batch_numbers
from dataset_platform.config.models.source import AddedColumn, Format
from dataset_platform.config.sql import SqlQuery, datasets_in


def _batch_range(text: str) -> str:
    parse_batch_numbers([text])
    return text


def _function(text: str) -> str:
    if not re.fullmatch(r"(?!/)(?!.*\.\./)[^:]+\.py:[^\W\d]\w*", text):
        raise ValueError("must name a file of the project and a function in it, as in transforms/contacts.py:build")
    return text


def by_name(value: object) -> object:
    """A list of names stands for a section that has those keys, each with its defaults."""
    names = one_or_many(value)
    return dict.fromkeys(names) if isinstance(names, list) and all(isinstance(n, str) for n in names) else value


class RowSelection(Section):
    rows: Literal["all", "new"] = "all"
    """`new` takes only the rows that were inserted or updated since this dataset's last run."""
    batches: Annotated[
        tuple[Annotated[Scalar, AfterValidator(_batch_range)], ...],
        BeforeValidator(one_or_many, json_schema_input_type=str | int | list[str | int]),
    ] = ()
    """Take only these batches: numbers, or ranges such as 3-7."""
    latest: int | None = Field(None, ge=1)
    """Take only this many of the latest batches."""

    @model_validator(mode="after")
    def _chooses_one_way(self) -> Self:
        if (self.rows == "new") + bool(self.batches) + bool(self.latest) > 1:
            raise ValueError("takes one of rows: new, batches and latest")
        return self


class DerivedInput(RowSelection):
    pass


Inputs = Annotated[
    dict[str, DerivedInput], BeforeValidator(by_name, json_schema_input_type=dict[str, DerivedInput] | list[str])
]


class DerivedSource(Section):
    watch: bool | None = None
    """Run whenever an input has changed. By default true, unless the dataset has a schedule."""
    format: Format = Field(default_factory=Format)
    """How text is read into a column of another declared type."""
    add_columns: tuple[AddedColumn, ...] = ()
    """Columns that record when each row came."""

    @property
    def connection(self) -> None:
        return None

    @property
    def selections(self) -> dict[str, RowSelection]:
        """The inputs, by their ids in lower case."""
        raise NotImplementedError

    @property
    def is_incremental(self) -> bool:
        return any(selection.rows == "new" for selection in self.selections.values())


class QuerySource(DerivedSource):
    type: Literal["query"]
    """The kind of source."""
    sql: SqlQuery
    """One SELECT in DuckDB's SQL, whose tables are the ids of datasets."""
    inputs: Inputs = Field(default_factory=dict)
    """Which rows of those datasets it sees. By default all."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        stated = {name.lower(): selection for name, selection in self.inputs.items()}
        return {name: stated.get(name) or DerivedInput() for name in datasets_in(self.sql)}

    @model_validator(mode="after")
    def _reads_its_inputs(self) -> Self:
        if unread := [name for name in self.inputs if name.lower() not in datasets_in(self.sql)]:
            raise ValueError(f"inputs has {unread[0]}, which the SQL does not read")
        return self


class PythonSource(DerivedSource):
    type: Literal["python"]
    """The kind of source."""
    function: Annotated[str, AfterValidator(_function)]
    """As FILE.py:NAME, from the project's folder. It takes each input by name as a LazyFrame, and returns one."""
    inputs: Inputs = Field(default_factory=dict)
    """The ids of the datasets that it takes, or a section that says which rows of each."""
    assets: Annotated[
        tuple[Annotated[str, Field(pattern=r"^[\w.-]+(/[\w.-]+)*$")], ...],
        BeforeValidator(one_or_many, json_schema_input_type=str | list[str]),
    ] = ()
    """Other Dagster assets that it depends on, by their keys, as in warehouse/rates."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        return {name.lower(): selection for name, selection in self.inputs.items()}


def as_section(key: str) -> Any:
    """A single value stands for a section that has it under this key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=Any)
