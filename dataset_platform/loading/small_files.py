"""Fast path: loads many small files in groups, with the result that one file after another would have.

A group is read as one file (`readers/multi_file.py`), conformed once (`group_conform.py`), checked (`group_checks.py`)
and merged with the table once (`modes/grouped.py`). Each file keeps its own batch, report and original. A file that
needs a decision of its own is handed back, to be loaded alone in its turn. A group that would change the schema, or
that fails for any reason, is split until that file is found.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING

from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.config.fast_paths import FastPath, is_allowed
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes import STRATEGIES
from dataset_platform.readers.byte_source import small_content
from dataset_platform.sources.files.source_file import SourceFile

if TYPE_CHECKING:  # a load of one file does not pay for these imports
    from dataset_platform.loading.group_conform import ConformedGroup

MIN_FILES = 4
MAX_GROUP_BYTES = 32 * 2**20
MAX_FILE_BYTES = 2**20
_SPLIT_PARTS = 4


def is_eligible(loader: FileLoader, items: Sequence[LoadItem]) -> bool:
    """Whether the load and the number of files allow groups."""
    context = loader.context
    if len(items) < MIN_FILES or items[0].replayed_entry or items[0].options or not items[0].is_file:
        return False
    from dataset_platform.loading.modes.grouped import GROUP_STRATEGIES

    updated_at = context.config.columns.get(context.config.load.updated_at or "")
    if STRATEGIES[context.mode.name] not in GROUP_STRATEGIES:
        return False
    if loader.observer or context.blocklists or (updated_at and updated_at.default is not None):
        return False
    return is_allowed(FastPath.SMALL_FILES, context.config)


def load_in_groups(loader: FileLoader, items: Sequence[LoadItem], batch: int | None = None) -> Iterator[LoadItem]:
    """Yield the items in their order. The caller must load one that is still pending before it asks for the next.

    The files go into `batch`, or else each into a new one.
    """
    if not is_eligible(loader, items):
        yield from items
        return
    start = 0
    limit = len(items)
    while start < len(items):
        candidates = _next_group(items[start : start + limit])
        # The first file goes alone, since it brings the schema in line with the YAML.
        if not loader.has_loaded or len(candidates) < MIN_FILES:
            yield items[start]
            start += 1
            continue
        count = yield from _load_group(loader, candidates, batch)
        if not count:
            count = len(candidates)
            size = -(-count // _SPLIT_PARTS)
            for part in range(0, count, size):
                yield from load_in_groups(loader, candidates[part : part + size], batch)
        start += count
        limit = _SPLIT_PARTS * max(count, MIN_FILES)  # what a group reads in vain stays in proportion to what it loads


def _next_group(items: Sequence[LoadItem]) -> Sequence[LoadItem]:
    sizes = takewhile(lambda size: size <= MAX_FILE_BYTES, (item.source.size for item in items))
    return items[: sum(1 for _ in takewhile(lambda total: total <= MAX_GROUP_BYTES, accumulate(sizes)))]


def _load_group(loader: FileLoader, items: Sequence[LoadItem], batch: int | None) -> Generator[LoadItem, None, int]:
    """Yield the first items as `load_in_groups` does, and return their number. It is 0 if the group must be split."""
    from dataset_platform.loading.group_writer import GroupWriter

    loader.context.request.progress(f"Reading {items[0].source.name} and {len(items) - 1:,} more")
    with log.step("read small files", files=len(items)):
        try:
            conformed = _conform(loader, items)
        except (Exception, PanicException) as error:  # if a file causes it, it is reported when that loads alone
            log.stack(error)
            log.debug("fast path", name=FastPath.SMALL_FILES.value, taken=False)
            return 0
    if conformed is None:
        yield items[0]
        return 1
    is_taken = conformed.fits_table() and not conformed.files_with_other_readings()
    log.debug("fast path", name=FastPath.SMALL_FILES.value, taken=is_taken)
    if not is_taken:
        return 0
    writer = GroupWriter(loader, conformed, items, batch)
    position = 0
    while position < len(conformed.members):
        with log.step("write small files"):
            end = writer.write_from(position)
        if end > position:
            yield from items[position:end]
            position = end
            continue
        yield items[position]
        position += 1
        if not conformed.fits_table():
            break
    return position


def _conform(loader: FileLoader, items: Sequence[LoadItem]) -> "ConformedGroup | None":
    """None if the first file cannot start a group."""
    from dataset_platform.loading.group_conform import ConformedGroup
    from dataset_platform.readers.multi_file import read_as_one

    files = _read_files(loader, items)
    settings = loader.context.config.source.format
    known_headers = loader.conform_target().known_headers
    group = read_as_one(files, settings, known_headers)
    conformed = ConformedGroup(loader, group) if group else None
    if conformed and (suspects := conformed.files_with_other_readings()):  # they must not sway how the others are read
        files = [(name, b"" if position in suspects else data) for position, (name, data) in enumerate(files)]
        group = read_as_one(files, settings, known_headers)
        conformed = ConformedGroup(loader, group) if group else None
    return conformed


def _read_files(loader: FileLoader, items: Sequence[LoadItem]) -> list[tuple[str, bytes]]:
    """Each file's name and bytes, without compression, and stage the originals. One to load alone has no bytes."""
    files = []
    originals = {}
    size = 0
    for item in items:
        file = item.source
        assert isinstance(file, SourceFile)
        content = None
        with suppress(OSError):
            data = file.take_bytes()
            if file.is_unchanged():
                originals[file.sha256] = data
                content = small_content(file.name, data, MAX_FILE_BYTES)
        files.append(content or (file.name, b""))
        size += len(files[-1][1])
        if size > MAX_GROUP_BYTES:
            break
    if loader.keeps_original(items[0]):
        loader.context.pending.originals.add_contents(originals)
    return files
