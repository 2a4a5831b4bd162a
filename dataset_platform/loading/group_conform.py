"""Conforms a group of small files in one go, and tells what conforming each file alone would have found.

A format inferred from one file must not resolve an ambiguity in another. So a group counts only if it teaches the table
nothing: no column, no wider type and no format.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.document_column import is_unquoted
from dataset_platform.conform.file import ConformedChunk, ConformedFile, ConformTarget, FileConformer
from dataset_platform.conform.inference.evidence import (
    OPPOSITE,
    clues_in_text,
    files_with_id_lists,
    files_without_proof,
)
from dataset_platform.conform.inference.numbers import NumberParser
from dataset_platform.conform.inference.timestamps import TimestampParser
from dataset_platform.conform.mapping import known_columns, map_headers
from dataset_platform.conform.row_errors import MAX_FINDINGS, ErrorSample, Rule, cells_as_text, findings_of
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.grouped import FILE
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.file_group import FileGroup
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk
from dataset_platform.readers.shapes import SCALAR_SHAPE, NestedShape
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.types import STRING

MAX_CELLS = 12_000_000
"""Bounds the memory of a group whose records each have few of many keys."""
_HAS_OWN_MESSAGE = r"[.,][0-9]{7}|^(?:\+|-?0)[0-9]+$"
"""Invalid values whose message depends on the other invalid values of their chunk."""
_NOT_A_PLAIN_FRACTION = r"[^-0-9.]|\.000$"
"""Numbers that an implied decimal point does not settle by itself."""


class ConformedGroup:
    """The typed rows and the errors of a group of files. Files are known by their positions in the group."""

    def __init__(self, loader: FileLoader, group: FileGroup) -> None:
        """Raises Rejected if the files cannot be conformed together."""
        self.group = group
        self._loader = loader
        self._target = _with_quarantine(loader.conform_target())
        conformer = FileConformer(group.parsed, self._target)
        chunks: list[ConformedChunk] = []
        for chunk in conformer.chunks():
            chunks = [chunk] if chunk.starts_over else [*chunks, chunk]
            if conformer.result.rows_read * len(conformer.result.column_names) > MAX_CELLS:
                raise Rejected(Finding("has too many cells for one group"))
        valid = [chunk.rows for chunk in chunks if chunk.rows is not None]
        invalid = [chunk.quarantined for chunk in chunks if chunk.quarantined is not None]
        self._file = conformer.result
        self._parsed = group.parsed.with_full_schema()
        self._names = dict(zip(self._parsed.headers, self._file.column_names, strict=True))
        self.rows = self._with_files(pl.concat(valid), LINE)
        """The valid rows, with the group's LINE and their FILE."""
        self.invalid = self._with_files(pl.concat(invalid), "line") if invalid else None
        """One quarantine record for each error, with the group's line and its FILE."""
        self.members = list(group.members())
        """Each file as its reader describes it, or None if it must be loaded alone."""
        self.valid_counts = counts_by_file(self.rows[FILE])
        self.invalid_counts: dict[int, int] = {}
        self.errors: dict[int, list[Finding]] = {}
        self.assumed_formats: dict[int, dict[str, str]] = defaultdict(dict)
        self._files_by_headers: dict[tuple[str, ...], ConformedFile | None] = {}
        self._shown_formats = set(self._file.shown_formats)
        if self.invalid is not None:
            self._share_out_errors(self.invalid)
        if self._file.ambiguous_parsers and not self._has_nested_ambiguity():
            self._share_out_assumptions()
        if self._parsed.value_kind == "json":
            self._hand_back(self._files_with_empty_objects())

    def fits_table(self) -> bool:
        """Whether each file alone would be read as in the group, and would change neither schema nor formats."""
        file = self._file
        state = self._loader.context.pending.ledger_state
        target = self._loader.conform_target()
        formats = target.inferred_formats
        if (target.columns, formats) != (self._target.columns, self._target.inferred_formats):
            return False
        if file.notes or self._parsed.xml_path not in ((), state.xml_path):
            return False
        if any(target.columns.get(name) != column for name, column in file.columns.items()):
            return False
        if any(format_ not in formats.get(name, ()) for name, format_ in file.inferred_formats.items()):
            return False
        if any(file.refuted_formats.get(known.column) == known.convention for known in state.assumptions):
            return False
        if self._has_shapes_that_no_file_has():
            return False
        if not file.ambiguous_parsers:
            return True
        known = {format_ for column_formats in formats.values() for format_ in column_formats}
        if self._parsed.decimal_point_implied:
            known.add("point")
        seen = known | self._shown_formats
        has_conflict = any(OPPOSITE.get(format_) in seen for format_ in seen)
        return not has_conflict and known >= set(file.assumed_formats.values()) and not self._has_nested_ambiguity()

    def files_with_other_readings(self) -> set[int]:
        """The files with an invalid value that is a number or a date in some format. Alone, they might prove it."""
        if self.invalid is None:
            return set()
        settings = self._target.config.source.format
        suspects: set[int] = set()
        for (name,), errors in self.invalid.drop_nulls(["column", "value"]).group_by("column"):
            column = self._target.columns.get(str(name).partition(".")[0])
            column_type = column.type if column else None
            if column_type is None or column_type.is_nested:
                suspects.update(errors[FILE])
            elif column_type.is_number or column_type.is_temporal:
                spec = ColumnSpec(str(name), settings.model_copy(update={"locale": None}), column_type)
                parser = NumberParser(spec) if column_type.is_number else TimestampParser(spec)
                is_suspect = errors["value"].str.contains(_HAS_OWN_MESSAGE)
                for values in parser.parse(errors["value"], parser.conventions).values():
                    is_suspect |= values.is_not_null()
                suspects.update(errors[FILE].filter(is_suspect))
        return suspects

    def file(self, position: int) -> ConformedFile | None:
        """The columns of one file. None if it must be loaded alone."""
        member = self.members[position]
        if member is None or position not in self.valid_counts:
            return None
        if member.headers == self._parsed.headers:
            return self._file
        headers = tuple(member.headers)
        if headers not in self._files_by_headers:
            self._files_by_headers[headers] = self._with_only(member)
        return self._files_by_headers[headers]

    def has_all_columns(self, position: int) -> bool:
        """Whether the file has the group's columns in the group's order, as its quarantined rows must show them."""
        return self.file(position) is self._file

    def _with_only(self, member: ParsedFile) -> ConformedFile | None:
        """The group's result for a file that has only some of its keys, or has them in another order."""
        target = self._target
        names = map_headers(member.headers, target.config, target.columns, target.header_mapping)
        if names != [self._names[header] for header in member.headers] or self._file.columns.keys().isdisjoint(names):
            return None
        whole = self._file
        return ConformedFile(
            column_names=names,
            columns={name: whole.columns[name] for name in names if name in whole.columns},
            extra_columns=[name for name in names if name in whole.extra_columns],
            left_out_columns=[name for name in names if name in whole.left_out_columns],
            missing_columns=[name for name in known_columns(target.config, target.columns) if name not in names],
        )

    def _with_files(self, rows: pl.DataFrame, line: str) -> pl.DataFrame:
        return rows.with_columns(self.group.file_positions(rows[line]).alias(FILE))

    def _share_out_errors(self, invalid: pl.DataFrame) -> None:
        """Give each file its findings. One that cannot have them, or that they reject, must be loaded alone."""
        self.invalid_counts = counts_by_file(invalid.unique("line")[FILE])
        fixes: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        for finding in self._file.errors:
            fixes[finding.column, finding.reason].update(filter(None, [finding.fix]))
        samples = error_samples(self.group, invalid)
        quarantines = self._loader.context.config.load.on_invalid == "quarantine"
        for position, by_rule in samples.items():
            has_known_fixes = all(rule[:2] in fixes and len(fixes[rule[:2]]) < 2 for rule in by_rule)
            is_misread = not self.group.keeps_malformed_rows and any(column is None for column, _, _ in by_rule)
            if quarantines and has_known_fixes and not is_misread and self.has_all_columns(position):
                self.errors[position] = findings_of(
                    {(*rule[:2], min(fixes[rule[:2]], default=None)): sample for rule, sample in by_rule.items()}
                )
            else:
                self.members[position] = None

    def _share_out_assumptions(self) -> None:
        """Find what each file alone would have had to assume, and what its text says against that."""
        file = self._file
        chunks = list(self._parsed.chunks())
        positions = self.group.file_positions(pl.concat([chunk.lines for chunk in chunks]))
        formats = file.assumed_formats | file.inferred_formats
        for position, name in enumerate(file.column_names):
            parser = file.ambiguous_parsers.get(position)
            if parser and name in formats:
                text = _text_of(chunks, position, self._parsed)
                unproven = files_without_proof(parser, text, positions)
                for member in unproven:
                    self.assumed_formats[member][name] = formats[name]
                known = self._target.inferred_formats.get(name, ())
                if formats[name] not in known:  # other columns settle it, and they may do so only in other files
                    is_implied = formats[name] == "point" and self._parsed.decimal_point_implied
                    needs_clue = text.str.contains(_NOT_A_PLAIN_FRACTION) if is_implied else text.is_not_null()
                    self._hand_back(unproven.intersection(positions.filter(needs_clue).unique()))
                if isinstance(parser, NumberParser) and "comma" not in known:
                    self._hand_back(files_with_id_lists(name, text, positions))
            elif name in file.columns and file.columns[name].type == STRING:  # inference samples only its start
                text = self.rows[name].filter(self.rows[name].str.contains("[0-9][.,][-0-9]"))
                self._shown_formats.update(clue.convention for clue in clues_in_text(text))

    def _files_with_empty_objects(self) -> set[int]:
        """`{}` in the place of a scalar is null in a file that has nothing else there, but not beside other values."""
        files = set() if self.invalid is None else set(self.invalid.filter(value="{}")[FILE])
        for name, shape in zip(self._file.column_names, self._parsed.shapes, strict=False):
            if shape != SCALAR_SHAPE and name in self.rows.columns:
                for texts in _text_leaves(self.rows.select(FILE, value=self.rows[name].to_physical())):
                    files.update(texts.filter((pl.col("value") == "{}").all().over(FILE))[FILE].unique())
        return files

    def _hand_back(self, positions: Iterable[int]) -> None:
        """Have these files loaded alone."""
        for position in positions:
            self.members[position] = None

    def _has_nested_ambiguity(self) -> bool:
        columns = [self._file.columns.get(self._file.column_names[at]) for at in self._file.ambiguous_parsers]
        return any(column and column.type and column.type.is_nested for column in columns)

    def _has_shapes_that_no_file_has(self) -> bool:
        """Whether values nest in mixed ways, as they may do only between the files. Some become text then."""
        shapes = self._parsed.shapes
        if not any(shape.kind == "mixed" for shape in _all_shapes(shapes)):
            return False
        return any(member and member.shapes != shapes for member in self.members)


def counts_by_file(positions: pl.Series) -> dict[int, int]:
    return dict(positions.alias(FILE).value_counts().iter_rows())


def error_samples(group: FileGroup, errors: pl.DataFrame) -> dict[int, dict[Rule, ErrorSample]]:
    """By file and by rule, which has no fix, the count and the first of the errors, with their files' own lines."""
    by_rule = (
        errors.with_columns(line=group.own_lines(errors["line"]))
        .group_by(FILE, "column", "reason", maintain_order=True)
        .agg(pl.len(), pl.col("line", "value").head(MAX_FINDINGS))
    )
    samples: dict[int, dict[Rule, ErrorSample]] = defaultdict(dict)
    for position, column, reason, count, lines, values in by_rule.iter_rows():
        samples[position][column, reason, None] = ErrorSample(count, list(zip(lines, values, strict=True)))
    return samples


def _with_quarantine(target: ConformTarget) -> ConformTarget:
    """A target under which an invalid row does not hide which file it is in, with a copy of the stored columns."""
    load = target.config.load.model_copy(update={"on_invalid": "quarantine"})
    return replace(target, config=target.config.model_copy(update={"load": load}), columns=dict(target.columns))


def _text_of(chunks: Sequence[RawChunk], position: int, parsed: ParsedFile) -> pl.Series:
    """A column's values, with null for those that had a type in their file and so follow no format."""
    texts = []
    for chunk in chunks:
        column = chunk.columns[position]
        is_native = chunk.native.get(position) if isinstance(column, pl.Series) else is_unquoted(column)
        text = cells_as_text(column)
        texts.append(text if is_native is None else null_unless(text, ~is_native.fill_null(False)))
    return pl.concat(texts).str.strip_chars() if parsed.value_kind == "xml" else pl.concat(texts)


def _text_leaves(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """For each place in the column `value` that holds text, the rows with that text instead, and none for a null."""
    values = rows["value"]
    if values.dtype == pl.String:
        yield rows.drop_nulls()
    elif values.dtype == pl.List:
        yield from _text_leaves(rows.filter(values.list.len() > 0).explode("value"))
    elif values.dtype == pl.Struct:
        for field in values.struct.unnest():
            yield from _text_leaves(rows.with_columns(value=field))


def _all_shapes(shapes: Sequence[NestedShape]) -> Iterator[NestedShape]:
    for shape in shapes:
        yield shape
        yield from _all_shapes(list(shape.fields.values()))
