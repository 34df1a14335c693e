"""Decode videos with PyAV.

There are two strategies. *Packet sampling* (see `packet_sampling`) decodes only the sampled frames
and their references, and needs reliable packet timestamps. A *full decode* decodes every frame and
tolerates damage. It is used for all other files, and takes over if packet sampling loses a frame.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from resight.errors import AUDIO_ONLY_CAUSE, MediaError, UsageError, is_transient_error
from resight.media.containers import (
    CONCATENABLE_FORMATS,
    get_format_name,
    get_video_formats,
    is_audio_file,
    open_demuxer,
)
from resight.media.dates import parse_video_date
from resight.media.frame_conversion import FrameConverter
from resight.media.packet_filters import (
    remove_timestamp_jumps,
    skip_to_first_key_frame,
    skip_to_key_frame_before,
)
from resight.media.packet_sampling import (
    FramesLostError,
    PlannedPacket,
    TimedVideoFrame,
    decode_selected_packets,
    plan_packets,
)
from resight.media.source import (
    FULL_SPAN,
    TIME_EPSILON,
    WORKING_AREA,
    Frame,
    MediaSource,
    get_sample_index,
)
from resight.records import Span
from resight.runtime.worker_process import send_heartbeat
from resight.text import parse_time

_SEEKABLE_FORMATS = {"mov", "matroska"}
_TIMESTAMPED_FORMATS = {*_SEEKABLE_FORMATS, "flv", "mpegts", "mxf"}  # with reliable packet times
_DECODING_ORDER_FORMATS = {"avi", "dv"}  # packet times are reliable only without frame reordering
_PACKET_SAMPLING_CODECS = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg2video", "ffv1"}
_H26X_CODECS = {"h264", "hevc"}

# A full decode starts this long before its span, so that the decoder has a complete frame by then.
_PREROLL_SECONDS = 2.0
_H26X_PREROLL_SECONDS = 20.0  # intra refresh rebuilds the frame one strip at a time
_DEFAULT_FRAME_RATE = 25
# A motion photo has a still track of at most this many frames, which are larger than its video's.
_MAX_STILL_TRACK_FRAMES = 3
_MAX_SINGLE_THREAD_PIXELS = 800 * 450  # such a frame is decoded faster than a thread wakes up
_MAX_DEBLOCKED_AREA_RATIO = 1.5  # of the frame's area to the requested area

type Demuxer = Callable[[av.container.InputContainer, av.VideoStream], Iterator[av.Packet[Any]]]


class VideoSource(MediaSource):
    """A video file. Only its latest frame iterator may be advanced."""

    kind = "video"
    colorspace: int | None = None  # FFmpeg's code of a colour matrix that overrides the file's
    # Replaces `container.demux` in the first pass over the file, to read other streams with it.
    first_pass_demuxer: Demuxer | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._open_container()
        self._format_name = get_format_name(self._container)
        self._codec_name = self._stream.codec_context.codec.canonical_name
        self._uses_packet_sampling = self._can_sample_packets()
        self.is_seekable = self._uses_packet_sampling and self._format_name in _SEEKABLE_FORMATS
        self.header_duration = (self._container.duration or 0) / av.time_base
        self.start_time = (self._container.start_time or 0) / av.time_base
        self.frame_rate = float(self._stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self._frame_duration = 1 / self.frame_rate
        self.timecode = self._find_timecode()
        self.captured = parse_video_date(self._container.metadata)

    def close(self) -> None:
        self._container.close()

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        converter = FrameConverter(self._stream.sample_aspect_ratio)
        return self._iter_converted_frames(span, rate, area, converter.convert_frame)

    def iter_grayscale_frames(self, span: Span, rate: float, area: int) -> Iterator[Frame]:
        converter = FrameConverter(self._stream.sample_aspect_ratio)
        return self._iter_converted_frames(span, rate, area, converter.convert_to_grayscale)

    def _iter_converted_frames(
        self,
        span: Span,
        rate: float,
        area: int,
        convert_frame: Callable[[float, av.VideoFrame, int], Frame],
    ) -> Iterator[Frame]:
        last_sample_index = -math.inf
        for time, video_frame in self._decode_span(span, rate, area):
            sample_index = get_sample_index(time, rate)
            if sample_index <= last_sample_index:
                continue
            last_sample_index = sample_index
            video_frame.colorspace = self.colorspace or video_frame.colorspace
            try:
                yield convert_frame(max(time, 0.0), video_frame, area)
            except av.FFmpegError as error:
                raise self.make_error(f"unsupported pixel format ({error.strerror})") from error

    def _open_container(self) -> None:
        self._container, self._stream = open_container(self.path)
        self._is_container_used = False

    def _can_sample_packets(self) -> bool:
        is_in_display_order = (
            self._stream.codec_context.codec.intra_only or self._codec_name == "ffv1"
        )
        if self._format_name in _TIMESTAMPED_FORMATS:
            return is_in_display_order or self._codec_name in _PACKET_SAMPLING_CODECS
        return is_in_display_order and self._format_name in _DECODING_ORDER_FORMATS

    def _find_timecode(self) -> str | None:
        """Return the timecode tag of the video stream, a data stream or the container."""
        tag_sets = [
            self._stream.metadata,
            *(stream.metadata for stream in self._container.streams.data),
            self._container.metadata,
        ]
        for tags in tag_sets:
            if timecode := tags.get("timecode") or tags.get("TIMECODE"):
                return timecode
        return None

    def _decode_span(self, span: Span, rate: float, area: int) -> Iterator[TimedVideoFrame]:
        """Yield frames of `span`: at least those to sample at `rate`, and possibly repeats."""
        if self._uses_packet_sampling:
            has_frames = False
            with suppress(FramesLostError):
                for time, frame in self._decode_sampled_frames(span, rate, area):
                    yield time, frame
                    has_frames = True
                    span = Span(time, span.end)  # a full decode would resume here
                if has_frames or span.start:  # only a span that starts later may be empty
                    return
        yield from self._decode_all_frames(span)

    def _decode_sampled_frames(
        self, span: Span, rate: float, area: int
    ) -> Iterator[TimedVideoFrame]:
        self._restart_decoding(span.start)
        decoder = self._stream.codec_context
        is_downscaled = _get_frame_area(self._stream) > _MAX_DEBLOCKED_AREA_RATIO * area
        if decoder.name in _H26X_CODECS and is_downscaled:
            # Deblocking takes a fifth of the decoding time, and downscaling hides block edges.
            decoder.options = {"skip_loop_filter": "all", "flags2": "+fast"}
        packets = self._iter_timed_packets(require_pts=True)
        if self._format_name == "mpegts":
            packets = skip_to_first_key_frame(packets)
        return decode_selected_packets(decoder, plan_packets(packets, span, rate))

    def _decode_all_frames(self, span: Span) -> Iterator[TimedVideoFrame]:
        preroll = _H26X_PREROLL_SECONDS if self._codec_name in _H26X_CODECS else _PREROLL_SECONDS
        preroll_start = span.start - preroll
        self._restart_decoding(preroll_start)
        packets = self._iter_timed_packets(require_pts=False)
        packets = skip_to_key_frame_before(packets, preroll_start)
        frames = self._decode_skipping_damage(packets, span.start)
        for time, frame in self._assign_frame_times(frames):
            if time >= span.end:
                return
            if time + TIME_EPSILON >= span.start:
                yield time, frame

    def _restart_decoding(self, time: float) -> None:
        """Reset the decoder, and position the demuxer at or before `time` seconds."""
        if self._is_container_used:
            self.close()
            self._open_container()
            self.first_pass_demuxer = None
        self._is_container_used = True
        decoder = self._stream.codec_context
        decoder.thread_type = "AUTO"
        is_large = _get_frame_area(self._stream) > _MAX_SINGLE_THREAD_PIXELS
        decoder.thread_count = self.thread_count if is_large else 1
        if self.is_seekable and time > 0 and not self._seek_to_key_frame(time):
            self._restart_decoding(0)

    def _seek_to_key_frame(self, time: float) -> bool:
        """Seek to the key frame before `time` seconds. Return whether the position is reliable."""
        timestamp = int((time + self.start_time) / (self._stream.time_base or 1))
        try:
            self._container.seek(timestamp, stream=self._stream)
            # A seek that lands on a packet hidden by an edit list may have passed the target.
            is_hidden = next(self._container.demux(self._stream)).is_discard
            self._container.seek(timestamp, stream=self._stream)
        except av.FFmpegError, StopIteration:
            return False
        return not is_hidden

    def _demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the stream's non-empty packets, and set `self.damage` if they end early."""
        demux = self.first_pass_demuxer or av.container.InputContainer.demux
        try:
            for packet in demux(self._container, self._stream):
                send_heartbeat()
                if packet.size:
                    yield packet
        except av.FFmpegError as error:
            if is_transient_error(error):
                raise self.make_error(error.strerror or "read error") from error
            self.damage = f"unreadable after {self.decoded_end:.0f} s ({error.strerror})"
        else:
            expected_duration = min(self._get_stream_duration(), self.header_duration)
            if self.decoded_end < 0.9 * expected_duration - 1:
                self.damage = f"cut off after {self.decoded_end:.0f} of {expected_duration:.0f} s"

    def _get_stream_duration(self) -> float:
        """Return the video stream's duration in seconds, or 0 if no reliable header states it."""
        if self._format_name == "mov":
            return float((self._stream.duration or 0) * (self._stream.time_base or 0))
        with suppress(UsageError):
            return parse_time(self._stream.metadata.get("DURATION", "0")) - self.start_time
        return 0.0

    def _iter_timed_packets(self, require_pts: bool) -> Iterator[PlannedPacket]:
        """Yield the packets with their times in seconds, and advance `self.decoded_end`.

        A packet without a timestamp raises `FramesLostError` if `require_pts`. Otherwise it gets
        the time of the previous packet, or -inf if there is none.
        """
        time_base = float(self._stream.time_base or 0)
        packets = self._demux_packets()
        if self._format_name in CONCATENABLE_FORMATS:
            packets = remove_timestamp_jumps(packets, self._frame_duration)
        time = -math.inf
        for packet in packets:
            if require_pts and packet.pts is None:
                raise FramesLostError
            timestamp = self._get_timestamp(packet)
            if timestamp is not None:
                time = timestamp * time_base - self.start_time
                if not packet.is_discard:
                    duration = (packet.duration or 0) * time_base or self._frame_duration
                    self.decoded_end = max(self.decoded_end, time + duration)
            is_entry_point = packet.is_keyframe and timestamp is not None
            yield PlannedPacket(packet, time, is_entry_point)

    def _get_timestamp(self, item: av.Packet[Any] | av.VideoFrame) -> int | None:
        # AVI stores no presentation timestamps, and those that FFmpeg generates are out of order.
        return item.dts if self._format_name == "avi" else item.pts

    def _assign_frame_times(self, frames: Iterator[av.VideoFrame]) -> Iterator[TimedVideoFrame]:
        """Yield `frames` with non-negative, non-decreasing times; advance `self.decoded_end`."""
        time_base = float(self._stream.time_base or 0)
        time = -self._frame_duration
        for frame in frames:
            timestamp = self._get_timestamp(frame)
            if timestamp is None:
                nominal_time = time + self._frame_duration
            else:
                nominal_time = timestamp * time_base - self.start_time
            time = max(nominal_time, time, 0.0)
            self.decoded_end = max(self.decoded_end, time + self._frame_duration)
            yield time, frame

    def _decode_skipping_damage(
        self, packets: Iterator[PlannedPacket], span_start: float
    ) -> Iterator[av.VideoFrame]:
        """Decode all `packets`, and count in `self.damage` those that fail.

        Failures in the preroll before `span_start` seconds do not count, since the references of
        those packets may have been skipped.
        """
        decoder = self._stream.codec_context
        failure_count = 0
        while True:
            planned = next(packets, None)
            try:
                yield from decoder.decode(planned.packet if planned else None)  # None drains it
            except av.FFmpegError:
                is_preroll = planned is not None and span_start != 0 and planned.time < span_start
                if not is_preroll:
                    failure_count += 1
                    self.damage = f"damaged packets were skipped ({failure_count})"
            if planned is None:
                return


def open_container(path: Path) -> tuple[av.container.InputContainer, av.VideoStream]:
    """Open the video at `path`, and return its container and the stream that a player shows.

    Raises `MediaError` if the file cannot be opened or has no decodable video stream.
    """
    try:
        container = open_demuxer(path, get_video_formats(path))
    except MediaError as error:
        if is_audio_file(path):
            raise MediaError(path, AUDIO_ONLY_CAUSE) from error
        raise
    video_streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    decodable_streams = [stream for stream in video_streams if stream.codec_context is not None]
    if decodable_streams:
        return container, max(decodable_streams, key=_rank_stream)
    if video_streams:
        cause = "no decoder for its video codec"
    elif container.streams.audio:
        cause = AUDIO_ONLY_CAUSE
    else:
        cause = "no video stream"
    container.close()
    raise MediaError(path, cause)


def _rank_stream(stream: av.VideoStream) -> tuple[bool, int]:
    """Return a sort key that prefers video to a still track, and then the larger frame size."""
    is_still_track = 0 < stream.frames <= _MAX_STILL_TRACK_FRAMES
    return not is_still_track, _get_frame_area(stream)


def _get_frame_area(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height
