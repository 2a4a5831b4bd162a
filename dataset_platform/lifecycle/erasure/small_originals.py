"""A fast path: reads many small originals as one, to rule out those that hold nothing of the person.

It never finds anyone. An original in any doubt is left to the search of single files, which decides.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache

import polars as pl
from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.config.fast_paths import FastPath, is_allowed
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.mapping import map_headers
from dataset_platform.lifecycle.erasure.file_search import candidate_configs, conform_target, may_match
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.raw_text import raw_texts, rows_as_text
from dataset_platform.lifecycle.replay import holds_remainder
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.small_files import MAX_FILE_BYTES, MIN_FILES
from dataset_platform.readers.byte_source import small_content
from dataset_platform.readers.file_group import FileGroup, NamedBytes
from dataset_platform.readers.multi_file import read_as_one
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.ledger import LedgerEntry

MAX_GROUP_BYTES = 16 * 2**20
_GROWTH = 4
"""A group is at most so many times what the one before ruled out, which bounds what is read in vain."""

Original = tuple[StoragePath, list[LedgerEntry]]
"""A kept original, with the entries of its loads."""


def clean_originals(context: LoadContext, matcher: RowMatcher, originals: Sequence[Original]) -> set[StoragePath]:
    """Some of the originals in which `CopyScrubber` would find nothing, and which it could search completely."""
    if matcher.text_search.is_hashed or len(originals) < MIN_FILES:
        return set()
    clean: set[StoragePath] = set()
    for alike in _read_alike(context, originals):
        configs = candidate_configs(context, alike[0][1]) if len(alike) >= MIN_FILES else []
        if configs and all(is_allowed(FastPath.SMALL_FILES, config) for config in configs):
            with log.step("search small originals", files=len(alike)):
                clean.update(_clean_of_alike(context, matcher, alike, configs))
    return clean


def _read_alike(context: LoadContext, originals: Sequence[Original]) -> list[list[Original]]:
    """The small files that were loaded once, by all that decides how they are read."""
    state = context.pending.base.ledger.state
    groups = defaultdict(list)
    for path, entries in originals:
        entry = entries[0]
        if len(entries) > 1 or entry.size > MAX_FILE_BYTES or entry.is_pull or holds_remainder(path, entry):
            continue
        batch = entry.batch or 0
        is_replayed = state.replay is not None and batch <= state.replay.last_batch
        assumed = tuple(state.assumed_formats(batch).items())
        suffix = entry.name.rpartition(".")[2].lower()
        groups[entry.settings, entry.options, is_replayed, assumed, suffix].append((path, entries))
    return list(groups.values())


def _clean_of_alike(
    context: LoadContext, matcher: RowMatcher, originals: Sequence[Original], configs: list[DatasetConfig]
) -> Iterator[StoragePath]:
    start = 0
    limit = len(originals)
    while len(originals) - start >= MIN_FILES:
        candidates = originals[start : start + limit]
        files = _read_files(candidates)
        count = len(files)
        positions = set(range(count))
        try:
            for config in configs:
                count, clean = _clean_in_group(context, matcher, files[:count], candidates[0][1], config)
                positions &= clean
            positions -= _with_words_in_bytes(matcher, files, positions, configs[0])
        except (Exception, PanicException) as error:  # if a file causes it, it shows when that is searched alone
            log.debug("fast path", name=FastPath.SMALL_FILES.value, taken=False, error=type(error).__name__)
            count = 1
            positions = set()
        yield from (candidates[position][0] for position in positions)
        start += count if positions else max(count, MIN_FILES)
        limit = _GROWTH * max(len(positions), MIN_FILES)


def _read_files(originals: Sequence[Original]) -> list[NamedBytes]:
    """The first files without their compression. One that must be read alone has no bytes."""
    files = []
    size = 0
    for path, (entry,) in originals:
        files.append(small_content(entry.name, path.read_bytes(), MAX_FILE_BYTES) or (entry.name, b""))
        size += len(files[-1][1])
        if size > MAX_GROUP_BYTES:
            break
    return files


def _clean_in_group(
    context: LoadContext,
    matcher: RowMatcher,
    files: Sequence[NamedBytes],
    entries: list[LedgerEntry],
    config: DatasetConfig,
) -> tuple[int, set[int]]:
    """How many of the files were read as one, and the positions of those whose rows hold nothing of the person."""
    target = conform_target(context, matcher, entries, config)
    group = read_as_one(files, config.source.format, target.known_headers)
    if group is None:
        return 1, set()

    def suspect_rows(chunk: pl.DataFrame) -> pl.DataFrame:
        return chunk.filter(may_match(context, matcher, config, chunk)).select(LINE)

    with closing(ConformedRows(context.workspace.scratch)) as rows:
        rows.read(group.parsed, target, select=suspect_rows)
        lines = [chunk[LINE] for chunk in rows.valid.chunks()]
        lines += [records["line"] for records in rows.quarantined.chunks()]
    if not _is_read_as_each_alone(matcher, rows):
        return len(group.last_lines), set()
    members = group.members()
    parsed = group.parsed.with_full_schema()
    names = dict(zip(parsed.headers, rows.file.column_names, strict=True))

    @cache
    def maps_alike(headers: tuple[str, ...]) -> bool:
        own_names = map_headers(list(headers), config, target.columns, target.header_mapping)
        return own_names == [names.get(header) for header in headers]

    clean = {
        position
        for position, member in enumerate(members)
        if member and maps_alike(tuple(member.headers)) and not (member.notes and member.value_kind == "text")
    }
    lines += _lines_with_words(matcher, group)
    for suspects in lines:
        clean.difference_update(group.file_positions(suspects).unique())
    return len(group.last_lines), clean


def _is_read_as_each_alone(matcher: RowMatcher, rows: ConformedRows) -> bool:
    """Whether no file can have swayed how another one's values are read, in the columns that the matcher needs."""
    ambiguous = {rows.file.column_names[position] for position in rows.file.ambiguous_parsers}
    for name in matcher.needed_columns:
        column = rows.file.columns.get(name)
        if column is None or name in ambiguous or name not in matcher.columns:
            return False
        if column.type != matcher.columns[name].type or dtype_of(column.stored_type).is_nested():
            return False
    return True


def _lines_with_words(matcher: RowMatcher, group: FileGroup) -> Iterator[pl.Series]:
    """The lines with a word of the condition in any cell. If a header has one, a line of each file."""
    search = matcher.text_search
    if not search.long_words:
        return
    parsed = group.parsed.with_full_schema()
    if search.may_prove(pl.Series(parsed.headers, dtype=pl.String)).any():
        yield pl.Series(group.last_lines)
    for chunk in parsed.chunks():
        yield chunk.lines.filter(search.may_prove(rows_as_text(chunk.columns)))


def _with_words_in_bytes(
    matcher: RowMatcher, files: Sequence[NamedBytes], positions: set[int], config: DatasetConfig
) -> set[int]:
    """Those of the files that may have the person in a part which no reader gives, or that are not all text."""
    if matcher.text_search.is_empty:
        return set()
    suspects = set()
    texts: list[pl.Series] = []
    owners = []
    for position in positions:
        _, data = files[position]
        own_texts = raw_texts(data, config.source.format)
        # Read without the dataset's headers, XML may give other elements, and in them what a reference hides.
        if own_texts is None or b"&#" in data:
            suspects.add(position)
            continue
        texts += own_texts
        owners += [position] * sum(map(len, own_texts))
    has_words = matcher.text_search.may_prove(pl.concat([pl.Series(dtype=pl.String), *texts], rechunk=True))
    return suspects | set(pl.Series(owners, dtype=pl.Int64).filter(has_words))
