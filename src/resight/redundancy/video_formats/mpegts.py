"""Add the tables and the unreported packets of an MPEG transport stream to a `MetadataSet`."""

import hashlib
import re

from resight.redundancy.metadata import MetadataSet
from resight.redundancy.opaque_data import add_opaque_data, add_padding
from resight.redundancy.video_formats.tags import DemuxerCoverage, add_tag
from resight.runtime.worker_process import send_heartbeat

_PACKET_SIZE, _SYNC_BYTE = 188, 0x47
_PAT_PID, _SDT_PID, _NULL_PID = 0, 0x11, 0x1FFF
_HAS_ADAPTATION_FIELD, _HAS_PRIVATE_DATA = 0x20, 0x02
# Registration, AC-3, E-AC-3, extension, Blu-ray copy control, and the language, which is a tag.
_STRUCTURAL_DESCRIPTORS = {0x05, 0x6A, 0x7A, 0x7F, 0x88, 0x0A}
_DEFAULT_SERVICE = re.compile(rb".{16}\x48.\x01\x06FFmpeg.(.*)", re.DOTALL)


def add_mpegts_metadata(metadata: MetadataSet, data: memoryview, coverage: DemuxerCoverage) -> None:
    """Add the packets of the file `data` that belong to no stream in `coverage`."""
    prefix_size = 0 if data[0] == _SYNC_BYTE else 4  # M2TS packets start with an arrival time
    stream_pids, table_pids = {*coverage.stream_ids, _NULL_PID}, {_PAT_PID, _SDT_PID}
    unreported, tables, position = hashlib.sha256(), set(), 0
    while (end := position + prefix_size + _PACKET_SIZE) <= len(data):
        send_heartbeat()
        packet = data[end - _PACKET_SIZE : end]
        if packet[0] != _SYNC_BYTE:
            break
        pid, position = (packet[1] & 0x1F) << 8 | packet[2], end
        has_adaptation_field = packet[3] & _HAS_ADAPTATION_FIELD and packet[4]
        if pid in table_pids:
            if (table := (pid, bytes(packet[4:]))) not in tables:
                tables.add(table)
                table_pids.update(_add_table(metadata, *table))
        elif pid not in stream_pids or (has_adaptation_field and packet[5] & _HAS_PRIVATE_DATA):
            unreported.update(packet)
    if unreported.digest() != hashlib.sha256().digest():
        metadata.add("other tracks", unreported.digest())
    add_padding(metadata, data[position:])


def _add_table(metadata: MetadataSet, pid: int, payload: bytes) -> list[int]:
    """Add the table in one packet's `payload`, and return the program map PIDs that it lists."""
    end = 4 + _read_length(payload, 2)
    section = payload[1 : end - 4]  # without the pointer field and the CRC
    if payload[0] == 0 and end <= len(payload) and not payload[end:].strip(b"\xff"):
        if pid == _PAT_PID:
            offsets = range(10, len(section), 4)
            return [int.from_bytes(section[index : index + 2]) & _NULL_PID for index in offsets]
        if pid == _SDT_PID and (service := _DEFAULT_SERVICE.fullmatch(section)):
            if service[1] != b"Service01":  # FFmpeg stores the title as the service name
                add_tag(metadata, "title", service[1].decode(errors="surrogateescape"))
            return []
        if section.startswith(b"\2"):
            _add_program_descriptors(metadata, section)
            return []
    add_opaque_data(metadata, pid, payload)
    return []


def _add_program_descriptors(metadata: MetadataSet, section: bytes) -> None:
    length_offset = 10  # of the program's descriptors, then of each stream's
    while length_offset < len(section):
        position = length_offset + 2
        end = min(len(section), position + _read_length(section, length_offset))
        while position < end:
            size = 2 + int.from_bytes(section[position + 1 : position + 2])
            if section[position] not in _STRUCTURAL_DESCRIPTORS:
                add_opaque_data(metadata, "descriptor", section[position : position + size])
            position += size
        length_offset = end + 3


def _read_length(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 2]) & 0x0FFF
