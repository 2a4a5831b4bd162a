"""The columns by which a comparison matches a dataset's rows."""

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import parse_sql
from dataset_platform.lineage import column_lineage
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.store.snapshot import table_to_read


def row_key(dataset: DatasetSpec, columns: Columns) -> list[str]:
    """The declared key, or else the one that a derived dataset's source implies. Empty unless `columns` has it all."""
    config = dataset.config
    source = config.source
    if config.key or not (config.is_derived and config.load_mode.replaces):
        return config.key if set(config.key) <= set(columns) else []
    headers = list(source.key) if isinstance(source, CombineSource) else []
    if isinstance(source, QuerySource):
        headers = _grouped_headers(source.sql)
    if not headers:
        return _copied_key(dataset, columns)
    names = {loose_name(column.header or name): name for name, column in columns.items()}
    return [names[header] for header in map(loose_name, headers)] if set(map(loose_name, headers)) <= set(names) else []


def _grouped_headers(sql: str) -> list[str]:
    """The result's columns that the outermost GROUP BY names. Empty if it names anything else."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    try:
        query = parse_sql(sql)
    except (SqlglotError, ValueError):
        return []
    if not isinstance(query, exp.Select) or not (group := query.args.get("group")):
        return []
    if group.args.get("all"):
        return [select.alias_or_name for select in query.selects if not select.find(exp.AggFunc)]
    by_spelling = {}
    for position, select in enumerate(query.selects, start=1):
        for spelling in (str(position), select.alias_or_name, select.unalias().sql()):
            by_spelling[spelling.lower()] = select.alias_or_name
    headers = [by_spelling.get(expression.sql().lower(), "") for expression in group.expressions]
    return headers if all(headers) else []


def _copied_key(dataset: DatasetSpec, columns: Columns) -> list[str]:
    """The columns that are plain copies of the key of the only input."""
    if len(dataset.inputs) != 1:
        return []
    (upstream,) = dataset.inputs
    lineage = column_lineage(dataset, columns)
    copies = {origin.columns: name for name, origin in lineage.items() if origin.is_copy}
    origins = [frozenset({(upstream.id, name)}) for name in row_key(upstream, table_to_read(upstream).columns)]
    return [copies[origin] for origin in origins] if all(origin in copies for origin in origins) else []
