"""Finds the rows to erase in whatever holds rows of a dataset, under whichever columns it has."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors, values_as_text
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle.erasure.text_search import QUOTED, TextSearch, required_words, words_of
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import LONG, STRING

_OVER_ROWS = r"(?i)\b(?:select|over)\b|\b(?:min|max|sum|avg|count|first|last|median|std\w*|var\w*|\w+_agg)\s*\("
_KEEP_WORDS = ("trim", "lowercase", "uppercase", "titlecase", "email")
"""Preparation steps after which a value still stands in its file as a word, in some case."""

RowTest = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class MatchedRows:
    rows: pl.DataFrame
    own: Columns | None
    values: pl.DataFrame
    """The condition's columns, of those rows that satisfy it."""
    has_rows_without_key: bool
    """Whether some matched by the condition alone."""
    has_other_versions: bool
    """Whether some matched by their key alone."""


@dataclass(frozen=True)
class ErasureScope:
    """What existed when an erasure was confirmed. A later run of it leaves all else alone."""

    later_batches: frozenset[int]
    has_file: Callable[[str, str], bool]
    """By name and hash, for a file that was not loaded."""


@dataclass(frozen=True)
class RowMatcher:
    config: DatasetConfig
    columns: Columns
    """Those that the condition may speak of."""
    condition: pl.Expr
    sql: str | None = None
    """The condition as it was written. Run as a query, it reads '2025-01-31' as a date beside a date column."""
    test: RowTest | None = None
    """For a condition that is neither SQL nor a plain expression. It takes precedence over `sql`."""
    spellings: pl.DataFrame | None = None
    """Stored values that satisfy the condition only under preparation steps that were added since. They match too."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """Of the condition's columns whose header once filled another column. Older rows have their values there."""
    text_search: TextSearch = field(default_factory=TextSearch)
    """For text that cannot be split into columns."""
    keys: pl.DataFrame | None = None
    """Every version of these keys matches."""
    is_known_key: RowTest | None = None
    """The same for the keys that an earlier run found, of which only hashes are left."""
    spared: pl.DataFrame | None = None
    """No version of these keys does."""
    batches: tuple[int, ...] = ()
    """The batches that have matching rows in the table."""
    preparations: Sequence[Mapping[str, PrepareSteps]] = ()
    """The steps by column that the dataset has or had."""
    needs_one_column: bool = False
    """Whether the condition holds as soon as it holds for one of its columns."""
    scope: ErasureScope | None = None
    observer: Callable[[MatchedRows], None] | None = None

    def matches(self, rows: pl.DataFrame, own: Columns | None = None) -> pl.Series:
        """`own` are the columns of a copy, which may be others than the table's."""
        values = self._with_former_values(self._values(rows, self.condition_columns, own), rows)
        with _without_its_words():
            found = self.evaluate(values).fill_null(False)
            takes_nulls = self.evaluate(values.clear(1)).item()
        if own is not None and takes_nulls and not all(self._source(name, own) for name in values.columns):
            # A column that a copy lacks says nothing of its rows, unless the table holds those very rows as nulls.
            found &= self._values(rows, [BATCH], own).to_series().is_in(self.batches).fill_null(False)
        by_condition, by_key = found, self.has_erased_key(rows, own)
        found = by_condition | by_key
        if self.spared is not None:
            found &= ~self.keys_of(rows, own).to_struct().is_in(self.spared.to_struct().implode())
        if self.scope and BATCH in rows.columns:
            found &= ~rows[BATCH].cast(pl.Int64).is_in(self.scope.later_batches).fill_null(False)
        if self.observer and found.any():
            without_key, other_versions = (found & ~by_key).any(), (found & ~by_condition).any()
            self.observer(
                MatchedRows(rows.filter(found), own, values.filter(by_condition), without_key, other_versions)
            )
        return found

    def has_erased_key(self, rows: pl.DataFrame, own: Columns | None) -> pl.Series:
        found = pl.repeat(False, rows.height, eager=True)
        if self.keys is not None:
            found |= self.keys_of(rows, own).to_struct().is_in(self.keys.to_struct().implode())
        if self.is_known_key:
            found |= self.is_known_key(self.keys_of(rows, own))
        return found

    def matches_unprepared(
        self, rows: pl.DataFrame, own: Columns, ways: Sequence[Mapping[str, PrepareSteps]]
    ) -> pl.Series:
        """For cells that may be as their file had them: as they are, or once they are prepared in any of these ways."""
        found = self.matches(rows, own)
        for way in ways:
            steps = {self._source(name, own): way[name] for name in self.needed_columns if name in way}
            if cells := [
                apply_steps(values_as_text(cell), steps[cell.name]).values for cell in rows if cell.name in steps
            ]:
                found |= self.matches(rows.with_columns(cells), own)
        return found

    def evaluate(self, values: pl.DataFrame) -> pl.Series:
        if self.test:
            found = self.test(values)
        elif self.sql is None:
            found = values.select(self.condition).to_series()
        else:
            found = values.sql(f"SELECT ({self.sql}\n) AS verdict FROM self").to_series()
        if self.spellings is None:
            return found
        return found | values.select(self.spellings.columns).to_struct().is_in(self.spellings.to_struct().implode())

    def spellings_in(self, rows: pl.DataFrame, steps: Mapping[str, PrepareSteps]) -> pl.DataFrame:
        """The values of the condition's columns that satisfy it only once they have gone through the steps."""
        stored = self._values(rows, self.condition_columns, None).unique()
        cells = [apply_steps(values_as_text(stored[name]), steps[name]).values.alias(name) for name in steps]
        after = self._values(stored.with_columns(cells), self.condition_columns, None)
        was_emptied = after.select(pl.any_horizontal(pl.col(list(steps)).is_null())).to_series()
        with _without_its_words():
            return stored.filter(self.evaluate(after) & ~self.evaluate(stored).fill_null(False) & ~was_emptied)

    def keys_of(self, rows: pl.DataFrame, own: Columns | None = None) -> pl.DataFrame:
        return self._values(rows, self.config.key, own)

    @property
    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.condition_columns, *self.former_names.values(), *self.config.key]))

    @property
    def condition_columns(self) -> list[str]:
        return list(dict.fromkeys(self.condition.meta.root_names()))

    @property
    def matches_nulls(self) -> bool:
        """Whether the condition holds for a row in which all of its columns are empty."""
        with _without_its_words():
            return bool(self.evaluate(self._values(pl.DataFrame({BATCH: [None]}), self.condition_columns, None)).item())

    def _with_former_values(self, values: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        for name, former in self.former_names.items():
            if former in rows.columns and (older := self._as_column(rows[former], name)).dtype == values[name].dtype:
                values = values.with_columns(pl.col(name).fill_null(older))
        return values

    def _source(self, name: str, own: Columns) -> str | None:
        """A column may have had another name, but the same header."""
        if name in own or name == BATCH:
            return name
        declared = self.config.columns.get(name)
        header = (declared.from_ if declared else None) or self.columns.get(name, Column(name)).header or name
        return next((c.name for c in own.values() if loose_name(c.header or c.name) == loose_name(header)), None)

    def _values(self, rows: pl.DataFrame, names: list[str], own: Columns | None) -> pl.DataFrame:
        sources = {name: name if own is None else self._source(name, own) for name in names}
        absent = pl.Series().clear(rows.height)
        return pl.DataFrame(
            {n: self._as_column(rows[s] if s and s in rows.columns else absent, n) for n, s in sources.items()}
        )

    def _as_column(self, values: pl.Series, name: str) -> pl.Series:
        """A backup or a quarantined row may have the column in another type."""
        wanted = LONG if name == BATCH else self.columns.get(name, Column(name)).stored_type
        if values.dtype == dtype_of(wanted):
            return values
        text = values_as_text(values)
        if wanted == STRING:
            return text
        declared, settings = self.config.columns.get(name), self.config.source.format
        if declared and declared.locale:
            settings = settings.model_copy(update={"locale": declared.locale})
        pattern = declared.format if declared and declared.format else "padded" if wanted.is_number else None
        reader = TextConverter(ColumnSpec(name, settings, wanted, declared=True, format=pattern))
        native = None if values.dtype == pl.String else text.is_not_null()
        converted = reader.convert(text, pl.int_range(len(text), eager=True), RowErrors(), native)
        return text if converted is None else converted


def matcher_of(sql: str, config: DatasetConfig, columns: Columns) -> RowMatcher:
    schema = {name: dtype_of(column.stored_type) for name, column in columns.items()} | {BATCH: pl.Int64()}
    if re.search(_OVER_ROWS, re.sub(QUOTED, "", sql)):
        raise ConfigError("--where must judge each row by itself, without aggregates or subqueries.")
    with _without_its_words():
        condition = pl.sql_expr(sql)
        if not condition.meta.root_names() or not set(condition.meta.root_names()) <= schema.keys():
            raise ConfigError("--where must name columns that the dataset has or had. Text goes in 'single quotes'.")
        matcher = RowMatcher(config, columns, condition, sql)
        if matcher.evaluate(pl.DataFrame(schema=schema).clear(1)).dtype != pl.Boolean:
            raise pl.exceptions.ComputeError
    reformatted = {name for name in schema if not is_spelled_as_stored(name, config, columns)}
    return replace(matcher, text_search=TextSearch(required_words(sql, reformatted), words_of(sql)))


def matcher_by_test(config: DatasetConfig, columns: Columns, names: Sequence[str], test: RowTest) -> RowMatcher:
    """`test` gets the columns `names`, in the types that `columns` gives them."""
    condition = pl.struct(*names).map_batches(lambda rows: test(rows.struct.unnest()), pl.Boolean)
    return RowMatcher(config, columns, condition, test=test)


def former_names_of(matcher: RowMatcher) -> dict[str, str]:
    """A new `from` in the YAML gives a header to another column, and leaves the stored rows as they are."""
    declared = matcher.config.columns
    undeclared = {loose_name(c.header or c.name): c.name for c in matcher.columns.values() if c.name not in declared}
    headers = {name: declared[name].from_ for name in matcher.condition_columns if name in declared}
    loose = {name: loose_name(header) for name, header in headers.items() if header}
    return {name: undeclared[header] for name, header in loose.items() if header in undeclared}


def has_identifying_key(config: DatasetConfig) -> bool:
    """Whether rows with one key are one person's. A column that is merely unique may be a row number."""
    return config.mode in KEYED_MODES or bool(config.load.key)


def is_spelled_as_stored(name: str, config: DatasetConfig, columns: Columns) -> bool:
    """Whether a search of a file's text finds the column's values. A date, for one, may be written in many ways."""
    if name not in columns or not all(step in _KEEP_WORDS for step in config.preparation.get(name, ())):
        return False
    column_type = columns[name].stored_type
    return column_type == STRING or column_type.is_nested or dtype_of(column_type).is_integer()


@contextmanager
def _without_its_words() -> Iterator[None]:
    """The library's messages quote the condition, which holds what is to be erased."""
    try:
        yield
    except pl.exceptions.PolarsError:
        raise ConfigError(
            "--where is not a SQL condition that suits the columns' types and values, such as: "
            "email = 'jo@example.com' or born < '1990-01-31'."
        ) from None
