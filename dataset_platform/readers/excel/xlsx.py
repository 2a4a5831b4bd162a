"""Reads an xlsx sheet in blocks of rows, and finds in its XML what the workbook library does not tell.

The library parses a sheet in one call, into a grid from corner to corner. So each block is handed to it as a workbook
of its own: blocks are parsed in parallel, and a stray far cell costs no memory.

The library would read a formula that was never calculated as empty or 0, a negative date as a time of day, and a code
that is shown with leading zeros as a plain number.
"""

import html
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook

from dataset_platform.concurrency import prefetch_map
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.excel.number_formats import pads_with_zeros, with_leading_zeros
from dataset_platform.readers.excel.sheets import without_blank_rows
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    NOT_A_WORKBOOK,
    Cells,
    UsedLines,
    Workbook,
    check_negative_cells,
    column_letters,
    concat,
    explain_workbook_error,
    may_have_negative_dates,
    open_with_library,
    read_cells,
    zipped,
)
from dataset_platform.readers.text_file import all_lines_match

BLOCK_BYTES = 4_000_000
_READ_BYTES = 200_000
"""Small reads reuse memory. One read is also enough for a sample."""
_MAX_SEARCHED_BYTES = 1_000_000
"""A larger block is not searched for far cells if it starts and ends within the dimension that its sheet states."""
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,10})"')
_SHEET_DATA = re.compile(rb"<(\w+:|)sheetData\s*>")
_VALUE = re.compile(rb"[<:](?:v|is)[ >]")
_DECLARATION = re.compile(rb"!(?<=<!)")
_COMMENT_OR_CDATA = re.compile(rb"(?s)<!--.*?-->|<!\[CDATA\[(.*?)\]\]>|(<!.*)")
"""Its groups are the text of a CDATA section, and the rest of the XML if neither is closed."""
_ROW_TAG = re.compile(rb"""row(?<=[<:]row)(?=[\s/>])(?:[^<>]*?\sr\s*=\s*["'](\d{1,10}))?""")
"""Its group is the row's number, if it has one."""
_ROW_OR_CELL_TAG = re.compile(rb"""<(?:\w+:)?(row|c)(?=[\s/>])(?:[^<>]*?\sr\s*=\s*["']([A-Za-z]{0,3})(\d{1,10}))?""")
"""Its groups are the tag's name and, if it has a reference, the column's letters and the row."""
_UNREFERENCED_CELL = re.compile(rb"""c(?<=[<:]c)(?! r=")(?=[\s/>])(?![^<>]*?\sr\s*=)""")
_REFERENCE = re.compile(rb"""(<(?:\w+:)?c\s(?:[^<>]*?\s)?r\s*=\s*["'])([A-Za-z]{1,3})(\d{1,10})""")
"""The start of a cell. Its groups are the text before the reference, the column's letters and the row."""
_COLUMN_REFERENCE = re.compile(rb"""r(?<=\sr)\s*=\s*["'][A-Za-z]""")
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c(?=[\s>])([^<>]*)>\s*<(?:\w+:)?f\b(?:[^<>]*/>|[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
"""Its groups are the cell's attributes and its saved result."""
_FORMULA_TAG = re.compile(rb"f(?<=[<:]f)[ >/]")  # a search that starts with a fixed byte is many times faster
_NEGATIVE_VALUE = re.compile(rb"-(?<=[<:]v>-)")
_NEGATIVE_CELL = re.compile(
    _REFERENCE.pattern
    + rb"[^<>]*>\s*(?:<(?:\w+:)?f\b(?:[^<>]*/>|[^<]*</[\w:]+>)\s*)?<(?:\w+:)?v>-(?![0.]*<|[\d.]*[Ee]-[1-9]\d)"
)
"""A negative number, other than rounding noise. Its groups are those of `_REFERENCE`."""


@dataclass(frozen=True)
class _Block:
    """Consecutive rows of a sheet."""

    cells: Cells
    formulas: list[tuple[bytes, bytes]]
    """The groups of `_FORMULA_CELL`, for the first formula and for the first whose result is not 0."""


@dataclass(frozen=True)
class _Compacted:
    """A block's XML. If its cells were far apart, they have been moved together."""

    xml: bytes
    used: UsedLines | None = None

    def read(self, library: CalamineWorkbook, name: str) -> Cells:
        """The cells in their real places."""
        cells = read_cells(library, name)
        return self.used.restore(cells) if self.used else cells


class XlsxWorkbook(Workbook):
    """An xlsx or xlsm file."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._entries = {entry.filename.replace("\\", "/").lower(): entry for entry in archive.infolist()}
        self._shared_members: dict[str, bytes] = {}
        """What the library needs besides a sheet."""
        documents = [path for _, kind, path in self._links("") if kind == "officeDocument"]
        workbook_path = documents[0] if documents else "xl/workbook.xml"
        self._workbook_xml = self._share(workbook_path)
        paths = {link_id: path for link_id, _, path in self._links(workbook_path)}
        self._sheet_paths = {
            sheet.get("name"): paths.get(value, "")
            for sheet in self._workbook_xml.iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        super().__init__(zipped(self._shared_members))

        folder = posixpath.dirname(workbook_path)
        shared_paths = {"styles": f"{folder}/styles.xml", "sharedStrings": f"{folder}/sharedStrings.xml"}
        shared_paths |= {kind: path for _, kind, path in self._links(workbook_path) if kind in shared_paths}
        for path in shared_paths.values():
            if path.lower() in self._entries:
                self._shared_members[path] = self._read_member(path)
        self._padding_formats = _padding_formats(self._shared_members.get(shared_paths["styles"], b""))

    def read(self, name: str) -> Cells:
        shared_bytes = sum(map(len, self._shared_members.values()))  # the library parses these again for each block
        xml_blocks = self._xml_blocks(name, max(BLOCK_BYTES, 4 * shared_bytes))
        blocks = list(prefetch_map(partial(self._read_block, name), xml_blocks))
        # Programs that cannot calculate write 0 for every formula, and ask Excel to calculate on opening.
        formulas = [formula for block in blocks for formula in block.formulas]
        calculation = self._workbook_xml.iterfind(".//{*}calcPr")
        asks_to_calculate = any(element.get("fullCalcOnLoad") in ("1", "true") for element in calculation)
        if formulas and asks_to_calculate and all(result == b"0" for _, result in formulas):
            raise Rejected(_uncalculated_formula(formulas[0][0]))
        return concat([block.cells for block in blocks])

    def sample(self, row_count: int) -> dict[str, Cells]:
        blocks = {
            name: _compact(next(filter(_VALUE.search, self._xml_blocks(name, _READ_BYTES)), b""))
            for name in self.visible_sheet_names
        }
        blocks = {name: block for name, block in blocks.items() if block.xml}
        library = self._open_blocks(blocks)
        samples = {name: block.read(library, name) for name, block in blocks.items()}
        return {name: self._first_filled(name, cells).slice(0, row_count) for name, cells in samples.items()}

    def _first_filled(self, name: str, cells: Cells) -> Cells:
        """These first cells of a sheet or, if they are all blank, its first block that is not."""
        blocks = map(_compact, self._xml_blocks(name, BLOCK_BYTES))
        while without_blank_rows(cells).rows.is_empty() and (block := next(blocks, None)):
            cells = block.read(self._open_blocks({name: block}), name)
        return cells

    def _read_block(self, name: str, xml: bytes) -> _Block:
        formulas = _check_formulas(xml)
        block = _compact(xml)
        cells = block.read(self._open_blocks({name: block}), name)
        if _NEGATIVE_VALUE.search(xml) and may_have_negative_dates(cells):
            negative = _NEGATIVE_CELL.findall(_with_references(xml))
            check_negative_cells(cells, ((int(row), _column_index(letters)) for _, letters, row in negative))
        if self._padding_formats:
            cells = with_leading_zeros(cells, _padded_cells(xml, self._padding_formats))
        return _Block(cells, formulas)

    def _open_blocks(self, blocks: dict[str, _Compacted]) -> CalamineWorkbook:
        """A workbook with only these blocks, by sheet name."""
        sheets = {self._sheet_paths[name]: block.xml for name, block in blocks.items()}
        return open_with_library(zipped(self._shared_members | sheets))

    def _xml_blocks(self, name: str, size: int) -> Iterator[bytes]:
        """The sheet's XML as documents of about this size. Each starts with a row that has its number."""
        with rejecting_parser_errors(explain_workbook_error):
            entry = self._entries[self._sheet_paths[name].lower()]
            with self._archive.open(entry) as stream:
                data = stream.read(_READ_BYTES)
                start = _SHEET_DATA.search(data)
                if start is None or _DECLARATION.search(data, 0, start.start()):
                    yield _without_comments(data + stream.read())
                    return
                tail = b"</%bsheetData></%bworksheet>" % (start[1], start[1])
                parts = [data]
                while data := stream.read(_READ_BYTES):
                    cut = data.find(b'<%brow r="' % start[1]) if len(parts) * _READ_BYTES >= size else -1
                    if cut < 0:
                        parts.append(data)
                        continue
                    block = _without_comments(b"".join([*parts, data[:cut], tail]))
                    if b"!" in block and _DECLARATION.search(block):  # the cut is inside a comment or CDATA
                        parts += [data, stream.read()]
                    else:
                        yield block
                        parts = [start.string[: start.end()] + data[cut:]]
                yield _without_comments(b"".join(parts))

    def _links(self, source: str) -> list[tuple[str, str, str]]:
        """The id, kind and target of each relationship of a member, or of the package."""
        folder, name = posixpath.split(source)
        path = posixpath.join(folder, "_rels", f"{name}.rels")
        links = []
        for link in self._share(path) if path.lower() in self._entries else ():
            target = posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/")
            links.append((link.get("Id", ""), posixpath.basename(link.get("Type", "")), target))
        return links

    def _share(self, path: str) -> ElementTree.Element:
        """Add a member to the shared ones, and parse it."""
        self._shared_members[path] = self._read_member(path)
        return _parse(self._shared_members[path])

    def _read_member(self, path: str) -> bytes:
        if path.lower() not in self._entries:
            raise Rejected(NOT_A_WORKBOOK)
        with rejecting_parser_errors(explain_workbook_error):
            return self._archive.read(self._entries[path.lower()])


def _parse(xml: bytes) -> ElementTree.Element:
    with rejecting_parser_errors(explain_workbook_error):
        return ElementTree.fromstring(xml.lstrip())


def _without_comments(xml: bytes) -> bytes:
    """Drop comments and escape CDATA, so that no search takes their text for tags."""

    def replaced(match: re.Match[bytes]) -> bytes:
        return match[2] or html.escape((match[1] or b"").decode("latin-1"), quote=False).encode("latin-1")

    return _COMMENT_OR_CDATA.sub(replaced, xml) if b"!" in xml and _DECLARATION.search(xml) else xml


def _with_references(xml: bytes) -> bytes:
    """Give each cell a reference. One without follows its neighbour. It is slow, so call it only if needed."""
    row = 0
    column = -1

    def referenced(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        if tag[1] == b"row":
            row = int(tag[3]) if tag[3] else row + 1
            column = -1
        elif tag[2]:
            column = _column_index(tag[2])
        else:
            column += 1
            return b'%b r="%b%d"' % (tag[0], column_letters(column).encode(), row)
        return tag[0]

    return _ROW_OR_CELL_TAG.sub(referenced, xml) if _UNREFERENCED_CELL.search(xml) else xml


def _compact(xml: bytes) -> _Compacted:
    """Close the gaps between the cells, if the grid around them may be large for the size of the XML."""
    if not _may_be_sparse(xml):
        return _Compacted(xml)
    xml = _with_references(xml)
    references = _REFERENCE.findall(xml)
    rows = (int(row) for _, _, row in references)
    used = UsedLines.of(rows, (_column_index(letters) for _, letters, _ in references), len(xml))
    new_letters = {column: column_letters(position).encode() for position, column in enumerate(used.columns)}

    def moved(cell: re.Match[bytes]) -> bytes:
        return b"%b%b%d" % (cell[1], new_letters[_column_index(cell[2])], used.rows_before(int(cell[3])) + 1)

    return _Compacted(_REFERENCE.sub(moved, xml), used)


def _may_be_sparse(xml: bytes) -> bool:
    """Whether the grid around the cells may have many more cells than the XML has bytes."""
    if not _COLUMN_REFERENCE.search(xml):
        return _max_area(xml) > MAX_EMPTY_CELLS + len(xml)
    first = _REFERENCE.search(xml)
    if first is None:
        return False
    last_cells = _REFERENCE.findall(xml[-4_000:]) or _REFERENCE.findall(xml)
    end_rows = [int(row) for _, _, row in [first.groups(), *last_cells]]
    corner = _DIMENSION.search(xml, 0, first.start())
    if corner and len(xml) > _MAX_SEARCHED_BYTES:
        height = int(corner[2])
        width = _column_index(corner[1]) + 1
        is_right = max(end_rows) <= height and all(_column_index(letters) < width for _, letters, _ in last_cells)
        if is_right and height * width <= MAX_EMPTY_CELLS + len(xml):
            return False
    thousands = range(min(end_rows) // 1000, max(end_rows) // 1000 + 1)
    max_width = (MAX_EMPTY_CELLS // 4 + len(xml)) // (1000 * len(thousands))
    if max_width < 26:
        return True
    # Rows may be out of order, so every cell must lie between the first and the last, and within that width.
    first_letter = f"[A-{chr(ord('A') + min(max_width // 26 - 1, 25))}]?"
    rows = "|".join(f"{number}[0-9]{{3}}" if number else "[0-9]{1,3}" for number in thousands)
    cell = rf"""c\s(?:[^<>]*\s)?r\s*=\s*["']{first_letter}[A-Z](?:{rows})["']"""
    tag = rf"<(?:[/?]|(?:[[:word:]]+:)?(?:{cell}|(?:[abd-zA-Z]|[[:word:].-]{{2,}})[\s/>]))"
    return not all_lines_match(xml, f"[^<]|{tag}")


def _max_area(xml: bytes) -> int:
    """An upper bound for the grid around cells that have no references."""
    parts = _ROW_TAG.split(xml)
    numbers = [int(number or 0) for number in parts[1::2]] or [0]
    height = max(numbers) - min(numbers) + numbers.count(0) + 1
    return height * max((row.count(b"<") for row in parts[2::2]), default=0)


def _check_formulas(xml: bytes) -> list[tuple[bytes, bytes]]:
    """Reject a formula without a result, and return `_Block.formulas`."""
    formulas = _FORMULA_CELL.findall(xml) if _FORMULA_TAG.search(xml) else []
    for attributes, result in formulas:
        if not result and b't="str"' not in attributes and b't="inlineStr"' not in attributes:
            raise Rejected(_uncalculated_formula(attributes))
    return formulas[:1] + [formula for formula in formulas if formula[1] != b"0"][:1]


def _uncalculated_formula(attributes: bytes) -> Finding:
    cell = re.search(rb'\br="([A-Z]+\d+)"', attributes)
    formula = f"the formula in cell {cell[1].decode()}" if cell else "a formula"
    return Finding(f"{formula} was never calculated", fix="Open the workbook in a spreadsheet program and save it.")


def _padding_formats(styles_xml: bytes) -> dict[bytes, str]:
    """The number format of each style that pads with zeros, by the style's number."""
    if b"formatCode" not in styles_xml:
        return {}
    styles = _parse(styles_xml)
    codes = {element.get("numFmtId"): element.get("formatCode", "") for element in styles.iterfind("{*}numFmts/*")}
    formats = [codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    return {b"%d" % style: code for style, code in enumerate(formats) if pads_with_zeros(code)}


def _padded_cells(xml: bytes, formats: dict[bytes, str]) -> Iterator[tuple[int, int, str]]:
    """The row, the column and the format of each cell that has one of these styles."""
    padded_style = re.compile(rb"""s=(?<=\ss=)["'](%b)["']""" % b"|".join(formats))
    if not padded_style.search(xml):
        return
    xml = _with_references(xml)
    for style in padded_style.finditer(xml):
        if cell := _REFERENCE.match(xml, xml.rfind(b"<", 0, style.start())):
            yield int(cell[3]), _column_index(cell[2]), formats[style[1]]


@cache
def _column_index(letters: bytes) -> int:
    """0 for A, and 26 for AA."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number - 1
