"""The column types, and the parsing of types and literal values as they are written in YAML."""

from __future__ import annotations

import base64
import difflib
import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation

SIMPLE_KINDS = (
    "string",
    "integer",
    "long",
    "float",
    "double",
    "boolean",
    "date",
    "timestamp",
    "timestamp_tz",
    "binary",
)
MAX_PRECISION = 38
"""The most digits that a decimal can have."""
_TYPE_FORMS = (*SIMPLE_KINDS, "decimal", "decimal(p,s)", "array<T>", "struct<name:T,…>", "map<K,V>")
_FOREIGN_NAMES = {
    "int": "integer",
    "bigint": "long",
    "text": "string",
    "varchar": "string",
    "bool": "boolean",
    "datetime": "timestamp",
    "numeric": "decimal",
    "number": "double",
}
"""Names from other systems. They are not accepted, but a message suggests our name."""
_WIDER_KINDS = {
    "integer": ("long", "double", "decimal"),
    "long": ("double", "decimal"),
    "float": ("double", "decimal"),
    "double": ("decimal",),
    "date": ("timestamp", "timestamp_tz"),
}


@dataclass(frozen=True)
class ColumnType:
    """The logical type of a column. `str()` gives its YAML spelling, such as `decimal(19,2)` or `array<long>`."""

    kind: str
    """One of SIMPLE_KINDS, or decimal, array, map, struct or unknown."""
    precision: int = 0
    scale: int = 0
    children: tuple[ColumnType, ...] = ()
    """An array's element, a map's key and value, or a struct's fields."""
    field_names: tuple[str, ...] = ()

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "long", "float", "double", "decimal")

    @property
    def is_integer(self) -> bool:
        return self.kind in ("integer", "long")

    @property
    def is_temporal(self) -> bool:
        return self.kind in ("date", "timestamp", "timestamp_tz")

    @property
    def is_nested(self) -> bool:
        return bool(self.children)

    @property
    def fields(self) -> dict[str, ColumnType]:
        """A struct's fields by name."""
        return dict(zip(self.field_names, self.children, strict=True))

    @property
    def with_article(self) -> str:
        """For messages, as in "an integer". Field names come from the data, so they are quoted for redaction."""
        name = f'"{self}"' if self.has_fields else str(self)
        return f"{'an' if self.kind[0] in 'aeiou' else 'a'} {name}"

    @property
    def has_fields(self) -> bool:
        """Whether it is a struct, or contains one."""
        return self.kind == "struct" or any(child.has_fields for child in self.children)

    def __str__(self) -> str:
        if self.kind == "decimal":
            return f"decimal({self.precision},{self.scale})"
        if self.kind == "struct":
            return f"struct<{','.join(f'{name}:{child}' for name, child in self.fields.items())}>"
        if self.children:
            return f"{self.kind}<{','.join(map(str, self.children))}>"
        return self.kind


STRING = ColumnType("string")
INTEGER = ColumnType("integer")
LONG = ColumnType("long")
FLOAT = ColumnType("float")
DOUBLE = ColumnType("double")
BOOLEAN = ColumnType("boolean")
DATE = ColumnType("date")
TIMESTAMP = ColumnType("timestamp")
TIMESTAMP_TZ = ColumnType("timestamp_tz")
BINARY = ColumnType("binary")
UNKNOWN = ColumnType("unknown")
"""Inside a nested type, a place that has had no value yet, such as the element of arrays that were all empty."""


def decimal_type(precision: int, scale: int) -> ColumnType:
    if not (1 <= precision <= MAX_PRECISION and 0 <= scale <= precision):
        raise ValueError(f"a decimal has 1 to {MAX_PRECISION} digits, and no more decimals than digits")
    return ColumnType("decimal", precision, scale)


def is_wider(new: ColumnType, old: ColumnType) -> bool:
    """Whether a column of the old, scalar type can widen to the new one. The values must still be checked."""
    if new.is_nested:
        return True
    if old.kind == "decimal":
        return new != old and new.kind == "decimal" and new.scale >= old.scale and new.precision >= old.precision
    return new.kind in _WIDER_KINDS.get(old.kind, ())


def may_be_widened(column_type: ColumnType) -> bool:
    """Whether a widening that changes the values' text can lead to this scalar type."""
    return column_type.kind in ("double", "decimal", "timestamp", "timestamp_tz")


def struct_type(fields: list[tuple[str, ColumnType]]) -> ColumnType:
    if not fields or len({name.lower() for name, _ in fields}) < len(fields):
        raise ValueError("a struct needs at least one field, and a different name for each")
    names, children = zip(*fields, strict=True)
    return ColumnType("struct", children=children, field_names=names)


def parse_type(text: str) -> ColumnType:
    """Parses a type's YAML spelling. Raises ValueError with a suggestion."""
    text = text.strip()
    word = text.lower()
    if word in SIMPLE_KINDS:
        return ColumnType(word)
    if match := re.fullmatch(r"decimal(?:\s*\(\s*(\d+)\s*,\s*(\d+)\s*\))?", word):
        return decimal_type(int(match[1] or 19), int(match[2] or 2))
    if match := re.fullmatch(r"(?is)(array|map|struct)\s*<(.*)>", text):
        return _parse_nested(match[1].lower(), _split_arguments(match[2]))
    if word.count("(") + word.count("<") > word.count(")") + word.count(">"):
        raise ValueError(f'"{text}" is cut short. Inside {{ }}, put a type that has a comma in quotes')
    close = [_FOREIGN_NAMES[word]] if word in _FOREIGN_NAMES else difflib.get_close_matches(word, _TYPE_FORMS, 1)
    advice = f'Did you mean "{close[0]}"?' if close else f"The types are {', '.join(_TYPE_FORMS)}"
    raise ValueError(f'"{text}" is not a column type. {advice}')


def _parse_nested(kind: str, arguments: list[str]) -> ColumnType:
    if kind == "struct":
        fields = [argument.partition(":") for argument in arguments]
        if not all(name.strip() and colon for name, colon, _ in fields):
            raise ValueError("write a struct as struct<name:type,…>")
        return struct_type([(name.strip(), parse_type(child)) for name, _, child in fields])
    if len(arguments) != (1 if kind == "array" else 2):
        raise ValueError("write an array as array<type>, and a map as map<key type,value type>")
    return ColumnType(kind, children=tuple(map(parse_type, arguments)))


def _split_arguments(text: str) -> list[str]:
    """Splits at the commas that are not inside brackets."""
    arguments = [""]
    depth = 0
    for character in text:
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return arguments


_INTEGER_RANGES = {"integer": range(-(2**31), 2**31), "long": range(-(2**63), 2**63)}


def parse_literal(text: str, column_type: ColumnType) -> object:
    """Parses a value from the YAML, such as a default, with no locale. Raises ValueError unless it fits exactly."""
    try:
        return _parse_literal(text, column_type)
    except (ValueError, ArithmeticError, KeyError):
        raise ValueError(f'"{text}" is not {column_type.with_article}') from None


def _parse_literal(text: str, column_type: ColumnType) -> object:
    match column_type.kind:
        case "string":
            return text
        case "integer" | "long" if int(text) in _INTEGER_RANGES[column_type.kind]:
            return int(text)
        case "float" | "double" if math.isfinite(float(text)):
            return float(text)
        case "decimal" if Decimal(text).is_finite():
            exact = Context(prec=column_type.precision, traps=[Inexact, InvalidOperation])
            return Decimal(text).quantize(Decimal(1).scaleb(-column_type.scale), context=exact)
        case "boolean":
            return {"true": True, "false": False}[text.lower()]
        case "date":
            return date.fromisoformat(text)
        case "timestamp" if datetime.fromisoformat(text).tzinfo is None:
            return datetime.fromisoformat(text)
        case "timestamp_tz":
            timestamp = datetime.fromisoformat(text)
            return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
        case "binary":
            return base64.b64decode(text, validate=True)
    raise ValueError(text)
