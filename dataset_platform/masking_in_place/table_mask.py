"""A rule, fitted to one table of a database."""

import hmac
import re
from dataclasses import dataclass, replace
from importlib.metadata import version

import polars as pl

from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.project import ProjectConfig, dataset_files
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place import values
from dataset_platform.masking_in_place.jobs import MaskedTable
from dataset_platform.masking_in_place.session import Session, Shape
from dataset_platform.privacy.masking.masker import Masker, table_masker
from dataset_platform.privacy.tags.classification import ClassifiedTable, detect_tags, personal_columns
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.names import column_name

SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class TableMask:
    shape: Shape
    masker: Masker
    target: MaskedTable
    dialect: str

    def chosen(self, rows: pl.DataFrame) -> pl.Series:
        return self.masker.row_filter(self._typed(rows, self.masker.condition_columns))

    def masked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A value that its mask leaves as it is keeps its exact text."""
        masks = {name: self.masker.masks[name] for name in self.target.signatures}
        nulled = [name for name, mask in masks.items() if mask.method == "null"]
        by = {mask.by for mask in masks.values()}
        needed = [name for name in rows.columns if (name in masks and name not in nulled) or column_name(name) in by]
        before = self._typed(rows, needed)
        after, changed = self.masker.mask(before), [rows[name].clear(rows.height) for name in nulled]
        for name in masks.keys() - nulled:
            if masks[name].method == "date_shift":
                days = after[name].cast(pl.Date).cast(pl.Int32) - before[name].cast(pl.Date).cast(pl.Int32)
                text = values.moved(rows[name], days, self.dialect)
            else:
                text = values.exact(after[name], self.shape.columns[name], self.dialect)
            changed.append(text.zip_with(after[name].ne_missing(before[name]), rows[name]).alias(name))
        return rows.with_columns(changed)

    def _typed(self, rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        """The key's first column stands in where none is needed, so that the frame keeps its height."""
        columns = {name: values.typed(rows[name], self.shape.columns[name], self.dialect) for name in names}
        for name, column in columns.items():
            if column.null_count() > rows[name].null_count():
                kind = column_type_of(column.dtype).with_article
                raise PlatformError(f"Column {name} of {self.target.shown} has a value that is not {kind}.")
        return pl.DataFrame(columns or [rows[self.shape.key[0]]])


def tags_of(project: ProjectConfig, connection: str, session: Session, shape: Shape) -> dict[str, list[str]]:
    """Those that its first rows suggest, and those of the datasets that pull it."""
    rows = session.rows_between(shape, None, None, SAMPLE_ROWS)
    sample = pl.DataFrame({n: values.typed(rows[n], column, session.dialect) for n, column in shape.columns.items()})
    tags = detect_tags(sample, shape.table.name)
    datasets, invalid = project.datasets()
    _refuse_unreadable_tags(project, list(invalid), shape)
    for dataset in datasets:
        source, names = dataset.config.source, (shape.table.display_name.casefold(), ".".join(shape.name).casefold())
        if isinstance(source, SqlSource) and source.connection == connection and source.table.casefold() in names:
            personal = personal_columns(dataset)
            for own, column in dataset.config.columns.items():
                for name in (name for name in shape.columns if column_name(name) == column_name(column.from_ or own)):
                    tags.setdefault(name, set()).update(map(column_name, column.tags), ["personal"] * (own in personal))
    return {name: sorted(own) for name, own in tags.items()}


def _refuse_unreadable_tags(project: ProjectConfig, invalid: list[str], shape: Shape) -> None:
    """A dataset whose YAML is wrong may pull the table, and declare a tag by which the rule would mask a column."""
    names_the_table = re.compile(rf"(?<!\w){re.escape(shape.table.name)}(?!\w)", re.IGNORECASE)
    for path in dataset_files(project.root):
        if path.stem in invalid and names_the_table.search(path.read_text("utf-8", errors="replace")):
            raise ConfigError(
                f"{project.relative_path(path)} has a mistake, and may declare tags of {shape.table.display_name}. "
                "Fix it first: dsp validate"
            )


def table_mask(
    project: ProjectConfig, rule: str, shape: Shape, tags: dict[str, list[str]], others: list[Shape], dialect: str
) -> TableMask:
    columns, shown = shape.columns, shape.table.display_name
    table = ClassifiedTable(shown, {name: column_type_of(column.dtype) for name, column in columns.items()}, tags)
    rest = [ClassifiedTable(other.table.display_name, dict.fromkeys(other.columns)) for other in others]
    masker = table_masker(project, rule, table, rest)
    if left_out := [name for name in columns if name not in masker.output_columns]:
        raise ConfigError(
            f"masking.{rule} leaves out {', '.join(left_out)} of {shown}, which in place would stay unmasked. "
            "Use a rule without include_columns and exclude_columns, and mask such columns with null."
        )
    for name in masker.masks:
        if name in shape.key or columns[name].is_generated:
            why = "is part of the primary key, which never changes" if name in shape.key else "is computed from others"
            raise ConfigError(f"masking.{rule}: {name} of {shown} {why}. State {column_name(name)}: keep.")
    nulled = {name for name, mask in masker.masks.items() if mask.method == "null"}
    constrained = replace(
        table,
        unique=[group for group in shape.uniques if nulled.isdisjoint(group)],
        max_lengths={name: column.length for name, column in columns.items() if column.length},
        required=[name for name, column in columns.items() if not column.is_nullable],
    )
    masker, secret = table_masker(project, rule, constrained, rest), project.masking_rule(rule).secret(project.root)
    signatures = {}
    for name, mask in masker.masks.items():
        facts = [name, mask.model_dump_json(exclude_defaults=True), mask.method == "fake" and version("faker")]
        signatures[name] = hmac.digest(secret, f"in place {facts}".encode(), "sha256").hex()
    target = MaskedTable(name=shape.name, shown=shown, key=shape.key, signatures=signatures, tags=tags)
    return TableMask(shape, masker, target, dialect)
