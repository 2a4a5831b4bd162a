"""Binds a masking rule to one table. Get a `Masker` from `dataset_masker`, or from `table_masker` for a database."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.masking import ColumnMask, MaskedSource, MaskingRule
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.config.sql import parenthesized, parse_sql
from dataset_platform.db.duckdb_sandbox import open_sandbox
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.masking.key import MaskingKey
from dataset_platform.privacy.masking.methods import MaskingMethod, MaskNotApplicable, build_method
from dataset_platform.privacy.tags.classification import (
    BUILT_IN_TAGS,
    PERSONAL,
    UNCLASSIFIED,
    ClassifiedTable,
    classified_table,
)
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import column_name
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.snapshot import Snapshot, table_to_read
from dataset_platform.text import did_you_mean

_NAME_PART_PATTERNS = {"first_name": "first|given|fore|prenom|vorname", "last_name": "last|family|surname|nachname"}


class Masker:
    """A rule applied to one table. It keeps no state between chunks.

    Creating it raises ConfigError for everything that can be known without rows: personal data that would stay
    unmasked, a method that does not suit its column, a constraint that masking would break, or an invalid condition.
    """

    def __init__(
        self,
        name: str,
        rule: MaskingRule,
        table: ClassifiedTable,
        secret: bytes,
        timezone: str,
        wanted: Collection[str] = (),
    ) -> None:
        """`timezone` is for the rule's conditions. `wanted` narrows the output columns further than the rule does."""
        self.name = name
        self._rule = rule
        self._table = table
        self._timezone = timezone
        self._unclassified = set(table.unclassified)
        self.limit = rule.limit
        """The most rows to give. `apply` obeys it, but a caller of `row_filter` must count for itself."""
        self.output_columns = [
            column for column in table.types if self._rule_includes(column) and (not wanted or column in wanted)
        ]

        matched = {column: mask for column in self.output_columns if (mask := self._mask_for(column))}
        self._check_no_leak(matched)
        self.masks = {column: mask for column, mask in matched.items() if mask.method != "keep"}
        """The mask of each output column whose values change."""
        self._by_columns = {column: self._by_column(column, mask.by) for column, mask in self.masks.items() if mask.by}
        self._methods = self._build_methods(MaskingKey(secret))

        self.condition_columns = self._columns_in_conditions()
        """The columns that `row_filter` needs."""
        needed = {*self.output_columns, *self._by_columns.values(), *self.condition_columns}
        self.input_columns = [column for column in table.types if column in needed]
        """The columns that `apply` needs."""
        self._check_conditions()

    @property
    def fingerprint(self) -> str:
        """Changes with the output columns and their methods, also where the rule stays the same."""
        methods = {column: [mask.method, mask.kind, mask.length] for column, mask in self.masks.items()}
        return digest(json.dumps([self.output_columns, methods]))

    def apply(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Apply the whole rule to a table's chunks: filter, limit and mask."""
        count = 0
        for chunk in chunks:
            rows = chunk.filter(self.row_filter(chunk))
            if self.limit is not None:
                rows = rows.head(self.limit - count)
            yield self.mask(rows)
            count += rows.height
            if count == self.limit:
                return

    def row_filter(self, rows: pl.DataFrame) -> pl.Series:
        """For each row, whether `include` and `exclude` let it through. Never null."""
        is_kept = pl.repeat(value=True, n=rows.height, eager=True)
        if self._rule.include is not None:
            is_kept &= self._evaluate("include", self._rule.include, rows)
        if self._rule.exclude is not None:
            is_kept &= ~self._evaluate("exclude", self._rule.exclude, rows)
        return is_kept

    def mask(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Mask the rows, and drop the columns that the rule leaves out. Columns that the table lacks pass through."""
        masked = []
        for column in self.masks:
            if column not in rows.columns or rows[column].null_count() == rows.height:
                continue
            arguments = [rows[column]]
            if column in self._by_columns:
                arguments.append(rows[self._by_columns[column]])
            with self._naming_column(column, PlatformError):
                masked.append(self._methods[column].apply(*arguments).alias(column))
        return rows.with_columns(masked).drop(self._table.types.keys() - self.output_columns, strict=False)

    def _rule_includes(self, column: str) -> bool:
        rule = self._rule
        name = column_name(column)
        return name not in rule.exclude_columns and (not rule.include_columns or name in rule.include_columns)

    def _mask_for(self, column: str) -> ColumnMask | None:
        """The mask by the column's name, or else a specific tag, or else `personal`, or else `unclassified`."""
        rule = self._rule
        name = column_name(column)
        if name in rule.columns:
            mask = rule.columns[name]
            default_kind = name
        elif tag := self._tag_to_mask_by(column):
            mask = rule.tags[tag]
            default_kind = _kind_of_person_name(name) if tag == "name" else tag
        else:
            return None
        if mask.method != "fake":
            return mask
        return mask.model_copy(update={"kind": mask.kind or default_kind, "locale": mask.locale or rule.locale})

    def _tag_to_mask_by(self, column: str) -> str | None:
        tags = [tag for tag in self._rule.tags if tag in self._table.tags.get(column, ())]
        if tags:
            return next((tag for tag in tags if tag != PERSONAL), PERSONAL)
        if column in self._unclassified and UNCLASSIFIED in self._rule.tags:
            return UNCLASSIFIED
        return None

    def _by_column(self, column: str, by: str) -> str:
        """The table's own name for the column that a date_shift goes by."""
        for candidate, column_type in self._table.types.items():
            if column_name(candidate) == by and not (column_type and column_type.is_nested):
                return candidate
        with self._naming_column(column, ConfigError):
            raise MaskNotApplicable(f"goes by {by}, and the table has no such column of single values")

    def _build_methods(self, key: MaskingKey) -> dict[str, MaskingMethod]:
        """A column without a type has only nulls, and needs no method."""
        methods = {}
        for column, mask in self.masks.items():
            if column_type := self._table.types[column]:
                with self._naming_column(column, ConfigError):
                    methods[column] = build_method(mask, column_type, key)
                    self._check_constraints(column, mask, methods[column])
        return methods

    def _check_no_leak(self, matched: Collection[str]) -> None:
        """`matched` are the columns for which the rule has a mask, even if that is `keep`."""
        table = self._table
        if not self.output_columns:
            raise ConfigError(f"masking.{self.name} leaves no column of {table.name}.")
        unmatched = [column for column in self.output_columns if column not in matched]
        personal = [column for column in unmatched if PERSONAL in table.tags.get(column, ())]
        if personal:
            raise ConfigError(
                f"masking.{self.name} would leave personal data of {table.name} unmasked: {', '.join(personal)}. "
                f"Mask each under columns or tags, put it in exclude_columns, or set {column_name(personal[0])}: keep."
            )
        # Detection can miss, so a rule that relies on tags passes only text that somebody has looked at.
        unclassified = [column for column in unmatched if column in self._unclassified]
        if self._rule.tags and unclassified:
            raise ConfigError(
                f"masking.{self.name} goes by tags, and nobody has classified these text columns of {table.name}: "
                f"{', '.join(unclassified)}. Tag each as personal or not_personal (dsp tag helps with a dataset), "
                f"name it under columns with a mask or keep, or mask them all with tags.{UNCLASSIFIED}."
            )

    def _check_constraints(self, column: str, mask: ColumnMask, method: MaskingMethod) -> None:
        """Fail if the masked values could break a unique, not-null or length constraint."""
        table = self._table
        for unique_columns in table.unique:
            if column not in unique_columns or not set(unique_columns) <= set(self.output_columns):
                continue
            # Dates that are shifted by another column of the same constraint move together, and so stay distinct.
            by = self._by_columns.get(column)
            moves_with_key = by in unique_columns and by not in self._by_columns
            if not method.keeps_unique and not moves_with_key:
                raise MaskNotApplicable(
                    f"cannot keep {' with '.join(unique_columns)} unique. "
                    'That takes hash at a length of 32 or more, a fake email, or date_shift without "by"'
                )
        if mask.method == "null" and column in table.required:
            raise MaskNotApplicable("does not apply to a column that must have a value")
        limit = table.max_lengths.get(column)
        if limit is not None and method.max_length > limit:
            fix = 'Set a shorter "with"' if mask.method == "redact" else f"Set length: {limit}"
            raise MaskNotApplicable(f"gives up to {method.max_length} characters, and the column takes {limit}. {fix}")

    def _columns_in_conditions(self) -> list[str]:
        conditions = [parse_sql(sql) for sql in (self._rule.include, self._rule.exclude) if sql is not None]
        if not conditions:
            return []
        from sqlglot import exp

        if any(condition.find(exp.Columns, exp.Star, exp.PositionalColumn) for condition in conditions):
            return list(self._table.types)
        names = {name.name.lower() for condition in conditions for name in condition.find_all(exp.Identifier)}
        return [column for column in self._table.types if column.lower() in names]

    def _check_conditions(self) -> None:
        """Evaluate the conditions on no rows, so that a mistake in one shows now."""
        types = self._table.types
        self.row_filter(
            pl.DataFrame(schema={name: dtype_of(kind) if kind else pl.Null for name, kind in types.items()})
        )

    def _evaluate(self, key: str, condition: str, rows: pl.DataFrame) -> pl.Series:
        """For each row, whether the SQL condition is true. `key` is its setting in the rule."""
        if self.condition_columns:
            untyped = [pl.lit(None).alias(name) for name in self.condition_columns if not self._table.types[name]]
            rows = rows.with_columns(untyped).select(self.condition_columns)
        else:  # DuckDB needs a column to count the rows by
            rows = pl.repeat(value=True, n=rows.height, eager=True).to_frame("_")
        setting = f"masking.{self.name}.{key}, on {self._table.name},"
        with open_sandbox(None, self._timezone, setting) as database:
            database.register("_rows", rows.to_arrow())
            result = database.sql(f"SELECT {parenthesized(condition)} FROM _rows")
            is_boolean = [str(column_type) for column_type in result.types] == ["BOOLEAN"]
            if not is_boolean and pl.Null not in rows.dtypes:
                raise ConfigError(f"{setting} must be true or false for each row, as in: country = 'FR'")
            return pl.Series(result.to_arrow_table().column(0)).cast(pl.Boolean).fill_null(value=False)

    @contextmanager
    def _naming_column(self, column: str, error_class: type[PlatformError]) -> Iterator[None]:
        """Turn MaskNotApplicable into an error that names the rule, the column and the method."""
        try:
            yield
        except MaskNotApplicable as error:
            text = f"masking.{self.name}, column {column} of {self._table.name}: {self.masks[column].method} {error}"
            raise error_class(text if text.endswith((".", "?")) else f"{text}.") from None


def dataset_masker(
    dataset: DatasetSpec,
    rule_name: str,
    snapshot: Snapshot,
    columns: Columns | None = None,
    wanted: Sequence[str] = (),
    key: Sequence[str] = (),
) -> Masker:
    """The masker for one version of a dataset's table. `key` must stay unique, as the dataset's own key must."""
    config = dataset.config
    table = replace(
        classified_table(dataset, snapshot, columns),
        unique=[config.key, key, *([name] for name in config.unique_columns)],
        max_lengths={name: column.max_length for name, column in config.columns.items() if column.max_length},
        required=[name for name, column in config.columns.items() if not column.nullable],
    )
    return table_masker(dataset.project, rule_name, table, timezone=dataset.timezone, wanted=wanted)


def table_masker(
    project: ProjectConfig,
    rule_name: str,
    table: ClassifiedTable,
    others: Sequence[ClassifiedTable] = (),
    timezone: str | None = None,
    wanted: Sequence[str] = (),
) -> Masker:
    """The masker for any table. The rule may also name columns of `others`, and of the datasets that use it."""
    rule = project.masking_rule(rule_name)
    secret = rule.secret(project.root)
    try:
        _check_rule_names(rule_name, rule, [table, *others])
    except ConfigError:  # reading every dataset is slow, so it is done only now
        _check_rule_names(rule_name, rule, [table, *others, *_datasets_using(project, rule_name)])
    masker = Masker(rule_name, rule, table, secret, timezone or project.platform.timezone, wanted)
    log.debug("masking rule", rule=rule_name, table=table.name, masked_columns=len(masker.masks))
    return masker


def _check_rule_names(rule_name: str, rule: MaskingRule, tables: Sequence[ClassifiedTable]) -> None:
    """Fail on a column or tag that no table has. It is a typo or a renamed column, which would go out unmasked."""
    columns = {column_name(name) for table in tables for name in table.types}
    tags = {*BUILT_IN_TAGS, *(tag for table in tables for names in table.tags.values() for tag in names)}
    settings = [
        ("columns", "column", columns),
        ("include_columns", "column", columns),
        ("exclude_columns", "column", columns),
        ("tags", "tag", tags),
    ]
    for key, noun, known in settings:
        for name in getattr(rule, key):
            if name not in known:
                table_names = " or ".join(dict.fromkeys(table.name for table in tables))
                reason = f'there is no {noun} "{name}" in {table_names}.{did_you_mean(name, known)}'
                raise ConfigError(f"masking.{rule_name}.{key}: {reason}")


def _datasets_using(project: ProjectConfig, rule_name: str) -> Iterator[ClassifiedTable]:
    """The datasets that the rule is applied to, with only their column names and declared tags."""
    dataset_ids = list(project.masking_rule(rule_name).datasets)
    valid_datasets, _ = project.datasets()
    for dataset in valid_datasets:
        source = dataset.config.source
        if isinstance(source, MaskedSource) and source.rule == rule_name:
            dataset_ids.append(source.dataset)
        if any(sink.rule == rule_name for sink in dataset.config.sinks.values()):
            dataset_ids.append(dataset.id)
    for dataset in map(project.dataset, dataset_ids):
        declared = dataset.config.columns
        tags = {name: set(map(column_name, column.tags)) for name, column in declared.items()}
        yield ClassifiedTable(dataset.id, dict.fromkeys([*table_to_read(dataset).columns, *declared]), tags)


def _kind_of_person_name(column: str) -> str:
    """The kind of fake for a column with the tag `name`: first_name, last_name, or a whole name."""
    return next((kind for kind, pattern in _NAME_PART_PATTERNS.items() if re.search(pattern, column)), "name")
