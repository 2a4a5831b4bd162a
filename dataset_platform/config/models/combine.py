"""The `source` section of type `combine`: union, deduplicate, join and aggregate datasets without code."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dataset_platform.config.incremental_sql import cross_row_constructs
from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.derived import (
    COMPUTE_OVER_ALL_ROWS,
    KEEP_EACH_RESULT,
    DerivedInput,
    DerivedSource,
    RowSelection,
    names_as_mapping,
    needs_all_rows_message,
)
from dataset_platform.config.models.fields import ColumnName, ColumnNames, Scalar, SortKeys, one_or_many
from dataset_platform.config.models.modes import LoadMode
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.config.sql import SqlExpression, parenthesized

SURVIVORSHIP_RULES = ("newest", "oldest", "priority")

# The columns that a combination can add to each record.
UPDATED_AT = "updated_at"
SOURCES = "sources"
CATEGORIES = "categories"

_LIST_OR_MAPPING = BeforeValidator(names_as_mapping, json_schema_input_type=Any)
_VALUE_OR_LIST = BeforeValidator(one_or_many, json_schema_input_type=Any)
_Values = Annotated[tuple[Scalar, ...], _VALUE_OR_LIST]


def _shorthand_for(key: str) -> BeforeValidator:
    """Lets a single value stand for a section that has it under `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=Any)


class CombineInputColumn(Section):
    """How one input fills one combined column."""

    from_: ColumnName | None = Field(None, alias="from")
    """The input's column, if its name differs. `email: mail` is short for `email: {from: mail}`."""
    prepare: PrepareSteps = ()
    """Steps for this input's values. They run before those of the combined column."""


class CombineInput(RowSelection):
    """One of the datasets whose rows are combined."""

    category: Scalar | None = None
    """The business category of its records, such as customer or prospect."""
    columns: Annotated[dict[ColumnName, Annotated[CombineInputColumn, _shorthand_for("from")]], _LIST_OR_MAPPING] = (
        Field(default_factory=dict)
    )
    """The combined columns that it fills, as a list or a mapping. By default all its columns, under their names."""
    updated_at: ColumnName | None = None
    """Its column that says when a row last changed."""
    where: SqlExpression | None = None
    """A SQL filter over its own columns."""


class Measure(Section):
    """One aggregated column."""

    function: Literal["count", "count_distinct", "sum", "average", "min", "max", "first", "last"]
    """The aggregate function. `{sum: amount}` is short for `{function: sum, of: amount}`, and `count` counts rows."""
    of: ColumnName | None = None
    """A column of the joined dataset. Nulls are ignored."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and len(data) == 1 and not data.keys() & {"function", "of"}:
            ((function, column),) = data.items()
            return {"function": function, "of": column}
        return data

    @model_validator(mode="after")
    def _has_a_column(self) -> Self:
        if self.of is None and self.function != "count":
            raise ValueError(f"needs a column, as in {{{self.function}: amount}}")
        return self


class Aggregate(Section):
    """A dataset that is joined to the combined records, and aggregated for each of them."""

    join: Annotated[dict[ColumnName, ColumnName | None], _LIST_OR_MAPPING] = Field(min_length=1)
    """Maps combined columns to the joined dataset's columns; or a list, if the names are the same."""
    where: SqlExpression | None = None
    """A SQL filter over the joined dataset's rows."""
    order_by: ColumnName | None = None
    """The joined dataset's column that orders its rows for `first` and `last`."""
    columns: dict[ColumnName, Annotated[Measure, _shorthand_for("function")]] = Field(min_length=1)
    """The columns to add."""

    @model_validator(mode="after")
    def _has_an_order(self) -> Self:
        if self.order_by is None and any(measure.function in ("first", "last") for measure in self.columns.values()):
            raise ValueError("first and last need order_by")
        return self


class ScoreTerm(Section):
    """One term of a score."""

    when: SqlExpression
    """A SQL condition over the combined columns."""
    points: int
    """The points that a record gets if the condition is true."""


class CombineSource(DerivedSource):
    """The union of several datasets, optionally merged into one record per key."""

    connection: ClassVar[None] = None

    type: Literal["combine"]
    """The source type."""
    datasets: Annotated[dict[str, CombineInput], _LIST_OR_MAPPING] = Field(min_length=1)
    """The datasets to combine, in order of priority."""
    key: ColumnNames = ()
    """Rows that are equal in all of these columns are merged into one record."""
    match_any: tuple[ColumnNames, ...] = ()
    """Instead of key: rows that are equal in any of these keys are merged, transitively. Each key may be a list."""
    placeholders: dict[ColumnName, _Values] = Field(default_factory=dict)
    """Per column, more values that mean a missing key and never match."""
    real_keys: Annotated[dict[ColumnName, _Values | None], _LIST_OR_MAPPING] = Field(default_factory=dict)
    """Per column, values that match although they look like placeholders; or a list of columns, for all values."""
    survive: dict[ColumnName, Annotated[tuple[str, ...], _VALUE_OR_LIST]] = Field(default_factory=dict)
    """Per column, which non-null value wins: newest (the default), oldest, priority, or a list of datasets."""
    null_updated_at: Literal["oldest", "newest", "drop"] = "oldest"
    """A row with a null updated_at counts as the oldest, takes the highest incoming value, or is skipped."""
    aggregates: dict[str, Aggregate] = Field(default_factory=dict)
    """The datasets to join and aggregate for each record, by id."""
    computed: dict[ColumnName, SqlExpression] = Field(default_factory=dict)
    """Columns to add, each a SQL expression over the columns before it."""
    scores: dict[ColumnName, tuple[ScoreTerm, ...]] = Field(default_factory=dict)
    """Columns to add, each the sum of the points whose conditions are true."""
    where: SqlExpression | None = None
    """A SQL filter over the combined records."""
    order: SortKeys = ()
    """The columns to sort by, as in "total desc, name". Nulls come last."""
    limit: int | None = Field(None, ge=1)
    """The maximum number of records."""

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        """The keys that merge rows, whether they come from `key` or from `match_any`."""
        return self.match_any or ((self.key,) if self.key else ())

    @property
    def matched_columns(self) -> set[str]:
        """The combined columns on which rows are merged or joined."""
        joins = (aggregate.join for aggregate in self.aggregates.values())
        return {name for columns in (*self.keys, *joins) for name in columns}

    @property
    def aggregated_columns(self) -> list[str]:
        """The columns that `aggregates` adds."""
        return [name for aggregate in self.aggregates.values() for name in aggregate.columns]

    @property
    def record_expressions(self) -> list[str]:
        """The SQL expressions over the combined columns: computed columns, score conditions and the filter."""
        conditions = [term.when for terms in self.scores.values() for term in terms]
        return [*self.computed.values(), *conditions, *filter(None, [self.where])]

    @property
    def selections(self) -> dict[str, RowSelection]:
        joined = {name.lower(): DerivedInput() for name in self.aggregates}
        return joined | {name.lower(): dataset for name, dataset in self.datasets.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        ids = {name.lower() for name in self.datasets}
        if len(ids) < len(self.datasets) or not all(self.match_any):
            raise ValueError("datasets names one twice, or match_any has an empty key")
        if self.key and self.match_any:
            raise ValueError("takes either key or match_any")
        if self.survive and not self.keys:
            raise ValueError("survive needs key or match_any")
        if unmatched := sorted({*self.placeholders, *self.real_keys} - self.matched_columns):
            raise ValueError(f"placeholders and real_keys take the columns of a key or a join, not {unmatched[0]}")
        if self.is_incremental and (self.keys or self.limit):
            raise ValueError("key, match_any and limit need all rows, so they do not go with rows: new")
        for column, rule in self.survive.items():
            is_named_rule = len(rule) == 1 and rule[0] in SURVIVORSHIP_RULES
            is_dataset_list = bool(rule) and {name.lower() for name in rule} <= ids
            if not is_named_rule and not is_dataset_list:
                rules = ", ".join(SURVIVORSHIP_RULES)
                raise ValueError(f"survive.{column} must be {rules}, or a list from {', '.join(self.datasets)}")
        added = [*self.aggregated_columns, *self.computed, *self.scores]
        if repeated := [name for name in added if added.count(name) > 1]:
            raise ValueError(f"adds the column {repeated[0]} twice")
        return self


def validate_incremental_combine(source: CombineSource, mode: LoadMode) -> Violations:
    """All inputs must be incremental. Except in append mode, nothing may be computed across rows."""
    for name, dataset in source.datasets.items():
        if dataset.rows != "new":
            reason = "would be loaded again by every run, since another of the datasets has rows: new"
            yield ("source", "datasets", name), f"{reason}. Set rows: new for all of them, or for none"
    if mode.appends:
        return
    if source.aggregates:
        reason = "would be computed once for each new row, and then go out of date"
        yield ("source", "aggregates"), f"{reason}. {COMPUTE_OVER_ALL_ROWS}. {KEEP_EACH_RESULT}"
    input_filters = [dataset.where for dataset in source.datasets.values() if dataset.where]
    for expression in (*input_filters, *source.record_expressions):
        query = f"SELECT {parenthesized(expression)} FROM records"
        if constructs := cross_row_constructs(query, frozenset(["records"])):
            yield ("source",), needs_all_rows_message(constructs[0].name)
