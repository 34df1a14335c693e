"""Add the elements of a Matroska or WebM file that FFmpeg does not report to a `MetadataSet`."""

from resight.redundancy.metadata import MetadataSet
from resight.redundancy.opaque_data import add_opaque_data, add_padding
from resight.redundancy.video_formats.tags import DemuxerCoverage
from resight.runtime.worker_process import send_heartbeat

# Element IDs are those of RFC 9559.
_SEGMENT, _TRACK_ENTRY, _VOID, _FILE_DATA = 0x18538067, 0xAE, 0xEC, 0x465C
_MASTER_IDS = {
    0x1A45DFA3, _SEGMENT, 0x114D9B74, 0x4DBB, 0x1549A966,  # EBML, SeekHead, Seek, Info
    0x1654AE6B, _TRACK_ENTRY, 0xE0, 0xE1, 0x55B0, 0x55D0,  # Tracks, Video, Audio, Colour
    0x1F43B675, 0xA0, 0x75A1, 0xA6,  # Cluster, BlockGroup, BlockAdditions, BlockMore
    0x1C53BB6B, 0xBB, 0xB7,  # Cues, CuePoint, CueTrackPositions
    0x1941A469, 0x61A7,  # Attachments, AttachedFile
    0x1043A770, 0x45B9, 0xB6, 0x80,  # Chapters, EditionEntry, ChapterAtom, ChapterDisplay
    0x1254C367, 0x7373, 0x63C0, 0x67C8,  # Tags, Tag, Targets, SimpleTag
}  # fmt: skip
# Elements that structure the file, or that FFmpeg reports as stream properties or packets.
_STRUCTURAL_IDS = {
    0xBF, 0x4286, 0x42F7, 0x42F2, 0x42F3, 0x4282, 0x4287, 0x4285,  # CRC-32, the EBML header
    0x53AB, 0x53AC, 0xB3, 0xF7, 0xF1, 0xF0, 0xB2, 0x5378,  # seek and cue positions
    0x73A4, 0x2AD7B1, 0x4489, 0x4461, 0x4D80, 0x5741,  # UUID, time scale, duration, date, muxer
    0xD7, 0x73C5, 0x83, 0x9C, 0x6DE7, 0x23E383, 0x55EE, 0x22B59C,  # track identity, language
    0x88, 0x55AA, 0x55AB, 0x55AC, 0x55AD, 0x55AE, 0x55AF,  # dispositions
    0x86, 0x63A2, 0x258688, 0xAA, 0x56AA, 0x56BB,  # codec
    0x9A, 0x9D, 0x53B8, 0x53C0, 0xB0, 0xBA, 0x54B0, 0x54BA, 0x54B2, 0x2EB524,  # video format
    *range(0x55B1, 0x55BE), *range(0x55D1, 0x55DB),  # colour and mastering display
    0xB5, 0x78B5, 0x9F, 0x6264,  # audio format
    0xE7, 0xA7, 0xAB, 0xA3, 0xA1, 0x9B, 0xFB, 0x75A2, 0xEE, 0xA5,  # blocks
    0x46AE, 0x45BC, 0x45DB, 0x73C4, 0x91, 0x92,  # attachment and chapter identity, chapter times
    0x63C5, 0x63C4, 0x63C6, 0x45A3, 0x447A, 0x4484,  # tag targets, name and language
}  # fmt: skip
# Title, Name, TagString, ChapString, FileName, FileMediaType and FileDescription.
_TEXT_IDS = {0x7BA9, 0x536E, 0x4487, 0x85, 0x466E, 0x4660, 0x467E}
_DEFAULT_VALUES = {
    0xB9: [b"\1"],  # FlagEnabled
    0x4598: [b"\1"],  # ChapterFlagEnabled
    0x98: [b"\0"],  # ChapterFlagHidden
    0x45BD: [b"\0"],  # EditionFlagHidden
    0x45DD: [b"\0"],  # EditionFlagOrdered
    0x68CA: [b"\x32"],  # TargetTypeValue
    0x63CA: [b"MOVIE"],  # TargetType
    0x437C: [b"und", b"eng"],  # ChapLanguage
    0x437D: [b"und", b"en"],  # ChapLanguageBCP47
    0x447B: [b"und", b"en"],  # TagLanguageBCP47
    0x22B59D: [b"und"],  # LanguageBCP47
}


def add_matroska_metadata(
    metadata: MetadataSet, data: memoryview, coverage: DemuxerCoverage
) -> None:
    """Add each element of the file `data` that is neither structural nor in `coverage`.

    An ID has the same meaning at every level, so the elements are read as one flat sequence.
    """
    position, segment_end, track_count = 0, None, 0
    while position < (len(data) if segment_end is None else segment_end):
        send_heartbeat()
        element_id, size_start = _read_variable_integer(data, position)
        encoded_size, start = _read_variable_integer(data, size_start)
        if not (element_id and encoded_size) or (element_id == _SEGMENT and segment_end):
            break
        marker = 1 << 7 * (start - size_start)
        is_unbounded = encoded_size == 2 * marker - 1
        end = len(data) if is_unbounded else start + encoded_size - marker
        if element_id == _SEGMENT:
            segment_end = min(end, len(data))
        if element_id in _MASTER_IDS:
            track_count += element_id == _TRACK_ENTRY
            position = start
        elif end <= len(data) and not is_unbounded:
            _add_element(metadata, element_id, data[start:end], coverage)
            position = end
        else:
            break
    add_padding(metadata, data[position:])
    if track_count > len(coverage.stream_ids):  # FFmpeg skips tracks of unsupported types
        add_opaque_data(metadata, "file", data, "other tracks")


def _add_element(
    metadata: MetadataSet, element_id: int, payload: memoryview, coverage: DemuxerCoverage
) -> None:
    if element_id in _STRUCTURAL_IDS or payload in _DEFAULT_VALUES.get(element_id, ()):
        return
    if element_id == _VOID:
        add_padding(metadata, payload)
    elif element_id == _FILE_DATA:
        metadata.add_digest("attachments", payload)
    elif element_id not in _TEXT_IDS or not coverage.consume_tag_value(bytes(payload)):
        add_opaque_data(metadata, element_id, payload)


def _read_variable_integer(data: memoryview, start: int) -> tuple[int, int]:
    """Return the integer at `start`, with its length marker, and its end. 0 means invalid."""
    length = 9 - int.from_bytes(data[start : start + 1]).bit_length()
    if length > 8 or start + length > len(data):
        return 0, start
    return int.from_bytes(data[start : start + length]), start + length
