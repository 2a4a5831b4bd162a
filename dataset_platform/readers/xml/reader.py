"""Reads XML, streamed. Each element at the record path is a row."""

from collections.abc import Iterator, Sequence

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, ParsedFile
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.readers.text_file import MAX_RECORD_LENGTH
from dataset_platform.readers.xml.elements import FieldNames, TagReader, discard, element_value, split_tag
from dataset_platform.readers.xml.record_paths import ElementPath, PathSample, find_record_path, skipped_elements
from dataset_platform.readers.xml.shared_values import SharedValues
from dataset_platform.text import quoted, short_list

CHUNK_BYTES = 2 * 2**20
SAMPLE_BYTES = 2**20
_SKIPPED_FIX = "To add one to each row, declare a column PARENT_NAME. For other records, set source.format.path."


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    sample = _sample_paths(source, settings)
    if not sample.counts:
        return EMPTY_FILE
    record_path = _parse_path(settings.path) if settings.path else find_record_path(sample, known_headers)
    dialect = {"path": "/".join(record_path), "suggested paths": sample.suggested_paths()}
    names = FieldNames()
    notes: list[Finding] = []

    def records() -> Iterator[RecordChunk]:
        outside = PathSample()
        shared = SharedValues(record_path, known_headers, names)
        yield from _records(source, settings, record_path, sample, names, outside, shared)
        if not settings.path and (skipped := skipped_elements(outside, record_path, sample, shared.loaded)):
            reason = f"has {short_list([quoted(name) for name in skipped])} beside its records, which was skipped"
            notes[:] = [Finding(reason, fix=_SKIPPED_FIX)]

    xml_path = () if settings.path else record_path
    return read_records(records, "xml", dialect=dialect, notes=notes, xml_fields=names.qualified, xml_path=xml_path)


def _records(
    source: ByteSource,
    settings: Format,
    record_path: ElementPath,
    sample: PathSample,
    names: FieldNames,
    outside: PathSample,
    shared: SharedValues,
) -> Iterator[RecordChunk]:
    """Without a path in the settings, the elements that are not in a record are added to `outside` and `shared`."""
    from_root = not settings.path or (settings.path.startswith("/") and not settings.path.startswith("//"))
    has_records = bool(settings.path) or record_path[-1] != "*" or not sample.children[record_path[:-1]]
    chunk = RecordChunk()
    chunk_start = 0
    current_path: list[str] = []
    record_count = 0
    record_depth = 0  # 0 outside a record
    shared_depth = 0  # 0 outside a shared value
    shared_start = 0
    too_long = Finding(f"has a record of more than {MAX_RECORD_LENGTH:,} bytes", fix=sample.advice())
    reader = TagReader(source, settings, root_name=next(iter(sample.counts))[0])
    for is_start, element, depth in reader.tags():
        bytes_read = reader.bytes_read
        if is_start:
            current_path[depth - 1 :] = [split_tag(element.tag)[1]]
            if has_records and _matches(current_path, record_path, from_root=from_root):
                record_depth = depth
                reader.skip_children(MAX_RECORD_LENGTH, too_long)
            elif not settings.path:
                path = tuple(current_path)
                outside.add(path, element)
                if path == record_path[:depth] and depth < len(record_path):
                    shared.open_wrapper(path, element)
                elif has_records and shared.takes(path):
                    shared_depth = depth
                    shared_start = bytes_read
                elif shared_depth and bytes_read - shared_start > MAX_RECORD_LENGTH:
                    raise Rejected(Finding("has more than one list of records", fix=sample.advice()))
        else:
            if record_depth:
                record_depth = 0
                record_count += 1
                value = element_value(element, names)
                if isinstance(value, dict) or (value and not value.isspace()):
                    chunk.lines.append(record_count)
                    chunk.values.append(value if isinstance(value, dict) else {current_path[-1]: value})
                    shared.add_record(chunk.values[-1])
            elif not settings.path and element.text and element.text.strip():
                outside.with_text.add(tuple(current_path[:depth]))
            if depth == shared_depth:
                shared_depth = 0
                shared.add_element(tuple(current_path[:depth]), element)
            if shared_depth:
                continue
            discard(element)
            if bytes_read - chunk_start > CHUNK_BYTES and chunk.lines:
                shared.release_records()
                yield chunk
                chunk = RecordChunk()
                chunk_start = bytes_read
    if settings.path and not record_count and not _is_empty_list(sample, record_path, from_root=from_root):
        raise Rejected(Finding("has no element at source.format.path", fix=sample.advice()))
    yield chunk


def _is_empty_list(sample: PathSample, record_path: ElementPath, *, from_root: bool) -> bool:
    """Whether a file without records has only its root, or an empty element where their parent should be."""
    empty_paths = [path for path in sample.counts if sample.is_empty(path) and not sample.attributes[path]]
    return len(sample.counts) == 1 or any(_matches(path, record_path[:-1], from_root=from_root) for path in empty_paths)


def _parse_path(path: str) -> ElementPath:
    """Namespace prefixes are dropped."""
    if path.startswith("$") or not path.strip("/."):
        raise Rejected(Finding("is XML, so source.format.path must be an element path such as orders/order"))
    return tuple(step.rpartition(":")[2] for step in path.split("/") if step not in ("", "."))


def _matches(path: Sequence[str], pattern: ElementPath, *, from_root: bool) -> bool:
    if not pattern or len(path) < len(pattern) or (from_root and len(path) > len(pattern)):
        return False
    if tuple(path) == pattern:
        return True
    return all(step in ("*", name) for step, name in zip(pattern, path[-len(pattern) :], strict=True))


def _sample_paths(source: ByteSource, settings: Format) -> PathSample:
    sample = PathSample()
    current_path: list[str] = []
    reader = TagReader(source, settings)
    for is_start, element, depth in reader.tags():
        if reader.bytes_read > SAMPLE_BYTES and sample.counts:
            break
        if is_start:
            current_path[depth - 1 :] = [split_tag(element.tag)[1]]
            sample.add(tuple(current_path), element)
        elif element.text and element.text.strip():
            sample.with_text.add(tuple(current_path[:depth]))
    return sample
