"""The columns of a dataset as far as a plan can know them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.pulls import EntitySource, SqlSource
from dataset_platform.loading.schema_evolution import ADDED_COLUMN_TYPES
from dataset_platform.schema.columns import VALIDITY_COLUMNS, Column, Columns
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.schema.types import TIMESTAMP_TZ


@dataclass(frozen=True)
class PredictedSchema:
    columns: Columns = field(default_factory=dict)
    """A column whose type is not known has none."""
    is_complete: bool = False
    """If not, it may have any other column too, except those in `removed`."""
    removed: frozenset[str] = frozenset()
    """The columns that the change takes out of the table."""
    unfilled: frozenset[str] = frozenset()
    """The columns that stay in the table, and that the change leaves without values in new rows."""

    @property
    def lost(self) -> frozenset[str]:
        return self.removed | self.unfilled

    def without_unfilled(self) -> "PredictedSchema":
        columns = {name: column for name, column in self.columns.items() if name not in self.unfilled}
        return PredictedSchema(columns, self.is_complete, self.lost)

    def with_columns(self, names: Iterable[str]) -> "PredictedSchema":
        return replace(self, columns=self.columns | {name: Column(name) for name in names if name not in self.columns})

    def differs_from(self, other: "PredictedSchema") -> bool:
        if self.lost != other.lost or self.columns.keys() != other.columns.keys():
            return True
        types = ((column.type, other.columns[name].type) for name, column in self.columns.items())
        return any(own and own != theirs for own, theirs in types)


def with_declared_columns(columns: Columns, config: DatasetConfig) -> Columns:
    """With the columns and types that the YAML declares, and those that the load adds."""
    columns = dict(columns)
    for name, declared in config.columns.items():
        column = columns.get(name) or Column(name)
        columns[name] = replace(column, type=declared.type or column.type)
    for name in config.generated_columns:
        columns[name] = Column(name, TIMESTAMP_TZ if name in VALIDITY_COLUMNS else ADDED_COLUMN_TYPES[name])
    return columns


def predict_loaded_schema(config: DatasetConfig, old: DatasetConfig, before: PredictedSchema) -> PredictedSchema:
    """Of a dataset of files or pulls. Its table never loses a column, but a column can lose its header."""
    columns = with_declared_columns(before.columns, config)
    unfilled = set(old.generated_columns) - set(config.generated_columns)
    for name, header in _headers_of(config).items():
        if _headers_of(old).get(name) != header:
            unfilled |= _filled_by(header, old, before) - {name, *_headers_of(config)}
    if isinstance(config.source, EntitySource) and isinstance(old.source, EntitySource) and config.source.columns:
        for header in set(old.source.columns) - set(config.source.columns):
            unfilled |= _filled_by(header, old, before) - set(config.key)
    selected = _selected_headers(config)
    if selected is not None and selected != _selected_headers(old):
        forms = set(map(loose_name, selected))
        for name, column in before.columns.items():
            header = _headers_of(config).get(name) or column.header or name
            if name not in config.generated_columns and not forms & {loose_name(header), loose_name(name)}:
                unfilled.add(name)
    is_complete = selected is not None or (before.is_complete and config.source == old.source)
    shape = PredictedSchema(columns, is_complete, unfilled=frozenset(unfilled))
    return shape.with_columns([*unfilled, *map(column_name, selected or ())])


def _headers_of(config: DatasetConfig) -> dict[str, str]:
    return {name: column.from_ for name, column in config.columns.items() if column.from_}


def _filled_by(header: str, old: DatasetConfig, before: PredictedSchema) -> set[str]:
    """The columns that this header filled before the change."""
    headers = {name: column.header or name for name, column in before.columns.items()} | _headers_of(old)
    names = {name for name, theirs in headers.items() if loose_name(theirs) == loose_name(header)}
    return names if names or before.is_complete else {column_name(header)}


def _selected_headers(config: DatasetConfig) -> list[str] | None:
    """The headers that a SQL source's query lists. None if they cannot be told."""
    source = config.source
    if not isinstance(source, SqlSource) or not source.query:
        return None
    import sqlglot

    try:
        query = sqlglot.parse_one(source.query)
    except sqlglot.errors.SqlglotError:  # the database's own dialect
        return None
    names = [each.output_name for each in query.expressions]
    return names if names and all(names) and not query.is_star else None
