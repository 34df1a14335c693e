"""Add the script tags of an FLV file, and any bytes outside its tags, to a `MetadataSet`."""

from resight.redundancy.metadata import MetadataSet
from resight.redundancy.opaque_data import add_opaque_data, add_padding
from resight.redundancy.video_formats.tags import DemuxerCoverage, add_tag
from resight.runtime.worker_process import send_heartbeat

_FILE_HEADER_SIZE, _TAG_HEADER_SIZE, _TAG_FOOTER_SIZE = 13, 11, 4
_AUDIO, _VIDEO, _SCRIPT = 8, 9, 18
_METADATA_PREFIX, _METADATA_SUFFIX = b"\2\0\x0aonMetaData\x08", b"\0\0\x09"
_NUMBER, _BOOLEAN, _STRING = b"\0", b"\1", b"\2"  # AMF0 types
_DERIVED_KEYS = [
    "duration",
    "filesize",
    "width",
    "height",
    "framerate",
    "videocodecid",
    "videodatarate",
    "stereo",
    "audiocodecid",
    "audiodatarate",
    "audiosamplerate",
    "audiosamplesize",
]


def add_flv_metadata(metadata: MetadataSet, data: memoryview, _: DemuxerCoverage) -> None:
    """Add everything in the file `data` except its audio and video tags."""
    position = _FILE_HEADER_SIZE
    while position + _TAG_HEADER_SIZE <= len(data):
        send_heartbeat()
        tag_type, start = data[position], position + _TAG_HEADER_SIZE
        end = start + int.from_bytes(data[position + 1 : position + 4])
        if int.from_bytes(data[end : end + _TAG_FOOTER_SIZE]) != end - position:
            break
        payload, position = data[start:end], end + _TAG_FOOTER_SIZE
        is_parsed = tag_type == _SCRIPT and _parse_properties(metadata, bytes(payload))
        if tag_type not in (_AUDIO, _VIDEO) and not is_parsed:
            add_opaque_data(metadata, tag_type, payload)
    add_padding(metadata, data[position:])


def _parse_properties(metadata: MetadataSet, payload: bytes) -> bool:
    """Add the strings of `onMetaData`, and return whether its other properties are all derived."""
    if not payload.startswith(_METADATA_PREFIX):
        return False
    position = len(_METADATA_PREFIX) + 4
    while position < len(payload) - len(_METADATA_SUFFIX):
        key, position = _read_string(payload, position)
        value_type, position = payload[position : position + 1], position + 1
        if value_type == _STRING:
            value, position = _read_string(payload, position)
            add_tag(metadata, key, value)
        elif value_type in (_NUMBER, _BOOLEAN) and key in _DERIVED_KEYS:
            position += 8 if value_type == _NUMBER else 1
        else:
            return False
    return payload[position:] == _METADATA_SUFFIX


def _read_string(payload: bytes, start: int) -> tuple[str, int]:
    end = start + 2 + int.from_bytes(payload[start : start + 2])
    return payload[start + 2 : end].decode(errors="surrogateescape"), end
