"""Add the RIFF chunks of an AVI file that FFmpeg does not report to a `MetadataSet`."""

import re
import struct

from resight.redundancy.metadata import MetadataSet
from resight.redundancy.opaque_data import add_opaque_data, add_padding
from resight.redundancy.video_formats.tags import DemuxerCoverage
from resight.runtime.worker_process import send_heartbeat

_LIST_TYPES = b"AVI ", b"AVIX", b"hdrl", b"strl", b"odml", b"movi", b"rec ", b"INFO"
_STRUCTURAL_ID = re.compile(rb"avih|strh|strf|vprp|dmlh|indx|idx1|ix\d\d")
_PACKET_ID = re.compile(rb"(\d\d)(d[bc]|wb|pc)")
_TEXT_ID = re.compile(rb"I...|strn", re.DOTALL)
# FFmpeg reserves space for OpenDML headers in `JUNK` chunks that start with these bytes.
_OPENDML_PLACEHOLDER = re.compile(rb"(\x04\0{7}\d\d(dc|wb)|odmldmlh\xf8)?")


def add_avi_metadata(metadata: MetadataSet, data: memoryview, coverage: DemuxerCoverage) -> None:
    """Add each chunk of the file `data` that is neither structural nor in `coverage`."""
    position = 0
    while position + 8 <= len(data):
        send_heartbeat()
        chunk_id, size = struct.unpack_from("<4sI", data, position)
        payload = data[position + 8 : position + 8 + size]
        if chunk_id in (b"RIFF", b"LIST") and payload[:4] in _LIST_TYPES:
            position += 12
        elif size == len(payload) and any(chunk_id):
            _add_chunk(metadata, chunk_id, payload, coverage)
            position += 8 + size + size % 2
        else:
            break
    add_padding(metadata, data[position:])


def _add_chunk(
    metadata: MetadataSet, chunk_id: bytes, payload: memoryview, coverage: DemuxerCoverage
) -> None:
    packet = _PACKET_ID.fullmatch(chunk_id)
    if (packet and int(packet[1]) < len(coverage.stream_ids)) or _STRUCTURAL_ID.match(chunk_id):
        return
    if chunk_id == b"JUNK":
        placeholder = _OPENDML_PLACEHOLDER.match(payload)
        add_padding(metadata, payload[placeholder.end() if placeholder else 0 :])
    elif not (_TEXT_ID.match(chunk_id) and coverage.consume_tag_value(bytes(payload))):
        add_opaque_data(metadata, chunk_id, payload)
