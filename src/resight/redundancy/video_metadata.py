"""Read everything that a video file holds beside its pictures and its audio samples.

FFmpeg supplies the tags, streams and packets. A parser for the container adds the elements that
FFmpeg does not report. A container without a parser is compared by the digest of the whole file.
"""

import mmap
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import av
from av.stream import Discard, Disposition

from resight.redundancy.metadata import MetadataSet
from resight.redundancy.opaque_data import add_opaque_data
from resight.redundancy.video_formats.avi import add_avi_metadata
from resight.redundancy.video_formats.flv import add_flv_metadata
from resight.redundancy.video_formats.matroska import add_matroska_metadata
from resight.redundancy.video_formats.mp4 import add_mp4_metadata
from resight.redundancy.video_formats.mpegts import add_mpegts_metadata
from resight.redundancy.video_formats.streams import AudioReader, MainVideoReader, StreamReader
from resight.redundancy.video_formats.tags import (
    MAX_TIMING_ERROR,
    DemuxerCoverage,
    TimedValue,
    add_chapter_starts,
    add_tag,
)
from resight.runtime.worker_process import send_heartbeat

_CONTAINER_PARSERS: dict[str, Callable[[MetadataSet, memoryview, DemuxerCoverage], None]] = {
    "mov": add_mp4_metadata,
    "matroska": add_matroska_metadata,
    "avi": add_avi_metadata,
    "flv": add_flv_metadata,
    "mpegts": add_mpegts_metadata,
}
_ELEMENTARY_FORMATS = "h264", "hevc", "m4v", "mpegvideo"  # every byte is in a video packet
_MAX_LAST_CHAPTER_GAP = 0.25  # seconds; audio padding changes the duration by less


def read_video_metadata(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream
) -> tuple[MetadataSet, int]:
    """Return the metadata of the file at `path`, and the size in bytes of its main video `stream`.

    Reads all packets of the newly opened `container`, and decodes only the first frame.
    """
    metadata = MetadataSet()
    for key, value in container.metadata.items():
        add_tag(metadata, key, value)
    _add_chapters(metadata, container)
    video_size = _add_streams(metadata, container, stream)
    format_name = container.format.name.partition(",")[0]
    if format_name not in _ELEMENTARY_FORMATS:
        coverage = _get_coverage(container, format_name)
        with path.open("rb") as file:
            # The mapping closes with its last view, which a traceback may still refer to.
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if parser := _CONTAINER_PARSERS.get(format_name):
            parser(metadata, data, coverage)
        else:
            add_opaque_data(metadata, "file", data, f"unparsed {format_name} container data")
    return metadata, video_size


def _add_chapters(metadata: MetadataSet, container: av.container.InputContainer) -> None:
    chapters = container.chapters()
    starts = [float(chapter["start"] * chapter["time_base"]) for chapter in chapters]
    titles = [chapter["metadata"].get("title", "") for chapter in chapters]
    add_chapter_starts(metadata, zip(starts, titles, strict=True))
    boundaries = pairwise([*starts, (container.duration or 0) / av.time_base])
    for index, (chapter, (_, next_start)) in enumerate(zip(chapters, boundaries, strict=True)):
        end = float(chapter["end"] * chapter["time_base"])
        tolerance = _MAX_LAST_CHAPTER_GAP if chapter is chapters[-1] else MAX_TIMING_ERROR
        if abs(end - next_start) > tolerance:
            metadata.add("chapters", TimedValue(index, (end,)))
        for key, value in chapter["metadata"].items():
            metadata.add("chapters", (index, key.lower(), value) if value else None)


def _add_streams(
    metadata: MetadataSet, container: av.container.InputContainer, video: av.VideoStream
) -> int:
    """Add the metadata of every stream, and return the size in bytes of `video`."""
    origin = float((video.start_time or 0) * (video.time_base or 0))
    video_reader = MainVideoReader(metadata, video, origin)
    readers: dict[int, StreamReader] = {video.index: video_reader}
    for stream in container.streams:
        # FFmpeg discards a QuickTime chapter track, whose contents it reports as chapters.
        if stream is not video and not (stream.type == "data" and stream.discard == Discard.all):
            # Audio without a decoder, such as an iPhone's spatial track, is compared as packets.
            is_decodable_audio = stream.type == "audio" and stream.codec_context is not None
            reader_class = AudioReader if is_decodable_audio else StreamReader
            readers[stream.index] = reader_class(metadata, stream, origin)
    for packet in container.demux():
        send_heartbeat()
        if packet.size and (reader := readers.get(packet.stream_index)):
            reader.add_packet(packet)
    type_counts: Counter[str] = Counter()
    for reader in readers.values():
        reader.finish(type_counts[reader.stream.type])
        type_counts[reader.stream.type] += 1
    return video_reader.byte_count


def _get_coverage(container: av.container.InputContainer, format_name: str) -> DemuxerCoverage:
    tracks = [
        stream
        for stream in container.streams
        if stream.type != "attachment" and not stream.disposition & Disposition.attached_pic
    ]
    coverage = DemuxerCoverage([stream.id for stream in tracks])
    coverage.tag_values.update(container.metadata.values())
    for chapter in container.chapters():
        coverage.tag_values.update(chapter["metadata"].values())
    for stream in container.streams:
        coverage.tag_values.update(stream.metadata.values())
    if format_name == "mov":
        coverage.sample_ranges = [
            (entry.pos, entry.pos + entry.size)
            for stream in tracks
            for entry in stream.index_entries
        ]
    return coverage
