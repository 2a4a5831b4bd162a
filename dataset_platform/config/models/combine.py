"""The `source` section that combines datasets without code."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dataset_platform.config.incremental_sql import cross_row_constructs
from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.derived import (
    COMPUTE_OVER_ALL_ROWS,
    KEEP_EACH_RESULT,
    DerivedInput,
    DerivedSource,
    RowSelection,
    _needs_all_rows,
    as_section,
    by_name,
)
from dataset_platform.config.models.fields import ColumnName, ColumnNames, Scalar, one_or_many
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.config.models.pulls import Orderings
from dataset_platform.config.sql import SqlExpression, parenthesized

SURVIVORSHIP_RULES = ("newest", "oldest", "priority")
UPDATED_AT, SOURCES, CATEGORIES = "updated_at", "sources", "categories"
_Named = BeforeValidator(by_name, json_schema_input_type=Any)
_Values = Annotated[tuple[Scalar, ...], BeforeValidator(one_or_many, json_schema_input_type=Any)]


class CombineInputColumn(Section):
    from_: ColumnName | None = Field(None, alias="from")
    """The dataset's column, if its name differs. `email: mail` is short for `email: {from: mail}`."""
    prepare: PrepareSteps = ()
    """Steps for this dataset's values, before those of the combined column."""


class CombineInput(RowSelection):
    category: Scalar | None = None
    """What kind of record it has for the business, such as customer or prospect."""
    columns: Annotated[dict[ColumnName, Annotated[CombineInputColumn, as_section("from")]], _Named] = Field(
        default_factory=dict
    )
    """The combined columns that it fills, as a list or a section. By default all of its own, under their names."""
    updated_at: ColumnName | None = None
    """Its column that tells how new a row is."""
    where: SqlExpression | None = None
    """Take only its rows that meet this SQL condition, over its own columns."""


class Measure(Section):
    function: Literal["count", "count_distinct", "sum", "average", "min", "max", "first", "last"]
    """What to compute. `{sum: amount}` is short for `{function: sum, of: amount}`, and `count` counts rows."""
    of: ColumnName | None = None
    """A column of the joined dataset. Its nulls do not count."""

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, data: Any) -> Any:
        if isinstance(data, dict) and len(data) == 1 and not data.keys() & {"function", "of"}:
            return dict(zip(("function", "of"), *data.items(), strict=True))
        return data

    @model_validator(mode="after")
    def _has_a_column(self) -> Self:
        if self.of is None and self.function != "count":
            raise ValueError(f"needs a column, as in {{{self.function}: amount}}")
        return self


class Aggregate(Section):
    join: Annotated[dict[ColumnName, ColumnName | None], _Named] = Field(min_length=1)
    """Combined columns, each with the joined dataset's column that equals it; or a list, if the names are the same."""
    where: SqlExpression | None = None
    """Count only its rows that meet this SQL condition."""
    order_by: ColumnName | None = None
    """Its column that says which row is first and which last."""
    columns: dict[ColumnName, Annotated[Measure, as_section("function")]] = Field(min_length=1)
    """The columns to add."""

    @model_validator(mode="after")
    def _has_an_order(self) -> Self:
        if self.order_by is None and any(each.function in ("first", "last") for each in self.columns.values()):
            raise ValueError("first and last need order_by")
        return self


class ScoreTerm(Section):
    when: SqlExpression
    """A SQL condition over the combined columns."""
    points: int
    """What a record gains if it is true."""


class CombineSource(DerivedSource):
    type: Literal["combine"]
    """The kind of source."""
    datasets: Annotated[dict[str, CombineInput], _Named] = Field(min_length=1)
    """The datasets whose rows are put together, the most trusted first."""
    key: ColumnNames = ()
    """Rows that agree in all of these columns become one record."""
    match_any: tuple[ColumnNames, ...] = ()
    """Instead of key: rows that agree in any of these, even through other rows, become one. Each may be a list."""
    placeholders: dict[ColumnName, _Values] = Field(default_factory=dict)
    """Per column, further values that stand for a missing key, and match nothing."""
    real_keys: Annotated[dict[ColumnName, _Values | None], _Named] = Field(default_factory=dict)
    """Per column, values that match although they look like placeholders; or a list of columns, for all values."""
    survive: dict[ColumnName, Annotated[tuple[str, ...], BeforeValidator(one_or_many, json_schema_input_type=Any)]] = (
        Field(default_factory=dict)
    )
    """Per column, which non-null value counts: newest (the default), oldest, priority, or a list of datasets."""
    null_updated_at: Literal["oldest", "newest", "drop"] = "oldest"
    """A row without updated_at loses to all others, takes the greatest incoming value, or is left out."""
    aggregates: dict[str, Aggregate] = Field(default_factory=dict)
    """By the id of a dataset to join, what to compute over its rows for each record."""
    computed: dict[ColumnName, SqlExpression] = Field(default_factory=dict)
    """Further columns, each a SQL expression over those before it."""
    scores: dict[ColumnName, tuple[ScoreTerm, ...]] = Field(default_factory=dict)
    """Further columns, each the sum of the points whose conditions are true."""
    where: SqlExpression | None = None
    """Keep only the records that meet this SQL condition."""
    order: Orderings = ()
    """The columns to sort by, as in "total desc, name". Nulls come last."""
    limit: int | None = Field(None, ge=1)
    """The most records to keep."""

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        return self.match_any or ((self.key,) if self.key else ())

    @property
    def matched_columns(self) -> set[str]:
        """The combined columns by which rows are merged or joined."""
        joins = (aggregate.join for aggregate in self.aggregates.values())
        return {name for columns in (*self.keys, *joins) for name in columns}

    @property
    def selections(self) -> dict[str, RowSelection]:
        joined = dict.fromkeys(map(str.lower, self.aggregates), DerivedInput())
        return joined | {name.lower(): part for name, part in self.datasets.items()}

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        ids = [name.lower() for name in self.datasets]
        if len(set(ids)) < len(ids) or not all(self.match_any):
            raise ValueError("datasets names one twice, or match_any has an empty key")
        if self.key and self.match_any:
            raise ValueError("takes either key or match_any")
        if self.survive and not self.keys:
            raise ValueError("survive needs key or match_any")
        if unmatched := sorted({*self.placeholders, *self.real_keys} - self.matched_columns):
            raise ValueError(f"placeholders and real_keys take the columns of a key or a join, not {unmatched[0]}")
        if self.is_incremental and (self.keys or self.limit):
            raise ValueError("key, match_any and limit need all rows, so they do not go with rows: new")
        for name, rule in self.survive.items():
            if not (len(rule) == 1 and rule[0] in SURVIVORSHIP_RULES) and not (
                rule and {each.lower() for each in rule} <= set(ids)
            ):
                raise ValueError(
                    f"survive.{name} must be {', '.join(SURVIVORSHIP_RULES)}, or a list from {', '.join(self.datasets)}"
                )
        added = [*(name for each in self.aggregates.values() for name in each.columns), *self.computed, *self.scores]
        if repeated := [name for name in added if added.count(name) > 1]:
            raise ValueError(f"adds the column {repeated[0]} twice")
        return self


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
