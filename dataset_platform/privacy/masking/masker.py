"""A rule, applied to one table. Whatever can be refused without rows is refused when it is made.

Masking rules in their project: the masker of a table or a dataset, and the rows of a masked dataset.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from dataset_platform.config.models.masking import ColumnMask, MaskedSource, MaskingRule
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.config.sql import parenthesized, parse_sql
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS, open_sandbox
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.masking.key import MaskingKey
from dataset_platform.privacy.masking.methods import MaskingMethod, MaskNotApplicable, method_of
from dataset_platform.privacy.tags.classification import (
    UNCLASSIFIED,
    ClassifiedTable,
    check_rule_names,
    classified_table,
)
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import column_name
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.store.snapshot import Snapshot

Judge = Callable[[pl.DataFrame, str, str], pl.Series]
"""For rows, a SQL condition and the name of its setting: whether it is true of each."""
_PARTS_OF_NAMES = {"first_name": "first|given|fore|prenom|vorname", "last_name": "last|family|surname|nachname"}


class Masker:
    """It keeps nothing from one block to the next."""

    def __init__(
        self,
        name: str,
        rule: MaskingRule,
        table: ClassifiedTable,
        secret: bytes,
        judge: Judge,
        wanted: Collection[str] = (),
    ) -> None:
        """`wanted` narrows the columns further than the rule does."""
        self.name, self._rule, self._table, self._judge = name, rule, table, judge
        self.limit = rule.limit
        """The most rows. `apply` heeds it; who calls `chosen` must count them."""
        self.output_columns = [
            column
            for column in table.types
            if column_name(column) not in rule.exclude_columns
            and (not rule.include_columns or column_name(column) in rule.include_columns)
            and (not wanted or column in wanted)
        ]
        """Those that `mask` gives."""
        self._unclassified = set(table.unclassified)
        masks = {column: mask for column in self.output_columns if (mask := self._mask_of(column))}
        self._check_columns(masks)
        self.masks = {column: mask for column, mask in masks.items() if mask.method != "keep"}
        """Those of them that it changes."""
        self._by = {column: self._column_by(column, mask.by) for column, mask in self.masks.items() if mask.by}
        self._methods: dict[str, MaskingMethod] = {}
        for column, mask in self.masks.items():
            if column_type := table.types[column]:
                with self._blaming(column, ConfigError):
                    self._methods[column] = method = method_of(mask, column_type, MaskingKey(secret))
                    self._check_constraints(column, mask, method)
        self.condition_columns = self._columns_in_conditions()
        """The columns that `chosen` needs."""
        self.input_columns = [
            c for c in table.types if c in (*self.output_columns, *self._by.values(), *self.condition_columns)
        ]
        """The columns that a block needs."""
        self.row_filter(pl.DataFrame(schema={c: dtype_of(t) if t else pl.Null for c, t in table.types.items()}))

    def row_filter(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, whether `include` and `exclude` let it through. Never null."""
        chosen = pl.repeat(True, rows.height, eager=True)
        for setting, condition in (("include", self._rule.include), ("exclude", self._rule.exclude)):
            if condition is not None:
                columns = [pl.col(c) if self._table.types[c] else pl.lit(None).alias(c) for c in self.condition_columns]
                tested = rows.with_columns(columns).select(self.condition_columns) if columns else chosen.to_frame("_")
                is_met = self._judge(tested, condition, f"masking.{self.name}.{setting}, on {self._table.name},")
                chosen &= is_met if setting == "include" else ~is_met
        return chosen

    def mask(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The same rows, masked, less the columns that the rule leaves out. Those that the table lacks pass through."""
        masked = []
        for column in (column for column in self.masks if column in rows.columns):
            if rows[column].null_count() < rows.height:
                by = [rows[self._by[column]]] if column in self._by else []
                with self._blaming(column, PlatformError):
                    masked.append(self._methods[column].apply(rows[column], *by).alias(column))
        return rows.with_columns(masked).drop(self._table.types.keys() - self.output_columns, strict=False)

    def apply(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The whole rule, over all of a table's blocks."""
        count = 0
        for block in blocks:
            rows = block.filter(self.row_filter(block))
            rows = rows if self.limit is None else rows.head(self.limit - count)
            yield self.mask(rows)
            if (count := count + rows.height) == self.limit:
                return

    def _mask_of(self, column: str) -> ColumnMask | None:
        rule, name = self._rule, column_name(column)
        tags = [tag for tag in rule.tags if tag in self._table.tags.get(column, ())]
        if name in rule.columns:
            mask, kind = rule.columns[name], name
        elif not tags and column in self._unclassified and UNCLASSIFIED in rule.tags:
            mask, kind = rule.tags[UNCLASSIFIED], UNCLASSIFIED
        elif tags:
            kind = min(tags, key=lambda tag: tag == "personal")
            mask = rule.tags[kind]
            if kind == "name":
                kind = next((part for part, words in _PARTS_OF_NAMES.items() if re.search(words, name)), kind)
        else:
            return None
        defaults = {"kind": mask.kind or kind, "locale": mask.locale or rule.locale}
        return mask.model_copy(update=defaults) if mask.method == "fake" else mask

    def _check_columns(self, masks: dict[str, ColumnMask]) -> None:
        table = self._table
        if not self.output_columns:
            raise ConfigError(f"masking.{self.name} leaves no column of {table.name}.")
        if bare := [c for c in self.output_columns if "personal" in table.tags.get(c, ()) and c not in masks]:
            raise ConfigError(
                f"masking.{self.name} would leave personal data of {table.name} unmasked: {', '.join(bare)}. "
                f"Mask each under columns or tags, put it in exclude_columns, or state {column_name(bare[0])}: keep."
            )
        # Detection can miss, so a rule that relies on tags passes only text that somebody has looked at.
        unclassified = [
            column for column in self.output_columns if column in self._unclassified and column not in masks
        ]
        if self._rule.tags and unclassified:
            raise ConfigError(
                f"masking.{self.name} goes by tags, and nobody has classified these text columns of {table.name}: "
                f"{', '.join(unclassified)}. Tag each as personal or not_personal (dsp tag helps with a dataset), "
                f"name it under columns with a mask or keep, or mask them all with tags.{UNCLASSIFIED}."
            )

    def _column_by(self, column: str, name: str) -> str:
        for other, its_type in self._table.types.items():
            if column_name(other) == name and not (its_type and its_type.is_nested):
                return other
        with self._blaming(column, ConfigError):
            raise MaskNotApplicable(f"goes by {name}, and the table has no such column of single values")

    def _check_constraints(self, column: str, mask: ColumnMask, method: MaskingMethod) -> None:
        table = self._table
        for group in table.unique:
            # Dates that move alike stay apart.
            is_safe = method.keeps_unique or self._by.get(column) in set(group) - self._by.keys()
            if column in group and set(group) <= set(self.output_columns) and not is_safe:
                raise MaskNotApplicable(
                    f"cannot keep {' with '.join(group)} unique. "
                    'That takes hash at a length of 32 or more, a fake email, or date_shift without "by"'
                )
        if mask.method == "null" and column in table.required:
            raise MaskNotApplicable("does not apply to a column that must have a value")
        if method.longest > (most := table.max_lengths.get(column, method.longest)):
            setting = 'a shorter "with"' if mask.method == "redact" else f"length: {most}"
            raise MaskNotApplicable(
                f"gives up to {method.longest} characters, and the column takes {most}. State {setting}"
            )

    def _columns_in_conditions(self) -> list[str]:
        conditions = [text for text in (self._rule.include, self._rule.exclude) if text is not None]
        if not conditions:
            return []
        from sqlglot import exp

        words = {word.name.lower() for text in conditions for word in parse_sql(text).find_all(exp.Identifier)}
        is_all = any(parse_sql(text).find(exp.Columns, exp.Star, exp.PositionalColumn) for text in conditions)
        return [column for column in self._table.types if is_all or column.lower() in words]

    @contextmanager
    def _blaming(self, column: str, error: type[PlatformError]) -> Iterator[None]:
        try:
            yield
        except MaskNotApplicable as unfit:
            said = f"masking.{self.name}, column {column} of {self._table.name}: {self.masks[column].method} {unfit}"
            raise error(said if said.endswith((".", "?")) else f"{said}.") from None


def table_masker(
    project: ProjectConfig,
    rule_name: str,
    table: ClassifiedTable,
    others: Sequence[ClassifiedTable] = (),
    timezone: str | None = None,
    wanted: Sequence[str] = (),
) -> Masker:
    """`others` are the rule's other tables, whose columns it may name too. The datasets that use it always count."""
    rule = project.masking_rule(rule_name)
    secret = rule.secret(project.root)
    try:
        check_rule_names(rule_name, rule, [table, *others])
    except ConfigError:
        check_rule_names(rule_name, rule, [table, *others, *_datasets_of(project, rule_name)])
    return Masker(rule_name, rule, table, secret, partial(_meets, timezone or project.platform.timezone), wanted)


def dataset_masker(
    dataset: DatasetSpec,
    rule_name: str,
    snapshot: Snapshot,
    columns: Columns | None = None,
    wanted: Sequence[str] = (),
    key: Sequence[str] = (),
) -> Masker:
    """`key` must stay unique, as the dataset's own must."""
    config = dataset.config
    table = replace(
        classified_table(dataset, snapshot, columns),
        unique=[config.key, key, *([name] for name in config.unique_columns)],
        max_lengths={name: column.max_length for name, column in config.columns.items() if column.max_length},
        required=[name for name, column in config.columns.items() if not column.nullable],
    )
    return table_masker(dataset.project, rule_name, table, timezone=dataset.timezone, wanted=wanted)


def compute(
    dataset: DatasetSpec, source: MaskedSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    (original,) = inputs
    masker = dataset_masker(original.dataset, source.rule, original.snapshot, original.columns)
    rows, result.headers = original.scan().select(masker.input_columns), masker.output_columns
    for block in masker.apply(rows.collect_batches(chunk_size=BATCH_ROWS)):
        result.add(block)
    if not result.rows.count:
        result.add(masker.mask(rows.head(0).collect()))


def _datasets_of(project: ProjectConfig, rule_name: str) -> Iterator[ClassifiedTable]:
    """Only their names and declared tags."""
    ids = list(project.masking_rule(rule_name).datasets)
    for each in project.datasets()[0]:
        if isinstance(source := each.config.source, MaskedSource) and source.rule == rule_name:
            ids.append(source.dataset)
        if any(sink.rule == rule_name for sink in each.config.sinks.values()):
            ids.append(each.id)
    for dataset in map(project.dataset, ids):
        declared = dataset.config.columns
        tags = {name: set(map(column_name, column.tags)) for name, column in declared.items()}
        yield ClassifiedTable(dataset.id, dict.fromkeys([*Snapshot(dataset.table_folder).columns, *declared]), tags)


def _meets(timezone: str, rows: pl.DataFrame, condition: str, setting: str) -> pl.Series:
    with open_sandbox(None, timezone, setting) as database:
        database.register("_rows", rows.to_arrow())
        result = database.sql(f"SELECT {parenthesized(condition)} FROM _rows")
        if [str(kind) for kind in result.types] != ["BOOLEAN"] and pl.Null not in rows.dtypes:
            raise ConfigError(f"{setting} must be true or false for each row, as in: country = 'FR'")
        return pl.Series(result.to_arrow_table().column(0)).cast(pl.Boolean).fill_null(False)
