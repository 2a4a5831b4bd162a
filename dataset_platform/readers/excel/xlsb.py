"""Moves the cells of an xlsb file together if a sheet has a stray far cell, so that memory follows the cells."""

import struct
import zipfile
from collections.abc import Iterator

from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.excel.workbook import MAX_EMPTY_CELLS, UsedLines, Workbook, explain_workbook_error, zipped

_ROW_RECORD = 0
_CELL_RECORDS = range(2, 12)
"""The types of the records with a value. Like a row's record, each starts with its index."""
_INDEX = struct.Struct("<I")


def open_xlsb(archive: zipfile.ZipFile) -> Workbook:
    with rejecting_parser_errors(explain_workbook_error):
        members = {name: archive.read(name) for name in archive.namelist()}
        sheets = [name for name in members if name.startswith("xl/worksheets/") and name.endswith(".bin")]
        lines = [_used_lines(members[name]) for name in sheets]
    size = sum(map(len, members.values()))
    if all(max(rows, default=0) * max(columns, default=0) <= MAX_EMPTY_CELLS + size for rows, columns in lines):
        return Workbook(zipped(members))
    used = UsedLines.of(
        set().union(*(rows for rows, _ in lines)), set().union(*(columns for _, columns in lines)), size
    )
    for name in sheets:
        moved = bytearray(members[name])
        for is_row, offset, index in _indexes(members[name]):
            _INDEX.pack_into(moved, offset, used.rows_before(index + 1) if is_row else used.columns_before(index))
        members[name] = bytes(moved)
    return Workbook(zipped(members), used)


def _used_lines(sheet: bytes) -> tuple[set[int], set[int]]:
    """The rows, from 1, and the columns that have values."""
    rows = set()
    columns = set()
    row = 1
    for is_row, _, index in _indexes(sheet):
        if is_row:
            row = index + 1
        else:
            rows.add(row)
            columns.add(index)
    return rows, columns


def _indexes(sheet: bytes) -> Iterator[tuple[bool, int, int]]:
    """For each row and each cell with a value: whether it is a row, where its index stands, and that index."""
    offset = 0
    while offset < len(sheet):
        record_type, offset = _read_varint(sheet, offset)
        length, offset = _read_varint(sheet, offset)
        if record_type == _ROW_RECORD or record_type in _CELL_RECORDS:
            yield record_type == _ROW_RECORD, offset, _INDEX.unpack_from(sheet, offset)[0]
        offset += length


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """A number that has seven bits in each byte, and the offset after it."""
    if data[offset] < 0x80:
        return data[offset], offset + 1
    rest, end = _read_varint(data, offset + 1)
    return rest << 7 | data[offset] & 0x7F, end
