"""One file, conformed to its dataset."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.preparation import holds_contacts
from dataset_platform.conform.constraints import check_presence, check_values, required_columns
from dataset_platform.conform.document_column import DocumentColumn
from dataset_platform.conform.expectation import Converter, Expectation
from dataset_platform.conform.faults import MOST_SHOWN, Faults, InvalidRows
from dataset_platform.conform.mapping import known_columns, map_headers
from dataset_platform.conform.prepared_column import PreparedColumn
from dataset_platform.conform.quarantine import with_rows
from dataset_platform.conform.spool import Spool
from dataset_platform.conform.text_column import TextColumn
from dataset_platform.conform.typed_column import TypedColumn
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.ahead import one_ahead
from dataset_platform.readers.reading import Block, Reading, WrongGuess
from dataset_platform.readers.shapes import NO_SHAPE
from dataset_platform.readers.usual import Usual
from dataset_platform.schema.columns import LINE, Column, Columns
from dataset_platform.schema.types import STRING, UNKNOWN


@dataclass(frozen=True)
class Target:
    """The dataset, as a file finds it."""

    config: DatasetConfig
    columns: Columns
    proven: Mapping[str, tuple[str, ...]]
    mapped: Mapping[str, str] = field(default_factory=dict)
    find_blocked: Callable[[Reading, Block, pl.DataFrame], pl.Series] | None = None
    """Is shown each block with its typed rows, valid or not, and gives the lines of those that must not load."""


@dataclass
class Conformed:
    """What a file holds. Even after a rejection it tells as much as was learnt."""

    rows: Spool
    """The valid rows: the filled columns that have a type, and LINE."""
    quarantined: Spool
    """One row per fault."""
    read: int = 0
    names: list[str] = field(default_factory=list)
    """One per header."""
    filled: Columns = field(default_factory=dict)
    extra: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    proofs: dict[str, str] = field(default_factory=dict)
    errors: list[Finding] = field(default_factory=list)
    """Why rows were quarantined."""
    notes: list[Finding] = field(default_factory=list)
    invalid_keys: list[pl.DataFrame] = field(default_factory=list)
    """In mode history, the key columns of the quarantined rows that could be split."""
    blocked_lines: list[pl.Series] = field(default_factory=list)
    """The lines that `Target.find_blocked` gave. If there are any, the caller must read again without them."""
    blocked: int = 0
    """How many rows were left out that way. `read` does not count them."""


def conform(reading: Reading, target: Target, result: Conformed, progress: Callable[[int], None]) -> None:
    """Fill `result`, or raise Rejected."""
    try:
        _conform(reading, target, result, progress)
    except (WrongGuess, Rejected):  # a later record may have the column that was missed
        if not (corrected := reading.corrected()):
            raise
        result.read = 0
        _conform(corrected, target, result, progress)


def _conform(reading: Reading, target: Target, result: Conformed, progress: Callable[[int], None]) -> None:
    config = target.config
    known = known_columns(config, target.columns)
    result.names = map_headers(reading.headers, config, target.columns, target.mapped)
    headers = dict(zip(result.names, reading.headers, strict=True))
    wanted = {*known, *target.mapped.values(), *config.key, config.load.updated_at}
    result.extra = [name for name in headers if name not in wanted and headers[name]]
    result.missing = [name for name in known if name not in headers]
    check_presence(result.names, config)

    kept = {n: name for n, name in enumerate(headers) if name in wanted or config.load.extra_columns != "ignore"}
    expected = {name: _expectation(name, n, reading, target) for n, name in kept.items()}
    passes = _Passes(reading, config, kept, expected, result, progress, target.find_blocked)
    faults = passes.read_through()
    converters = passes.converters.values()
    if any(converter.overturned for converter in converters):
        for converter in converters:
            converter.settle()
        faults = passes.read_through()

    for name in kept.values():
        column_type = passes.converters.get(name, expected[name]).type
        if column_type or headers[name] or name in wanted:  # an empty column without a header is only padding
            column = known.get(name) or Column(name)
            result.filled[name] = replace(column, type=column_type, header=column.header or headers[name] or None)
    result.extra += [name for name in result.filled if name not in wanted and not headers[name]]
    result.proofs = {name: reading.proven[header] for name, header in headers.items() if header in reading.proven}
    result.proofs |= {name: proof for converter in converters for name, proof in converter.proofs().items()}
    errors = [doubt for converter in converters for doubt in converter.doubts("comma" in result.proofs.values())]
    if any(re.search("[\0\ud800-\udfff]", f"{column.header}{column.type}") for column in result.filled.values()):
        errors.append(Finding("has a header or key with a NUL or half a character in it, which no table holds"))
    if config.load.extra_columns == "reject" and result.extra:
        fix = "Declare it, or change load.extra_columns."
        errors.append(Finding("is not among the dataset's columns", value=", ".join(result.extra), fix=fix))
    if errors:
        raise Rejected([*errors, *faults.findings()][:MOST_SHOWN])
    if faults and config.load.on_invalid != "quarantine":
        raise InvalidRows(faults)
    result.errors = faults.findings()
    result.notes = [*reading.notes, *(note for converter in converters for note in converter.notes())][:MOST_SHOWN]


@dataclass
class _Passes:
    reading: Reading
    config: DatasetConfig
    kept: dict[int, str]
    expected: dict[str, Expectation]
    result: Conformed
    progress: Callable[[int], None]
    find_blocked: Callable[[Reading, Block, pl.DataFrame], pl.Series] | None
    converters: dict[str, Converter] = field(default_factory=dict)

    def read_through(self) -> Faults:
        reading, result, faults, required = self.reading, self.result, Faults(), required_columns(self.config)
        result.read = 0
        result.rows.clear()
        result.quarantined.clear()
        result.invalid_keys.clear()
        result.blocked_lines.clear()
        usual: dict[int, Usual] = {}
        with closing(one_ahead(reading.quick_blocks(usual) if reading.quick_blocks else reading.blocks())) as blocks:
            for block in blocks:
                if not block.usual.items() <= usual.items():  # it was read before a judgement changed
                    block = block.as_text()
                faults.add_broken(block.broken)
                columns = {}
                for position, name in self.kept.items():
                    values = self._take(position, block, faults, usual)
                    check_values(name, values, block.lines, self.config, required, faults)
                    if values is not None:
                        columns[name] = values
                rows = pl.DataFrame({**columns, LINE: block.lines})
                if self.find_blocked and len(blocked := self.find_blocked(reading, block, rows)):
                    result.blocked_lines.append(blocked)
                self._keep(rows, block, faults)
                result.read += len(block.lines) + len(block.broken)
                self.progress(result.read)
        return faults

    def _take(self, position: int, block: Block, faults: Faults, usual: dict[int, Usual]) -> pl.Series | None:
        """Keeps `usual` up to date for the reader."""
        name, raw = self.kept[position], block.columns[position]
        if name not in self.converters:
            self.converters[name] = self._converter(position, raw)
        converter = self.converters[name]
        leaf = converter.leaf if isinstance(converter, DocumentColumn) else converter
        if isinstance(leaf, TextColumn) and isinstance(raw, pl.Series) and position in block.usual:
            return leaf.take_usual(raw)
        native = block.lines.is_not_null() if position in self.reading.spelled else block.native.get(position)
        values = converter.take(raw, block.lines, faults, native)
        if isinstance(leaf, TextColumn) and leaf.usual:
            usual[position] = leaf.usual
        else:
            usual.pop(position, None)
        return values

    def _keep(self, rows: pl.DataFrame, block: Block, faults: Faults) -> None:
        invalid, quarantines = faults.drain(), self.config.load.on_invalid == "quarantine"
        if any(converter.overturned for converter in self.converters.values()):
            return
        if invalid is not None:
            is_invalid = pl.col(LINE).is_in(invalid["line"].implode())
            if quarantines and self.config.mode == "history":
                key = [name for name in self.config.key if name in rows.columns]
                self.result.invalid_keys.append(rows.select(*key, LINE).filter(is_invalid))
            rows = rows.filter(~is_invalid)
            if quarantines:
                self.result.quarantined.add(
                    with_rows(invalid, block.as_text(), self.result.names, [*self.kept.values()])
                )
        if quarantines or not faults or not self.result.rows.count:  # the first rows serve a preview in any case
            self.result.rows.add(rows)

    def _converter(self, position: int, raw: object) -> Converter:
        name, plain = self.kept[position], self._plain_converter(position, raw)
        if not (steps := self.config.preparation.get(name)) or self.reading.headers[position] in self.reading.prepared:
            return plain
        if isinstance(raw, pl.Series):
            return PreparedColumn(plain, self.expected[name], steps, NO_SHAPE, is_typed=raw.dtype != pl.String)
        return PreparedColumn(plain, self.expected[name], steps, self.reading.shapes[position], is_typed=False)

    def _plain_converter(self, position: int, raw: object) -> Converter:
        expected = self.expected[self.kept[position]]
        if not isinstance(raw, pl.Series):
            return DocumentColumn(expected, self.reading.shapes[position])
        is_plain_text = expected.type == STRING or (expected.type is None and position not in self.reading.spelled)
        if raw.dtype != pl.String or (self.reading.values == "typed" and is_plain_text):
            return TypedColumn(expected)
        return DocumentColumn(expected, NO_SHAPE) if expected.type and expected.type.is_nested else TextColumn(expected)


def _expectation(name: str, position: int, reading: Reading, target: Target) -> Expectation:
    settings = target.config.source.format
    declared, stored = target.config.columns.get(name), target.columns.get(name)
    declared_type = declared.type if declared else None
    column_type = declared_type or (stored.type if stored else None)
    wants_text = settings.all_text or bool(declared and (declared.max_length or holds_contacts(declared.prepare)))
    if wants_text and not declared_type and column_type in (None, STRING):
        column_type = declared_type = STRING
    if column_type is None and reading.spelled.get(position) != UNKNOWN:
        column_type = reading.spelled.get(position)
    return Expectation(
        name,
        settings.model_copy(update={"locale": declared.locale}) if declared and declared.locale else settings,
        column_type,
        declared=bool(declared_type),
        format=declared.format if declared else None,
        numeric=position in reading.numeric,
        proven={**target.proven, name: (own,)}
        if (own := reading.proven.get(reading.headers[position]))
        else target.proven,
        values=reading.values,
        decimal_point_implied=reading.decimal_point_implied,
    )
