"""Refuses settings under which `rows: new` would store the result of one increment as that of all rows."""

from dataset_platform.config.incremental_sql import cross_row_constructs
from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.sql import parenthesized

COMPUTE_OVER_ALL_ROWS = "To compute it over all rows, remove rows: new and load.mode"
KEEP_EACH_RESULT = "To keep each run's result as its own, set load.mode: append"


def increment_rules(config: DatasetConfig) -> Violations:
    source = config.source
    if isinstance(source, QuerySource) and source.is_incremental:
        yield from _query_rules(source, config.mode == "append")
    elif isinstance(source, CombineSource) and source.is_incremental:
        yield from _combine_rules(source, config.mode == "append")


def _query_rules(source: QuerySource, appends: bool) -> Violations:
    incremental = frozenset(name for name, selection in source.selections.items() if selection.rows == "new")
    obstacles = cross_row_constructs(source.sql, incremental)
    if in_any_mode := [obstacle for obstacle in obstacles if not obstacle.suits_append]:
        reason = f"has {in_any_mode[0].name}, so rows: new would lose or repeat rows from run to run"
        yield ("source", "sql"), f"{reason}. {COMPUTE_OVER_ALL_ROWS}"
    elif obstacles and not appends:
        yield ("source", "sql"), _needs_all_rows(obstacles[0].name)


def _combine_rules(source: CombineSource, appends: bool) -> Violations:
    for name, part in source.datasets.items():
        if part.rows != "new":
            reason = "would be loaded again by every run, since another of the datasets has rows: new"
            yield ("source", "datasets", name), f"{reason}. Set rows: new for all of them, or for none"
    if appends:
        return
    if source.aggregates:
        reason = "would be computed once for each new row, and then go out of date"
        yield ("source", "aggregates"), f"{reason}. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}"
    expressions = [
        *(part.where for part in source.datasets.values()),
        *source.computed.values(),
        *(points.when for score in source.scores.values() for points in score),
        source.where,
    ]
    for expression in filter(None, expressions):
        if obstacles := cross_row_constructs(
            f"SELECT {parenthesized(expression)} FROM records", frozenset(["records"])
        ):
            yield ("source",), _needs_all_rows(obstacles[0].name)


def _needs_all_rows(construct: str) -> str:
    reason = f"has {construct}, which under rows: new sees only one run's rows, so the stored result would be wrong"
    return f"{reason}. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}"
