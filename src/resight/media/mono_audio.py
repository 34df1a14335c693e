"""Decode the first audio track of a video or an audio file to mono, on the clock of its frames.

Samples follow their timestamps, so encoder priming, a late start, a gap and a damaged packet do not
shift the sound against the picture. Time 0 is the start of the container.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

from resight.errors import MediaError, is_transient_error
from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ
from resight.media.containers import (
    AUDIO_FORMATS,
    CONCATENABLE_FORMATS,
    get_format_name,
    get_video_formats,
    open_demuxer,
)
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import Floats
from resight.records import Span
from resight.runtime.worker_process import send_heartbeat

MAX_TRACK_SECONDS = 100 * 3600.0  # bounds the silence that wrong timestamps can request

_INDEXED_FORMATS = {"mov", "matroska", "wav", "w64", "flac", "aiff"}  # a seek is exact
_PREROLL_SECONDS = 1.0  # a decoder needs a few packets after a seek
_MAX_JITTER_SECONDS = 0.05
# A step of the timestamps outside this range is an error, or a point where files were joined.
_STEP_LIMITS = Span(-1.0, 3600.0)
_CONCATENABLE_STEP_LIMITS = Span(-1.0, 10.0)
_BLOCK_SECONDS = 1  # resampling single packets is slower, and so is allocating larger blocks


class _ContinuousRun:
    """Resamples consecutive frames that have the format of `first_frame`, which is at `time`."""

    def __init__(self, first_frame: av.AudioFrame, time: float, sample_rate: int) -> None:
        self.end_time = time
        self._format = _get_frame_format(first_frame)
        self._fifo = av.AudioFifo()
        # One resampler for both steps would change the rate of each channel before mixing them.
        self._mixer = av.AudioResampler("flt", "mono", threads=1)
        self._resampler = av.AudioResampler("flt", "mono", sample_rate, threads=1)

    def accepts_frame(self, frame: av.AudioFrame, time: float) -> bool:
        is_consecutive = abs(time - self.end_time) <= _MAX_JITTER_SECONDS
        return is_consecutive and _get_frame_format(frame) == self._format

    def add_frame(self, frame: av.AudioFrame) -> list[Floats]:
        """Append `frame`, and return the blocks that are complete."""
        self.end_time += frame.samples / frame.sample_rate
        frame.pts = None  # the FIFO refuses timestamps with jitter
        self._fifo.write(frame)
        if self._fifo.samples < _BLOCK_SECONDS * frame.sample_rate:
            return []
        return self._resample_frame(self._fifo.read())

    def flush_blocks(self) -> list[Floats]:
        blocks = self._resample_frame(self._fifo.read()) if self._fifo.samples else []
        return blocks + self._resample_frame(None)

    def _resample_frame(self, frame: av.AudioFrame | None) -> list[Floats]:
        mono_frames = self._mixer.resample(frame) if frame else [None]
        return [
            resampled.to_ndarray()[0].astype(np.float32, copy=False)
            for mono_frame in mono_frames
            for resampled in self._resampler.resample(mono_frame)
        ]


def _get_frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class MonoDecoder:
    """Converts the packets of the first audio track of `container` to blocks of mono samples.

    The blocks are consecutive from `span.start`, at `sample_rate` Hz. The caller demuxes.
    """

    def __init__(
        self,
        container: av.container.InputContainer,
        span: Span = FULL_SPAN,
        sample_rate: int = SAMPLE_RATE_HZ,
    ) -> None:
        self.stream = container.streams.audio[0]
        self.is_finished = False  # whether the end of `span` has been reached
        self._span = Span(span.start, min(span.end, MAX_TRACK_SECONDS))
        self._sample_rate = sample_rate
        self._time_base = float(self.stream.time_base or 0)
        self._time_shift = -(container.start_time or 0) / av.time_base
        is_concatenable = get_format_name(container) in CONCATENABLE_FORMATS
        self._step_limits = _CONCATENABLE_STEP_LIMITS if is_concatenable else _STEP_LIMITS
        self._run: _ContinuousRun | None = None
        self._run_index = 0  # of the run's next sample, counted from `span.start`
        self._output_count = 0

    def decode_packet(self, packet: av.Packet[Any] | None) -> Iterator[Floats]:
        """Yield the blocks that `packet` completes, or all remaining blocks for None."""
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            frames = []  # the gap is filled with silence
        for frame in frames:
            time = self._get_frame_time(frame)
            if not (self._run and self._run.accepts_frame(frame, time)):
                yield from self._flush_run()
                self._run = _ContinuousRun(frame, time, self._sample_rate)
                self._run_index = round((time - self._span.start) * self._sample_rate)
            if blocks := self._run.add_frame(frame):
                yield from self._position_blocks(blocks)
            self.is_finished = self._run.end_time >= self._span.end
        if packet is None:
            yield from self._flush_run()

    def _get_frame_time(self, frame: av.AudioFrame) -> float:
        expected_time = self._run.end_time if self._run else 0.0
        if frame.pts is None:
            return expected_time
        time = frame.pts * self._time_base + self._time_shift
        if self._run:
            is_plausible = self._step_limits.contains_time(time - expected_time)
        else:
            is_plausible = time - self._span.start <= _STEP_LIMITS.end
        if not is_plausible:
            self._time_shift += expected_time - time
            return expected_time
        return time

    def _flush_run(self) -> Iterator[Floats]:
        if self._run:
            yield from self._position_blocks(self._run.flush_blocks())

    def _position_blocks(self, blocks: list[Floats]) -> Iterator[Floats]:
        """Yield `blocks` after any missing silence, trimmed to the samples that are new."""
        end_index = round(self._span.length * self._sample_rate)
        for block in blocks:
            while (missing_count := min(self._run_index, end_index) - self._output_count) > 0:
                silence_count = min(missing_count, _BLOCK_SECONDS * self._sample_rate)
                self._output_count += silence_count
                send_heartbeat()
                yield np.zeros(silence_count, np.float32)
            new_samples = block[max(0, self._output_count - self._run_index) :]
            new_samples = new_samples[: max(0, end_index - self._output_count)]
            self._run_index += len(block)
            self._output_count += len(new_samples)
            if len(new_samples):
                yield new_samples


def iter_mono_samples(
    path: Path, span: Span = FULL_SPAN, sample_rate: int = SAMPLE_RATE_HZ
) -> Iterator[Floats]:
    """Yield `span` of the first audio track as consecutive float32 blocks at `sample_rate` Hz.

    The blocks start at `span.start` and end with the span or the track. A file without audio has
    none. Raises `MediaError` if the file cannot be read or the track has no decoder.
    """
    with open_audio_container(path) as container:
        yield from iter_container_samples(container, path, span, sample_rate)


def open_audio_container(path: Path) -> av.container.InputContainer:
    """Open the video or audio file at `path`. Raises `MediaError`."""
    return open_demuxer(path, f"{get_video_formats(path)},{AUDIO_FORMATS}")


def iter_container_samples(
    container: av.container.InputContainer, path: Path, span: Span, sample_rate: int
) -> Iterator[Floats]:
    """Run `iter_mono_samples` on `container`, which has just been opened from `path`."""
    if not container.streams.audio:
        return
    decoder = MonoDecoder(container, span, sample_rate)
    if decoder.stream.codec_context is None:
        raise MediaError(path, "no decoder for its audio codec")
    _seek_before(container, span.start)
    try:
        for packet in _iter_packets(container, path):
            yield from decoder.decode_packet(packet)
            if decoder.is_finished:
                break
        yield from decoder.decode_packet(None)
    except (av.FFmpegError, ValueError) as error:  # from the resampler
        raise MediaError(path, "its audio cannot be converted to mono") from error


def _seek_before(container: av.container.InputContainer, time: float) -> None:
    if (
        _PREROLL_SECONDS < time < MAX_TRACK_SECONDS
        and get_format_name(container) in _INDEXED_FORMATS
    ):
        timestamp = math.floor((time - _PREROLL_SECONDS) * av.time_base)
        with suppress(av.FFmpegError):  # decoding then starts at the beginning
            container.seek(timestamp + (container.start_time or 0))


def _iter_packets(container: av.container.InputContainer, path: Path) -> Iterator[av.Packet[Any]]:
    """Yield the non-empty packets of the first audio track, up to any damage of the container."""
    try:
        for packet in container.demux(container.streams.audio[0]):
            send_heartbeat()
            if packet.size:
                yield packet
    except av.FFmpegError as error:
        if is_transient_error(error):
            raise MediaError(path, error.strerror or "read error") from error
