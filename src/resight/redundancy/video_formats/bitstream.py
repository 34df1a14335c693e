"""Find the side data in the packets of a video stream without decoding them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

SIDE_DATA, CAPTIONS, HDR_METADATA = "frame side data", "subtitles", "HDR metadata"

# The bitstreams of these codecs have no syntax for user data.
_PICTURE_ONLY_CODECS = [
    "vp8",
    "vp9",
    "theora",
    "h263",
    "flv1",
    "msmpeg4v2",
    "msmpeg4v3",
    "wmv1",
    "wmv2",
    "prores",
    "ffv1",
    "huffyuv",
    "ffvhuff",
    "utvideo",
    "qtrle",
    "rawvideo",
]
_START_CODE = b"\0\0\1"
# Slices, parameter sets, delimiters and filler.
_H264_PICTURE_TYPES = {*range(1, 6), *range(7, 14)}
_HEVC_PICTURE_TYPES = {*range(10), *range(16, 22), *range(32, 39)}
# Buffering period, picture timing, filler, recovery point, active parameter sets, picture hash.
_STRUCTURAL_SEI_TYPES = {0, 1, 3, 6, 129, 132}
_STATIC_HDR_SEI_TYPES = {137, 144, 147}
_UNREGISTERED_SEI_TYPE = 5
_AV1_PICTURE_TYPES = {1, 2, 3, 4, 6, 7}
_ENCODER_BANNER = re.compile(
    rb"(x264 - core \d+|x265 \(build \d+\)) [ -~]*\0?|(Lavc|XviD|DivX)\d[ -~]{0,60}\0?"
)
_MPEG_USER_DATA = re.compile(rb"\0\0\x01\xb2(.*?)(?=\0\0\x01|\Z)", re.DOTALL)
_SEI_NUMBER = re.compile(rb"\xff*.?", re.DOTALL)


class SideDataUnit(NamedTuple):
    name: str  # as shown to users
    payload: bytes  # with the unit's type
    is_static: bool = False  # it describes the stream, so its position does not matter


type UnitParser = Callable[[bytes], Iterator[SideDataUnit]]


def create_unit_parser(codec_name: str, extradata: bytes) -> UnitParser | None:
    """Return a function that yields the side data of a packet, or None for an unknown codec."""
    if codec_name in ("h264", "hevc"):
        offset = 4 if codec_name == "h264" else 21
        has_length_prefix = extradata.startswith(b"\1") and len(extradata) > offset
        length_size = (extradata[offset] & 3) + 1 if has_length_prefix else 0
        return partial(_parse_nal_packet, codec_name, length_size)
    if codec_name in ("mpeg1video", "mpeg2video", "mpeg4"):
        return _parse_mpeg_packet
    if codec_name in _PICTURE_ONLY_CODECS:
        return lambda _: iter(())
    return {"av1": _parse_av1_packet, "mjpeg": _parse_jpeg_packet}.get(codec_name)


def parse_extradata(codec_name: str, extradata: bytes) -> Iterator[SideDataUnit]:
    """Yield the side data in the codec configuration `extradata`."""
    if codec_name == "mpeg4":
        yield from _parse_mpeg_packet(extradata)
    elif codec_name == "hevc" and extradata.startswith(b"\1"):
        position = 23  # the arrays of NAL units in `hvcC`
        while position < len(extradata):
            unit_count = int.from_bytes(extradata[position + 1 : position + 3])
            position += 3
            while unit_count and position < len(extradata):
                end = position + 2 + int.from_bytes(extradata[position : position + 2])
                yield from _parse_nal_unit(codec_name, extradata[position + 2 : end])
                position, unit_count = end, unit_count - 1


def _parse_nal_packet(codec_name: str, length_size: int, packet: bytes) -> Iterator[SideDataUnit]:
    if not length_size:
        for unit in packet.split(_START_CODE):
            yield from _parse_nal_unit(codec_name, unit.rstrip(b"\0"))
        return
    position = 0
    while position < len(packet):
        start = position + length_size
        position = start + int.from_bytes(packet[position:start])
        yield from _parse_nal_unit(codec_name, packet[start:position])


def _parse_nal_unit(codec_name: str, unit: bytes) -> Iterator[SideDataUnit]:
    if not unit:
        return
    if codec_name == "h264":
        unit_type, header_size = unit[0] & 0x1F, 1
        is_sei, is_picture = unit_type == 6, unit_type in _H264_PICTURE_TYPES
    else:
        unit_type, header_size = unit[0] >> 1 & 0x3F, 2
        is_base_layer = not int.from_bytes(unit[:2]) & 0x01F8
        is_sei = unit_type in (39, 40)
        is_picture = is_base_layer and unit_type in _HEVC_PICTURE_TYPES
    if is_sei:
        yield from _parse_sei_messages(unit[header_size:].replace(b"\0\0\3", b"\0\0"))
    elif not is_picture:
        yield SideDataUnit("Dolby Vision" if unit_type == 62 else SIDE_DATA, unit)


def _parse_sei_messages(data: bytes) -> Iterator[SideDataUnit]:
    position = 0
    while position < len(data) - 1:  # the last byte holds the stop bit
        message_start = position
        message_type, position = _read_sei_number(data, position)
        size, start = _read_sei_number(data, position)
        position = start + size
        payload, message = data[start:position], data[message_start:position]
        if message_type in _STATIC_HDR_SEI_TYPES:
            yield SideDataUnit(HDR_METADATA, message, is_static=True)
        elif message_type == _UNREGISTERED_SEI_TYPE:
            if not _ENCODER_BANNER.fullmatch(payload, 16):  # after the UUID
                yield SideDataUnit(SIDE_DATA, message)
        elif message_type not in _STRUCTURAL_SEI_TYPES:
            yield SideDataUnit(CAPTIONS if payload[3:7] == b"GA94" else SIDE_DATA, message)


def _read_sei_number(data: bytes, start: int) -> tuple[int, int]:
    match = _SEI_NUMBER.match(data, start)
    assert match  # the pattern also matches an empty string
    return sum(match[0]), match.end()


def _parse_mpeg_packet(packet: bytes) -> Iterator[SideDataUnit]:
    for payload in _MPEG_USER_DATA.findall(packet):
        if not _ENCODER_BANNER.fullmatch(payload):
            yield SideDataUnit(CAPTIONS if payload.startswith(b"GA94") else SIDE_DATA, payload)


def _parse_av1_packet(packet: bytes) -> Iterator[SideDataUnit]:
    position = 0
    while position < len(packet):
        start, header = position, packet[position]
        position += 2 if header & 4 else 1
        if header & 2:
            size = 0
            for index, byte in enumerate(packet[position : position + 8]):  # LEB128
                size, position = size | (byte & 0x7F) << 7 * index, position + 1
                if byte < 0x80:
                    break
            position += size
        else:
            position = len(packet)
        if header >> 3 not in _AV1_PICTURE_TYPES:
            yield SideDataUnit(SIDE_DATA, packet[start:position])


def _parse_jpeg_packet(packet: bytes) -> Iterator[SideDataUnit]:
    """Yield the application segments and comments before the scan, and any trailer."""
    position = 2
    while position + 4 <= len(packet) and (marker := packet[position + 1]) != 0xDA:
        start = position
        position += 2 + int.from_bytes(packet[position + 2 : position + 4])
        payload = packet[start + 4 : position]
        is_structural = payload.startswith((b"JFIF\0", b"AVI1", b"CS=ITU601"))
        if marker >= 0xE0 and not is_structural and not _ENCODER_BANNER.fullmatch(payload):
            yield SideDataUnit(SIDE_DATA, packet[start:position])
    if trailer := packet[position:].partition(b"\xff\xd9")[2].strip(b"\0\xff"):
        yield SideDataUnit(SIDE_DATA, trailer)
