"""Finds the records of an XML document, which may stand inside wrapper elements and beside a header element."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NoReturn

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.parsed_file import KnownHeaders
from dataset_platform.readers.xml.elements import SCHEMA_ATTRIBUTES, Element, split_tag
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.text import quoted

ElementPath = tuple[str, ...]
"""Local names, from the outermost element inwards."""

_METADATA_NAME = re.compile(
    r"(^|_)(head|header|hdr|meta|metadata|info|footer|trailer|summary|count|status|version|generated|created|paging"
    r"|pagination|schema|kopf|kopfdaten|entete|cabecera|cabecalho|intestazione|testata)$"
)
_CONTAINER_NAME = re.compile(
    r"(^|_)(body|channel|content|data|daten|dataset|export|entries|items|list|liste|payload|records|response|results?"
    r"|rows|table|batch|feed|file|catalog)$"
)
_MAY_BE_DATA_NAME = re.compile(r"(info|status)$", re.IGNORECASE)
"""Those of the metadata names that records and their lists have too, as in `customerInfo`."""
_FEED_PATHS = (("rss", "channel", "item"), ("RDF", "item"), ("feed", "entry"))
"""The records of RSS 2, RSS 1 and Atom."""
_FEED_METADATA_NAME = re.compile(
    "author|category|channel|cloud|contributor|copyright|description|docs|generator|icon|id|image|language|lastBuildDate"
    "|link|logo|managingEditor|pubDate|rating|rights|skipDays|skipHours|subtitle|text[Ii]nput|title|ttl|updated|webMaster"
)
_ID_NAMES = ("id", "no", "nr", "num", "number", "nummer", "numero", "ref", "reference")


@dataclass
class PathSample:
    """Elements of a file, by their paths. The root comes first."""

    counts: Counter[ElementPath] = field(default_factory=Counter)
    children: dict[ElementPath, list[ElementPath]] = field(default_factory=lambda: defaultdict(list))
    attributes: dict[ElementPath, set[str]] = field(default_factory=lambda: defaultdict(set))
    with_text: set[ElementPath] = field(default_factory=set)

    @property
    def root(self) -> ElementPath:
        return next(iter(self.counts))

    def add(self, path: ElementPath, element: Element) -> None:
        if path not in self.counts:
            self.children[path[:-1]].append(path)
        self.counts[path] += 1
        if element.attrib:
            self.attributes[path].update(element.attrib)

    def field_names(self, path: ElementPath) -> set[str]:
        """The local names of the element's children and attributes."""
        return {child[-1] for child in self.children[path]} | {split_tag(key)[1] for key in self.attributes[path]}

    def is_structured(self, path: ElementPath) -> bool:
        return bool(self.children[path] or self.attributes[path])

    def is_empty(self, path: ElementPath) -> bool:
        return not self.children[path] and path not in self.with_text

    def repeats(self, path: ElementPath) -> bool:
        return self.counts[path] > max(1, self.counts[path[:-1]])

    def holds_list(self, path: ElementPath) -> bool:
        """Whether the element, or one inside it, looks like a record: it repeats, or is an `order` in `orders`."""
        is_item = self.is_structured(path) and (self.repeats(path) or _is_item_of_parent(path))
        return is_item or any(map(self.holds_list, self.children[path]))

    def suggested_paths(self) -> list[str]:
        """The elements that may be records: first those that repeat, then those nearest to the root."""
        paths = [path for path in self.counts if self.is_structured(path) and len(path) > 1]
        paths.sort(key=lambda path: (not self.repeats(path), len(path)))
        return ["/".join(path) for path in paths[:6]]

    def advice(self) -> str:
        paths = " or ".join(self.suggested_paths() or self.root)
        return f"Set source.format.path, such as {paths}, or /{self.root[0]} for one row per file."


def find_record_path(sample: PathSample, known_headers: KnownHeaders) -> ElementPath:
    """Go down from the root, through the wrappers, to the records. A last step of `*` stands for an empty list."""
    if feed_path := _feed_path(sample, known_headers):
        return feed_path
    if known_path := _known_record_path(sample, known_headers):
        return known_path
    path = sample.root
    is_later_load = not known_headers.is_first_load
    has_only_header = is_later_load and not _content(sample, path)
    if not sample.children[path] or (has_only_header and not _most_known_headers(sample, path, known_headers)):
        return (*path, "*")
    while not _is_record(sample, path, known_headers):
        if not sample.children[path]:
            return (*path, "*")
        path = _child_with_records(sample, path, known_headers)
    return path


def is_shared_value(path: ElementPath, record_path: ElementPath) -> bool:
    """Whether a wrapper's attribute or other child is data about its records, and not about the document."""
    is_metadata = _is_metadata(path) and not _MAY_BE_DATA_NAME.search(path[-1])
    return not is_metadata and not _describes_feed(path, record_path)


def skipped_elements(
    outside: PathSample, record_path: ElementPath, sample: PathSample, loaded: Collection[ElementPath]
) -> list[str]:
    """The names of what stands beside the records, and is not `loaded`. Rejects the file if it may be records too.

    `outside` has the whole file's elements that are not in a record, since the sample may end before them.
    """
    record_fields = sample.field_names(record_path)
    skipped = []
    for depth in range(1, len(record_path)):
        wrapper = record_path[:depth]
        beside = [(*wrapper, split_tag(key)[1]) for key in sorted(outside.attributes[wrapper] - SCHEMA_ATTRIBUTES)]
        for path in outside.children[wrapper]:
            if path == record_path[: depth + 1] or (outside.is_empty(path) and not outside.attributes[path]):
                continue
            fields = outside.field_names(path)
            is_like_record = 2 * len(fields & record_fields) > len(fields)
            may_be_records = is_like_record or outside.holds_list(path) or (outside.repeats(path) and not record_fields)
            is_list = outside.is_structured(path) and outside.repeats(path)
            if _MAY_BE_DATA_NAME.search(path[-1]):
                is_list = outside.holds_list(path)
            if (is_list or (may_be_records and not _is_metadata(path))) and not _describes_feed(path, record_path):
                reason = f"has {quoted(path[-1])} beside {quoted(record_path[-1])}, and both may be records"
                raise Rejected(Finding(reason, fix=sample.advice()))
            beside.append(path)
        names = [path[-1] for path in beside if path not in loaded]
        if names and outside.counts[wrapper] > 1:  # they may be all that tells the groups of records apart
            _reject_unclear(sample)
        skipped += names
    return skipped


def _feed_path(sample: PathSample, known_headers: KnownHeaders) -> ElementPath | None:
    """Where a feed has its items, even if it has none. None also if the dataset keeps a feed's items in one row."""
    for path in _FEED_PATHS:
        children = sample.children[path[:-1]]
        others = [child for child in children if child != path and not _describes_feed(child, path)]
        is_feed = any(child[-1] in ("title", "channel") for child in children)
        if is_feed and not any(map(sample.holds_list, others)) and not known_headers.count(path[-1:]):
            return path
    return None


def _describes_feed(path: ElementPath, record_path: ElementPath) -> bool:
    return record_path in _FEED_PATHS and bool(_FEED_METADATA_NAME.fullmatch(path[-1]))


def _known_record_path(sample: PathSample, known_headers: KnownHeaders) -> ElementPath | None:
    """The path of the earlier files' records, if this file has records there or its list of them is empty.

    A wrapper may have the same fields as its records, as a feed and its items both have a title.
    """
    path = known_headers.xml_path
    wrapper = path[:-1]
    if wrapper not in sample.counts:
        return None
    if path in sample.counts:
        has_moved_inside = not known_headers.count(sample.field_names(path)) and sample.holds_list(path)
        return None if has_moved_inside else path
    if any(map(sample.holds_list, sample.children[wrapper])):
        return None
    if 2 * known_headers.count(sample.field_names(wrapper)) > len(sample.children[wrapper]):
        reason = f"has no {quoted(path[-1])}, so it is empty, or {quoted(wrapper[-1])} itself is now the record"
        raise Rejected(Finding(reason, fix="If it is empty, remove the file. Otherwise set source.format.path."))
    return None if _content(sample, wrapper) else (*wrapper, "*")


def _is_record(sample: PathSample, path: ElementPath, known_headers: KnownHeaders) -> bool:
    """Whether the element is a record rather than a wrapper."""
    if sample.repeats(path):
        return True
    children = sample.children[path]
    if not children:
        return not _is_empty_list(sample, path)
    known_here = known_headers.count(sample.field_names(path))
    known_inside = max(_most_known_headers(sample, child, known_headers) for child in children)
    if 2 * known_here > len(children) and known_here >= known_inside:
        return True
    if _is_item_of_parent(path):
        return True
    if known_inside > known_here and not known_headers.is_first_load:
        return False
    content = _content(sample, path)
    if len(content) == 1 and _is_empty_list(sample, content[0]):
        has_only_values_beside = len(children) > 1 and not any(sample.children[child] for child in children)
        return has_only_values_beside and not _is_container(path)
    if len(path) == 1:
        is_list_of_values = len(children) == 1 and sample.repeats(children[0])
        return not is_list_of_values and not any(map(sample.is_structured, children))
    if _has_own_id(sample, path) or not any(map(sample.is_structured, content)):
        return True
    if len(children) == 1:
        return False
    if any(_is_item_of_parent(child) and sample.is_structured(child) for child in content):
        return False
    is_wrapper = _is_container(path) or (len(content) == 1 and len(path) > 2)  # the root's child may be a lone order
    return not (is_wrapper and any(map(sample.holds_list, content)))


def _child_with_records(sample: PathSample, wrapper: ElementPath, known_headers: KnownHeaders) -> ElementPath:
    """The wrapper's one child that is the records, or has them inside."""
    children = sample.children[wrapper]
    if len(children) == 1:
        return children[0]
    content = _content(sample, wrapper)
    if _has_own_id(sample, wrapper):  # one order with its lines, or the lines of one order
        _reject_unclear(sample)
    candidates = [child for child in content if sample.holds_list(child)]
    if not candidates:  # there is one record, or none
        known = {child: _most_known_headers(sample, child, known_headers) for child in content}
        candidates = [child for child, count in known.items() if count and count == max(known.values())]
    if not candidates:
        candidates = [child for child in content if _wraps_one_element(sample, child)]
    if not candidates and (len(content) == 1 or not known_headers.is_first_load):
        candidates = [child for child in content if _is_empty_list(sample, child)]
    if not candidates and len(content) == 1 and sample.is_structured(content[0]):
        candidates = content
    if len(candidates) != 1:
        _reject_unclear(sample)
    return candidates[0]


def _wraps_one_element(sample: PathSample, path: ElementPath) -> bool:
    children = sample.children[path]
    return len(children) == 1 and sample.is_structured(children[0])


def _content(sample: PathSample, path: ElementPath) -> list[ElementPath]:
    """The element's children without its header, trailer and the like."""
    return [child for child in sample.children[path] if sample.repeats(child) or not _is_metadata(child)]


def _most_known_headers(sample: PathSample, path: ElementPath, known_headers: KnownHeaders) -> int:
    """The most of the dataset's headers that the element, or any one inside it, has as fields."""
    inside = (_most_known_headers(sample, child, known_headers) for child in sample.children[path])
    return max([known_headers.count(sample.field_names(path)), *inside])


def _is_item_of_parent(path: ElementPath) -> bool:
    """As in `orders/order`, `companies/company`, `ArrayOfOrder/Order` and `rows/row`."""
    if len(path) < 2:
        return False
    parent = loose_name(path[-2])
    name = loose_name(path[-1])
    forms = (f"{name}s", f"{name}es", f"{name[:-1]}ies", f"{name}n", f"{name}en", f"{name}list", f"{name}liste")
    return parent.endswith((*forms, f"of{name}")) or (parent, name) == ("people", "person")


def _has_own_id(sample: PathSample, path: ElementPath) -> bool:
    """Whether it has a field such as `id` or, in an `order`, `orderId`. An export's id does not count."""
    if len(path) == 1 and _is_container(path):
        return False
    own_name = loose_name(path[-1])
    return any(loose_name(name).removeprefix(own_name) in _ID_NAMES for name in sample.field_names(path))


def _is_empty_list(sample: PathSample, path: ElementPath) -> bool:
    """Whether it is an empty element with a name such as `orders`, and at most attributes such as `count`."""
    is_plural = path[-1].lower().endswith("s") or _is_container(path)
    has_values = not all(_is_metadata((attribute,)) for attribute in sample.field_names(path))
    return is_plural and sample.is_empty(path) and not has_values and not sample.repeats(path)


def _is_container(path: ElementPath) -> bool:
    return bool(_CONTAINER_NAME.search(column_name(path[-1])))


def _is_metadata(path: ElementPath) -> bool:
    return bool(_METADATA_NAME.search(column_name(path[-1])))


def _reject_unclear(sample: PathSample) -> NoReturn:
    raise Rejected(Finding("does not show which of its elements are the records", fix=sample.advice()))
