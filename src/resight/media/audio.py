"""Decode the audio tracks of a video, aligned with its first frame."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np

from resight.errors import MediaError
from resight.media.video import open_container
from resight.numerics.arrays import Floats
from resight.runtime.worker_process import send_heartbeat

SAMPLE_RATE_HZ = 32_000  # Hz; every track is resampled to it
MAX_DELAY_SECONDS = 60  # seconds; a larger offset or gap is treated as a timestamp error
_MIN_GAP_SECONDS = 0.03  # a shorter gap is timestamp jitter


def list_decodable_tracks(path: Path) -> list[int]:
    """Return the indices of the audio tracks that have a decoder, in the video at `path`."""
    container, _ = open_container(path)
    with container:
        return [index for index, track in enumerate(container.streams.audio) if track.codec_context]


def iter_samples(path: Path, track_index: int, *, fill_gaps: bool = False) -> Iterator[Floats]:
    """Yield an audio track as (channels, samples) blocks at `SAMPLE_RATE_HZ`.

    The first sample is aligned with the first video frame: a track that starts early is trimmed,
    and one that starts late is padded with silence. With `fill_gaps`, so are timestamp gaps.
    """
    container, video_stream = open_container(path)
    with container:
        audio_stream = container.streams.audio[track_index]
        if audio_stream.codec_context is None:
            raise MediaError(path, "no decoder for its audio codec")
        delay = _get_start_seconds(audio_stream) - _get_start_seconds(video_stream)
        delay_samples = round(delay * SAMPLE_RATE_HZ) if abs(delay) < MAX_DELAY_SECONDS else 0
        frames = container.decode(audio_stream)
        try:
            blocks = resample_frames(_fill_gaps(frames) if fill_gaps else frames)
            yield from _shift_blocks(blocks, delay_samples)
        except (av.FFmpegError, ValueError) as error:  # ValueError: the format changes midway
            raise MediaError(path, "its audio cannot be decoded to the end") from error


def _get_start_seconds(stream: av.AudioStream | av.VideoStream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _shift_blocks(blocks: Iterable[Floats], delay_samples: int) -> Iterator[Floats]:
    """Prepend `delay_samples` of silence to `blocks`, or drop that many samples if negative."""
    padding_count = max(0, delay_samples)
    skip_count = max(0, -delay_samples)
    for block in blocks:
        channel_count, sample_count = block.shape
        if padding_count:
            yield np.zeros((channel_count, padding_count), np.float32)
            padding_count = 0
        yield block[:, skip_count:]
        skip_count = max(0, skip_count - sample_count)


def resample_frames(frames: Iterable[av.AudioFrame]) -> Iterator[Floats]:
    """Yield the samples of `frames` as (channels, samples) blocks at `SAMPLE_RATE_HZ`."""
    resampler = av.AudioResampler("fltp", rate=SAMPLE_RATE_HZ, threads=1)
    for frame in frames:
        send_heartbeat()
        for resampled in resampler.resample(frame):
            yield resampled.to_ndarray().astype(np.float32, copy=False)


def _fill_gaps(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    expected_time = None
    for frame in frames:
        if frame.time is not None:
            gap = 0.0 if expected_time is None else frame.time - expected_time
            if _MIN_GAP_SECONDS < gap < MAX_DELAY_SECONDS:
                yield _create_silence(frame, round(gap * frame.sample_rate))
            if expected_time is None or abs(gap) > _MIN_GAP_SECONDS:
                expected_time = frame.time
        if expected_time is not None:
            expected_time += frame.samples / frame.sample_rate
        yield frame


def _create_silence(template: av.AudioFrame, sample_count: int) -> av.AudioFrame:
    silence = av.AudioFrame(template.format.name, template.layout, sample_count)
    silence.sample_rate = template.sample_rate
    zero_level = b"\x80" if template.format.name.startswith("u8") else b"\0"
    for plane in silence.planes:
        plane.update(zero_level * plane.buffer_size)
    return silence
