"""Parses XML without expanding entities or fetching anything, and turns an element into plain values."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from lxml import etree

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.shapes import MAX_DEPTH, TEXT_FIELD, TOO_DEEP
from dataset_platform.readers.text_file import ENCODING_FIX, open_text

Element = Any
_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}"
_NOT_DATA = {f"{_SCHEMA}{name}" for name in ("nil", "schemaLocation", "noNamespaceSchemaLocation")}
_ENTITIES = Finding("declares or uses entities of its own, which are never expanded", fix="Write their text in place.")


def parse_events(content: ByteSource, settings: Format) -> Iterator[tuple[bool, Element, int, int]]:
    """Whether an element starts or ends, the element, its depth from 1, and how many bytes have been read."""
    is_stated = "encoding" in settings.model_fields_set
    parser = etree.XMLPullParser(
        ("start", "end"),
        encoding="utf-8" if is_stated else None,
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    depth = size = 0
    try:
        with open_text(content, settings.encoding) if is_stated else content.open() as stream:
            while piece := stream.read(2**16):
                chunk = piece.encode() if isinstance(piece, str) else piece
                parser.feed(chunk if size else chunk.lstrip(b" \t\r\n"))
                size += len(chunk)
                if any("ENTITY" in entry.type_name for entry in parser.feed_error_log):  # else dropped in silence
                    raise Rejected(_ENTITIES)
                for event, element in parser.read_events():
                    if event == "end":
                        yield False, element, depth, size
                        depth -= 1
                        continue
                    depth += 1
                    if depth == 1 and (dtd := element.getroottree().docinfo.internalDTD) and dtd.entities():
                        raise Rejected(_ENTITIES)
                    if depth > MAX_DEPTH:
                        raise Rejected(TOO_DEEP)
                    yield True, element, depth, size
            if size:
                parser.close()
    except etree.XMLSyntaxError as error:
        raise Rejected(_explained(error)) from None


def _explained(error: Any) -> Finding:
    """The parser's own words may quote the file, so they are the finding's value."""
    words = str(error.msg).rsplit(", line ", 1)[0].strip()
    if "depth" in words:
        return TOO_DEEP
    if "amplification" in words or "loop" in words:
        return _ENTITIES
    if "too long" in words or "limit" in words:
        return Finding("has a value of more than 10,000,000 bytes, the limit", error.lineno, unit="line")
    if "encoding" in words.lower() or "UTF-8" in words:
        return Finding("is not in the encoding that it claims", error.lineno, fix=ENCODING_FIX, unit="line")
    return Finding("is why this is not well-formed XML", error.lineno, value=words, unit="line")


def discard(element: Element) -> None:
    """Free an element that has been dealt with, and those before it."""
    element.clear()
    while element.getprevious() is not None:
        del element.getparent()[0]


@lru_cache(maxsize=4096)
def split_tag(tag: str) -> tuple[str, str]:
    """The namespace and the local name."""
    namespace, _, name = tag.rpartition("}")
    return namespace[1:], name


def element_value(element: Element) -> Any:
    """Text, or a dict of attributes and children, in which a repeated child is a list."""
    attributes = element.attrib
    if not attributes and not len(element):
        return element.text
    if attributes.get(f"{_SCHEMA}nil") in ("true", "1") and not set(attributes) - _NOT_DATA:
        return None
    value: dict[str, Any] = {}
    own_text = element.text if element.text and element.text.strip() else None
    if len(element) and (own_text or any(child.tail and child.tail.strip() for child in element)):
        own_text = _inner_markup(element)  # text with markup in it, such as <b>
    else:
        namespace = split_tag(element.tag)[0]
        for child in element:
            space, name = split_tag(child.tag)
            name = f"{child.prefix}_{name}" if space != namespace and child.prefix else name
            if name not in value:
                value[name] = element_value(child)
            elif type(value[name]) is list:
                value[name].append(element_value(child))
            else:
                value[name] = [value[name], element_value(child)]
    if own_text is not None:
        value[TEXT_FIELD] = own_text
    named = _attributes(element, value) if attributes else {}
    return named | value if named or (value and own_text is None) else own_text


def _attributes(element: Element, children: dict[str, Any]) -> dict[str, str]:
    named = {}
    for key, text in element.attrib.items():
        if key not in _NOT_DATA:
            space, name = split_tag(key)
            if space:
                name = f"{next((p for p, uri in element.nsmap.items() if p and uri == space), 'xml')}_{name}"
            named[f"{name}_attribute" if name in children else name] = text
    return named


def _inner_markup(element: Element) -> str:
    markup: str = etree.tostring(element, encoding="unicode", with_tail=False)
    return markup[markup.index(">") + 1 : markup.rindex("<")]
