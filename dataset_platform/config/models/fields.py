"""The base of all config models, and the kinds of value that they share.

The kinds of value that make up a web request.

How much harm a dataset's or a connection's values can do.
"""

import json
import re
import typing
import zoneinfo
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from dataset_platform.config.models.base import QuotedScalar
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import SIMPLE_KINDS, ColumnType, parse_type
from dataset_platform.text import did_you_mean

NAMED_FORMATS = ("padded", "epoch_seconds", "epoch_milliseconds", "excel_serial")


def _column_type(value: object) -> ColumnType:
    if not isinstance(value, str):
        raise ValueError("must be the name of a type")
    return parse_type(value)


def _column_name(name: str) -> str:
    if not name or column_name(name) != name:
        raise ValueError(
            f'"{name}" is not a column name: those are lower snake_case, such as "{column_name(name) or "amount"}". '
            'A header that differs goes in the column\'s "from"'
        )
    return name


def _time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        advice = did_you_mean(name, zoneinfo.available_timezones())
        raise ValueError(f'"{name}" is not a time zone such as Europe/Paris.{advice}') from None
    return name


def _locale(name: str) -> str:
    import babel

    try:
        return str(babel.Locale.parse(name.replace("-", "_")))
    except (ValueError, babel.UnknownLocaleError):
        raise ValueError(f'"{name}" is not a locale such as en_US or fr_FR') from None


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding such as utf-8, cp1252 or utf-16') from None
    return name


def _cron(text: str) -> str:
    shorthand = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
    text = " ".join(shorthand.get(text, text).split())
    try:
        if len(text.split()) != 5:
            raise CronSimError("it needs five fields")
        CronSim(text, datetime.now(UTC))
        _, _, day, _, weekday = text.upper().split()
        if re.search("L[W/]", day) or "L" in weekday or len({"#" in each for each in weekday.split(",")}) > 1:
            raise CronSimError("schedules know neither LW, L/N, a last weekday, nor # beside a plain weekday")
    except CronSimError as error:
        raise ValueError(f'"{text}" is not a cron expression such as "0 6 * * *": {str(error).lower()}') from None
    return text


def _regex_with_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(r"needs parentheses around the date, as in 'orders_(\d{8})'")
    return pattern


def _character(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) > 1 or not text.isascii() or text in ("\r", "\n", "\0") or text.isalnum():
        raise ValueError('must be one ASCII sign, such as ";" or "tab"')
    return text


def _column_format(text: str) -> str:
    if text in NAMED_FORMATS:
        return text
    codes = re.findall(r"%.?", text)
    if unknown := [code for code in codes if code[1:] not in [*"YymdbBaAHIMSfpz%"]]:
        raise ValueError(f"{unknown[0]} is not one of %Y %y %m %d %b %B %a %A %H %I %M %S %f %p %z")
    fields = [code[1].translate(str.maketrans("ybBI", "YmmH")) for code in codes if code[1] not in "%aA"]
    if not {"Y", "m"} <= set(fields) or len(set(fields)) < len(fields):
        raise ValueError(f'must give year and month once, as in "%d/%m/%Y", or be one of {", ".join(NAMED_FORMATS)}')
    if ("%I" in codes) != ("%p" in codes):
        raise ValueError("%I and %p go together")
    return text


def _latest_year(text: str) -> str:
    if not re.fullmatch(r"\+?\d{1,2}|[12]\d{3}", text):
        raise ValueError("must be a year such as 2049, or a number of years from today such as +20")
    return text


_HOURS = {"h": 1, "d": 24, "w": 168, "y": 8766}


def parse_duration(value: object) -> timedelta:
    found = re.fullmatch(r"([1-9]\d{0,3}) ?([hdwy])", str(value))
    if not found or (found[2] == "y" and int(found[1]) > 100):
        raise ValueError("must be a number of hours, days, weeks or years, such as 12h, 90d, 4w or 2y")
    return timedelta(hours=int(found[1]) * _HOURS[found[2]])


def format_duration(duration: timedelta) -> str:
    hours = int(duration.total_seconds() // 3600)
    if hours and hours % _HOURS["y"] == 0 and hours <= 100 * _HOURS["y"]:
        return f"{hours // _HOURS['y']}y"
    unit = "h" if hours % 24 else "w" if hours // 24 > 9999 and hours % _HOURS["w"] == 0 else "d"
    return f"{hours // _HOURS[unit]}{unit}"


def _owner(text: str) -> str:
    if not re.fullmatch(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}|team:\w+", text, re.ASCII):
        raise ValueError(f'"{text}" is neither an email address nor a team such as "team:sales"')
    return text


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


_TYPE_NAMES = {"anyOf": [{"enum": [*SIMPLE_KINDS, "decimal"]}, {"type": "string", "pattern": r"^\w+\s*[(<]"}]}
TypeName = Annotated[ColumnType, PlainValidator(_column_type), PlainSerializer(str), WithJsonSchema(_TYPE_NAMES)]
ColumnName = Annotated[str, AfterValidator(_column_name)]
ColumnNames = Annotated[tuple[ColumnName, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
"""Text that editors may take for a number or a boolean."""
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Locale = Annotated[str, AfterValidator(_locale)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Cron = Annotated[str, AfterValidator(_cron)]
DatePattern = Annotated[str, AfterValidator(_regex_with_group)]
Character = Annotated[str, AfterValidator(_character)]
ColumnFormat = Annotated[str, AfterValidator(_column_format)]
LatestYear = Annotated[Scalar, AfterValidator(_latest_year)]
_DURATIONS = {"type": "string", "pattern": r"^\d+ ?[hdwy]$"}
Duration = Annotated[
    timedelta, PlainValidator(parse_duration), PlainSerializer(format_duration), WithJsonSchema(_DURATIONS)
]
Owner = Annotated[str, AfterValidator(_owner)]


def parse_batch_numbers(words: Iterable[str]) -> list[int]:
    numbers: list[int] = []
    for word in words:
        found = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", word)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise ValueError(f'"{word}" is neither the number of a batch nor a range such as 3-7')
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return numbers


def _url(text: str) -> str:
    if not re.match(r"(?i)https?://[^\s/?#]|\$\{", text):
        raise ValueError("must start with https:// or http://")
    if re.match(r"[^/]*//[^/?#]*@", text):
        raise ValueError("cannot hold a login. That has its own keys")
    return text


def validate_json_path(text: str) -> str:
    import jsonpath

    try:
        jsonpath.compile(text, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"is not a JSONPath: {error.args[0]}. Odd names go in brackets, as in $['a-b']") from None
    return text


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is no name for a header")
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


def _json_value(value: Any) -> Any:
    """Numbers, true, false and null have their JSON type unless they stand in quotes."""
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_json_value, value))
    if isinstance(value, str) and not isinstance(value, QuotedScalar):
        with suppress(ValueError):
            typed = json.loads(value)
            if json.dumps(typed, allow_nan=False) == value:
                return typed
    return str(value) if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(_url)]
JsonPath = Annotated[str, AfterValidator(validate_json_path)]
_VALUES = WithJsonSchema({"type": ["string", "number", "boolean", "array", "null"]})
Parameters = dict[str, Annotated[tuple[str, ...], BeforeValidator(_listed), _VALUES]]
Headers = dict[Annotated[str, AfterValidator(_header_name)], Scalar | None]
JsonBody = Annotated[dict[str, Any], AfterValidator(_json_value)]


Sensitivity = Literal["internal", "sensitive", "restricted"]


def sensitivity_rank(level: Sensitivity) -> int:
    return typing.get_args(Sensitivity).index(level)
