"""Photoshop image resources and IPTC datasets."""

from resight.redundancy.image_formats.parsing import (
    ByteReader,
    add_unreferenced_bytes,
    digest_if_malformed,
)
from resight.redundancy.metadata import DATE, WORDS, MetadataSet

_IPTC_RESOURCE, _IPTC_CHECKSUM_RESOURCE = 0x0404, 0x0425
_IPTC_MARKER = b"\x1c"
_IPTC_VERSIONS = {(1, 0), (2, 0)}
_IPTC_NAMES = {
    **{(2, number): DATE for number in (55, 60, 62, 63)},
    **{(2, number): WORDS for number in (5, 25, 80, 105, 116, 120)},
}


def add_photoshop_resources(data: bytes, metadata: MetadataSet) -> None:
    """Add every resource in `data`, a sequence of `8BIM` blocks."""
    with digest_if_malformed("Photoshop resources", data, metadata):
        reader = ByteReader(data)
        while data.startswith(b"8BIM", reader.offset):
            reader.skip(4)
            resource_id, name_length = reader.read_integer(2), reader.read_integer(1)
            name = reader.read(name_length | 1)[:name_length]
            payload = reader.read(reader.read_integer(4))
            if len(payload) % 2 and not reader.is_at_end:
                reader.skip(1)
            if resource_id == _IPTC_RESOURCE:
                add_iptc_datasets(payload, metadata)
            elif resource_id != _IPTC_CHECKSUM_RESOURCE:
                label = f"0x{resource_id:04X}"
                metadata.add_labelled_digest("Photoshop resources", label, name + b"\0" + payload)
        add_unreferenced_bytes(reader.read_remainder(), metadata)


def add_iptc_datasets(data: bytes, metadata: MetadataSet) -> None:
    """Add every dataset in `data`, an IPTC IIM stream, by its numbers and its value."""
    with digest_if_malformed("IPTC", data, metadata):
        reader = ByteReader(data)
        while data.startswith(_IPTC_MARKER, reader.offset):
            _, record, number = reader.read(3)
            size = reader.read_integer(2)
            if size & 0x8000:
                size = reader.read_integer(size & 0x7FFF)
            key, value = (record, number), reader.read(size)
            if key in _IPTC_NAMES:
                metadata.add(_IPTC_NAMES[key], ("IPTC", key, value))
            elif key not in _IPTC_VERSIONS:
                metadata.add_labelled("IPTC fields", f"{record}:{number}", value)
        add_unreferenced_bytes(reader.read_remainder(), metadata)
