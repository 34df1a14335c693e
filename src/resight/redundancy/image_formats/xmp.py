"""XMP properties by qualified path and value, independent of their RDF serialisation."""

import hashlib
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from resight.redundancy.image_formats.parsing import digest_if_malformed
from resight.redundancy.metadata import DATE, PLACE, WORDS, MetadataSet

MAX_DEPTH = 64
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_XMP = "{http://ns.adobe.com/xap/1.0/}"
_EXIF = "{http://ns.adobe.com/exif/1.0/}"
_TIFF = "{http://ns.adobe.com/tiff/1.0/}"
_DUBLIN_CORE = "{http://purl.org/dc/elements/1.1/}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_WRAPPERS = {"xmpmeta", "xapmeta", "RDF", "Description"}
_ANY_VALUE = re.compile(r".*")
_HARMLESS_VALUES = {
    "{adobe:ns:meta/}xmptk": re.compile(r"(Image::ExifTool|(Adobe )?XMP (Core|toolkit)) \d.*"),
    _RDF + "about": re.compile(""),
    _XMP + "CreatorTool": _ANY_VALUE,
    _TIFF + "Orientation": re.compile("1"),
    _TIFF + "ImageWidth": _ANY_VALUE,
    _TIFF + "ImageLength": _ANY_VALUE,
    _EXIF + "PixelXDimension": _ANY_VALUE,
    _EXIF + "PixelYDimension": _ANY_VALUE,
}
_NAMES_BY_PREFIX = {
    (_XMP + "CreateDate", _EXIF + "DateTime"): DATE,
    (_EXIF + "GPS",): PLACE,
    (_XMP + "Rating", _XMP + "Label"): WORDS,
    tuple(_DUBLIN_CORE + name for name in ("title", "description", "subject", "creator")): WORDS,
}
# The XML parser drops comments and processing instructions. Entities and very long namespace
# names would make its output superlinear in the size of the packet.
_UNSUPPORTED_SYNTAX = re.compile(
    r"""<!|<\?(?!xpacket\s|xml\s)|xmlns(:[^\s=]{1,256}+)?\s*+=\s*+("[^"]{256}|'[^']{256})"""
    r"|xmlns:[^\s=]{256}"
)


def add_xmp_properties(packet: bytes, metadata: MetadataSet) -> None:
    """Add every property of the UTF-8 XMP `packet`."""
    with digest_if_malformed("XMP", packet, metadata):
        text = packet.decode().strip("\0 \t\r\n")
        if not text:
            return
        if syntax := _UNSUPPORTED_SYNTAX.search(text):
            raise ValueError(f"unsupported XML syntax at offset {syntax.start()}")
        try:
            root = ElementTree.fromstring(text)
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        for name, path, value in _iter_values(root, "", b"", 0):
            _add_value(name, path, value, metadata)


def _add_value(name: str, path: bytes, value: str, metadata: MetadataSet) -> None:
    is_top_level = path == _extend_path(b"", name)
    if is_top_level and name in _HARMLESS_VALUES and _HARMLESS_VALUES[name].fullmatch(value):
        return
    for prefixes, display_name in _NAMES_BY_PREFIX.items():
        if name.startswith(prefixes):
            metadata.add(display_name, (path, value))
            return
    metadata.add_labelled("XMP properties", _get_local_name(name), (path, value))


def _iter_values(
    element: ElementTree.Element, property_name: str, path: bytes, depth: int
) -> Iterator[tuple[str, bytes, str]]:
    """Yield the top-level property name, the path digest and the text of each value."""
    if depth > MAX_DEPTH:
        raise ValueError(f"elements are nested more than {MAX_DEPTH} deep")
    is_wrapper = element.tag == _RDF + "Description" or (
        not property_name and _get_local_name(element.tag) in _WRAPPERS
    )
    if not is_wrapper:
        property_name, path = property_name or element.tag, _extend_path(path, element.tag)
    attributes = dict(element.attrib)
    attributes.pop(_RDF + "parseType", None)
    if language := attributes.pop(_LANGUAGE, None):
        path = _extend_path(path, language)
    for name, value in attributes.items():
        yield property_name or name, _extend_path(path, name), value.strip()
    text = "".join([element.text or "", *(child.tail or "" for child in element)]).strip()
    if text or not (is_wrapper or attributes or len(element)):
        yield property_name or element.tag, path, text
    for index, child in enumerate(element):
        # The index keeps the order of a sequence, and the fields of each structure together.
        is_structure = len(child) > 0 or bool(child.attrib.keys() - {_LANGUAGE})
        is_indexed = child.tag == _RDF + "li" and (element.tag == _RDF + "Seq" or is_structure)
        child_path = _extend_path(path, str(index)) if is_indexed else path
        yield from _iter_values(child, property_name, child_path, depth + 1)


def _extend_path(path: bytes, component: str) -> bytes:
    return hashlib.sha256(path + component.encode()).digest()


def _get_local_name(qualified_name: str) -> str:
    return qualified_name.rpartition("}")[2]
