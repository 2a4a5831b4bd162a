"""Parses XML as a stream, without expanding entities or fetching anything, and turns an element into plain values."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import lru_cache
from typing import Any

from lxml import etree

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.shapes import MAX_DEPTH, TEXT_FIELD, TOO_DEEP
from dataset_platform.readers.text_file import ENCODING_FIX, open_text
from dataset_platform.schema.columns import FieldPath, XmlField
from dataset_platform.schema.names import unique_name

Element = Any
"""An element of lxml, which has no type annotations."""
_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
SCHEMA_ATTRIBUTES = {f"{_XSI}{name}" for name in ("nil", "schemaLocation", "noNamespaceSchemaLocation")}
_HAS_ENTITIES = Finding(
    "declares or uses entities of its own, which are never expanded", fix="Write their text in place."
)


class FieldNames:
    """Names the children and attributes of the elements at one path in a file's records.

    A name stands for one namespace and local name throughout the file, even if a prefix is bound again.
    """

    def __init__(self, path: FieldPath = (), qualified: list[XmlField] | None = None) -> None:
        self.qualified = [] if qualified is None else qualified
        """The fields so far, at every path, whose names do not say all about them."""
        self.by_tag: dict[str, tuple[str, FieldNames]] = {}
        """The name of each child, with the names inside it."""
        self._path = path
        self._inside: dict[str, FieldNames] = {}
        self._attributes: dict[str, str] = {}
        self._namespaces: dict[str, str] = {}
        """By name. Empty for a field that inherits its namespace."""

    def add_child(self, child: Element, wrapper: str = "") -> tuple[str, "FieldNames"]:
        """`wrapper` starts the name of a field that the records get from an element around them."""
        namespace, local_name = split_tag(child.tag)
        inherits = namespace in ("", split_tag(child.getparent().tag)[0])
        name = self._new_name(namespace, wrapper + local_name, child.prefix, inherits=inherits)
        if name not in self._inside:
            self._inside[name] = FieldNames((*self._path, name), self.qualified)
        self.by_tag[wrapper + child.tag] = (name, self._inside[name])
        return name, self._inside[name]

    def attribute(self, element: Element, key: str, wrapper: str = "") -> str:
        if wrapper + key not in self._attributes:
            namespace, local_name = split_tag(key)
            prefixes = (prefix for prefix, uri in element.nsmap.items() if prefix and uri == namespace)
            name = self._new_name(namespace, wrapper + local_name, next(prefixes, "xml"), inherits=not namespace)
            self._attributes[wrapper + key] = name
        return self._attributes[wrapper + key]

    def _new_name(self, namespace: str, local_name: str, prefix: str | None, *, inherits: bool) -> str:
        name = f"{prefix}_{local_name}" if prefix and not inherits else local_name
        own_namespace = "" if inherits else namespace
        if self._namespaces.get(name, own_namespace) != own_namespace:
            name = unique_name(name, self._namespaces)
        self._namespaces[name] = own_namespace
        if namespace or name != local_name:
            self.qualified.append(XmlField((*self._path, name), namespace, local_name, inherits))
        return name


class TagReader:
    """Walks a file's elements while lxml builds them. It yields each start and end, unless told to pass over some."""

    def __init__(self, source: ByteSource, settings: Format, root_name: str = "*") -> None:
        """With the root's local name, the parser need not report every element in order to hand out the root."""
        self.bytes_read = 0
        self._source = source
        self._settings = settings
        self._root_name = root_name
        self._skip_limit: tuple[int, Finding] | None = None
        self._is_at_end = False

    def skip_children(self, max_bytes: int, too_long: Finding) -> None:
        """Go from the start that was just yielded straight to that element's end, unless it is too far."""
        self._skip_limit = (self.bytes_read + max_bytes, too_long)

    def tags(self) -> Iterator[tuple[bool, Element, int]]:
        """For each start and end tag: whether it is a start, the element, and its depth from 1."""
        with closing(self._feed()) as feeds:
            element = next(filter(lambda root: root is not None, feeds), None)
            if element is not None and _declares_entities(element):
                raise Rejected(_HAS_ENTITIES)
            ancestors: list[Element] = []
            is_start = True
            while element is not None:
                if is_start:
                    if len(ancestors) >= MAX_DEPTH:
                        raise Rejected(TOO_DEEP)
                    self._skip_limit = None
                    yield True, element, len(ancestors) + 1
                    while not (self._has_child_to_visit(element) or self._is_complete(element, ancestors)):
                        next(feeds)
                    if self._has_child_to_visit(element):
                        ancestors.append(element)
                        element = element[0]
                        continue
                following = element.getnext()
                yield False, element, len(ancestors) + 1
                is_start = following is not None
                element = following if is_start or not ancestors else ancestors.pop()

    def _has_child_to_visit(self, element: Element) -> bool:
        return self._skip_limit is None and len(element) > 0

    def _is_complete(self, element: Element, ancestors: list[Element]) -> bool:
        """The parser has passed an element's end if anything follows it."""
        if self._is_at_end or element.getnext() is not None:
            return True
        return any(ancestor.getnext() is not None for ancestor in ancestors)

    def _feed(self) -> Generator[Element | None]:
        """Each step parses more of the file, and yields the root if it was in that part."""
        settings = self._settings
        overrides_encoding = "encoding" in settings.model_fields_set
        parser = etree.XMLPullParser(
            ("start",),
            tag=f"{{*}}{self._root_name}",
            encoding="utf-8" if overrides_encoding else None,
            resolve_entities=False,
            load_dtd=False,
            no_network=True,
            remove_comments=True,
            remove_pis=True,
        )
        try:
            with open_text(self._source, settings.encoding) if overrides_encoding else self._source.open() as stream:
                while chunk := stream.read(2**16):
                    if self._skip_limit and self.bytes_read > self._skip_limit[0]:
                        raise Rejected(self._skip_limit[1])
                    data = chunk.encode() if isinstance(chunk, str) else chunk
                    parser.feed(data if self.bytes_read else data.lstrip(b" \t\r\n"))
                    self.bytes_read += len(data)
                    if any("ENTITY" in entry.type_name for entry in parser.feed_error_log):  # lxml would drop it
                        raise Rejected(_HAS_ENTITIES)
                    yield next(iter([element for _, element in parser.read_events()]), None)
            root = parser.close() if self.bytes_read else None
        except etree.XMLSyntaxError as error:
            raise Rejected(_explain_syntax_error(error)) from None
        self._is_at_end = True
        yield root


def discard(element: Element) -> None:
    """Free the memory of an element that has been handled, and of its earlier siblings."""
    element.clear()
    while element.getprevious() is not None:
        del element.getparent()[0]


@lru_cache(maxsize=4096)
def split_tag(tag: str) -> tuple[str, str]:
    """The namespace and the local name."""
    namespace, _, name = tag.rpartition("}")
    return namespace[1:], name


def element_value(element: Element, names: FieldNames) -> Any:
    """The element's text or, if it has attributes or children, a dict of them. A repeated child becomes a list."""
    attributes = element.keys()
    if attributes and element.get(f"{_XSI}nil") in ("true", "1") and SCHEMA_ATTRIBUTES.issuperset(attributes):
        return None
    text = element.text
    if not attributes and not len(element):
        return text
    text = text if text and not text.isspace() else None
    children = list(element)
    if children and (text or "".join([child.tail or "" for child in children]).strip()):
        text = _inner_markup(element)  # mixed content: text with markup such as <b>
    fields = _child_values(children, names) if text is None else {TEXT_FIELD: text}
    attribute_values = _attribute_values(element, fields, names) if attributes else {}
    if attribute_values:
        return attribute_values | fields
    return fields if text is None and fields else text


def _child_values(children: list[Element], names: FieldNames) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for child in children:
        name, inner_names = names.by_tag.get(child.tag) or names.add_child(child)
        value = element_value(child, inner_names) if len(child) or child.keys() else child.text
        if name not in values:
            values[name] = value
        elif type(values[name]) is list:
            values[name].append(value)
        else:
            values[name] = [values[name], value]
    return values


def _attribute_values(element: Element, other_fields: dict[str, Any], names: FieldNames) -> dict[str, str]:
    values = {}
    for key, text in element.attrib.items():
        if key in SCHEMA_ATTRIBUTES:
            continue
        name = names.attribute(element, key)
        if name in other_fields:
            name = names.attribute(element, f"{key}_attribute")
        values[name] = text
    return values


def _inner_markup(element: Element) -> str:
    markup: str = etree.tostring(element, encoding="unicode", with_tail=False)
    return markup[markup.index(">") + 1 : markup.rindex("<")]


def _declares_entities(root: Element) -> bool:
    dtd = root.getroottree().docinfo.internalDTD
    return bool(dtd and dtd.entities())


def _explain_syntax_error(error: Any) -> Finding:
    """The parser's message may quote the file, so it goes into the finding's value, which can be withheld."""
    message = str(error.msg).rsplit(", line ", 1)[0].strip()
    if "depth" in message:
        return TOO_DEEP
    if "amplification" in message or "loop" in message:
        return _HAS_ENTITIES
    if "too long" in message or "limit" in message:
        return Finding("has a value of more than 10,000,000 bytes, the limit", error.lineno, unit="line")
    if "encoding" in message.lower() or "UTF-8" in message:
        return Finding("is not in the encoding that it claims", error.lineno, fix=ENCODING_FIX, unit="line")
    return Finding("is why this is not well-formed XML", error.lineno, value=message, unit="line")
