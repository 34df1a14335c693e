"""The box handling that HEIF, AVIF and JPEG 2000 files share."""

from collections.abc import Iterator

from resight.redundancy.image_formats.parsing import add_unreferenced_bytes
from resight.redundancy.iso_boxes import MALFORMED, iter_boxes
from resight.redundancy.metadata import MetadataSet


def iter_payloads(data: bytes, start: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each box in `data[start:]`."""
    for box in iter_boxes(data, start):
        yield box.type, data[box.payload_start : box.end]


def add_unknown_box(box_type: bytes, payload: bytes, metadata: MetadataSet) -> None:
    """Add the digest of `payload`, unless it is padding in a box that is meant for padding."""
    if box_type in (MALFORMED, b"free", b"skip", b"mpvd"):  # `mpvd` holds a motion photo's video
        add_unreferenced_bytes(payload, metadata)
    else:
        metadata.add_labelled_digest("container boxes", box_type.decode("latin-1"), payload)
