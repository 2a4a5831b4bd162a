"""Parses XML as a stream, without expanding entities or fetching anything, and turns an element into plain values."""

from collections.abc import Iterator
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


def parse_events(source: ByteSource, settings: Format) -> Iterator[tuple[bool, Element, int, int]]:
    """For each start and end tag: whether it is a start, the element, its depth from 1, and the bytes read so far."""
    overrides_encoding = "encoding" in settings.model_fields_set
    parser = etree.XMLPullParser(
        ("start", "end"),
        encoding="utf-8" if overrides_encoding else None,
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    depth = 0
    bytes_read = 0
    try:
        with open_text(source, settings.encoding) if overrides_encoding else source.open() as stream:
            while chunk := stream.read(2**16):
                data = chunk.encode() if isinstance(chunk, str) else chunk
                parser.feed(data if bytes_read else data.lstrip(b" \t\r\n"))
                bytes_read += len(data)
                if any("ENTITY" in entry.type_name for entry in parser.feed_error_log):  # lxml would drop it silently
                    raise Rejected(_HAS_ENTITIES)
                for event, element in parser.read_events():
                    if event == "end":
                        yield False, element, depth, bytes_read
                        depth -= 1
                        continue
                    depth += 1
                    if depth == 1 and _declares_entities(element):
                        raise Rejected(_HAS_ENTITIES)
                    if depth > MAX_DEPTH:
                        raise Rejected(TOO_DEEP)
                    yield True, element, depth, bytes_read
            if bytes_read:
                parser.close()
    except etree.XMLSyntaxError as error:
        raise Rejected(_explain_syntax_error(error)) from None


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
    attributes = element.attrib
    if not attributes and not len(element):
        return element.text
    if attributes.get(f"{_XSI}nil") in ("true", "1") and set(attributes) <= SCHEMA_ATTRIBUTES:
        return None
    text = element.text if element.text and element.text.strip() else None
    if len(element) and (text or any(child.tail and child.tail.strip() for child in element)):
        text = _inner_markup(element)  # mixed content: text with markup such as <b>
    fields = _child_values(element, names) if text is None else {TEXT_FIELD: text}
    attribute_values = _attribute_values(element, fields, names) if attributes else {}
    if attribute_values:
        return attribute_values | fields
    return fields if text is None and fields else text


def _child_values(element: Element, names: FieldNames) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for child in element:
        name, inner_names = names.by_tag.get(child.tag) or names.add_child(child)
        value = element_value(child, inner_names)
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
