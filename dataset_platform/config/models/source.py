"""The `source` section of a dataset: where its files come from and how they are read."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import (
    Character,
    DatePattern,
    Encoding,
    LatestYear,
    Locale,
    Scalar,
    TimeZone,
    one_or_many,
    validate_json_path,
)

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


@dataclass(frozen=True)
class FixedWidthField:
    header: str
    start: int
    """From 1, in characters."""
    end: int
    """Inclusive."""
    kind: str
    summary: str | None
    tags: tuple[str, ...]

    @property
    def is_filler(self) -> bool:
        return self.header.upper() == "FILLER"


AddedColumn = Literal["file_name", "file_date", "loaded_at"]
Patterns = Annotated[tuple[Scalar, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]

DEFAULT_LATEST_YEAR = "+49"
"""How two-digit years are read where `latest_year` is not set."""


class Format(Section):
    type: Literal["csv", "excel", "json", "xml", "fixed_width", "parquet"] | None = None
    """How to read the files. By default their extension says."""
    encoding: Encoding = "utf-8"
    """The encoding of text files, such as cp1252 or utf-16. It is never guessed."""
    delimiter: Character | None = Field(None, min_length=1)
    """The sign between fields. By default comma, semicolon, tab or pipe, whichever fits."""
    quote: Character = '"'
    """The sign around fields that hold a delimiter or a line break; "" if quotes are ordinary text."""
    escape: Character | None = None
    """The sign that makes the next delimiter or quote ordinary text; "" for none. A backslash is detected."""
    multiline: bool = True
    """Whether a quoted value may go on over a line end. If not, each line is a row even if a quote is open."""
    header: bool | None = None
    """Whether the first row names the columns. By default it does, unless it looks like data, which is refused."""
    header_rows: int | None = Field(None, ge=1, le=100)
    """How many rows the header takes. The first names the columns. By default one, and a second is refused."""
    skip_rows: int | None = Field(None, ge=0)
    """Lines above the header. By default a title is recognised."""
    skip_footer: int | None = Field(None, ge=0, le=1000)
    """Lines at the end, not counting empty ones, that are not data. By default a totals row is refused."""
    sheet: Scalar | None = None
    """A workbook's sheet, by name or by number from 1. By default the first visible one that holds data."""
    skip_columns: int = Field(0, ge=0)
    """Columns of a sheet to the left of the table."""
    transpose: bool = False
    """Read a sheet's columns as rows, after skip_rows and skip_columns."""
    path: Scalar | None = None
    """Where the records are: a JSONPath such as $.items[*], or an XML element path such as orders/order."""
    layout: str | None = None
    """For fixed-width files, the CSV file that gives the columns' positions, from the project's folder."""
    member: Scalar = "*"
    """Which files of a zip archive to read, as a pattern."""
    max_expansion: int = Field(200, ge=1)
    """How many times its own size a compressed file may expand to, once that is over 128 MiB."""
    trim: bool = True
    """Remove white space around each value."""
    null_values: tuple[Scalar, ...] = ()
    """Values that mean null in every column, text included."""
    all_text: bool = False
    """Make new columns text unless their type is declared."""
    locale: Locale | None = None
    """How numbers and dates are written, such as fr_FR. By default the values must prove it."""
    timezone: TimeZone = "UTC"
    """The time zone of timestamps without an offset in a timestamp_tz column."""
    latest_year: LatestYear | None = None
    """The latest year that two digits can mean: fixed, as in 2049, or counted from today, as in +0. By default a year
    that would be 21 to 49 years ahead is refused, since it may as well be past."""
    fields: SkipJsonSchema[tuple[FixedWidthField, ...]] = ()
    """What the layout file says. It is no key of the YAML."""

    @classmethod
    def yaml_keys(cls) -> dict[str, Any]:
        return {key: annotation for key, annotation in super().yaml_keys().items() if key != "fields"}


class FilesSource(Section):
    type: Literal["files"] = "files"
    """The kind of source."""
    connection: str | None = None
    """A connection of platform.yaml to take files from. The dataset's dropzone works as well."""
    path: Scalar = ""
    """A folder inside the connection."""
    pattern: Scalar = "*"
    """Which names to take from the connection or, without one, from the dropzone. Case is ignored."""
    exclude: Patterns = ()
    """Patterns of the names of files and subfolders to leave out."""
    subfolders: bool = False
    """Also take the files in the folders inside the connection's. Their names then start with those folders."""
    date_pattern: DatePattern | None = None
    """A regular expression whose groups find a date in each file's name. Files load in that order."""
    select: Literal["new", "latest", "all"] = "new"
    """Every new file; only the connection's latest, if it is new; or, in replace mode, the union of all."""
    after: Literal["leave", "move", "delete"] = "leave"
    """What becomes of a connection's file once it is committed."""
    move_to: Scalar = "processed"
    """Where files are moved: a folder from source.path, inside the connection."""
    watch: bool | None = None
    """Load the connection's files as they appear. By default true, unless the dataset has a schedule."""
    settle_seconds: float = Field(5, ge=0, le=86_400)
    """How long a watched file must stay unchanged before it counts as complete."""
    format: Format = Field(default_factory=Format)
    """How files are read."""
    add_columns: tuple[AddedColumn, ...] = ()
    """Columns that record where and when each row came from."""


def validate_files_source(config: "DatasetConfig", source: FilesSource) -> Violations:
    for key in ("path", "subfolders", "after") if source.connection is None else ():
        if getattr(source, key) != FilesSource.model_fields[key].default:
            yield ("source", key), "needs source.connection, a connection of platform.yaml that has files"
    if source.path.startswith("/") or ".." in source.path.split("/"):
        yield ("source", "path"), "must be a folder inside the connection"
    if "/" in source.pattern:
        yield ("source", "pattern"), "matches names only. The folder goes in source.path"
    if source.select == "all" and config.mode != "replace":
        yield ("source", "select"), '"all" needs load.mode: replace'
    if source.select != "new" and source.after != "leave":
        yield ("source", "after"), f"does not go with select: {source.select}, which goes by the files that are there"
    target = posixpath.normpath(posixpath.join(source.path, source.move_to))
    if source.after == "leave":
        return
    if target.startswith(("/", "../")) or target in ("..", posixpath.normpath(source.path)):
        yield ("source", "move_to"), "must be another folder inside the connection"


def validate_format(settings: Format) -> Violations:
    here = ("source", "format")
    if (settings.type == "fixed_width") != bool(settings.layout) and settings.type is not None:
        yield (*here, "layout" if settings.layout else "type"), "type: fixed_width and layout go together"
    if settings.path and settings.path.startswith("$"):
        try:
            validate_json_path(settings.path)
        except ValueError as error:
            yield (*here, "path"), str(error)
    elif settings.path and settings.type == "json":
        yield (*here, "path"), "a JSONPath starts with $, as in $.items[*]"
    signs = [sign for sign in (settings.delimiter, settings.quote, settings.escape) if sign]
    if len(set(signs)) < len(signs):
        yield here, "delimiter, quote and escape must differ. Doubled quotes need no setting"


def validate_shared_files(
    dataset_id: str, config: "DatasetConfig", ids: Iterable[str], read: Callable[[str], "DatasetConfig | None"]
) -> Violations:
    own = config.files_source
    for name in ids if own.after != "leave" else ():
        other = read(name)
        if (
            name != dataset_id
            and other
            and other.files_source.connection == own.connection
            and _overlap(own, other.files_source)
        ):
            yield ("source", "after"), f"would take files away from {name}. Both must leave them, or read others"


def _overlap(first: FilesSource, second: FilesSource) -> bool:
    def reaches(a: FilesSource, b: FilesSource) -> bool:
        inside = posixpath.relpath(b.path or ".", a.path or ".")
        return inside == "." or (a.subfolders and not inside.startswith("..") and not excludes(a, *inside.split("/")))

    def excludes(a: FilesSource, *names: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern.lower().rstrip("/")) for pattern in a.exclude for name in names)

    def covers(a: FilesSource, b: FilesSource) -> bool:
        return fnmatchcase(b.pattern.lower(), a.pattern.lower()) and not excludes(a, b.pattern)

    return (reaches(first, second) or reaches(second, first)) and (covers(first, second) or covers(second, first))
