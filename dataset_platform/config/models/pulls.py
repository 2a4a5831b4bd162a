"""The `source` sections that pull rows from a database, Salesforce or Business Central, and their base."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.databases import SQL_SCHEMES, SqlConnection, dialect_of
from dataset_platform.config.models.fields import (
    ONE_OR_MANY,
    Scalar,
    SortKeys,
    matching,
    parse_duration,
)
from dataset_platform.config.models.source import AddedColumn, Format

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

_LIMIT_LOSES_ROWS = "would lose rows with a cursor, which moves past those that the limit cuts off"
_LookBack = Annotated[
    Scalar,
    matching(
        r"\d{1,15} ?[smhd]?", "must be a time such as 30s, 10m, 2h or 1d; or, for a cursor that is a number, a number"
    ),
]


def _interval(text: str) -> str:
    if text not in ("always", "never"):
        try:
            parse_duration(text)
        except ValueError:
            raise ValueError("must be always, never, or a time such as 12h, 1d or 4w") from None
    return text


_Interval = Annotated[Scalar, AfterValidator(_interval)]


class Verify(Section):
    """`source.verify`: how often a pull compares the table with the source."""

    keys: _Interval | None = None
    """How often keys and cursor values are compared: always, never, or a time such as 6h. By default always, but never
    for Salesforce, with `cdc`, and for a REST source that keeps deleted rows."""
    values: _Interval = "1d"
    """How often all values are compared: always, never, or a time."""


def _verify_switch(value: object) -> object:
    if isinstance(value, str) and value.lower() in ("true", "false"):
        value = value.lower() == "true"
    if isinstance(value, bool):
        return {} if value else {"keys": "never", "values": "never"}
    return value


class PulledSource(Section):
    """The base of the sources that extract rows through a connection, in full or incrementally by a cursor."""

    transport_keys: ClassVar[tuple[str, ...]] = ()
    """The subclass's keys that change how rows are fetched, but not which rows. Changing one keeps the cursor."""
    lists_keys: ClassVar[bool] = False
    """Whether the connector can fetch keys and cursor values without the other columns."""

    connection: str
    """A connection of platform.yaml."""
    cursor: Scalar | None = None
    """For incremental pulls: a timestamp or number column that increases with each new or changed row."""
    look_back: _LookBack | None = None
    """How far before the cursor each pull starts, to catch late commits. By default 10m, or 1000 for a number."""
    null_cursor: Literal["load", "drop", "newest"] = "load"
    """A row with a null cursor is loaded, is skipped, or takes the pull's highest value."""
    format: Format = Field(default_factory=Format)
    """How text values are parsed, and how files given to `dsp load` are read."""
    add_columns: tuple[AddedColumn, ...] = ()
    """Metadata columns to add to each row."""
    verify: Annotated[Verify, BeforeValidator(_verify_switch, json_schema_input_type=Verify | bool)] = Verify()
    """How often incremental pulls compare the table with the source; false for never."""
    deletes: Literal["remove", "keep"] | None = None
    """Whether rows that the source no longer has leave the table. By default remove, but keep for REST."""

    @property
    def removes_deleted_rows(self) -> bool:
        return self.deletes != "keep"

    @property
    def key_interval(self) -> str:
        """`verify.keys`, with this kind of source's default."""
        return self.verify.keys or "always"

    @property
    def is_incremental(self) -> bool:
        return self.cursor is not None

    @property
    def label(self) -> str:
        """The name of a pull in reports: its table, endpoint, object or entity, or else its connection."""
        names = (getattr(self, key, None) for key in ("table", "endpoint", "object", "entity"))
        return next(filter(None, names), self.connection)


def validate_pulled_source(config: "DatasetConfig", source: PulledSource, connection: Connection | None) -> Violations:
    """Runs the rules of all pulled sources, then those of this type. `connection` is None if it does not exist."""
    if source.cursor and config.load.mode and config.load_mode.replaces:
        yield ("load", "mode"), f"{config.mode} needs all rows in each pull, so it does not go with source.cursor"
    has_cursor = source.is_incremental and not (config.follows_change_log or config.follows_parent)
    for key in ("look_back", "null_cursor"):
        if key in source.model_fields_set and not has_cursor:
            yield ("source", key), "needs source.cursor"
    for key in ("verify", "deletes"):
        if key in source.model_fields_set and not source.is_incremental:
            yield ("source", key), "needs source.cursor, since a pull without one brings all rows"
    if source.deletes and source.is_incremental and not config.load_mode.updates_rows:
        yield ("source", "deletes"), "needs load.key, and mode upsert or history"
    if isinstance(source, SqlSource):
        yield from _validate_sql_source(config, source, connection)
    elif isinstance(source, EntitySource):
        yield from _validate_entity_source(config, source)


# Databases


class SqlSource(PulledSource):
    """A table or view of a database."""

    lists_keys = True

    type: Literal["sql"]
    """The source type."""
    table: Scalar
    """A table or view, as `dsp discover` lists it: NAME or SCHEMA.NAME, without quotes."""
    query: str | None = None
    """SELECT … FROM that table, with WHERE, GROUP BY, HAVING, ORDER BY and LIMIT, in the database's own SQL."""
    cdc: bool = False
    """Follow PostgreSQL's change log instead of a cursor. It needs load.key."""

    @property
    def is_incremental(self) -> bool:
        return self.cdc or self.cursor is not None

    @property
    def key_interval(self) -> str:
        return self.verify.keys or ("never" if self.cdc else "always")


def _validate_sql_source(config: "DatasetConfig", source: SqlSource, connection: Connection | None) -> Violations:
    """If a ${NAME} hides the database's dialect, the query may be in any dialect. The pull validates it again."""
    if source.cdc and source.cursor:
        yield ("source", "cdc"), "takes the place of source.cursor. Set only one of them"
    if source.cdc and not config.load_mode.updates_rows:
        yield ("source", "cdc"), "needs load.key, and mode upsert or history"
    known_dialect = dialect_of(connection.url) if isinstance(connection, SqlConnection) else None
    if source.cdc and known_dialect not in ("postgres", None):
        yield ("source", "cdc"), "works only with PostgreSQL. Use source.cursor"
    if not source.query:
        return
    from dataset_platform.config.table_query import outside_dependency, parse_table_query

    path = ("source", "query")
    dialects = [known_dialect] if known_dialect else list(dict.fromkeys(SQL_SCHEMES.values()))
    errors = []
    for dialect in dialects:
        try:
            select = parse_table_query(source.query, source.table, dialect)
            break
        except ValueError as error:
            errors.append(str(error))
    else:
        yield path, errors[0]
        return
    if source.cursor and (select.args.get("limit") or select.args.get("offset")):
        yield path, f"LIMIT {_LIMIT_LOSES_ROWS}"
    if source.cursor and select.args.get("group") and not config.load_mode.updates_rows:
        yield path, "GROUP BY with a cursor needs load.key, since a group's figures change"
    if source.cdc and (dependency := outside_dependency(select)):
        reason = f"depends on {dependency}, so source.cdc would miss changes of its result"
        yield path, f"{reason}. Do that in a derived dataset"


# Salesforce and Business Central


def _api_name(text: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*", text):
        raise ValueError(f'"{text}" is not an API name, which has only letters, digits and _')
    return text


_ApiName = Annotated[str, AfterValidator(_api_name)]


class EntitySource(PulledSource):
    """The base of the sources that query one entity of a business application."""

    columns: Annotated[tuple[_ApiName, ...], ONE_OR_MANY] = ()
    """The fields to pull, by their API names. By default all."""
    filter: str | None = None
    """A filter in the service's own language: SOQL for Salesforce, OData for Business Central."""
    order: SortKeys = ()
    """The fields to sort by, as in "Name, Amount desc"."""
    limit: int | None = Field(None, ge=1)
    """The maximum number of rows to pull. It cannot be used with a cursor."""


class SalesforceSource(EntitySource):
    """A Salesforce object. It is pulled incrementally unless it has a `limit`."""

    transport_keys = ("api",)

    type: Literal["salesforce"]
    """The source type."""
    object: _ApiName
    """The object's API name, such as Account or Invoice__c."""
    api: Literal["auto", "rest", "bulk"] = "auto"
    """The API to use. By default Bulk API 2.0 for many rows or fields, and REST otherwise."""

    @property
    def is_incremental(self) -> bool:
        return self.limit is None

    @property
    def key_interval(self) -> str:
        """Salesforce reports its deletions, and limits API calls."""
        return self.verify.keys or "never"


class BusinessCentralSource(EntitySource):
    """An entity set of Business Central."""

    transport_keys = ("page_size",)
    lists_keys = True

    type: Literal["business_central"]
    """The source type."""
    company: Scalar | None = None
    """A company's name or id. By default the connection's, or the only one."""
    entity: _ApiName
    """The entity set, such as customers."""
    api: Scalar = Field("v2.0", pattern=r"^(?:\w[\w.-]*/\w[\w.-]*/)?\w[\w.]*$")
    """The standard API's version, or a custom API as PUBLISHER/GROUP/VERSION."""
    decimal_scale: int = Field(20, ge=0, le=30)
    """The scale to use for decimals whose scale is variable. Business Central stores up to 20 places."""
    page_size: int = Field(5000, ge=1, le=20_000)
    """How many rows to request per page. It is reduced when the server times out."""


def _validate_entity_source(config: "DatasetConfig", source: EntitySource) -> Violations:
    if isinstance(source, SalesforceSource) and source.is_incremental and config.load_mode.updates_rows:
        id_columns = [name for name, column in config.columns.items() if "Id" in column.headers] or ["id"]
        if config.key != id_columns:
            yield ("load", "key"), f"must be {id_columns[0]}, by which Salesforce reports changed and deleted records"
    if source.limit and source.cursor:
        yield ("source", "limit"), _LIMIT_LOSES_ROWS
    for message in _filter_errors(source):
        yield ("source", "filter"), message


def _filter_errors(source: EntitySource) -> Iterator[str]:
    """A pull puts the filter in parentheses beside the cursor's condition, so the filter must not break out of them."""
    string_literal = r"'(?:[^'\\]|\\.)*'" if isinstance(source, SalesforceSource) else r"'[^']*'"
    skeleton = re.sub(string_literal, "''", source.filter or "", flags=re.S)
    if "'" in skeleton.replace("''", ""):
        yield "has a quote that is not closed"
    if isinstance(source, BusinessCentralSource) and re.search(r"(?i)/\s*(?:any|all)\s*\(", skeleton):
        yield "has any() or all(), which Business Central silently ignores"
    innermost_group = re.compile(r"\([^()]*\)")
    while innermost_group.search(skeleton):
        skeleton = innermost_group.sub(" ", skeleton)
    if re.search("[()]", skeleton):
        yield "has brackets that do not match"
    if isinstance(source, SalesforceSource) and re.search(r"(?i)^\s*where\s|\s(?:order\s+by|limit\s+\d)", skeleton):
        yield "is only the condition, without WHERE. ORDER BY and LIMIT go in source.order and source.limit"
