"""Fits a masking rule to one table of a database: finds the columns' tags, validates the masks, and applies them."""

import hmac
import re
from dataclasses import dataclass, replace
from importlib.metadata import version

import polars as pl

from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.project import DatasetSpec, ProjectConfig, dataset_files
from dataset_platform.db.catalog import TableDescription, TableRef
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place.jobs import MaskedTable
from dataset_platform.masking_in_place.session import MaskingSession
from dataset_platform.privacy.masking.masker import Masker, table_masker
from dataset_platform.privacy.tags.classification import ClassifiedTable, detect_tags, personal_columns
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.names import column_name

SAMPLE_ROWS = 1000

ColumnTags = dict[str, list[str]]


@dataclass(frozen=True)
class TableMask:
    """A rule's masks and conditions for one table. It takes and gives rows as exact text."""

    table: TableDescription
    masker: Masker
    record: MaskedTable
    """What the job stores about it. Only the columns named there are written."""
    session: MaskingSession

    def meets_conditions(self, rows: pl.DataFrame) -> pl.Series:
        """Which rows the rule's `include` and `exclude` choose."""
        return self.masker.row_filter(self._parse(rows, self.masker.condition_columns))

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, masked. A value that its mask does not change keeps its exact text."""
        masks = {name: self.masker.masks[name] for name in self.record.columns}
        nulled = [name for name, mask in masks.items() if mask.method == "null"]  # these need not even be parsable
        computed = [name for name in masks if name not in nulled]
        seed_columns = {mask.by for mask in masks.values()}
        before = self._parse(
            rows, [name for name in rows.columns if name in computed or column_name(name) in seed_columns]
        )
        after = self.masker.mask(before)
        new_columns = [rows[name].clear(rows.height) for name in nulled]
        for name in computed:
            if masks[name].method == "date_shift":
                days = after[name].cast(pl.Date).cast(pl.Int32) - before[name].cast(pl.Date).cast(pl.Int32)
                text = self.session.shift_dates(rows[name], days)
            else:
                text = self.session.to_exact_text(after[name])
            new_columns.append(text.zip_with(after[name].ne_missing(before[name]), rows[name]).alias(name))
        return rows.with_columns(new_columns)

    def _parse(self, rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        if not names:  # a frame without columns would lose its height
            return rows[self.table.primary_key[:1]]
        columns = {name: self.session.parse(rows[name], self.table.columns[name]) for name in names}
        for name, column in columns.items():
            if column.null_count() > rows[name].null_count():
                type_name = column_type_of(column.dtype).with_article
                raise PlatformError(f"Column {name} of {self.record.shown} has a value that is not {type_name}.")
        return pl.DataFrame(columns)


def build_table_mask(
    project: ProjectConfig,
    rule: str,
    session: MaskingSession,
    table: TableDescription,
    tags: ColumnTags,
    other_tables: list[TableDescription],
) -> TableMask:
    """Raises if the rule does not fit the table. A column that the rule names may belong to one of `other_tables`."""
    columns = table.columns
    types = {name: column_type_of(column.dtype) for name, column in columns.items()}
    classified = ClassifiedTable(table.ref.display_name, types, tags)
    others = [ClassifiedTable(other.ref.display_name, dict.fromkeys(other.columns)) for other in other_tables]
    unconstrained = table_masker(project, rule, classified, others)
    _check_masked_columns(rule, table, unconstrained)
    # Which constraints count depends on the masks: a column that becomes null satisfies every unique key that has it.
    nulled = {name for name, mask in unconstrained.masks.items() if mask.method == "null"}
    constrained = replace(
        classified,
        unique=[unique_key for unique_key in table.unique_keys if nulled.isdisjoint(unique_key)],
        max_lengths={name: column.max_length for name, column in columns.items() if column.max_length},
        required=[name for name, column in columns.items() if not column.is_nullable],
    )
    masker = table_masker(project, rule, constrained, others)
    record = MaskedTable(
        name=table.ref.qualified_name,
        shown=table.ref.display_name,
        key=table.primary_key,
        signatures=_mask_signatures(masker, project.masking_rule(rule).secret(project.root)),
        tags=tags,
    )
    return TableMask(table, masker, record, session)


def _check_masked_columns(rule: str, table: TableDescription, masker: Masker) -> None:
    table_name = table.ref.display_name
    if left_out := [name for name in table.columns if name not in masker.output_columns]:
        raise ConfigError(
            f"masking.{rule} leaves out {', '.join(left_out)} of {table_name}, which in place would stay unmasked. "
            "Use a rule without include_columns and exclude_columns, and mask such columns with null."
        )
    for name in masker.masks:
        if name in table.primary_key:
            problem = "is part of the primary key, which never changes"
        elif table.columns[name].is_generated:
            problem = "is computed from others"
        else:
            continue
        raise ConfigError(f"masking.{rule}: {name} of {table_name} {problem}. Set {column_name(name)}: keep.")


def _mask_signatures(masker: Masker, secret: bytes) -> dict[str, str]:
    """For each masked column, a digest of all that decides its masked values. Jobs store it, so it must not change."""
    signatures = {}
    for name, mask in masker.masks.items():
        faker_version = version("faker") if mask.method == "fake" else False
        inputs = [name, mask.model_dump_json(exclude_defaults=True), faker_version]
        signatures[name] = hmac.digest(secret, f"in place {inputs}".encode(), "sha256").hex()
    return signatures


def find_tags(project: ProjectConfig, connection: str, session: MaskingSession, table: TableDescription) -> ColumnTags:
    """The tags that are detected in the table's first rows, and those declared by the datasets that pull it."""
    rows = session.rows_in_range(table, limit=SAMPLE_ROWS)
    sample = pl.DataFrame({name: session.parse(rows[name], column) for name, column in table.columns.items()})
    tags = detect_tags(sample, table.ref.name)
    datasets, invalid = project.datasets()
    _refuse_unreadable_tags(project, list(invalid), table.ref)
    for dataset in datasets:
        if _pulls_table(dataset, connection, table.ref):
            declared = _declared_tags(dataset)
            for name in table.columns:
                if column_name(name) in declared:
                    tags.setdefault(name, set()).update(declared[column_name(name)])
    return {name: sorted(column_tags) for name, column_tags in tags.items()}


def _pulls_table(dataset: DatasetSpec, connection: str, ref: TableRef) -> bool:
    source = dataset.config.source
    if not isinstance(source, SqlSource) or source.connection != connection:
        return False
    return source.table.casefold() in (ref.display_name.casefold(), ref.full_name.casefold())


def _declared_tags(dataset: DatasetSpec) -> dict[str, set[str]]:
    """By the normalized name of the source's column."""
    personal = personal_columns(dataset)
    declared: dict[str, set[str]] = {}
    for name, column in dataset.config.columns.items():
        for header in column.headers or (name,):
            tags = declared.setdefault(column_name(header), set())
            tags.update(map(column_name, column.tags))
            if name in personal:
                tags.add("personal")
    return declared


def _refuse_unreadable_tags(project: ProjectConfig, invalid_ids: list[str], ref: TableRef) -> None:
    """A dataset with invalid YAML may pull the table, and declare a tag by which the rule would mask a column."""
    table_name = re.compile(rf"(?<!\w){re.escape(ref.name)}(?!\w)", re.IGNORECASE)
    for path in dataset_files(project.root):
        if path.stem in invalid_ids and table_name.search(path.read_text("utf-8", errors="replace")):
            raise ConfigError(
                f"{project.relative_path(path)} has a mistake, and may declare tags of {ref.display_name}. "
                "Fix it first: dsp validate"
            )
