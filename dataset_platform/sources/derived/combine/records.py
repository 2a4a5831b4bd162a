"""Which rows belong together when any of several keys may link them, directly or through other rows.

The view `members` of all datasets' rows, each with its group, and the SQL that makes one record of each group.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineInput, CombineSource
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.db.duckdb_sandbox import quote_identifier, quote_literal
from dataset_platform.errors import SourceError
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.derived.combine.placeholders import placeholders_of, tags_of
from dataset_platform.sources.derived.combine.shared_keys import SharedKeyCheck
from dataset_platform.sources.derived.combine.staging import PART, ROW, StagedColumn, StagingArea, odd_flag
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.text import did_you_mean


def connected_components(count: int, links: pl.DataFrame) -> pl.Series:
    """For each of `count` rows, the first row of its group. `links` has two columns of row numbers.

    In each round every group joins the lowest one that it is linked to, so even a long chain takes few rounds.
    """
    groups = pl.int_range(count, eager=True)
    left, right = links.get_columns()
    while len(left):
        ends = pl.DataFrame({"a": groups.gather(left), "b": groups.gather(right)}).filter(pl.col("a") != pl.col("b"))
        joins = ends.group_by(high=pl.max_horizontal("a", "b")).agg(low=pl.min_horizontal("a", "b").min())
        groups = groups.scatter(joins["high"], joins["low"])
        while not (roots := groups.gather(groups)).equals(groups):
            groups = roots
        left, right = ends.get_columns()
    return groups


GROUP = "_group"
_UPDATED = "_updated"
_ROW_BITS, _PART_BITS = 40, 10


@dataclass
class RecordBuilder:
    config: DatasetConfig
    source: CombineSource
    tables: Mapping[str, InputTable]
    stage: StagingArea
    types: dict[str, dict[str, ColumnType]] = field(default_factory=dict)
    """By combined column, its type in each dataset that has values for it."""

    def gather(self) -> None:
        parts = []
        for number, (name, part) in enumerate(self.source.datasets.items()):
            table = self.tables[name.lower()]
            columns = self._columns_of(part, table)
            self.stage.add(f"part_{number}", table, columns, part.where, f"source.datasets.{name}")
            for column, taken in columns.items():
                self.types.setdefault(column, {}).update({table.id: own} if (own := taken.type_in(table)) else {})
            parts.append(f"SELECT *, {number}::SMALLINT AS {PART} FROM part_{number}")
        self._check()
        untyped = "".join(f", NULL AS {quote_identifier(name)}" for name, types in self.types.items() if not types)
        self.stage.database.execute(
            f"CREATE VIEW staged AS SELECT *{untyped} FROM ({' UNION ALL BY NAME '.join(parts)})"
        )
        self._date()
        self._check_shared_keys()
        self._group()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.types if name != _UPDATED]

    def value_to_match(self, name: str, view: str) -> str:
        """Null where the value is one that says nothing of whose it is, such as "unknown" for a phone number."""
        value, flag = f"{view}.{quote_identifier(name)}", odd_flag(name)
        has_flag = flag in self.stage.database.table(view).columns
        return f"CASE WHEN {view}.{quote_identifier(flag)} IS NOT true THEN {value} END" if has_flag else value

    def expectation(self, name: str) -> ColumnSpec | None:
        declared, settings = self.config.columns.get(name), self.source.format
        if not declared or not declared.type or declared.type.is_nested:
            return None
        settings = settings.model_copy(update={"locale": declared.locale or settings.locale})
        return ColumnSpec(name, settings, declared.type, declared=True, format=declared.format)

    def check_known(self, name: str, setting: str) -> None:
        if name not in self.columns:
            raise SourceError(f"{setting}: no dataset fills a column {name}.{did_you_mean(name, self.columns)}")

    def sql(self) -> str:
        """It gives the columns of `made`, and GROUP."""
        values = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in self.made().items())
        if self._groups_directly:
            key = [self.value_to_match(name, "members") for name in self.source.keys[0]]
            alone = f"CASE WHEN {' OR '.join(f'{value} IS NULL' for value in key)} THEN {ROW} END"
            return f"SELECT {values}, min({ROW}) AS {GROUP} FROM members GROUP BY {', '.join(key)}, {alone}"
        return f"SELECT {values}, {GROUP} FROM members" + f" GROUP BY {GROUP}" * bool(self.source.keys)

    @property
    def _groups_directly(self) -> bool:
        """With one key and nothing to join, no row needs to know its group beforehand."""
        return len(self.source.keys) == 1 and not self.source.aggregates

    def made(self) -> dict[str, str]:
        merges, parts = bool(self.source.keys), self.source.datasets
        values = {name: self._survivor(name) if merges else quote_identifier(name) for name in self.columns}
        if _UPDATED in self.types:
            values[UPDATED_AT] = f"max({_UPDATED})" if merges else _UPDATED
        labels: dict[str, list[str | None]] = {
            SOURCES: [self.tables[name.lower()].id for name in parts] if len(parts) > 1 else [],
            CATEGORIES: [part.category for part in parts.values()],
        }
        for name, texts in labels.items():
            if any(texts) and name in values:
                raise SourceError(
                    f"A dataset has a column {name}, which combine adds itself. Leave it out, or rename it."
                )
            if any(texts):
                values[name] = self._listed(texts)
        return values

    def _columns_of(self, part: CombineInput, table: InputTable) -> dict[str, StagedColumn]:
        stated = {name: (column.from_ or name, column.prepare) for name, column in part.columns.items()}
        own = {name: (name, ()) for name in table.columns if name != part.updated_at}
        columns = {}
        for name, (theirs, steps) in (stated or own).items():
            declared = self.config.columns.get(name)
            all_steps = (steps, declared.prepare if declared else ())
            placeholders = placeholders_of(self.config, self.source, name)
            columns[name] = StagedColumn(theirs, all_steps, self.expectation(name), placeholders)
        return columns | ({_UPDATED: StagedColumn(part.updated_at)} if part.updated_at else {})

    def _check(self) -> None:
        for name, types in self.types.items():
            kinds = {_family(each) for each in types.values()}
            listed = ", ".join(f"{each.with_article} in {table}" for table, each in types.items())
            if name == _UPDATED and kinds - {"whole"} and kinds - {"time", "timestamp_tz"}:
                raise SourceError(f"updated_at must be times, or whole numbers, in all datasets. It is {listed}.")
            if name != _UPDATED and len(kinds) > 1 and kinds != {"whole", "decimal"}:
                fix = f"Declare columns.{name}.type."
                raise SourceError(f"The column {name} is {listed}. {fix}")
        if _UPDATED in self.types and UPDATED_AT in self.types:
            raise SourceError(
                f"A dataset has a column {UPDATED_AT}, which combine adds itself. State it as its updated_at."
            )
        for name in (name for key in self.source.keys for name in key):
            self.check_known(name, "source.key" if self.source.key else "source.match_any")
        for name in self.source.survive:
            self.check_known(name, "source.survive")

    def _date(self) -> None:
        """Rows of a dataset that states no updated_at are older than all others."""
        rule, rows = self.source.null_updated_at, "SELECT * FROM staged"
        dated = [str(number) for number, part in enumerate(self.source.datasets.values()) if part.updated_at]
        lacks = f"{_UPDATED} IS NULL AND {PART} IN ({', '.join(dated)})"
        if dated and rule == "drop":
            rows += f" WHERE NOT ({lacks})"
        elif dated and rule == "newest":
            filled = f"CASE WHEN {lacks} THEN (SELECT max({_UPDATED}) FROM staged) ELSE {_UPDATED} END"
            rows = f"SELECT * REPLACE ({filled} AS {_UPDATED}) FROM staged"
        self.stage.database.execute(f"CREATE VIEW dated AS {rows}")

    def _check_shared_keys(self) -> None:
        values = {name: self.value_to_match(name, "dated") for name in self.columns}
        tags = {name: tags_of(self.config, self.source, name) for name in self.columns}
        texts = [name for name in self.columns if set(self.types[name].values()) == {STRING}]
        for key in self.source.keys:
            others = {name: values[name] for name in texts if name not in key}
            SharedKeyCheck(self.stage.database, self.source, {name: values[name] for name in key}, others, tags).run()

    def _group(self) -> None:
        database, rows = self.stage.database, f"SELECT *, {ROW} AS {GROUP} FROM dated"
        if self.source.keys and not self._groups_directly:
            links = " UNION ALL ".join(map(self._links, self.source.keys))
            groups = connected_components(self.stage.count, pl.DataFrame(database.sql(links).to_arrow_table()))
            merged = groups.to_frame("_first").with_row_index("_other").filter(pl.col("_first") != pl.col("_other"))
            database.register("merged", merged.to_arrow())
            rows = f"SELECT dated.*, coalesce(_first, {ROW}) AS {GROUP} FROM dated LEFT JOIN merged ON _other = {ROW}"
        database.execute(f"CREATE VIEW members AS {rows}")

    def _links(self, key: tuple[str, ...]) -> str:
        """From each row to the first that has its key. A key with a null in it links nothing."""
        values = [self.value_to_match(name, "dated") for name in key]
        whole = " AND ".join(f"{value} IS NOT NULL" for value in values)
        first = f"min({ROW}) OVER (PARTITION BY {', '.join(values)})"
        return f"(SELECT {ROW}, {first} AS _first FROM dated WHERE {whole} QUALIFY _first <> {ROW})"

    def _survivor(self, name: str) -> str:
        """Ties go to the more trusted dataset, then to the later row. One number holds all three, for speed."""
        rule, ids = self.source.survive.get(name, ("newest",)), [each.lower() for each in self.source.datasets]
        is_by_time = rule in (("newest",), ("oldest",))
        trusted = list(
            dict.fromkeys([*(each.lower() for each in rule if not is_by_time and each.lower() in ids), *ids])
        )
        trust = f"[{', '.join(str(len(ids) - trusted.index(each)) for each in ids)}][{PART} + 1]::BIGINT"
        age = "0::HUGEINT"
        if self.types.get(_UPDATED):
            number = f"epoch_us({_UPDATED})" if next(iter(self.types[_UPDATED].values())).is_temporal else _UPDATED
            age = f"coalesce({'-' * (rule == ('oldest',))}{number}::HUGEINT + {2**64}::HUGEINT, 0)"
        if is_by_time:
            row = f"{2**_ROW_BITS - 1} - {ROW}" if rule == ("oldest",) else ROW
            rank = f"{age} * {2 ** (_ROW_BITS + _PART_BITS)} + ({trust} * {2**_ROW_BITS} + {row})"
        else:
            rank = f"{trust} * {2 ** (_ROW_BITS + 66)}::HUGEINT + {age} * {2**_ROW_BITS} + {ROW}"
        if self._groups_directly and name in self.source.keys[0]:
            return f"any_value({quote_identifier(name)})"
        if (good := self.value_to_match(name, "members")).startswith("CASE"):  # an odd value is better only than none
            rank = f"{rank} + CASE WHEN {good} IS NULL THEN 0 ELSE {2**120}::HUGEINT END"
        return f"arg_max({quote_identifier(name)}, {rank})"

    def _listed(self, texts: list[str | None]) -> str:
        """The texts of the datasets that a record has rows of, in their order."""
        items = []
        for text in dict.fromkeys(filter(None, texts)):
            has = f"{PART} IN ({', '.join(str(n) for n, each in enumerate(texts) if each == text)})"
            items.append(f"CASE WHEN {f'bool_or({has})' if self.source.keys else has} THEN {quote_literal(text)} END")
        return f"list_filter([{', '.join(items)}], lambda text: text IS NOT NULL)"


def _family(column_type: ColumnType) -> str:
    families = {
        "integer": "whole",
        "long": "whole",
        "decimal": "decimal",
        "double": "float",
        "date": "time",
        "timestamp": "time",
    }
    return families.get(column_type.kind, str(column_type))
