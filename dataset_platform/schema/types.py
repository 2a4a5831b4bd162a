"""The column types, and how they are written in YAML.

A value written in YAML, such as a default, as a value of its column's type.
"""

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
_SPELLINGS = (*SIMPLE_KINDS, "decimal", "decimal(p,s)", "array<T>", "struct<name:T,…>", "map<K,V>")
_OTHER_NAMES = {
    "int": "integer",
    "bigint": "long",
    "text": "string",
    "varchar": "string",
    "bool": "boolean",
    "datetime": "timestamp",
    "numeric": "decimal",
    "number": "double",
}


@dataclass(frozen=True)
class ColumnType:
    kind: str
    precision: int = 0
    scale: int = 0
    children: tuple[ColumnType, ...] = ()
    """An array's element, a map's key and value, or a struct's fields."""
    field_names: tuple[str, ...] = ()

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "long", "float", "double", "decimal")

    @property
    def is_temporal(self) -> bool:
        return self.kind in ("date", "timestamp", "timestamp_tz")

    @property
    def is_nested(self) -> bool:
        return bool(self.children)

    @property
    def fields(self) -> dict[str, ColumnType]:
        return dict(zip(self.field_names, self.children, strict=True))

    @property
    def with_article(self) -> str:
        """For messages. Field names come from the data, so a type that has some is quoted: see `Finding`."""
        name = f'"{self}"' if self.has_fields else str(self)
        return f"{'an' if self.kind[0] in 'aeiou' else 'a'} {name}"

    @property
    def has_fields(self) -> bool:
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


def struct_type(fields: list[tuple[str, ColumnType]]) -> ColumnType:
    if not fields or len({name.lower() for name, _ in fields}) < len(fields):
        raise ValueError("a struct needs at least one field, and a different name for each")
    names, children = zip(*fields, strict=True)
    return ColumnType("struct", children=children, field_names=names)


def parse_type(text: str) -> ColumnType:
    text = text.strip()
    word = text.lower()
    if word in SIMPLE_KINDS:
        return ColumnType(word)
    if found := re.fullmatch(r"decimal(?:\s*\(\s*(\d+)\s*,\s*(\d+)\s*\))?", word):
        return decimal_type(int(found[1] or 19), int(found[2] or 2))
    if found := re.fullmatch(r"(?is)(array|map|struct)\s*<(.*)>", text):
        return _parse_nested(found[1].lower(), _split_arguments(found[2]))
    if word.count("(") + word.count("<") > word.count(")") + word.count(">"):
        raise ValueError(f'"{text}" is cut short. Inside {{ }}, put a type that has a comma in quotes')
    close = [_OTHER_NAMES[word]] if word in _OTHER_NAMES else difflib.get_close_matches(word, _SPELLINGS, 1)
    advice = f'Did you mean "{close[0]}"?' if close else f"The types are {', '.join(_SPELLINGS)}"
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
    arguments, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return arguments


_BITS = {"integer": 31, "long": 63}


def parse_literal(text: str, column_type: ColumnType) -> object:
    try:
        return _parse(text, column_type)
    except (ValueError, ArithmeticError, KeyError):
        raise ValueError(f'"{text}" is not {column_type.with_article}') from None


def _parse(text: str, column_type: ColumnType) -> object:
    match column_type.kind:
        case "string":
            return text
        case "integer" | "long" if -(2 ** _BITS[column_type.kind]) <= int(text) < 2 ** _BITS[column_type.kind]:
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
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        case "binary":
            return base64.b64decode(text, validate=True)
    raise ValueError(text)
