"""Add every box of an MP4 or QuickTime file to a `MetadataSet`, except the structural ones."""

import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count

from resight.redundancy.iso_boxes import Box, iter_boxes
from resight.redundancy.metadata import EMBEDDED, PLACE, WORDS, MetadataSet
from resight.redundancy.opaque_data import add_opaque_data, add_padding
from resight.redundancy.video_formats.tags import (
    DemuxerCoverage,
    add_chapter_starts,
    add_creation_time,
    add_tag,
    is_encoder_name,
)
from resight.runtime.worker_process import send_heartbeat

_ROOT, _SAMPLE_ENTRY = b"", b"sample entry"
# By parent type: the children that are traversed. The schema has no cycle, which bounds the depth.
_CONTAINER_TYPES = {
    _ROOT: b"moov moof mfra meta".split(),
    b"moov": b"trak mvex udta meta".split(),
    b"trak": b"mdia edts tref tapt udta meta".split(),
    b"mdia": [b"minf"],
    b"minf": b"stbl dinf".split(),
    b"dinf": [b"dref"],
    b"stbl": [b"stsd"],
    b"moof": [b"traf"],
    b"udta": [b"meta"],
    b"meta": [b"ilst"],
}
# By parent type: the children that locate, time or configure the samples.
_STRUCTURAL_TYPES = {
    _ROOT: b"ftyp styp sidx ssix pdin".split(),
    b"moov": [b"iods"],
    b"mvex": b"mehd trex trep".split(),
    b"tref": b"chap tmcd".split(),
    b"tapt": b"clef prof enof".split(),
    b"mdia": [b"hdlr"],
    b"minf": b"vmhd nmhd sthd gmhd hdlr".split(),
    b"stbl": b"stts ctts cslg stss stps sdtp stsc stsz stz2 stco co64 sgpd sbgp".split(),
    b"moof": [b"mfhd"],
    b"traf": b"tfhd tfdt trun sdtp sgpd sbgp".split(),
    b"mfra": b"tfra mfro".split(),
    b"meta": b"hdlr keys".split(),
    _SAMPLE_ENTRY: b"""avcC hvcC vvcC av1C vpcC esds d263 glbl btrt pasp fiel colr mdcv clli
        wave chan chnl pcmC srat dOps dfLa dac3 dec3 damr alac""".split(),
}
_PADDING_TYPES = b"free", b"skip", b"wide"
# Bytes before the first child box.
_CHILD_OFFSETS = {b"dref": 8, b"stsd": 8}
_VIDEO_ENTRY_SIZE = 78
_AUDIO_ENTRY_SIZES = {0: 28, 1: 44, 2: 64}  # by QuickTime version
_OTHER_ENTRY_SIZES = {b"tmcd": 26, b"text": 72}  # timecodes; chapters with their style

# FFmpeg's keys, so that a tag equals the same tag in another container.
_TAG_KEYS = {
    "©nam": "title", "©ART": "artist", "©aut": "artist", "aART": "album_artist", "©alb": "album",
    "©wrt": "composer", "©day": "date", "©too": "encoder", "©swr": "encoder", "©cmt": "comment",
    "©des": "comment", "©gen": "genre", "cprt": "copyright", "©cpy": "copyright",
    "©grp": "grouping", "©lyr": "lyrics", "desc": "description", "ldes": "synopsis",
    "tvsh": "show", "tven": "episode_id", "tvnn": "network", "keyw": "keywords",
    "©key": "keywords", "©mak": "make", "©mod": "model", "©xyz": "location",
}  # fmt: skip
_3GPP_TEXT_TYPES = b"titl auth perf gnre dscp albm cprt yrrc kywd rtng clsf".split()
_DEFAULT_LANGUAGES = 0, 0x15C7, 0x55C4, 0x7FFF  # English and undetermined, as Mac and ISO codes
_UTF8_DATA_HEADER = b"\0\0\0\1\0\0\0\0"  # the type and locale of a `data` box
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_PLACEHOLDER_MDAT = b"\0\0\0\x08wide\0\0\0\0mdat"  # Apple's muxer leaves it inside `mdat`
_EPOCH = datetime(1904, 1, 1, tzinfo=UTC)
_MAX_TIMESTAMP = 2**37  # seconds; keeps a date below the year 9999
_UNIT = 0x10000  # 1.0 in 16.16 fixed point
# Rate, volume, matrix, and the preview, poster and selection times of `mvhd`.
_DEFAULT_PLAYBACK = struct.pack(">IH10x9I24x", _UNIT, 256, _UNIT, 0, 0, 0, _UNIT, 0, 0, 0, 1 << 30)


def add_mp4_metadata(metadata: MetadataSet, data: memoryview, coverage: DemuxerCoverage) -> None:
    """Add the boxes of the file `data`, and the parts of `mdat` that no sample refers to."""
    parser = _BoxParser(metadata, data)
    parser.add_children((_ROOT,), 0, len(data))
    for start, end in _find_gaps(parser.media_ranges, sorted(coverage.sample_ranges)):
        if data[start:end] != _PLACEHOLDER_MDAT:
            add_padding(metadata, data[start:end])


def _find_gaps(
    ranges: list[tuple[int, int]], used_ranges: list[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Yield the parts of `ranges` outside `used_ranges`. Both are sorted (start, end) pairs."""
    index = 0
    for position, end in ranges:
        while index < len(used_ranges) and used_ranges[index][0] < end:
            used_start, used_end = used_ranges[index]
            if used_start > position:
                yield position, used_start
            position, index = max(position, used_end), index + 1
        if position < end:
            yield position, end


class _BoxParser:
    def __init__(self, metadata: MetadataSet, data: memoryview) -> None:
        self._metadata, self._data = metadata, data
        self._handler_type = b""
        self._item_keys: dict[bytes, str] = {}
        self._track_indices, self._track_index = count(), 0
        self.media_ranges: list[tuple[int, int]] = []

    def add_children(self, path: tuple[bytes, ...], start: int, end: int) -> None:
        """Add the boxes between two offsets. `path` lists the types of their ancestors."""
        parent = path[-1]
        for box in iter_boxes(self._data, start, end):
            send_heartbeat()
            payload = self._get_payload(box)
            self._update_context(parent, box.type, payload)
            if box.type in _CONTAINER_TYPES.get(parent, ()):
                offset = _CHILD_OFFSETS.get(box.type, 0)
                if box.type == b"meta" and bytes(payload[:4]) == bytes(4):
                    offset = 4  # ISO has a version field here, and QuickTime has none
                self.add_children((*path, box.type), box.payload_start + offset, box.end)
            elif (parent, box.type) == (_ROOT, b"mdat"):
                self.media_ranges.append((box.payload_start, box.end))
            elif box.type in _PADDING_TYPES:
                if not is_encoder_name(bytes(payload[:128]).rstrip(b"\0 ").decode("latin-1")):
                    add_padding(self._metadata, payload)
            elif not box.type.strip(b"\0"):  # a terminator, or bytes that are no box
                add_padding(self._metadata, payload)
            elif parent == b"stsd":
                self._add_sample_entry(path, box)
            elif parent == b"ilst":
                self._add_item(path, box)
            elif box.type not in _STRUCTURAL_TYPES.get(parent, ()):
                self._add_leaf(path, box.type, payload)

    def _get_payload(self, box: Box) -> memoryview:
        return self._data[box.payload_start : box.end]

    def _get_scope(self, path: tuple[bytes, ...]) -> int | None:
        return self._track_index if b"trak" in path else None

    def _update_context(self, parent: bytes, box_type: bytes, payload: memoryview) -> None:
        match parent, box_type:
            case b"moov", b"trak":
                self._track_index = next(self._track_indices)
            case b"mdia", b"hdlr":
                self._handler_type = bytes(payload[8:12])
            case _, b"meta":
                self._item_keys = {}
            case b"meta", b"keys":
                self._item_keys = {
                    number.to_bytes(4): str(payload[key.payload_start : key.end], "latin-1")
                    for number, key in enumerate(iter_boxes(payload, 8), 1)
                }

    def _add_sample_entry(self, path: tuple[bytes, ...], box: Box) -> None:
        payload = self._get_payload(box)
        if self._handler_type == b"vide":
            header_size: int | None = _VIDEO_ENTRY_SIZE
        elif self._handler_type == b"soun":
            header_size = _AUDIO_ENTRY_SIZES.get(int.from_bytes(payload[8:10]))
        else:
            header_size = _OTHER_ENTRY_SIZES.get(box.type)
        is_first_entry = bytes(self._data[box.start - 12 : box.start - 8]) == b"stsd"
        if header_size is None or not is_first_entry:
            add_opaque_data(self._metadata, (*path, box.type), payload)
        else:
            self.add_children((*path, _SAMPLE_ENTRY), box.payload_start + header_size, box.end)

    def _add_item(self, path: tuple[bytes, ...], item: Box) -> None:
        """Add a child of `ilst`, whose type is a four-character code or an index into `keys`."""
        code = item.type.decode("latin-1")
        key = self._item_keys.get(item.type) or _TAG_KEYS.get(code, code)
        children = list(iter_boxes(self._data, item.payload_start, item.end))
        payload = self._get_payload(children[0]) if children else memoryview(b"")
        is_single_value = [child.type for child in children] == [b"data"]
        if is_single_value and bytes(payload[:8]) == _UTF8_DATA_HEADER:
            text = str(payload[8:], "utf-8", "surrogateescape")
            add_tag(self._metadata, key, text, self._get_scope(path))
        else:
            identifier = self._get_scope(path), key
            add_opaque_data(
                self._metadata, identifier, self._get_payload(item), f"tag {key[:60]!r}"
            )

    def _add_leaf(self, path: tuple[bytes, ...], box_type: bytes, payload: memoryview) -> None:
        scope = self._get_scope(path)
        if box_type == b"XMP_" or (box_type == b"uuid" and bytes(payload[:16]) == _XMP_UUID):
            packet = payload[16:] if box_type == b"uuid" else payload
            add_opaque_data(self._metadata, scope, packet, "XMP metadata")
        elif not self._parse_leaf(path[-1], box_type, payload, scope):
            names = {b"loci": PLACE} | dict.fromkeys(_3GPP_TEXT_TYPES, WORDS)
            name = names.get(box_type, EMBEDDED)
            add_opaque_data(self._metadata, (scope, *path, box_type), payload, name)

    def _parse_leaf(
        self, parent: bytes, box_type: bytes, payload: memoryview, scope: int | None
    ) -> bool:
        """Add the fields of a known box, and return whether they account for all of `payload`."""
        match parent, box_type:
            case (b"moov", b"mvhd") | (b"trak", b"tkhd") | (b"mdia", b"mdhd"):
                return self._parse_header(box_type, payload)
            case b"minf", b"smhd":
                return bytes(payload) == bytes(8)  # centred balance
            case b"dref", b"url " | b"alis":
                return bytes(payload) == b"\0\0\0\1"  # the samples are in this file
            case b"edts", b"elst":
                return _is_simple_edit_list(payload)
            case b"udta", b"loci":
                return self._parse_location(payload)
            case b"udta", b"chpl":
                return self._parse_chapters(payload)
            case b"udta", _ if box_type.startswith(b"\xa9"):
                return self._parse_text(box_type.decode("latin-1"), payload, scope)
        return False

    def _parse_header(self, box_type: bytes, payload: memoryview) -> bool:
        field_size = 8 if bytes(payload[:1]) == b"\1" else 4
        for start in (4, 4 + field_size):  # the creation and modification times
            seconds = int.from_bytes(payload[start : start + field_size])
            if seconds > _MAX_TIMESTAMP:
                return False
            add_creation_time(self._metadata, _EPOCH + timedelta(seconds=seconds))
        fields = payload[8 + 3 * field_size :]
        if box_type == b"mvhd" and bytes(fields[:-4]) != _DEFAULT_PLAYBACK:
            add_opaque_data(self._metadata, box_type, fields[:-4], "playback settings")
        if box_type == b"tkhd":
            layer, volume = bytes(fields[12:14]), bytes(fields[16:18])
            if layer != b"\0\0" or volume not in (b"\0\0", b"\1\0"):
                add_opaque_data(self._metadata, box_type, fields[12:18], "playback settings")
        return True

    def _parse_text(self, code: str, payload: memoryview, scope: int | None) -> bool:
        length, language = int.from_bytes(payload[:2]), int.from_bytes(payload[2:4])
        if length != len(payload) - 4 or language not in _DEFAULT_LANGUAGES:
            return False
        text = str(payload[4:], "utf-8", "surrogateescape")
        add_tag(self._metadata, _TAG_KEYS.get(code, code), text, scope)
        return True

    def _parse_location(self, payload: memoryview) -> bool:
        """Parse a 3GPP location that has no place name, role or notes."""
        if bytes(payload[6:8]) != b"\0\0" or bytes(payload[20:]) != b"earth\0\0":
            return False
        longitude, latitude, altitude = (n / _UNIT for n in struct.unpack(">3i", payload[8:20]))
        add_tag(self._metadata, "location", f"{latitude:+.4f}{longitude:+.4f}{altitude:+f}/")
        return True

    def _parse_chapters(self, payload: memoryview) -> bool:
        chapters, position = [], 9 if bytes(payload[:1]) == b"\1" else 5
        while position + 9 <= len(payload):
            start, length = struct.unpack_from(">QB", payload, position)
            position += 9 + length
            title = str(payload[position - length : position], "utf-8", "surrogateescape")
            chapters.append((start / 1e7, title))
        add_chapter_starts(self._metadata, chapters)
        return position == len(payload)


def _is_simple_edit_list(payload: memoryview) -> bool:
    """Return whether `elst` has at most a delay and one segment, played at the normal rate."""
    entry = struct.Struct(">QqI" if bytes(payload[:1]) == b"\1" else ">IiI")
    if len(payload) not in (8 + entry.size, 8 + 2 * entry.size):
        return False
    *delays, (_, _, rate) = entry.iter_unpack(payload[8:])
    return rate == _UNIT and all(media_time == -1 for _, media_time, _ in delays)
