"""Filters for a video's packets, which repair timestamps and skip packets before decoding."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import av

from resight.media.packet_sampling import PlannedPacket

# A step between consecutive timestamps outside this range is a discontinuity.
_MIN_STEP_SECONDS = -1
_MAX_STEP_SECONDS = 10.0
_MAX_BUFFERED_PACKETS = 2000  # since a key frame; a longer run is decoded, to bound memory


def remove_timestamp_jumps(
    packets: Iterable[av.Packet[Any]], frame_duration: float
) -> Iterator[av.Packet[Any]]:
    """Yield `packets` with each discontinuity replaced by a step of `frame_duration` seconds.

    Discontinuities occur in formats whose files can be concatenated, such as MPEG-TS.
    """
    offset = 0  # in units of the time base
    previous_dts = None
    for packet in packets:
        if packet.dts is not None:
            time_base = float(packet.time_base)
            step = 0 if previous_dts is None else packet.dts + offset - previous_dts
            if not _MIN_STEP_SECONDS < step * time_base < _MAX_STEP_SECONDS:
                offset += round(frame_duration / time_base) - step
            previous_dts = packet.dts + offset
            packet.dts = previous_dts
        if packet.pts is not None:
            packet.pts += offset
        yield packet


def skip_to_first_key_frame(packets: Iterable[PlannedPacket]) -> Iterator[PlannedPacket]:
    """Drop the `packets` that precede the first entry point in decoding or display order.

    A recorded broadcast starts with frames whose references are not in the file.
    """
    key_frame_time = None
    for planned in packets:
        if key_frame_time is None and planned.is_entry_point:
            key_frame_time = planned.time
        if key_frame_time is not None and planned.time >= key_frame_time:
            yield planned


def skip_to_key_frame_before(
    packets: Iterable[PlannedPacket], time: float
) -> Iterator[PlannedPacket]:
    """Drop the `packets` before the last entry point that is not after `time` seconds.

    This emulates a seek in a file that is not seekable: demuxing is much cheaper than decoding.
    """
    buffered: list[PlannedPacket] = []
    for planned in packets:
        if planned.is_entry_point and planned.time <= time:
            buffered.clear()
        buffered.append(planned)
        is_droppable = -math.inf < planned.time <= time  # a time of -inf is unknown
        if not is_droppable or len(buffered) > _MAX_BUFFERED_PACKETS:
            yield from buffered
            buffered.clear()
    yield from buffered
