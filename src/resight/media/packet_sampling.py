"""Sample a video by choosing packets, so that most frames are never decoded.

`plan_packets` selects one packet per sampling interval, and `decode_selected_packets` decodes only
those packets and the reference frames before them. An *entry point* is a key frame at which
decoding can start, so that all earlier packets can be dropped.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av
from av.video.codeccontext import VideoCodecContext

from resight.media.source import TIME_EPSILON, get_sample_index
from resight.records import Span

# In H.264 and HEVC, the maximum distance in frames between decoding order and display order.
_MAX_REORDER_DEPTH = 16
_MAX_TRACKED_INTERVALS = 4 * _MAX_REORDER_DEPTH

type TimedVideoFrame = tuple[float, av.VideoFrame]  # the time is in seconds


class FramesLostError(Exception):
    """The decoder did not return a selected frame intact, so the file needs a full decode."""


@dataclass(slots=True)
class PlannedPacket:
    """A packet with its presentation time in seconds and its role in the sampling plan."""

    packet: av.Packet[Any]
    time: float
    is_entry_point: bool
    is_selected: bool = False


def plan_packets(
    packets: Iterable[PlannedPacket], span: Span, rate: float
) -> Iterator[PlannedPacket]:
    """Yield `packets`, with one selected in each interval of 1 / `rate` seconds in `span`.

    The cheapest packet is selected: a key frame if the interval has one, or else the first packet
    in decoding order, which is nearly always a reference frame that later samples need anyway.
    Packets are buffered until their selection is final. Iteration stops soon after `span.end`.
    """
    buffered: deque[PlannedPacket] = deque()
    selected_by_interval: dict[int, PlannedPacket] = {}
    entry_point: PlannedPacket | None = None
    count_after_span = 0
    for planned in packets:
        if planned.is_entry_point:
            entry_point = planned
        is_visible = not planned.packet.is_discard  # an edit list can hide packets of any time
        if is_visible and span.start <= planned.time + TIME_EPSILON < span.end:
            is_selected = _select_if_cheapest(planned, selected_by_interval, rate)
            if is_selected and entry_point and planned.time < entry_point.time:
                # In an open GOP, a frame shown before the key frame references the previous GOP.
                entry_point.is_entry_point = False
        buffered.append(planned)
        while (
            len(buffered) > _MAX_REORDER_DEPTH and abs(planned.time - buffered[0].time) > 1 / rate
        ):
            yield buffered.popleft()
        count_after_span = count_after_span + 1 if is_visible and planned.time >= span.end else 0
        if count_after_span > _MAX_REORDER_DEPTH:
            break
    yield from buffered


def _select_if_cheapest(
    planned: PlannedPacket, selected_by_interval: dict[int, PlannedPacket], rate: float
) -> bool:
    """Select `planned` unless its interval has an equally cheap packet. Return whether it was."""
    interval = get_sample_index(planned.time, rate)
    previous = selected_by_interval.get(interval)
    if previous is not None:
        if previous.packet.is_keyframe or not planned.is_entry_point:
            return False
        previous.is_selected = False
    planned.is_selected = True
    selected_by_interval[interval] = planned
    if len(selected_by_interval) > _MAX_TRACKED_INTERVALS:
        oldest_interval = next(iter(selected_by_interval))
        del selected_by_interval[oldest_interval]
    return True


def decode_selected_packets(
    decoder: VideoCodecContext, packets: Iterable[PlannedPacket]
) -> Iterator[TimedVideoFrame]:
    """Yield the time and frame of each selected packet in `packets`, in display order.

    Raises `FramesLostError` if a selected frame is missing, corrupt or out of order.
    """
    pending_times_by_pts: dict[int | None, float] = {}  # selected, but not yet returned

    def decode_packet(packet: av.Packet[Any] | None) -> Iterator[TimedVideoFrame]:
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            raise FramesLostError from error
        for frame in frames:
            time = pending_times_by_pts.pop(frame.pts, None)
            if time is None:
                continue
            if frame.is_corrupt or any(pending < time for pending in pending_times_by_pts.values()):
                raise FramesLostError
            yield time, frame

    def drain_decoder() -> Iterator[TimedVideoFrame]:
        yield from decode_packet(None)
        if pending_times_by_pts:
            raise FramesLostError

    undecoded: list[PlannedPacket] = []  # since the last entry point or selected packet
    has_dropped_packets = False
    for planned in packets:
        if planned.is_entry_point and undecoded:
            undecoded.clear()
            has_dropped_packets = True
        undecoded.append(planned)
        if not planned.is_selected:
            continue
        if has_dropped_packets:
            yield from drain_decoder()
            decoder.flush_buffers()
            has_dropped_packets = False
        pending_times_by_pts[planned.packet.pts] = planned.time
        for required in undecoded:
            decoder.skip_frame = "DEFAULT" if required.is_selected else "NONREF"
            yield from decode_packet(required.packet)
        undecoded.clear()
    yield from drain_decoder()
