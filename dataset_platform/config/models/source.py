"""The `source` section of a dataset: where its files come from and how they are read."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from dataset_platform.config.file_formats import FormatName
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
from dataset_platform.config.models.pgp import PgpSettings

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


@dataclass(frozen=True)
class FixedWidthField:
    """One row of a fixed-width layout file."""

    header: str
    start: int
    """From 1, in characters."""
    end: int
    """Inclusive."""
    kind: str
    """ALPHANUMERIC, NUMERIC or DATE."""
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
    """`source.format`: how files are parsed, and how their text is read as numbers and dates."""

    type: FormatName | None = None
    """How to read the files. By default their extension says."""
    encoding: Encoding = "utf-8"
    """The encoding of text files, such as cp1252 or utf-16. It is never guessed."""
    delimiter: Character | None = Field(None, min_length=1)
    """The character between fields. By default comma, semicolon, tab or pipe, whichever fits."""
    quote: Character = '"'
    """The character around fields that hold a delimiter or a line break; "" if quotes are ordinary text."""
    escape: Character | None = None
    """The character that makes the next delimiter or quote ordinary text; "" for none. A backslash is detected."""
    multiline: bool = True
    """Whether a quoted value may span lines. If false, each line is a row. If set to true, it also allows values whose
    lines look like rows."""
    header: bool | None = None
    """Whether the first row names the columns. By default it does, unless it looks like data."""
    header_rows: int | None = Field(None, ge=1, le=100)
    """How many rows the header takes. The first names the columns. By default one, and a second is rejected."""
    join_headers: bool = False
    """Name each column by all of its header_rows, joined. A group's name also covers the empty cells to its right."""
    skip_rows: int | None = Field(None, ge=0)
    """Lines above the header. By default a title is recognised."""
    skip_footer: int | None = Field(None, ge=0, le=1000)
    """Lines at the end, not counting empty ones, that are not data. By default a footer is rejected."""
    verify_footer: bool = True
    """Whether a file is rejected if `skip_footer` would drop a row that looks like data."""
    skip_totals: bool | None = None
    """Leave out totals and subtotals wherever they stand; false if they are data. By default those that are certain
    are left out, and others are rejected."""
    skip_headings: bool | None = None
    """Leave out section headings: rows with only a text in their first cell. False if they are data. By default rows
    that look like headings are rejected."""
    table: int | None = Field(None, ge=1)
    """Which of several tables in a file or sheet to read, from 1. By default such a file is rejected."""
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
    pgp: PgpSettings | None = None
    """The keys that decrypt [PGP files](files.md#encrypted-files), and who must have signed them."""
    trim: bool = True
    """Remove white space around each value."""
    null_values: tuple[Scalar, ...] = ()
    """Values that mean null in every column, text included."""
    all_text: bool = False
    """Make new columns text unless their type is declared."""
    locale: Locale | None = None
    """How numbers and dates are written, such as fr_FR. By default the values must prove it."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in a column whose values leave that open. Unlike `locale`, it says
    nothing about numbers."""
    decimal_mark: Literal["point", "comma"] | None = None
    """The decimal separator in a column whose values leave that open. Unlike `locale`, it says nothing about dates."""
    timezone: TimeZone = "UTC"
    """The time zone of timestamps without an offset in a timestamp_tz column."""
    latest_year: LatestYear | None = None
    """The latest year that two digits can mean: fixed, as in 2049, or counted from today, as in +0. By default a year
    that would be 21 to 49 years ahead is rejected, since it may as well be past."""
    fields: SkipJsonSchema[tuple[FixedWidthField, ...]] = ()
    """The rows of the layout file, filled in by the loader. It is not a key of the YAML."""

    @classmethod
    def yaml_keys(cls) -> dict[str, Any]:
        return {key: annotation for key, annotation in super().yaml_keys().items() if key != "fields"}

    def without_signature_check(self) -> "Format":
        """For reading a file that is already accepted, or that is only searched."""
        if self.pgp is None:
            return self
        return self.model_copy(update={"pgp": self.pgp.model_copy(update={"signed_by": ()})})


class FilesSource(Section):
    """A source of files: the dropzone, files given by name, and perhaps a folder of a connection."""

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
    if source.connection is None:
        for key in ("path", "subfolders", "after"):
            if getattr(source, key) != FilesSource.model_fields[key].default:
                yield ("source", key), "needs source.connection, a connection of platform.yaml that has files"
    if source.path.startswith("/") or ".." in source.path.split("/"):
        yield ("source", "path"), "must be a folder inside the connection"
    if "/" in source.pattern:
        yield ("source", "pattern"), "matches names only. The folder goes in source.path"
    if source.select == "all" and not config.load_mode.replaces:
        yield ("source", "select"), '"all" needs load.mode: replace'
    if source.after == "leave":
        return
    if source.select != "new":
        yield ("source", "after"), f"does not go with select: {source.select}, which goes by the files that are there"
    destination = posixpath.normpath(posixpath.join(source.path, source.move_to))
    if destination.startswith(("/", "../")) or destination in ("..", posixpath.normpath(source.path)):
        yield ("source", "move_to"), "must be another folder inside the connection"


def validate_format(settings: Format) -> Violations:
    section = ("source", "format")
    if settings.type is not None and (settings.type == "fixed_width") != bool(settings.layout):
        yield (*section, "layout" if settings.layout else "type"), "type: fixed_width and layout go together"
    if settings.path and settings.path.startswith("$"):
        try:
            validate_json_path(settings.path)
        except ValueError as error:
            yield (*section, "path"), str(error)
    elif settings.path and settings.type == "json":
        yield (*section, "path"), "a JSONPath starts with $, as in $.items[*]"
    if settings.join_headers and (settings.header_rows or 1) < 2:
        yield (*section, "join_headers"), "needs header_rows: 2 or more"
    characters = [character for character in (settings.delimiter, settings.quote, settings.escape) if character]
    if len(set(characters)) < len(characters):
        yield section, "delimiter, quote and escape must differ. Doubled quotes need no setting"


def validate_shared_files(
    dataset_id: str, config: "DatasetConfig", ids: Iterable[str], read: Callable[[str], "DatasetConfig | None"]
) -> Violations:
    """A dataset must not move or delete files that another one also loads. `read` gives the config for an id."""
    source = config.files_source
    if source.after == "leave":
        return
    for other_id in ids:
        other = read(other_id)
        if other and other_id != dataset_id and _may_share_files(source, other.files_source):
            yield ("source", "after"), f"would take files away from {other_id}. Both must leave them, or read others"


def _may_share_files(first: FilesSource, second: FilesSource) -> bool:
    return (
        first.connection == second.connection
        and (_reaches_folder_of(first, second) or _reaches_folder_of(second, first))
        and (_covers_pattern_of(first, second) or _covers_pattern_of(second, first))
    )


def _reaches_folder_of(source: FilesSource, other: FilesSource) -> bool:
    relative = posixpath.relpath(other.path or ".", source.path or ".")
    if relative == ".":
        return True
    return source.subfolders and not relative.startswith("..") and not _excludes_any(source, relative.split("/"))


def _covers_pattern_of(source: FilesSource, other: FilesSource) -> bool:
    return fnmatchcase(other.pattern.lower(), source.pattern.lower()) and not _excludes_any(source, [other.pattern])


def _excludes_any(source: FilesSource, names: list[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower().rstrip("/")) for pattern in source.exclude for name in names)
