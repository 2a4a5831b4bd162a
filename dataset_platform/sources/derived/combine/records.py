"""Matches the rows of all inputs, and builds the SQL that merges each group of matching rows into one record.

It creates three views, each from the one before:

- `staged`: the union of the staged inputs.
- `dated`: the same, after the rule for rows without `updated_at`.
- `members`: the same, with each row's group.
"""

from collections.abc import Mapping

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineInput, CombineSource
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.db.duckdb_sandbox import quote_identifier, quote_literal
from dataset_platform.errors import SourceError
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.derived.combine.placeholders import column_tags, placeholder_matcher
from dataset_platform.sources.derived.combine.shared_keys import SharedKeyCheck
from dataset_platform.sources.derived.combine.staging import INPUT, ROW, StagedColumn, StagingArea, unmatchable_flag
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.text import did_you_mean

GROUP = "_group"
"""A record's id: the ROW of its first row."""
_UPDATED = "_updated"
"""A row's value of its input's `updated_at` column."""

# The widths of the fields that are packed into a survivorship rank.
_ROW_BITS = 40
_PRIORITY_BITS = 10
_TIME_BITS = 66
_IS_MATCHABLE_BIT = 120

_TYPE_FAMILIES = {
    "integer": "integer",
    "long": "integer",
    "decimal": "decimal",
    "double": "float",
    "date": "time",
    "timestamp": "time",
}


class RecordBuilder:
    """Call `match_rows` first. `records_sql` then gives the query for the merged records."""

    def __init__(
        self, config: DatasetConfig, source: CombineSource, tables: Mapping[str, InputTable], staging: StagingArea
    ) -> None:
        """`tables` has the inputs by their ids in lower case."""
        self.config = config
        self.source = source
        self.staging = staging
        self.types: dict[str, dict[str, ColumnType]] = {}
        """For each combined column, its type in each input that has values for it."""
        self._tables = tables
        self._database = staging.database

    @property
    def columns(self) -> list[str]:
        """The combined columns that the inputs fill."""
        return [name for name in self.types if name != _UPDATED]

    def match_rows(self) -> None:
        """Stage and validate the inputs, and create the views up to `members`."""
        self._create_staged_view()
        self._create_dated_view()
        with log.step("match rows", rows=self.staging.row_count, keys=len(self.source.keys)):
            self._check_shared_keys()
            self._create_members_view()

    def records_sql(self) -> str:
        """The query for one row per record, with the columns of `record_columns` and GROUP."""
        values = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in self.record_columns().items())
        if not self.source.keys:
            return f"SELECT {values}, {GROUP} FROM members"
        if not self._groups_by_key_directly:
            return f"SELECT {values}, {GROUP} FROM members GROUP BY {GROUP}"
        key = [self.match_value(name, "members") for name in self.source.keys[0]]
        has_null = " OR ".join(f"{value} IS NULL" for value in key)
        own_group = f"CASE WHEN {has_null} THEN {ROW} END"  # a key with a null matches nothing
        return f"SELECT {values}, min({ROW}) AS {GROUP} FROM members GROUP BY {', '.join(key)}, {own_group}"

    def record_columns(self) -> dict[str, str]:
        """Each column of a record with its SQL: the combined ones, then updated_at, sources and categories."""
        merges_rows = bool(self.source.keys)
        values = {name: self._survivor(name) if merges_rows else quote_identifier(name) for name in self.columns}
        if _UPDATED in self.types:
            values[UPDATED_AT] = f"max({_UPDATED})" if merges_rows else _UPDATED

        inputs = self.source.datasets
        labels_by_column: dict[str, list[str | None]] = {
            SOURCES: [self._tables[name.lower()].id for name in inputs] if len(inputs) > 1 else [],
            CATEGORIES: [combine_input.category for combine_input in inputs.values()],
        }
        for name, labels in labels_by_column.items():
            if not any(labels):
                continue
            if name in values:
                fix = "Leave it out, or rename it."
                raise SourceError(f"A dataset has a column {name}, which combine adds itself. {fix}")
            values[name] = self._label_list(labels)
        return values

    def match_value(self, name: str, view: str) -> str:
        """SQL for the value by which a column matches. It is null for a placeholder, or an invalid email or phone."""
        value = f"{view}.{quote_identifier(name)}"
        if not self._has_unmatchable_flag(name, view):
            return value
        return f"CASE WHEN {view}.{quote_identifier(unmatchable_flag(name))} IS NOT true THEN {value} END"

    def declared_spec(self, name: str) -> ColumnSpec | None:
        """How to cast to the combined column's declared type. None if it has none, or a nested one."""
        declared = self.config.columns.get(name)
        if not declared or not declared.type or declared.type.is_nested:
            return None
        settings = self.source.format.model_copy(update={"locale": declared.locale or self.source.format.locale})
        return ColumnSpec(name, settings, declared.type, declared=True, format=declared.format)

    def require_column(self, name: str, setting: str) -> None:
        if name not in self.columns:
            raise SourceError(f"{setting}: no dataset fills a column {name}.{did_you_mean(name, self.columns)}")

    @property
    def _groups_by_key_directly(self) -> bool:
        """With one key and no aggregates, a GROUP BY on the key is enough, and no row needs its group in advance."""
        return len(self.source.keys) == 1 and not self.source.aggregates

    def _has_unmatchable_flag(self, name: str, view: str) -> bool:
        return unmatchable_flag(name) in self._database.table(view).columns

    # Union

    def _create_staged_view(self) -> None:
        selects = []
        for number, (input_name, combine_input) in enumerate(self.source.datasets.items()):
            table = self._tables[input_name.lower()]
            columns = self._staged_columns(combine_input, table)
            view = f"input_{number}"
            self.staging.add(view, table, columns, combine_input.where, f"source.datasets.{input_name}")
            for name, column in columns.items():
                types = self.types.setdefault(name, {})
                if column_type := column.staged_type(table):
                    types[table.id] = column_type
            selects.append(f"SELECT *, {number}::SMALLINT AS {INPUT} FROM {view}")
        self._check_types()
        self._check_names()
        untyped = "".join(f", NULL AS {quote_identifier(name)}" for name, types in self.types.items() if not types)
        self._database.execute(f"CREATE VIEW staged AS SELECT *{untyped} FROM ({' UNION ALL BY NAME '.join(selects)})")

    def _staged_columns(self, combine_input: CombineInput, table: InputTable) -> dict[str, StagedColumn]:
        """The combined columns that an input fills. By default those are all of its own but `updated_at`."""
        mapping = {name: (column.from_ or name, column.prepare) for name, column in combine_input.columns.items()}
        if not mapping:
            mapping = {name: (name, ()) for name in table.columns if name != combine_input.updated_at}
        columns = {}
        for name, (input_column, input_steps) in mapping.items():
            declared = self.config.columns.get(name)
            columns[name] = StagedColumn(
                input_column,
                steps=(input_steps, declared.prepare if declared else ()),
                spec=self.declared_spec(name),
                placeholders=placeholder_matcher(self.config, self.source, name),
            )
        if combine_input.updated_at:
            columns[_UPDATED] = StagedColumn(combine_input.updated_at)
        return columns

    def _check_types(self) -> None:
        """Fail where the union would convert values silently."""
        for name, types in self.types.items():
            families = {_TYPE_FAMILIES.get(column_type.kind, str(column_type)) for column_type in types.values()}
            listed = ", ".join(f"{column_type.with_article} in {table}" for table, column_type in types.items())
            if name == _UPDATED:
                if not (families <= {"integer"} or families <= {"time", "timestamp_tz"}):
                    raise SourceError(f"updated_at must be times, or whole numbers, in all datasets. It is {listed}.")
            elif len(families) > 1 and families != {"integer", "decimal"}:
                raise SourceError(f"The column {name} is {listed}. Declare columns.{name}.type.")

    def _check_names(self) -> None:
        if _UPDATED in self.types and UPDATED_AT in self.types:
            fix = "Set it as that dataset's updated_at."
            raise SourceError(f"A dataset has a column {UPDATED_AT}, which combine adds itself. {fix}")
        for key in self.source.keys:
            for name in key:
                self.require_column(name, "source.key" if self.source.key else "source.match_any")
        for name in self.source.survive:
            self.require_column(name, "source.survive")

    def _create_dated_view(self) -> None:
        """Apply source.null_updated_at. Rows of an input that has no updated_at at all stay null, and so oldest."""
        rule = self.source.null_updated_at
        dated_inputs = [str(number) for number, table in enumerate(self.source.datasets.values()) if table.updated_at]
        lacks_time = f"{_UPDATED} IS NULL AND {INPUT} IN ({', '.join(dated_inputs)})"
        if dated_inputs and rule == "drop":
            sql = f"SELECT * FROM staged WHERE NOT ({lacks_time})"
        elif dated_inputs and rule == "newest":
            filled = f"CASE WHEN {lacks_time} THEN (SELECT max({_UPDATED}) FROM staged) ELSE {_UPDATED} END"
            sql = f"SELECT * REPLACE ({filled} AS {_UPDATED}) FROM staged"
        else:
            sql = "SELECT * FROM staged"
        self._database.execute(f"CREATE VIEW dated AS {sql}")

    # Matching

    def _check_shared_keys(self) -> None:
        values = {name: self.match_value(name, "dated") for name in self.columns}
        tags = {name: column_tags(self.config, self.source, name) for name in self.columns}
        text_columns = [name for name in self.columns if set(self.types[name].values()) == {STRING}]
        for key in self.source.keys:
            key_values = {name: values[name] for name in key}
            text_values = {name: values[name] for name in text_columns if name not in key}
            SharedKeyCheck(self._database, self.source, key_values, text_values, tags).run()

    def _create_members_view(self) -> None:
        if not self.source.keys or self._groups_by_key_directly:
            self._database.execute(f"CREATE VIEW members AS SELECT *, {ROW} AS {GROUP} FROM dated")
            return
        edges = self._database.sql(" UNION ALL ".join(map(self._edges_sql, self.source.keys))).to_arrow_table()
        groups = connected_components(self.staging.row_count, pl.DataFrame(edges))
        merged = groups.to_frame("_first").with_row_index("_other").filter(pl.col("_first") != pl.col("_other"))
        self._database.register("merged", merged.to_arrow())
        self._database.execute(
            f"CREATE VIEW members AS SELECT dated.*, coalesce(_first, {ROW}) AS {GROUP} "
            f"FROM dated LEFT JOIN merged ON _other = {ROW}"
        )

    def _edges_sql(self, key: tuple[str, ...]) -> str:
        """The query for an edge from each row to the first row with its key. A key with a null has no edge."""
        values = [self.match_value(name, "dated") for name in key]
        is_complete = " AND ".join(f"{value} IS NOT NULL" for value in values)
        first_row = f"min({ROW}) OVER (PARTITION BY {', '.join(values)})"
        return f"(SELECT {ROW}, {first_row} AS _first FROM dated WHERE {is_complete} QUALIFY _first <> {ROW})"

    # Survivorship

    def _survivor(self, name: str) -> str:
        """The aggregate that picks a column's value for a record: that of the row with the highest rank.

        The criteria are packed into one 128-bit number, which is faster to compare than a tuple. From the highest bits:

        - `newest` and `oldest`: whether the value is matchable, the time, the input's priority, the row's number.
        - `priority` or a list of inputs: the same, with the priority before the time.
        """
        if self._groups_by_key_directly and name in self.source.keys[0]:
            return f"any_value({quote_identifier(name)})"
        rule = self.source.survive.get(name, ("newest",))
        prefers_oldest = rule == ("oldest",)
        time = self._time_rank(prefers_oldest=prefers_oldest)
        if prefers_oldest or rule == ("newest",):
            row = f"{2**_ROW_BITS - 1} - {ROW}" if prefers_oldest else ROW
            priority = self._priority_rank(preferred=())
            rank = f"{time} * {2 ** (_ROW_BITS + _PRIORITY_BITS)} + ({priority} * {2**_ROW_BITS} + {row})"
        else:
            priority = self._priority_rank(preferred=rule)
            rank = f"{priority} * {2 ** (_ROW_BITS + _TIME_BITS)}::HUGEINT + {time} * {2**_ROW_BITS} + {ROW}"
        if self._has_unmatchable_flag(name, "members"):
            is_unmatchable = f"{self.match_value(name, 'members')} IS NULL"
            rank += f" + CASE WHEN {is_unmatchable} THEN 0 ELSE {2**_IS_MATCHABLE_BIT}::HUGEINT END"
        return f"arg_max({quote_identifier(name)}, {rank})"

    def _priority_rank(self, preferred: tuple[str, ...]) -> str:
        """SQL for the priority of a row's input: highest for the `preferred` ones, then in the order of `datasets`."""
        input_ids = [name.lower() for name in self.source.datasets]
        preferred_ids = [name.lower() for name in preferred if name.lower() in input_ids]
        ranking = list(dict.fromkeys([*preferred_ids, *input_ids]))
        priorities = [len(input_ids) - ranking.index(input_id) for input_id in input_ids]
        return f"{priorities}[{INPUT} + 1]::BIGINT"

    def _time_rank(self, *, prefers_oldest: bool) -> str:
        """SQL for a positive number that is higher for the preferred time. It is 0 for a row without one."""
        types = list(self.types.get(_UPDATED, {}).values())
        if not types:
            return "0::HUGEINT"
        number = f"epoch_us({_UPDATED})" if types[0].is_temporal else _UPDATED
        sign = "-" if prefers_oldest else ""
        return f"coalesce({sign}{number}::HUGEINT + {2**64}::HUGEINT, 0)"

    def _label_list(self, labels: list[str | None]) -> str:
        """SQL for the distinct labels of the inputs that a record has rows from. `labels` has one for each input."""
        items = []
        for label in dict.fromkeys(filter(None, labels)):
            numbers = ", ".join(str(number) for number, other in enumerate(labels) if other == label)
            condition = f"{INPUT} IN ({numbers})"
            if self.source.keys:
                condition = f"bool_or({condition})"
            items.append(f"CASE WHEN {condition} THEN {quote_literal(label)} END")
        return f"list_filter([{', '.join(items)}], lambda label: label IS NOT NULL)"


def connected_components(row_count: int, edges: pl.DataFrame) -> pl.Series:
    """For each row, the first row that it is linked to, directly or not. `edges` has two columns of row numbers.

    This is union-find on whole columns. In each round every group joins its lowest neighbour, so even a long chain
    takes few rounds.
    """
    groups = pl.int_range(row_count, eager=True)
    left, right = edges.get_columns()
    while len(left):
        crossing = pl.DataFrame({"a": groups.gather(left), "b": groups.gather(right)}).filter(
            pl.col("a") != pl.col("b")
        )
        unions = crossing.group_by(high=pl.max_horizontal("a", "b")).agg(low=pl.min_horizontal("a", "b").min())
        groups = _compress_paths(groups.scatter(unions["high"], unions["low"]))
        left, right = crossing.get_columns()
    return groups


def _compress_paths(parents: pl.Series) -> pl.Series:
    """Point each row directly at its root."""
    while True:
        grandparents = parents.gather(parents)
        if grandparents.equals(parents):
            return parents
        parents = grandparents
