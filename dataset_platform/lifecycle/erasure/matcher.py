"""Decides which rows an erasure applies to.

The rows may come from the table or from any copy of it. A copy may lack a column, or have it under another name, in
another type or before preparation. So values are first converted to the table's columns, and then tested.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.document_column import DocumentConverter
from dataset_platform.conform.field_names import FieldNamer
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors, values_as_text
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle.erasure.text_search import STRING_LITERAL, TextSearch, literals_in, required_words
from dataset_platform.readers.shapes import NO_SHAPE
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import LONG, STRING

_AGGREGATE_OR_SUBQUERY = (
    r"(?i)\b(?:select|over)\b|\b(?:min|max|sum|avg|count|first|last|median|std\w*|var\w*|\w+_agg)\s*\("
)
_WORD_PRESERVING_STEPS = ("trim", "lowercase", "uppercase", "titlecase", "email")
"""Preparation steps after which the stored value still occurs in its file, apart from its case."""

RowTest = Callable[[pl.DataFrame], pl.Series]
"""Gives a boolean per row."""
Preparation = Mapping[str, PrepareSteps]
"""The preparation steps of a dataset, by column."""


@dataclass(frozen=True)
class MatchedRows:
    """What a matcher tells its observer about the matches in one frame."""

    rows: pl.DataFrame
    columns: Columns | None
    """The columns of the copy that the rows are from. None for the table."""
    values: pl.DataFrame
    """The condition's columns, of the rows that satisfy it."""
    has_rows_without_key: bool
    """Whether some rows matched by the condition alone."""
    has_other_versions: bool
    """Whether some rows matched by their key alone."""


@dataclass(frozen=True)
class ErasureScope:
    """What existed when an erasure was confirmed. A resumed erasure leaves everything else alone."""

    later_batches: frozenset[int]
    has_file: Callable[[str, str], bool]
    """Whether a file with this name or this SHA-256 was in the dropzone."""


@dataclass(frozen=True)
class RowMatcher:
    """A row matches if it satisfies the condition or has an erased key."""

    config: DatasetConfig
    columns: Columns
    """The columns that the condition may use."""
    condition: pl.Expr
    sql: str | None = None
    """The condition as SQL. It takes precedence: only a query compares '2025-01-31' with a date column."""
    test: RowTest | None = None
    """The condition as a function. It takes precedence over `sql`."""
    needs_one_column: bool = False
    """Whether the condition holds as soon as it holds for one of its columns."""
    text_search: TextSearch = field(default_factory=TextSearch)
    """The condition for text that cannot be split into columns."""
    clears_ignored_cells: bool = True
    """Whether the values are also erased from the columns of kept files that the table lacks."""
    unprepared_values: pl.DataFrame | None = None
    """Stored values that satisfy the condition only after preparation steps that were added later. They match too."""
    preparations: Sequence[Preparation] = ()
    """Every preparation that the dataset has or had."""
    former_names: Sequence[tuple[str, str]] = ()
    """Pairs of a column of the condition and a column that its header filled earlier, which has the older values."""
    keys: pl.DataFrame | None = None
    """Every version of these keys matches."""
    is_known_key: RowTest | None = None
    """Recognizes the keys that an earlier run found, of which only hashes are left. They match too."""
    spared_keys: pl.DataFrame | None = None
    """No version of these keys matches."""
    batches: tuple[int, ...] = ()
    """The batches that have matching rows in the table."""
    scope: ErasureScope | None = None
    observer: Callable[[MatchedRows], None] | None = None
    """Is called whenever `matches` finds rows."""

    @property
    def condition_columns(self) -> list[str]:
        return list(dict.fromkeys(self.condition.meta.root_names()))

    @property
    def needed_columns(self) -> list[str]:
        """The columns that `matches` reads."""
        former_names = [former_name for _, former_name in self.former_names]
        return list(dict.fromkeys([*self.condition_columns, *former_names, *self.config.key]))

    @property
    def matches_nulls(self) -> bool:
        """Whether the condition holds for a row in which all its columns are null."""
        null_row = self._select(pl.DataFrame({BATCH: [None]}), self.condition_columns)
        with _hiding_condition():
            return bool(self.evaluate(null_row).item())

    def matches(self, rows: pl.DataFrame, copy_columns: Columns | None = None) -> pl.Series:
        """Which rows match. For rows of a copy, pass that copy's columns."""
        values = self._fill_from_former_columns(self._select(rows, self.condition_columns, copy_columns), rows)
        with _hiding_condition():
            by_condition = self.evaluate(values).fill_null(False)
            matches_nulls = self.evaluate(values.clear(1)).item()
        if matches_nulls and copy_columns is not None and self._lacks_condition_column(copy_columns):
            # The nulls of a missing column prove nothing, unless the table has matching rows of the same batch.
            batches = self._select(rows, [BATCH], copy_columns).to_series()
            by_condition &= batches.is_in(self.batches).fill_null(False)
        by_key = self.has_erased_key(rows, copy_columns)
        is_match = by_condition | by_key
        if self.spared_keys is not None:
            is_match &= ~_is_row_in(self.keys_of(rows, copy_columns), self.spared_keys)
        if self.scope and BATCH in rows.columns:
            is_match &= ~rows[BATCH].cast(pl.Int64).is_in(self.scope.later_batches).fill_null(False)
        if self.observer and is_match.any():
            matched = MatchedRows(
                rows=rows.filter(is_match),
                columns=copy_columns,
                values=values.filter(by_condition),
                has_rows_without_key=(is_match & ~by_key).any(),
                has_other_versions=(is_match & ~by_condition).any(),
            )
            self.observer(matched)
        return is_match

    def matches_unprepared(
        self, rows: pl.DataFrame, copy_columns: Columns, preparations: Sequence[Preparation]
    ) -> pl.Series:
        """Which rows match as they are, or after any of the `preparations`. For cells that may still be raw."""
        is_match = self.matches(rows, copy_columns)
        for preparation in preparations:
            steps = {
                self._name_in_copy(name, copy_columns): preparation[name]
                for name in self.needed_columns
                if name in preparation
            }
            prepared = [
                apply_steps(values_as_text(cells), steps[cells.name]).values for cells in rows if cells.name in steps
            ]
            if prepared:
                is_match |= self.matches(rows.with_columns(prepared), copy_columns)
        return is_match

    def evaluate(self, values: pl.DataFrame) -> pl.Series:
        """The condition alone, on values that are already in the table's columns and types."""
        if self.test:
            result = self.test(values)
        elif self.sql is not None:
            result = values.sql(f"SELECT ({self.sql}\n) AS verdict FROM self").to_series()  # it may end in a comment
        else:
            result = values.select(self.condition).to_series()
        if self.unprepared_values is not None:
            result |= _is_row_in(values.select(self.unprepared_values.columns), self.unprepared_values)
        return result

    def has_erased_key(self, rows: pl.DataFrame, copy_columns: Columns | None) -> pl.Series:
        is_erased = pl.repeat(False, rows.height, eager=True)
        if self.keys is not None:
            is_erased |= _is_row_in(self.keys_of(rows, copy_columns), self.keys)
        if self.is_known_key:
            is_erased |= self.is_known_key(self.keys_of(rows, copy_columns))
        return is_erased

    def keys_of(self, rows: pl.DataFrame, copy_columns: Columns | None = None) -> pl.DataFrame:
        """The rows' key columns, in the table's names and types."""
        return self._select(rows, self.config.key, copy_columns)

    def values_matching_once_prepared(self, rows: pl.DataFrame, preparation: Preparation) -> pl.DataFrame:
        """The distinct values of the condition's columns that satisfy it after the preparation, but not before."""
        stored = self._select(rows, self.condition_columns).unique()
        cells = [
            apply_steps(values_as_text(stored[name]), steps).values.alias(name) for name, steps in preparation.items()
        ]
        prepared = self._select(stored.with_columns(cells), self.condition_columns)
        was_emptied = prepared.select(pl.any_horizontal(pl.col(list(preparation)).is_null())).to_series()
        with _hiding_condition():
            return stored.filter(self.evaluate(prepared) & ~self.evaluate(stored).fill_null(False) & ~was_emptied)

    def with_former_names(self) -> "RowMatcher":
        """Fills `former_names`. A new `from` gives a header to another column, but moves no stored value."""
        declared = self.config.columns
        undeclared_by_header = {
            loose_name(column.header or column.name): column.name
            for column in self.columns.values()
            if column.name not in declared
        }
        former_names = [
            (name, undeclared_by_header[header])
            for name in self.condition_columns
            if name in declared
            for header in map(loose_name, declared[name].headers)
            if header in undeclared_by_header
        ]
        return replace(self, former_names=former_names)

    def _fill_from_former_columns(self, values: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        for name, former_name in self.former_names:
            if former_name in rows.columns:
                older_values = self._to_table_type(rows[former_name], name)
                if older_values.dtype == values[name].dtype:
                    values = values.with_columns(pl.col(name).fill_null(older_values))
        return values

    def _lacks_condition_column(self, copy_columns: Columns) -> bool:
        return not all(self._name_in_copy(name, copy_columns) for name in self.condition_columns)

    def _name_in_copy(self, name: str, copy_columns: Columns) -> str | None:
        """The copy's column of that name, or else the one with the same header."""
        if name in copy_columns or name == BATCH:
            return name
        declared = self.config.columns.get(name)
        declared_headers = declared.headers if declared else ()
        headers = set(map(loose_name, declared_headers or (self.columns.get(name, Column(name)).header or name,)))
        for column in copy_columns.values():
            if loose_name(column.header or column.name) in headers:
                return column.name
        return None

    def _select(self, rows: pl.DataFrame, names: list[str], copy_columns: Columns | None = None) -> pl.DataFrame:
        """The named columns, in the table's names and types. One that the rows lack is null."""
        selected = {}
        for name in names:
            source = name if copy_columns is None else self._name_in_copy(name, copy_columns)
            values = rows[source] if source and source in rows.columns else pl.Series().clear(rows.height)
            selected[name] = self._to_table_type(values, name)
        return pl.DataFrame(selected)

    def _to_table_type(self, values: pl.Series, name: str) -> pl.Series:
        """Parses the values as a load would. A backup or a quarantined row may have the column in another type."""
        table_type = LONG if name == BATCH else self.columns.get(name, Column(name)).stored_type
        if values.dtype == dtype_of(table_type):
            return values
        text = values_as_text(values)
        if table_type == STRING:
            return text
        declared = self.config.columns.get(name)
        settings = self.config.source.format
        if declared and declared.locale:
            settings = settings.model_copy(update={"locale": declared.locale})
        pattern = "padded" if table_type.is_number else None
        if declared and declared.format:
            pattern = declared.format
        spec = ColumnSpec(name, settings, table_type, declared=True, format=pattern)
        converter: ColumnConverter = TextConverter(spec)
        if table_type.is_nested:  # JSON text has the source's keys, and a copy of the table has the fields' names
            namer = FieldNamer(self.columns[name] if values.dtype == pl.String else None)
            converter = DocumentConverter(replace(spec, field_namer=namer, ignores_unknown_keys=True), NO_SHAPE)
        was_typed = None if values.dtype == pl.String else text.is_not_null()
        converted = converter.convert(text, pl.int_range(len(text), eager=True), RowErrors(), was_typed)
        return text if converted is None else converted


def matcher_from_sql(sql: str, config: DatasetConfig, columns: Columns) -> RowMatcher:
    """Raises ConfigError, without quoting the SQL, unless it is a condition on single rows of these columns."""
    if re.search(_AGGREGATE_OR_SUBQUERY, re.sub(STRING_LITERAL, "", sql)):
        raise ConfigError("The condition must test each row by itself, without aggregates or subqueries.")
    schema = {name: dtype_of(column.stored_type) for name, column in columns.items()} | {BATCH: pl.Int64()}
    with _hiding_condition():
        matcher = RowMatcher(config, columns, pl.sql_expr(sql), sql)
        if not matcher.condition_columns or not set(matcher.condition_columns) <= schema.keys():
            raise ConfigError(
                "The condition must name columns that the dataset has or had. Text goes in 'single quotes'."
            )
        if matcher.evaluate(pl.DataFrame(schema=schema).clear(1)).dtype != pl.Boolean:
            raise _invalid_condition()
    reformatted_columns = {name for name in schema if not is_stored_as_written(name, config, columns)}
    return replace(matcher, text_search=TextSearch(required_words(sql, reformatted_columns), literals_in(sql)))


def matcher_from_test(config: DatasetConfig, columns: Columns, names: Sequence[str], test: RowTest) -> RowMatcher:
    """A matcher whose condition is `test`. That gets the columns `names`, in the types of `columns`."""
    condition = pl.struct(*names).map_batches(lambda rows: test(rows.struct.unnest()), pl.Boolean)
    return RowMatcher(config, columns, condition, test=test)


def has_identifying_key(config: DatasetConfig) -> bool:
    """Whether all rows with one key belong to one person. A column that is merely unique may be a row number."""
    return config.load_mode.needs_key or bool(config.load.key)


def is_stored_as_written(name: str, config: DatasetConfig, columns: Columns) -> bool:
    """Whether a search of a file's text finds the column's stored values. A date, for one, has many formats."""
    if name not in columns or not all(step in _WORD_PRESERVING_STEPS for step in config.preparation.get(name, ())):
        return False
    column_type = columns[name].stored_type
    return column_type == STRING or column_type.is_nested or dtype_of(column_type).is_integer()


def _is_row_in(rows: pl.DataFrame, others: pl.DataFrame) -> pl.Series:
    if rows.width == 1 and rows.dtypes == others.dtypes and not rows.dtypes[0].is_nested():  # many times faster
        return rows.to_series().is_in(others.to_series().implode(), nulls_equal=True)
    return rows.to_struct().is_in(others.to_struct().implode())


@contextmanager
def _hiding_condition() -> Iterator[None]:
    """Replaces the errors of Polars, which quote the condition and with it the values to erase."""
    try:
        yield
    except pl.exceptions.PolarsError:
        raise _invalid_condition() from None


def _invalid_condition() -> ConfigError:
    return ConfigError(
        "The condition is not SQL that suits the columns' types and values, such as: "
        "email = 'jo@example.com' or born < '1990-01-31'."
    )
