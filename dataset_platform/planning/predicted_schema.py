"""A dataset's schema as far as a plan can know it, and its prediction for datasets of files or pulls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.pulls import EntitySource, SqlSource
from dataset_platform.loading.schema_evolution import ADDED_COLUMN_TYPES
from dataset_platform.schema.columns import VALIDITY_COLUMNS, Column, Columns
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.schema.types import TIMESTAMP_TZ


@dataclass(frozen=True)
class PredictedSchema:
    """The known columns of a table, and those that a change takes away. The default knows nothing."""

    columns: Columns = field(default_factory=dict)
    """A column's type is None if it is not known."""
    is_complete: bool = False
    """If False, the table may have any other column too, except those in `removed`."""
    removed: frozenset[str] = frozenset()
    """The columns that the change drops from the table."""
    unfilled: frozenset[str] = frozenset()
    """The columns that stay in the table, but will be null in new rows."""

    @property
    def lost(self) -> frozenset[str]:
        return self.removed | self.unfilled

    def without_unfilled(self) -> "PredictedSchema":
        """The schema as if the unfilled columns were removed too."""
        columns = {name: column for name, column in self.columns.items() if name not in self.unfilled}
        return PredictedSchema(columns, self.is_complete, removed=self.lost)

    def with_columns(self, names: Iterable[str]) -> "PredictedSchema":
        """Adds those of the columns that it lacks, with unknown types."""
        return replace(self, columns=self.columns | {name: Column(name) for name in names if name not in self.columns})

    def differs_from(self, other: "PredictedSchema") -> bool:
        """A type that is unknown in this schema does not count as a difference."""
        if self.lost != other.lost or self.columns.keys() != other.columns.keys():
            return True
        return any(column.type and column.type != other.columns[name].type for name, column in self.columns.items())


SchemasById = Mapping[str, PredictedSchema]
"""By dataset id in lower case."""


def with_declared_columns(columns: Columns, config: DatasetConfig) -> Columns:
    """Adds the columns and types that the YAML declares, and the columns that the load generates."""
    columns = dict(columns)
    for name, declared in config.columns.items():
        column = columns.get(name) or Column(name)
        columns[name] = replace(column, type=declared.type or column.type)
    for name in config.generated_columns:
        columns[name] = Column(name, TIMESTAMP_TZ if name in VALIDITY_COLUMNS else ADDED_COLUMN_TYPES[name])
    return columns


def predict_loaded_schema(config: DatasetConfig, old_config: DatasetConfig, before: PredictedSchema) -> PredictedSchema:
    """The next schema of a dataset of files or pulls. It never drops a column, but a column can lose its header."""
    mapped_headers = _mapped_headers(config)
    old_mapped_headers = _mapped_headers(old_config)
    unfilled = set(old_config.generated_columns) - set(config.generated_columns)

    # `from` gives a header to another column.
    for name, headers in mapped_headers.items():
        for header in set(headers) - set(old_mapped_headers.get(name, ())):
            unfilled |= _columns_filled_by(header, old_config, before) - mapped_headers.keys()

    # source.columns no longer lists a field.
    source = config.source
    if isinstance(source, EntitySource) and isinstance(old_config.source, EntitySource) and source.columns:
        for header in set(old_config.source.columns) - set(source.columns):
            unfilled |= _columns_filled_by(header, old_config, before) - set(config.key)

    # source.query no longer selects a column.
    selected = _selected_headers(config)
    if selected is not None and selected != _selected_headers(old_config):
        selected_names = set(map(loose_name, selected))
        for name, column in before.columns.items():
            headers = mapped_headers.get(name) or (column.header or name,)
            if name not in config.generated_columns and selected_names.isdisjoint(map(loose_name, (name, *headers))):
                unfilled.add(name)

    is_complete = selected is not None or (before.is_complete and source == old_config.source)
    schema = PredictedSchema(with_declared_columns(before.columns, config), is_complete, unfilled=frozenset(unfilled))
    return schema.with_columns([*unfilled, *map(column_name, selected or ())])


def _mapped_headers(config: DatasetConfig) -> dict[str, tuple[str, ...]]:
    """The `from` of each column that has one."""
    return {name: column.headers for name, column in config.columns.items() if column.headers}


def _columns_filled_by(header: str, old_config: DatasetConfig, before: PredictedSchema) -> set[str]:
    """The columns that this header filled before the change."""
    stored_headers = {name: (column.header or name,) for name, column in before.columns.items()}
    old_headers = stored_headers | _mapped_headers(old_config)
    names = {name for name, headers in old_headers.items() if loose_name(header) in map(loose_name, headers)}
    return names if names or before.is_complete else {column_name(header)}


def _selected_headers(config: DatasetConfig) -> list[str] | None:
    """The headers that a SQL source's query selects, or None if they are not known."""
    source = config.source
    if not isinstance(source, SqlSource) or not source.query:
        return None
    import sqlglot

    try:
        query = sqlglot.parse_one(source.query)
    except sqlglot.errors.SqlglotError:  # syntax that only the database's own dialect has
        return None
    names = [expression.output_name for expression in query.expressions]
    return names if names and all(names) and not query.is_star else None
