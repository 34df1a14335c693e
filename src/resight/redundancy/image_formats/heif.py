"""The boxes, items and item properties of a HEIF or AVIF file."""

import struct
from collections import defaultdict

from resight.redundancy.image_formats.bitstreams import (
    add_av1_configuration,
    add_av1_units,
    add_hevc_configuration,
    add_hevc_units,
)
from resight.redundancy.image_formats.boxes import add_unknown_box, iter_payloads
from resight.redundancy.image_formats.colour import add_code_points, add_icc_profile
from resight.redundancy.image_formats.common_fields import THUMBNAIL, add_resolution
from resight.redundancy.image_formats.parsing import (
    ByteReader,
    CoverageReader,
    add_unreferenced_bytes,
)
from resight.redundancy.image_formats.tiff import add_exif_tags
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.iso_boxes import iter_boxes
from resight.redundancy.metadata import EMBEDDED, MetadataSet

_FULL_BOX_HEADER_SIZE = 4  # a version and flags
_META_CHILDREN = {b"hdlr", b"dinf", b"pitm", b"iloc", b"iinf", b"iref", b"iprp", b"idat"}
_CODING_PROPERTIES = {b"ispe", b"pixi", b"irot", b"imir", b"clap"}
_BITSTREAM_PARSERS = {b"hvc1": add_hevc_units, b"av01": add_av1_units}
_CONFIGURATION_PARSERS = {b"hvcC": add_hevc_configuration, b"av1C": add_av1_configuration}
_ALPHA_URNS = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha\0", b"urn:mpeg:hevc:2015:auxid:1\0"
_DEFAULT_ITEM_NAMES = {b"", b"Color", b"Alpha", b"Image", b"Exif", b"XMP"}
_XMP_CONTENT_TYPE = b"application/rdf+xml"
# Encoders pad an image to a multiple of 8 pixels and to a minimum size, and crop it with `clap`.
_MAX_PADDING, _MIN_CODED_SIZE = 7, 64

type References = defaultdict[tuple[bytes, int], set[int]]


def add_heif_boxes(data: bytes, metadata: MetadataSet) -> None:
    """Add every box and item of `data` that does not code the primary image or its alpha plane."""
    file_reader, seen_types = CoverageReader(data), set()
    for box in iter_boxes(data):
        file_reader.read(box.start, box.payload_start - box.start)
        if box.type == b"mdat":
            continue
        payload = bytes(file_reader.read(box.payload_start, box.end - box.payload_start))
        if box.type == b"meta" and box.type not in seen_types:
            if not _add_meta_box(payload, file_reader, metadata):
                metadata.add_digest(EMBEDDED, data)
        elif box.type != b"ftyp" or box.type in seen_types:
            add_unknown_box(box.type, payload, metadata)
        seen_types.add(box.type)
    if b"meta" not in seen_types:
        raise ValueError("the file has no meta box")
    for gap in file_reader.iter_gaps():
        add_unreferenced_bytes(gap, metadata)


def _add_meta_box(data: bytes, file_reader: CoverageReader, metadata: MetadataSet) -> bool:
    """Add the items and their properties. Return whether the decoder shows all the image data."""
    children: dict[bytes, bytes] = {}
    for box_type, payload in iter_payloads(data, _FULL_BOX_HEADER_SIZE):
        if box_type in _META_CHILDREN and box_type not in children:
            children[box_type] = payload
        else:
            add_unknown_box(box_type, payload, metadata)
    inline_reader = CoverageReader(children.get(b"idat", b""))
    contents = _read_item_contents(children[b"iloc"], (file_reader, inline_reader))
    for gap in inline_reader.iter_gaps():
        add_unreferenced_bytes(gap, metadata)
    sources, targets = _read_references(children.get(b"iref", b"\0"), metadata)
    primary_id = int.from_bytes(children[b"pitm"][_FULL_BOX_HEADER_SIZE:])
    # The first auxiliary image is the alpha plane, unless `_add_properties` finds another kind.
    decoded_ids = {primary_id, *sorted(sources[b"auxl", primary_id])[:1]}
    decoded_ids |= {tile_id for item_id in decoded_ids for tile_id in targets[b"dimg", item_id]}
    entries_start = 8 if children[b"iinf"][0] else 6
    for box_type, payload in iter_payloads(children[b"iinf"], entries_start):
        item_id, item_type, name, content_type = _parse_item_entry(box_type, payload)
        if name not in _DEFAULT_ITEM_NAMES:
            metadata.add("item names", name)
        if item_id in decoded_ids and item_type == b"grid":
            del contents[item_id]
        elif item_id in decoded_ids and item_type in _BITSTREAM_PARSERS:
            _BITSTREAM_PARSERS[item_type](contents.pop(item_id), metadata)
        elif item_id in sources[b"thmb", primary_id]:
            metadata.add_digest(THUMBNAIL, contents.pop(item_id))
        elif item_type == b"Exif":
            content = contents.pop(item_id)
            header_end = 4 + int.from_bytes(content[:4])
            add_unreferenced_bytes(content[4:header_end].removeprefix(b"Exif"), metadata)
            add_exif_tags(content[header_end:], metadata)
        elif (item_type, content_type) == (b"mime", _XMP_CONTENT_TYPE):
            add_xmp_properties(contents.pop(item_id), metadata)
    return _add_properties(children[b"iprp"], metadata) and not contents


def _parse_item_entry(box_type: bytes, payload: bytes) -> tuple[int, bytes, bytes, bytes]:
    """Return the ID, the type, the name and the MIME type in an `infe` box."""
    if box_type != b"infe":
        raise ValueError(f"expected an infe box, got {box_type!r}")
    layout = struct.Struct({2: ">4xH2x4s", 3: ">4xI2x4s"}[payload[0]])
    item_id, item_type = layout.unpack_from(payload)
    name, _, content_type = payload[layout.size :].partition(b"\0")
    return item_id, item_type, name, content_type.rstrip(b"\0")


def _read_item_contents(payload: bytes, readers: tuple[CoverageReader, ...]) -> dict[int, bytes]:
    """Return the bytes of each item of an `iloc` box. `readers` is by construction method."""
    table, version = ByteReader(payload, _FULL_BOX_HEADER_SIZE), payload[0]
    offset_size, length_size = divmod(table.read_integer(1), 16)
    base_offset_size, index_size = divmod(table.read_integer(1), 16)
    id_size, contents = 4 if version == 2 else 2, {}
    for _ in range(table.read_integer(id_size)):
        item_id = table.read_integer(id_size)
        reader = readers[table.read_integer(2) if version else 0]
        table.skip(2)
        base_offset, extents = table.read_integer(base_offset_size), []
        for _ in range(table.read_integer(2)):
            table.skip(index_size if version else 0)
            offset = base_offset + table.read_integer(offset_size)
            extents.append(reader.read(offset, table.read_integer(length_size)))
        contents[item_id] = b"".join(extents)
    return contents


def _read_references(payload: bytes, metadata: MetadataSet) -> tuple[References, References]:
    """Return the source IDs by type and target, and the target IDs by type and source."""
    sources: References = defaultdict(set)
    targets: References = defaultdict(set)
    id_size = 4 if payload[0] else 2
    for reference_type, entry in iter_payloads(payload, _FULL_BOX_HEADER_SIZE):
        if reference_type not in (b"dimg", b"auxl", b"thmb", b"cdsc", b"prem"):
            add_unknown_box(reference_type, entry, metadata)
            continue
        reader = ByteReader(entry)
        source_id = reader.read_integer(id_size)
        for _ in range(reader.read_integer(2)):
            target_id = reader.read_integer(id_size)
            sources[reference_type, target_id].add(source_id)
            targets[reference_type, source_id].add(target_id)
    return sources, targets


def _add_properties(data: bytes, metadata: MetadataSet) -> bool:
    """Add the properties in an `iprp` box. Return False for a crop or a depth or gain map."""
    properties: list[tuple[bytes, bytes]] = []
    associations: list[list[int]] = []
    for box_type, payload in iter_payloads(data):
        if box_type == b"ipco":
            properties += iter_payloads(payload)
        elif box_type == b"ipma":
            associations += _read_associations(payload)
        else:
            add_unknown_box(box_type, payload, metadata)
    is_fully_shown = all(
        _crops_only_padding(dict(properties[index] for index in indices))
        for indices in associations
    )
    for box_type, payload in properties:
        if box_type == b"colr" and payload.startswith(b"nclx"):
            primaries, transfer = struct.unpack(">4xHH3x", payload)
            add_code_points(primaries, transfer, metadata)
        elif box_type == b"colr":
            add_icc_profile(payload[4:], metadata)
        elif box_type == b"pasp":
            pixel_width, pixel_height = struct.unpack(">II", payload)
            add_resolution(pixel_height, pixel_width, None, metadata)
        elif box_type == b"auxC":
            is_fully_shown &= payload.startswith(_ALPHA_URNS, _FULL_BOX_HEADER_SIZE)
        elif box_type in _CONFIGURATION_PARSERS:
            _CONFIGURATION_PARSERS[box_type](payload, metadata)
        elif box_type not in _CODING_PROPERTIES:
            add_unknown_box(box_type, payload, metadata)
    return is_fully_shown


def _read_associations(payload: bytes) -> list[list[int]]:
    """Return the zero-based property indices of each item of an `ipma` box."""
    reader = ByteReader(payload)
    version, flags = reader.read_integer(1), reader.read_integer(3)
    index_size, index_mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
    associations = []
    for _ in range(reader.read_integer(4)):
        reader.skip(4 if version else 2)
        count = reader.read_integer(1)
        numbers = [reader.read_integer(index_size) & index_mask for _ in range(count)]
        associations.append([number - 1 for number in numbers if number])
    return associations


def _crops_only_padding(item_properties: dict[bytes, bytes]) -> bool:
    if b"clap" not in item_properties:
        return True
    coded_size = struct.unpack(">4xII", item_properties[b"ispe"])
    fractions = struct.iter_unpack(">II", item_properties[b"clap"][:16])
    return all(
        coded <= max(numerator / max(denominator, 1) + _MAX_PADDING, _MIN_CODED_SIZE)
        for coded, (numerator, denominator) in zip(coded_size, fractions, strict=True)
    )
