"""XML, streamed: each element at a path is a record."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parsed_file import EMPTY_FILE, ParsedFile
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.readers.text_file import MAX_RECORD_LENGTH
from dataset_platform.readers.xml.elements import discard, element_value, parse_events, split_tag

CHUNK_BYTES = 2 * 2**20
SAMPLE_BYTES = 2**20
Steps = tuple[str, ...]


@dataclass
class _PathSample:
    """The elements at the start of a file, by their paths."""

    counts: Counter[Steps] = field(default_factory=Counter)
    structured: set[Steps] = field(default_factory=set)
    """Those with children or attributes."""
    with_text: set[Steps] = field(default_factory=set)

    def children(self, path: Steps) -> list[Steps]:
        return [steps for steps in self.counts if steps[:-1] == path]

    def suggestions(self) -> list[str]:
        paths = [steps for steps in self.counts if steps in self.structured and len(steps) > 1]
        paths.sort(key=lambda steps: (self.counts[steps] <= self.counts[steps[:-1]], len(steps)))
        return ["/".join(steps) for steps in paths[:6]]

    def advice(self) -> str:
        return f"State source.format.path, such as {' or '.join(self.suggestions() or next(iter(self.counts)))}."


def read(content: ByteSource, settings: Format) -> ParsedFile:
    survey = _survey(content, settings)
    if not survey.counts:
        return EMPTY_FILE
    steps = _steps(settings.path) if settings.path else _default_path(survey)
    from_root = not settings.path or (settings.path.startswith("/") and not settings.path.startswith("//"))

    def source() -> Iterator[RecordChunk]:
        records, trail = RecordChunk(), list[str]()
        inside = count = started = flushed = 0
        for starts, element, depth, size in parse_events(content, settings):
            if inside and depth > inside:
                if size - started > MAX_RECORD_LENGTH:
                    raise Rejected(
                        Finding(f"has a record of more than {MAX_RECORD_LENGTH:,} bytes", fix=survey.advice())
                    )
            elif starts:
                trail[depth - 1 :] = [split_tag(element.tag)[1]]
                if _matches(trail, steps, from_root):
                    inside, started = depth, size
                elif not settings.path and depth == len(steps):  # the start of the file promised otherwise
                    raise Rejected(Finding(f"has {trail[-1]} beside {steps[-1]} elements", fix=survey.advice()))
            else:
                if inside:
                    value, inside, count = element_value(element), 0, count + 1
                    if isinstance(value, dict) or (value and not value.isspace()):
                        records.lines.append(count)
                        records.values.append(value if isinstance(value, dict) else {trail[-1]: value})
                discard(element)
                if size - flushed > CHUNK_BYTES and records.lines:
                    yield records
                    records, flushed = RecordChunk(), size
        empty = survey.counts.keys() - survey.structured - survey.with_text
        if not count and len(survey.counts) > 1 and not any(_matches(path, steps[:-1], from_root) for path in empty):
            raise Rejected(Finding("has no element at source.format.path", fix=survey.advice()))
        yield records

    dialect = {"path": "/".join(steps), "suggested paths": survey.suggestions()}
    return read_records(source, "xml", "record", dialect, [])


def _steps(path: str) -> Steps:
    """Namespaces and their prefixes do not count."""
    if path.startswith("$") or not path.strip("/."):
        raise Rejected(Finding("is XML, so source.format.path must be an element path such as orders/order"))
    return tuple(step.rpartition(":")[2] for step in path.split("/") if step not in ("", "."))


def _matches(trail: list[str] | Steps, steps: Steps, from_root: bool) -> bool:
    if len(trail) < len(steps) or (from_root and len(trail) > len(steps)) or not steps:
        return False
    return tuple(trail) == steps or all(
        step in ("*", name) for step, name in zip(steps, trail[-len(steps) :], strict=True)
    )


def _default_path(survey: _PathSample) -> Steps:
    """The root's children, if they are all alike; or the root, if it holds nothing but values."""
    root = next(iter(survey.counts))
    children = survey.children(root)
    if not children:
        return (*root, "*")
    if len(children) == 1 and (children[0] in survey.structured or survey.counts[children[0]] > 1):
        below = survey.children(children[0])
        is_wrapper = survey.counts[children[0]] == 1 and len(below) == 1 and below[0] in survey.structured
        if not is_wrapper:
            return children[0]
    elif not survey.structured & set(children):
        return root
    raise Rejected(Finding("does not show which of its elements are the records", fix=survey.advice()))


def _survey(content: ByteSource, settings: Format) -> _PathSample:
    survey, trail = _PathSample(), list[str]()
    for starts, element, depth, size in parse_events(content, settings):
        if size > SAMPLE_BYTES and survey.counts:
            break
        if starts:
            trail[depth - 1 :] = [split_tag(element.tag)[1]]
            survey.counts[tuple(trail)] += 1
            survey.structured.add(tuple(trail[:-1]))
            if element.attrib:
                survey.structured.add(tuple(trail))
        elif element.text and element.text.strip():
            survey.with_text.add(tuple(trail[:depth]))
    return survey
