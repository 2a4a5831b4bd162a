"""Reads XML, streamed. Each element at the record path is a row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, ParsedFile
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.readers.text_file import MAX_RECORD_LENGTH
from dataset_platform.readers.xml.elements import discard, element_value, parse_events, split_tag

CHUNK_BYTES = 2 * 2**20
SAMPLE_BYTES = 2**20

_ElementPath = tuple[str, ...]
"""Local names, from the outermost element inwards."""


@dataclass
class _PathSample:
    """The elements at the start of a file, by their paths. The root comes first."""

    counts: Counter[_ElementPath] = field(default_factory=Counter)
    structured: set[_ElementPath] = field(default_factory=set)
    """The paths of elements with children or attributes."""
    with_text: set[_ElementPath] = field(default_factory=set)

    def children(self, parent: _ElementPath) -> list[_ElementPath]:
        return [path for path in self.counts if path[:-1] == parent]

    def suggested_paths(self) -> list[str]:
        """The elements that may be records: first those that repeat, then those nearest to the root."""
        paths = [path for path in self.counts if path in self.structured and len(path) > 1]
        paths.sort(key=lambda path: (self.counts[path] <= self.counts[path[:-1]], len(path)))
        return ["/".join(path) for path in paths[:6]]

    def advice(self) -> str:
        root = next(iter(self.counts))
        return f"Set source.format.path, such as {' or '.join(self.suggested_paths() or root)}."


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    sample = _sample_paths(source, settings)
    if not sample.counts:
        return EMPTY_FILE
    record_path = _parse_path(settings.path) if settings.path else _default_path(sample)
    dialect = {"path": "/".join(record_path), "suggested paths": sample.suggested_paths()}
    return read_records(lambda: _records(source, settings, record_path, sample), "xml", dialect=dialect)


def _records(
    source: ByteSource, settings: Format, record_path: _ElementPath, sample: _PathSample
) -> Iterator[RecordChunk]:
    from_root = not settings.path or (settings.path.startswith("/") and not settings.path.startswith("//"))
    chunk = RecordChunk()
    chunk_start = 0
    current_path: list[str] = []
    record_count = 0
    record_depth = 0  # 0 outside a record
    record_start = 0
    for is_start, element, depth, bytes_read in parse_events(source, settings):
        if record_depth and depth > record_depth:
            if bytes_read - record_start > MAX_RECORD_LENGTH:
                raise Rejected(Finding(f"has a record of more than {MAX_RECORD_LENGTH:,} bytes", fix=sample.advice()))
        elif is_start:
            current_path[depth - 1 :] = [split_tag(element.tag)[1]]
            if _matches(current_path, record_path, from_root=from_root):
                record_depth = depth
                record_start = bytes_read
            elif not settings.path and depth == len(record_path):  # the sample showed only one kind of element here
                reason = f"has {current_path[-1]} beside {record_path[-1]} elements"
                raise Rejected(Finding(reason, fix=sample.advice()))
        else:
            if record_depth:
                record_depth = 0
                record_count += 1
                value = element_value(element)
                if isinstance(value, dict) or (value and not value.isspace()):
                    chunk.lines.append(record_count)
                    chunk.values.append(value if isinstance(value, dict) else {current_path[-1]: value})
            discard(element)
            if bytes_read - chunk_start > CHUNK_BYTES and chunk.lines:
                yield chunk
                chunk = RecordChunk()
                chunk_start = bytes_read
    if not record_count and not _is_empty_list(sample, record_path, from_root=from_root):
        raise Rejected(Finding("has no element at source.format.path", fix=sample.advice()))
    yield chunk


def _is_empty_list(sample: _PathSample, record_path: _ElementPath, *, from_root: bool) -> bool:
    """Whether a file without records has only its root, or an empty element where their parent should be."""
    empty_paths = sample.counts.keys() - sample.structured - sample.with_text
    return len(sample.counts) == 1 or any(_matches(path, record_path[:-1], from_root=from_root) for path in empty_paths)


def _parse_path(path: str) -> _ElementPath:
    """Namespace prefixes are dropped."""
    if path.startswith("$") or not path.strip("/."):
        raise Rejected(Finding("is XML, so source.format.path must be an element path such as orders/order"))
    return tuple(step.rpartition(":")[2] for step in path.split("/") if step not in ("", "."))


def _matches(path: Sequence[str], pattern: _ElementPath, *, from_root: bool) -> bool:
    if not pattern or len(path) < len(pattern) or (from_root and len(path) > len(pattern)):
        return False
    if tuple(path) == pattern:
        return True
    return all(step in ("*", name) for step, name in zip(pattern, path[-len(pattern) :], strict=True))


def _default_path(sample: _PathSample) -> _ElementPath:
    """The root's children if all have one name, or the root itself if it holds nothing but values."""
    root = next(iter(sample.counts))
    children = sample.children(root)
    if not children:
        return (*root, "*")
    child = children[0]
    if len(children) == 1 and (child in sample.structured or sample.counts[child] > 1):
        grandchildren = sample.children(child)
        is_wrapper = sample.counts[child] == 1 and len(grandchildren) == 1 and grandchildren[0] in sample.structured
        if not is_wrapper:
            return child
    elif sample.structured.isdisjoint(children):
        return root
    raise Rejected(Finding("does not show which of its elements are the records", fix=sample.advice()))


def _sample_paths(source: ByteSource, settings: Format) -> _PathSample:
    sample = _PathSample()
    current_path: list[str] = []
    for is_start, element, depth, bytes_read in parse_events(source, settings):
        if bytes_read > SAMPLE_BYTES and sample.counts:
            break
        if is_start:
            current_path[depth - 1 :] = [split_tag(element.tag)[1]]
            sample.counts[tuple(current_path)] += 1
            sample.structured.add(tuple(current_path[:-1]))
            if element.attrib:
                sample.structured.add(tuple(current_path))
        elif element.text and element.text.strip():
            sample.with_text.add(tuple(current_path[:depth]))
    return sample
