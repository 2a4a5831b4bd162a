"""The `source` sections that build a dataset from other datasets: their base, SQL queries and Python functions."""

import ast
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer, model_validator

from dataset_platform.config.incremental_sql import cross_row_constructs
from dataset_platform.config.models.base import KeyPath, Section, Violations
from dataset_platform.config.models.fields import ONE_OR_MANY, Scalar, matching, one_or_many, parse_batch_numbers
from dataset_platform.config.models.modes import LoadMode
from dataset_platform.config.models.source import AddedColumn, Format
from dataset_platform.config.sql import SqlQuery, datasets_in, normalized_query
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

COMPUTE_OVER_ALL_ROWS = "To compute it over all rows, remove rows: new and load.mode"
KEEP_EACH_RESULT = "To keep each run's result as its own, set load.mode: append"
_INPUTS_KEY_BY_TYPE = {"query": "sql", "combine": "datasets", "python": "inputs", "masked": "dataset", "rest": "parent"}


def _batch_range(text: str) -> str:
    parse_batch_numbers([text])
    return text


def names_as_mapping(value: object) -> object:
    """Lets a list of names stand for a mapping with those keys, each with its default settings."""
    names = one_or_many(value)
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return dict.fromkeys(names)
    return value


class RowSelection(Section):
    """Which rows of an input a derived dataset reads."""

    rows: Literal["all", "new"] = "all"
    """`new` makes the dataset incremental: it reads only the rows inserted or updated since its last run."""
    batches: Annotated[
        tuple[Annotated[Scalar, AfterValidator(_batch_range)], ...],
        BeforeValidator(one_or_many, json_schema_input_type=str | int | list[str | int]),
    ] = ()
    """Read only these batches: numbers, or ranges such as 3-7."""
    latest: int | None = Field(None, ge=1)
    """Read only this many of the latest batches."""
    sample: int | None = Field(None, ge=1)
    """Read only this many batches, spread at random. The same batches always give the same sample."""

    @model_validator(mode="after")
    def _has_one_selector(self) -> Self:
        selectors = [self.rows == "new", bool(self.batches), bool(self.latest), bool(self.sample)]
        if selectors.count(True) > 1:
            raise ValueError("takes one of rows: new, batches, latest and sample")
        return self


class DerivedInput(RowSelection):
    """One input of a query or a Python function."""


Inputs = Annotated[
    dict[str, DerivedInput],
    BeforeValidator(names_as_mapping, json_schema_input_type=dict[str, DerivedInput] | list[str]),
]


class DerivedSource(Section):
    """The base of the sources that read other datasets."""

    watch: bool | None = None
    """Run whenever an input changes. By default true, unless the dataset has a schedule."""
    format: Format = Field(default_factory=Format)
    """How text is parsed for a column of another declared type."""
    add_columns: tuple[AddedColumn, ...] = ()
    """Metadata columns to add to each row."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        """The rows to read from each input, by the input's id in lower case."""
        raise NotImplementedError

    @property
    def is_incremental(self) -> bool:
        return any(selection.rows == "new" for selection in self.selections.values())


def validate_derived_source(config: "DatasetConfig", source: DerivedSource) -> Violations:
    """The load mode must insert rows and, in an incremental dataset, keep the results of earlier runs."""
    if not config.load_mode.inserts_rows:
        yield ("load", "mode"), f"{config.mode} inserts no rows, so it cannot build a derived dataset. Use upsert"
    if isinstance(source, PythonSource) and source.keep_cursor:
        if any(selection.rows == "new" for selection in source.selections.values()):
            yield ("source", "keep_cursor"), "does not go with rows: new, which keeps a position of its own"
        elif config.load_mode.replaces:
            yield ("load", "mode"), f"{config.mode} would keep only the latest run's rows, since it has keep_cursor"
        return
    if not source.is_incremental:
        return
    if config.load.mode is None:
        yield ("load", "mode"), "must be set, since an input has rows: new. Use append, upsert, insert_new or history"
    elif config.load_mode.replaces:
        yield ("load", "mode"), f"{config.mode} would keep only the latest run's rows, since an input has rows: new"


def inputs_key(config: "DatasetConfig") -> KeyPath:
    """The key that names a derived dataset's inputs, for locating a mistake."""
    return "source", _INPUTS_KEY_BY_TYPE.get(config.source.type, "type")


def validate_inputs(
    dataset_id: str,
    config: "DatasetConfig",
    ids: Mapping[str, str],
    config_of: Callable[[str], "DatasetConfig | None"],
) -> Violations:
    """Inputs must exist, keep the rows that are read from them, and form no cycle.

    `ids` maps each dataset id in lower case to the id as written. `config_of` returns None for an invalid dataset.
    """
    path = inputs_key(config)
    for position, (name, selection) in enumerate(config.selections.items()):
        input_path = (*path, position) if isinstance(config.source, QuerySource) else path  # a line of a .sql file
        if name not in ids:
            yield input_path, f'there is no dataset "{name}".{did_you_mean(name, ids.values())}'
            continue
        input_config = config_of(name)
        if input_config and input_config.keep.until_processed and selection.rows != "new":
            outcome = "can be read only with rows: new" if config.is_derived else "cannot be a parent"
            yield input_path, f"{ids[name]} deletes its batches once they are processed, so it {outcome}"
        if input_config and config.source.type == "masked" and selection.rows == "new":
            if not input_config.load_mode.overwrites_rows or input_config.keep.until_processed:
                yield ("source", "rows"), f"must be all, unless {ids[name]} is upserted and keeps its rows"
            elif set(config.key) != set(input_config.key):
                yield ("load", "key"), f"must be that of {ids[name]}: {', '.join(input_config.key)}"
    if isinstance(config.source, PythonSource):
        for asset in config.source.assets:
            if asset.lower() in ids:
                yield ("source", "assets"), f"{asset} is a dataset of this project, so it goes in source.inputs"
    if cycle := _find_cycle(dataset_id.lower(), config, config_of):
        yield path, f"its inputs form a cycle: {' reads '.join(ids.get(name, name) for name in cycle)}"


def _find_cycle(
    dataset_id: str, config: "DatasetConfig", config_of: Callable[[str], "DatasetConfig | None"]
) -> list[str] | None:
    """The shortest chain of inputs from the dataset back to itself, by breadth-first search."""
    chains = [[dataset_id, name] for name in config.selections]
    visited = set[str]()
    while chains:
        chain = chains.pop(0)
        last = chain[-1]
        if last == dataset_id:
            return chain
        if last not in visited and (input_config := config_of(last)):
            visited.add(last)
            chains += [[*chain, name] for name in input_config.selections]
    return None


class QuerySource(DerivedSource):
    """A SQL query over other datasets."""

    connection: ClassVar[None] = None

    type: Literal["query"]
    """The source type."""
    sql: SqlQuery = ""
    """One SELECT in DuckDB's SQL. Its table names are dataset ids."""
    sql_file: str | None = Field(None, exclude=True)
    """Instead of `sql`, a .sql file that holds it, relative to the project."""
    inputs: Inputs = Field(default_factory=dict)
    """Which rows to read from those datasets. By default all."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        configured = {name.lower(): selection for name, selection in self.inputs.items()}
        return {name: configured.get(name) or DerivedInput() for name in datasets_in(self.sql)}

    @field_serializer("sql")
    def _stored_sql(self, sql: str) -> str:
        """Fingerprints, reports and plans see a file's query, and neither its name, its layout nor its comments."""
        return normalized_query(sql) if self.sql_file else sql

    @model_validator(mode="after")
    def _reads_its_inputs(self) -> Self:
        if not self.sql:
            raise ValueError("needs sql or sql_file")
        if unread := [name for name in self.inputs if name.lower() not in datasets_in(self.sql)]:
            raise ValueError(f"inputs has {unread[0]}, which the SQL does not read")
        return self


def validate_incremental_query(source: QuerySource, mode: LoadMode) -> Violations:
    """An incremental query must work row by row. In append mode it may also summarize each run's rows."""
    incremental_inputs = frozenset(name for name, selection in source.selections.items() if selection.rows == "new")
    constructs = cross_row_constructs(source.sql, incremental_inputs)
    if never_allowed := [construct for construct in constructs if not construct.suits_append]:
        reason = f"has {never_allowed[0].name}, so rows: new would lose or repeat rows from run to run"
        yield ("source", "sql"), f"{reason}. {COMPUTE_OVER_ALL_ROWS}"
    elif constructs and not mode.appends:
        yield ("source", "sql"), needs_all_rows_message(constructs[0].name)


def needs_all_rows_message(construct: str) -> str:
    reason = f"has {construct}, which under rows: new sees only one run's rows, so the stored result would be wrong"
    return f"{reason}. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}"


_FunctionPath = Annotated[
    str,
    matching(
        r"(?!/)(?!.*\.\./)[^:]+\.py:[^\W\d]\w*",
        "must name a file of the project and a function in it, as in transforms/contacts.py:build",
    ),
]


class PythonSource(DerivedSource):
    """A Python function over other datasets, a connection or both."""

    type: Literal["python"]
    """The source type."""
    function: _FunctionPath
    """FILE.py:NAME, relative to the project. The function takes each input by name as a LazyFrame."""
    connection: str | None = None
    """A connection of type rest. The function gets a client for it as the parameter `connection`."""
    keep_cursor: bool = False
    """Give the function the parameter `cursor`, whose `value` commits with the rows. Runs then add to the table."""
    inputs: Inputs = Field(default_factory=dict)
    """The ids of the input datasets, or a mapping that selects rows from each."""
    assets: Annotated[tuple[Annotated[str, Field(pattern=r"^[\w.-]+(/[\w.-]+)*$")], ...], ONE_OR_MANY] = ()
    """The keys of other Dagster assets that it depends on, as in warehouse/rates."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        return {name.lower(): selection for name, selection in self.inputs.items()}

    @property
    def is_incremental(self) -> bool:
        return self.keep_cursor or super().is_incremental

    @property
    def given_parameters(self) -> dict[str, str]:
        """The function's parameters other than its inputs, each with the key that asks for it."""
        keys = {"connection": "connection", "cursor": "keep_cursor"}
        return {parameter: key for parameter, key in keys.items() if getattr(self, key)}

    @model_validator(mode="after")
    def _has_distinct_parameters(self) -> Self:
        if taken := self.given_parameters.keys() & self.inputs.keys():
            raise ValueError(f"{min(taken)} would name two parameters of the function. Rename that input")
        return self


def validate_function(config: "DatasetConfig", root: Path) -> Violations:
    """A Python source's function must exist and take its inputs. The file is parsed, not run."""
    if not isinstance(config.source, PythonSource):
        return
    file, _, name = config.source.function.rpartition(":")
    try:
        module = ast.parse((root / file).read_bytes())
    except OSError as error:
        yield ("source", "function"), f"{file} cannot be read: {error.strerror}"
        return
    except (SyntaxError, ValueError) as error:
        yield ("source", "function"), f"{file} cannot be read: line {getattr(error, 'lineno', 1)} is not valid Python"
        return
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        yield ("source", "function"), f'{file} defines no function "{name}".{did_you_mean(name, functions)}'
        return
    function = functions[name]
    if function.args.kwarg or function.decorator_list:  # it may accept any input
        return
    parameters = {argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)}
    if missing := set(config.source.inputs) - parameters:
        yield ("source", "inputs"), f"{name}() has no parameter {', '.join(sorted(missing))}"
    for parameter, key in config.source.given_parameters.items():
        if parameter not in parameters:
            yield ("source", key), f"{name}() has no parameter {parameter}"
