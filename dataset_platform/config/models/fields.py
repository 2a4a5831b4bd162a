"""Field types that several sections share, each below the function that validates it.

A validator raises ValueError with a message that reads on from the key, as in "must be a number".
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
from pydantic import AfterValidator, BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

from dataset_platform.config.models.base import QuotedScalar
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import SIMPLE_KINDS, ColumnType, parse_type
from dataset_platform.text import did_you_mean

Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
"""Text that an editor may take for a number or a boolean."""


def matching(pattern: str, message: str) -> AfterValidator:
    """Requires text to match a pattern in full. The error does not quote the text, which may be a secret."""

    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(message)
        return text

    return AfterValidator(validate)


def one_or_many(value: object) -> object:
    """Lets a single value stand for a list of one."""
    return [value] if isinstance(value, str) else value


ONE_OR_MANY = BeforeValidator(one_or_many, json_schema_input_type=str | list[str])


# Columns


def _column_type(value: object) -> ColumnType:
    if not isinstance(value, str):
        raise ValueError("must be the name of a type")
    return parse_type(value)


_TYPE_SCHEMA = {"anyOf": [{"enum": [*SIMPLE_KINDS, "decimal"]}, {"type": "string", "pattern": r"^\w+\s*[(<]"}]}
TypeName = Annotated[ColumnType, PlainValidator(_column_type), PlainSerializer(str), WithJsonSchema(_TYPE_SCHEMA)]


def _column_name(name: str) -> str:
    if not name or column_name(name) != name:
        raise ValueError(
            f'"{name}" is not a column name: those are lower snake_case, such as "{column_name(name) or "amount"}". '
            'A header that differs goes in the column\'s "from"'
        )
    return name


ColumnName = Annotated[str, AfterValidator(_column_name)]
ColumnNames = Annotated[tuple[ColumnName, ...], ONE_OR_MANY]


def _sort_key(text: str) -> str:
    if not re.fullmatch(r"(?i)[^\W\d][\w.]*(?: (?:asc|desc))?", text):
        raise ValueError(f'"{text}" is not a field\'s name, with or without asc or desc')
    return text


def _split_sort_keys(value: object) -> object:
    return [" ".join(part.split()) for part in value.split(",")] if isinstance(value, str) else value


SortKeys = Annotated[
    tuple[Annotated[str, AfterValidator(_sort_key)], ...],
    BeforeValidator(_split_sort_keys, json_schema_input_type=str | list[str]),
]
"""An ORDER BY list, such as "total desc, name"."""


# Reading files


def _locale(name: str) -> str:
    import babel

    try:
        return str(babel.Locale.parse(name.replace("-", "_")))
    except (ValueError, babel.UnknownLocaleError):
        raise ValueError(f'"{name}" is not a locale such as en_US or fr_FR') from None


Locale = Annotated[str, AfterValidator(_locale)]


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding such as utf-8, cp1252 or utf-16') from None
    return name


Encoding = Annotated[str, AfterValidator(_encoding)]


def _character(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if len(text) > 1 or not text.isascii() or text in ("\r", "\n", "\0") or text.isalnum():
        raise ValueError('must be one ASCII character that is no letter or digit, such as ";" or "tab"')
    return text


Character = Annotated[str, AfterValidator(_character)]


def _date_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(r"needs parentheses around the date, as in 'orders_(\d{8})'")
    return pattern


DatePattern = Annotated[str, AfterValidator(_date_pattern)]
LatestYear = Annotated[
    Scalar,
    matching(r"\+?\d{1,2}|[12]\d{3}", "must be a year such as 2049, or a number of years from today such as +20"),
]


# Time


def _time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        advice = did_you_mean(name, zoneinfo.available_timezones())
        raise ValueError(f'"{name}" is not a time zone such as Europe/Paris.{advice}') from None
    return name


TimeZone = Annotated[str, AfterValidator(_time_zone)]

_CRON_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def _cron(text: str) -> str:
    """Accepts only the expressions that both cronsim and Dagster's scheduler can run."""
    text = " ".join(_CRON_SHORTHANDS.get(text, text).split())
    try:
        if len(text.split()) != 5:
            raise CronSimError("it needs five fields")
        CronSim(text, datetime.now(UTC))
        _, _, day, _, weekday = text.upper().split()
        mixes_weekday_forms = len({"#" in item for item in weekday.split(",")}) > 1
        if re.search("L[W/]", day) or "L" in weekday or mixes_weekday_forms:
            raise CronSimError("schedules do not support LW, L/N, a last weekday, or # beside a plain weekday")
    except CronSimError as error:
        raise ValueError(f'"{text}" is not a cron expression such as "0 6 * * *": {str(error).lower()}') from None
    return text


Cron = Annotated[str, AfterValidator(_cron)]

HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 168, "y": 8766}


def parse_duration(value: object) -> timedelta:
    """Parses text such as 12h, 90d, 4w or 2y."""
    match = re.fullmatch(r"([1-9]\d{0,3}) ?([hdwy])", str(value))
    if not match or (match[2] == "y" and int(match[1]) > 100):
        raise ValueError("must be a number of hours, days, weeks or years, such as 12h, 90d, 4w or 2y")
    return timedelta(hours=int(match[1]) * HOURS_PER_UNIT[match[2]])


def format_duration(duration: timedelta) -> str:
    """The inverse of `parse_duration`. Fingerprints hash this text, so the choice of unit must not change."""
    hours = int(duration.total_seconds() // 3600)
    if 0 < hours <= 100 * HOURS_PER_UNIT["y"] and hours % HOURS_PER_UNIT["y"] == 0:
        unit = "y"
    elif hours % 24:
        unit = "h"
    elif hours // 24 > 9999 and hours % HOURS_PER_UNIT["w"] == 0:
        unit = "w"
    else:
        unit = "d"
    return f"{hours // HOURS_PER_UNIT[unit]}{unit}"


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": r"^\d+ ?[hdwy]$"}),
]


def parse_batch_numbers(words: Iterable[str]) -> list[int]:
    """Expands batch numbers and ranges such as 3-7."""
    numbers: list[int] = []
    for word in words:
        match = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", word)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f'"{word}" is neither the number of a batch nor a range such as 3-7')
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers


# Ownership and sensitivity

EMAIL_PATTERN = r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}"


def _owner(text: str) -> str:
    if not re.fullmatch(rf"{EMAIL_PATTERN}|team:\w+", text, re.ASCII):
        raise ValueError(f'"{text}" is neither an email address nor a team such as "team:sales"')
    return text


Owner = Annotated[str, AfterValidator(_owner)]
Sensitivity = Literal["internal", "sensitive", "restricted"]


def sensitivity_rank(level: Sensitivity) -> int:
    """Orders the levels: a higher rank is more sensitive."""
    return typing.get_args(Sensitivity).index(level)


# HTTP requests


def _url(text: str) -> str:
    if not re.match(r"(?i)https?://[^\s/?#]|\$\{", text):
        raise ValueError("must start with https:// or http://")
    if re.match(r"[^/]*//[^/?#]*@", text):
        raise ValueError("cannot hold a login. That has its own keys")
    return text


Url = Annotated[str, AfterValidator(_url)]


def validate_json_path(text: str) -> str:
    import jsonpath

    try:
        jsonpath.compile(text, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"is not a JSONPath: {error.args[0]}. Unusual names go in brackets, as in $['a-b']") from None
    return text


JsonPath = Annotated[str, AfterValidator(validate_json_path)]


def _parameter_values(value: object) -> object:
    return one_or_many(value) if isinstance(value, str) else value or []


_PARAMETER_SCHEMA = WithJsonSchema({"type": ["string", "number", "boolean", "array", "null"]})
Parameters = dict[str, Annotated[tuple[str, ...], BeforeValidator(_parameter_values), _PARAMETER_SCHEMA]]
_HeaderName = Annotated[str, matching(r"(?a)[\w!#$%&'*+.^`|~-]+", "is not a valid header name")]
Headers = dict[_HeaderName, Scalar | None]


def _json_value(value: Any) -> Any:
    """Gives numbers, true, false and null their JSON type, unless they were written in quotes."""
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, str) and not isinstance(value, QuotedScalar):
        with suppress(ValueError):
            typed = json.loads(value)
            if json.dumps(typed, allow_nan=False) == value:
                return typed
    return str(value) if isinstance(value, str) else value


JsonBody = Annotated[dict[str, Any], AfterValidator(_json_value)]
