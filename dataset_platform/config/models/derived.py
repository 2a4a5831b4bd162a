"""The `source` sections that build a dataset from other datasets."""

import ast
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.incremental_sql import cross_row_constructs
from dataset_platform.config.models.base import KeyPath, Section, Violations
from dataset_platform.config.models.fields import Scalar, one_or_many, parse_batch_numbers
from dataset_platform.config.models.source import AddedColumn, Format
from dataset_platform.config.sql import SqlQuery, datasets_in
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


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


_WHERE_INPUTS_STAND = {"query": "sql", "combine": "datasets", "python": "inputs", "masked": "dataset"}


def validate_derived_source(config: "DatasetConfig", source: DerivedSource) -> Violations:
    if source.is_incremental and config.load.mode is None:
        yield (
            ("load", "mode"),
            "must be stated, since an input has rows: new. Use append, upsert, insert_new or history",
        )
    if source.is_incremental and config.load.mode == "replace":
        yield ("load", "mode"), "replace would keep only the latest run's rows, since an input has rows: new"
    if config.load.supersede:
        yield ("load", "supersede"), "applies to files"


def inputs_key(config: "DatasetConfig") -> KeyPath:
    return "source", _WHERE_INPUTS_STAND.get(config.source.type, "type")


def validate_inputs(
    dataset_id: str, config: "DatasetConfig", ids: Mapping[str, str], read: Callable[[str], "DatasetConfig | None"]
) -> Violations:
    """`ids` are the project's, by their lower case. `read` gives a dataset's own settings, or None if wrong."""
    here = inputs_key(config)
    for name, selection in config.selections.items():
        if name not in ids:
            yield here, f'there is no dataset "{name}".{did_you_mean(name, ids.values())}'
        elif (theirs := read(name)) and theirs.keep.until_processed and selection.rows != "new":
            yield (
                here,
                f"{ids[name]} deletes its batches once they are processed, so it can be read only with rows: new",
            )
    for key in config.source.assets if isinstance(config.source, PythonSource) else ():
        if key.lower() in ids:
            yield ("source", "assets"), f"{key} is a dataset of this project, so it goes in source.inputs"
    paths = [[name] for name in config.selections]
    reached = set[str]()
    for path in paths:
        if path[-1] == dataset_id.lower():
            yield here, f"its inputs form a cycle: {' reads '.join(ids.get(n, n) for n in [path[-1], *path])}"
            return
        if path[-1] not in reached and (theirs := read(path[-1])):
            reached.add(path[-1])
            paths += [[*path, name] for name in theirs.selections]


def validate_function(config: "DatasetConfig", root: Path) -> Violations:
    """The file is read, not run."""
    if not isinstance(config.source, PythonSource):
        return
    file, _, name = config.source.function.rpartition(":")
    try:
        module = ast.parse((root / file).read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        reason = (
            error.strerror if isinstance(error, OSError) else f"line {getattr(error, 'lineno', 1)} is not valid Python"
        )
        yield ("source", "function"), f"{file} cannot be read: {reason}"
        return
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        yield ("source", "function"), f'{file} defines no function "{name}".{did_you_mean(name, functions)}'
        return
    taken = functions[name].args
    names = [each.arg for each in (*taken.args, *taken.kwonlyargs)]
    if not taken.kwarg and not functions[name].decorator_list and (odd := set(config.source.inputs) - set(names)):
        yield ("source", "inputs"), f"{name}() has no parameter {', '.join(sorted(odd))}"


COMPUTE_OVER_ALL_ROWS = "To compute it over all rows, remove rows: new and load.mode"
KEEP_EACH_RESULT = "To keep each run's result as its own, set load.mode: append"


def _query_rules(source: QuerySource, appends: bool) -> Violations:
    incremental = frozenset(name for name, selection in source.selections.items() if selection.rows == "new")
    obstacles = cross_row_constructs(source.sql, incremental)
    if in_any_mode := [obstacle for obstacle in obstacles if not obstacle.suits_append]:
        reason = f"has {in_any_mode[0].name}, so rows: new would lose or repeat rows from run to run"
        yield ("source", "sql"), f"{reason}. {COMPUTE_OVER_ALL_ROWS}"
    elif obstacles and not appends:
        yield ("source", "sql"), _needs_all_rows(obstacles[0].name)


def _needs_all_rows(construct: str) -> str:
    reason = f"has {construct}, which under rows: new sees only one run's rows, so the stored result would be wrong"
    return f"{reason}. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}"
