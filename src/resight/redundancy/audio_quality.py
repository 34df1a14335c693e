"""Decide whether one of two encodings of the same audio is better than the other.

The formats give a first ranking. It is wrong when the track with the higher bit rate was
transcoded from the other one, which a trial encode detects. Equal formats are ranked by trial
encodes in both directions. A track that cannot be ranked counts as possibly better.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from resight.media.audio import SAMPLE_RATE_HZ, iter_samples, resample_frames
from resight.media.video import open_container
from resight.numerics.arrays import Floats
from resight.redundancy.audio_comparison import measure_residual
from resight.runtime.worker_process import send_heartbeat

_BIT_RATE_TOLERANCE = 1.15  # rate control and packet headers vary this much at one setting
_CROSS_CODEC_TOLERANCE = 1.2  # a variable bit rate exceeds its nominal value by about this much
# Codecs of a higher generation need fewer bits for the same quality.
_CODEC_GENERATIONS = {"mp2": 0, "ac3": 0, "mp3": 1, "eac3": 1, "aac": 2, "vorbis": 2, "opus": 2}
_EFFICIENCY_PER_GENERATION = 1.3
_MIN_LOSSLESS_BIT_DEPTH = 16
_MAX_LOSSLESS_RESIDUAL = 1e-5  # fraction of the energy that resampling and dither change
_TRIAL_ENCODERS = {"mp3": "libmp3lame", "opus": "libopus"}  # by default, the name of the codec
_MP3_KILOBIT_RATES = 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320
_TRIAL_SECONDS = 16
_TRIAL_OFFSET = 333  # samples; on its former frame grid, a signal re-encodes almost without loss
# scripts/audio_generations.py prints the ratios on either side of these two thresholds.
MAX_SOURCE_RESIDUAL_RATIO = 0.25
MAX_TRANSCODE_DIRECTION_RATIO = 0.8


class AudioTrack(NamedTuple):
    path: Path
    track_index: int
    codec_name: str
    sample_rate: int
    channel_count: int
    bit_depth: int  # 0 for a lossy codec
    bit_rate: float  # mean, in bits per second
    peak_bit_rate: float  # of any second that a trial encode covers


def read_audio_track(path: Path, track_index: int) -> AudioTrack:
    """Return the format of an audio track, with the bit rates measured from its packets."""
    container, _ = open_container(path)
    with container:
        stream = container.streams.audio[track_index]
        context, duration = stream.codec_context, 0.0
        bits_by_second: Counter[int] = Counter()
        for packet in container.demux(stream):
            send_heartbeat()
            bits_by_second[int(duration)] += 8 * packet.size
            duration += float((packet.duration or 0) * (stream.time_base or 0))
        bit_rate = bits_by_second.total() / duration if duration else math.nan
        peak_bit_rate = max(*(bits_by_second[second] for second in range(_TRIAL_SECONDS)), bit_rate)
        is_lossless = context.codec.lossless and not context.codec.lossy
        is_lossless |= "DTS-HD MA" in (stream.profile or "")
        bit_depth = context.bits_per_raw_sample or (context.format.bits if context.format else 0)
        return AudioTrack(
            path, track_index, context.codec.canonical_name, context.sample_rate, context.channels,
            bit_depth if is_lossless and bit_depth >= _MIN_LOSSLESS_BIT_DEPTH else 0,
            bit_rate, peak_bit_rate,
        )  # fmt: skip


def is_possibly_better(track: AudioTrack, other: AudioTrack, residual: float) -> bool:
    """Return False only if `other` is at least as good as `track`.

    `residual` is the fraction of the energy of `track` that `other` does not predict.
    """
    if track.bit_depth and other.bit_depth:
        if track.bit_depth > other.bit_depth or track.sample_rate > other.sample_rate:
            return True
        is_same_format = (track.bit_depth, track.sample_rate) == (
            other.bit_depth,
            other.sample_rate,
        )
        return is_same_format and residual > _MAX_LOSSLESS_RESIDUAL
    # The ratio of a failed trial is NaN, which fails each comparison and so retains the track.
    if _has_better_format(track, other):
        return not measure_residual_ratio(other, track) < MAX_SOURCE_RESIDUAL_RATIO
    if _has_better_format(other, track):
        return not measure_residual_ratio(track, other) >= MAX_SOURCE_RESIDUAL_RATIO
    if residual <= _MAX_LOSSLESS_RESIDUAL:  # the same encoding
        return False
    return not measure_direction_ratio(track, other) < MAX_TRANSCODE_DIRECTION_RATIO


def _has_better_format(track: AudioTrack, other: AudioTrack) -> bool:
    """Compare tracks of which at least one is lossy. Incomparable ones are both better."""
    if track.bit_depth or other.bit_depth:
        return bool(track.bit_depth)
    efficiency, tolerance = 1.0, _BIT_RATE_TOLERANCE
    if track.codec_name != other.codec_name:
        if not {track.codec_name, other.codec_name} <= _CODEC_GENERATIONS.keys():
            return True
        generation_gap = _CODEC_GENERATIONS[track.codec_name] - _CODEC_GENERATIONS[other.codec_name]
        efficiency = _EFFICIENCY_PER_GENERATION ** max(0, generation_gap)
        tolerance = _CROSS_CODEC_TOLERANCE
    # An unknown bit rate is NaN, which fails the comparison.
    return not track.bit_rate * efficiency <= other.bit_rate * tolerance


def measure_residual_ratio(track: AudioTrack, other: AudioTrack) -> float:
    """Return the distance of `track` from `other`, relative to that of a trial encode.

    The trial encodes `other` in the format of `track`. The ratio is about 1 if `track` was made
    that way, and much smaller if `other` was made from `track`. It is NaN if the trial fails.
    """
    trial_format = track
    if track.codec_name == "vorbis":  # PyAV has no stable encoder for it, and AAC is as efficient
        trial_format = track._replace(codec_name="aac")
    try:
        signal = _remix_channels(_read_excerpt(other), track.channel_count)
        frame = _create_frame(np.pad(signal, ((0, 0), (_TRIAL_OFFSET, 0))))
        # Noise substitution would overstate the residual.
        options = {"aac_pns": "0"} if trial_format.codec_name == "aac" else {}
        trial_frames = _encode_and_decode([frame], trial_format, track.peak_bit_rate, options)
        trial = measure_residual([signal], resample_frames(trial_frames))
    except av.FFmpegError, ValueError:  # no encoder supports this format
        return math.nan
    if not trial.overall or trial.is_silent or trial.overall > 0.5:  # it reproduces nothing
        return math.nan
    return measure_residual([signal], [_read_excerpt(track)]).overall / trial.overall


def measure_direction_ratio(track: AudioTrack, other: AudioTrack) -> float:
    """Return a ratio that is below 1 if `track` was made from `other`, and above 1 if vice versa.

    A trial transcode of the source repeats part of the copy's quantisation error, whereas one of
    the copy moves further from the source. The ratio is about 1 if the copy's encoder is unlike
    the trial's, and NaN if either trial fails.
    """
    try:
        return _measure_transcode_error(other, track) / _measure_transcode_error(track, other)
    except av.FFmpegError, ValueError, ZeroDivisionError:
        return math.nan


def _measure_transcode_error(source: AudioTrack, target: AudioTrack) -> float:
    """Return the distance of `target` from a trial transcode of `source` in the same format.

    The distance is 1 if the two differ from `source` by independent errors, and 0 if by equal ones.
    """
    source_blocks = list(resample_frames(_decode_excerpt(source)))
    target_blocks = list(resample_frames(_decode_excerpt(target)))
    trial_frames = _encode_and_decode(_decode_excerpt(source), target, target.bit_rate, {})
    trial_blocks = list(resample_frames(trial_frames))
    target_error = measure_residual(target_blocks, source_blocks).overall
    trial_error = measure_residual(trial_blocks, source_blocks).overall
    return measure_residual(target_blocks, trial_blocks).overall / (target_error + trial_error)


def _decode_excerpt(track: AudioTrack) -> Iterator[av.AudioFrame]:
    """Yield the first frames of `track` at its own sample rate, as a transcoder receives them."""
    container, _ = open_container(track.path)
    with container:
        sample_count = 0
        for frame in container.decode(container.streams.audio[track.track_index]):
            frame.pts, frame.time_base = sample_count, Fraction(1, frame.sample_rate)
            sample_count += frame.samples
            yield frame
            if sample_count >= _TRIAL_SECONDS * track.sample_rate:
                break


def _read_excerpt(track: AudioTrack) -> Floats:
    blocks, sample_count = [], 0
    for block in iter_samples(track.path, track.track_index, fill_gaps=True):
        blocks.append(block)
        if (sample_count := sample_count + block.shape[1]) >= _TRIAL_SECONDS * SAMPLE_RATE_HZ:
            break
    return np.asarray(
        np.nan_to_num(np.hstack(blocks)[:, : _TRIAL_SECONDS * SAMPLE_RATE_HZ]), np.float32
    )


def _create_frame(signal: Floats) -> av.AudioFrame:
    samples = np.ascontiguousarray(signal, np.float32)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", av.AudioLayout(f"{len(signal)}c"))
    frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE_HZ, 0, Fraction(1, SAMPLE_RATE_HZ)
    return frame


def _remix_channels(signal: Floats, channel_count: int) -> Floats:
    """Return the (channels, samples) `signal` with `channel_count` channels."""
    if len(signal) == channel_count:
        return signal
    resampler = av.AudioResampler("fltp", f"{channel_count}c", SAMPLE_RATE_HZ)
    frames = [*resampler.resample(_create_frame(signal)), *resampler.resample(None)]
    return np.asarray(np.hstack([frame.to_ndarray() for frame in frames]), np.float32)


def _encode_and_decode(
    frames: Iterable[av.AudioFrame], track: AudioTrack, bit_rate: float, options: dict[str, str]
) -> Iterator[av.AudioFrame]:
    """Yield `frames` after a round trip through the format of `track` at `bit_rate`."""
    layout = av.AudioLayout(f"{track.channel_count}c")
    encoder = av.CodecContext.create(_TRIAL_ENCODERS.get(track.codec_name, track.codec_name), "w")
    decoder = av.CodecContext.create(track.codec_name, "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    encoder.format = (encoder.codec.audio_formats or [av.AudioFormat("fltp")])[0]
    encoder.sample_rate, encoder.layout = track.sample_rate, layout
    if track.codec_name == "mp3":  # LAME can fail at other bit rates
        bit_rate = 1000 * min(_MP3_KILOBIT_RATES, key=lambda rate: abs(1000 * rate - bit_rate))
    encoder.bit_rate = round(bit_rate)
    encoder.options = {**options}
    packets = [packet for frame in frames for packet in encoder.encode(frame)]
    packets += encoder.encode(None)
    decoder.extradata = encoder.extradata
    decoder.sample_rate, decoder.layout = track.sample_rate, layout
    for packet in packets:
        yield from decoder.decode(packet)
