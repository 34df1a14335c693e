"""Generate pairs of a source track and a copy with a known edit, for `fit_audio_edits.py`.

The edits are NumPy code, so the benchmark's FFmpeg filters are an independent generator.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ
from resight.records import AudioEditKind, Segment, Span
from resight.verification.audio.spectra import AudioExcerpt

_RATE = 16_000  # Hz, at which tracks are edited and encoded
_KINDS = *[None] * 5, *["overdubbed"] * 3, *["replaced"] * 2, "muted"
_ENCODINGS = (
    ("libopus", 6_000),
    ("libopus", 10_000),
    ("libopus", 24_000),
    ("libmp3lame", 8_000),
    ("libmp3lame", 16_000),
    ("libmp3lame", 48_000),
    ("aac", 10_000),
    ("aac", 16_000),
    ("aac", 32_000),
    ("mp2", 64_000),
)
_SYNTHETIC_SOURCE_COUNT = 8


class AudioPair(NamedTuple):
    source_index: int
    description: str
    query: AudioExcerpt
    match: AudioExcerpt
    segment: Segment  # of the pictures, with the error of an estimate
    kind: AudioEditKind | None
    span: Span  # of the edit, in the query
    overdub_levels: np.ndarray  # dB of the overdub above the source, for each 0.1 s of the query


def generate_pairs(directory: Path) -> Iterator[AudioPair]:
    """Yield one pair per item of `_KINDS`, for each video in `directory` and synthetic track."""
    rng = np.random.default_rng(0)
    tracks = [_decode_track(path, _RATE) for path in sorted(directory.iterdir())]
    tracks = [track for track in tracks if len(track) > 6 * _RATE and track.std() > 1e-3]
    tracks += [_synthesise_track(index, rng) for index in range(_SYNTHETIC_SOURCE_COUNT)]
    for index, track in enumerate(tracks):
        for kind in _KINDS:
            other = tracks[(index + rng.integers(1, len(tracks))) % len(tracks)]
            yield _create_pair(index, track, other, kind, rng)


def _create_pair(
    index: int,
    track: np.ndarray,
    other: np.ndarray,
    kind: AudioEditKind | None,
    rng: np.random.Generator,
) -> AudioPair:
    start = rng.integers(2 * _RATE)
    samples, speed, method = _change_speed(track[start:], rng)
    duration = len(samples) / _RATE
    length = duration if rng.random() < 0.2 else rng.uniform(1, duration / 2)
    edit_start = rng.uniform(0, duration - length)
    span = Span(edit_start, edit_start + length)
    samples, overdub_levels = _apply_edit(samples, other, kind, span, rng)
    is_source_degraded = rng.random() < 0.3  # the library may have the worse of two copies
    degraded, intact = (track, samples) if is_source_degraded else (samples, track)
    degraded, effect = _apply_effect(degraded, rng)
    codec, bit_rate = _ENCODINGS[rng.integers(len(_ENCODINGS))]
    degraded = _transcode_track(degraded * 10 ** rng.uniform(-0.8, 0.2), codec, bit_rate)
    excerpts = [
        AudioExcerpt(degraded),
        AudioExcerpt(_resample_track(intact, _RATE / SAMPLE_RATE_HZ)),
    ]
    query, match = excerpts[::-1] if is_source_degraded else excerpts
    start_error, end_error = rng.normal(0, 0.03, 2) + rng.uniform(-0.3, 0.3)
    match_span = Span(start / _RATE + start_error, start / _RATE + speed * duration + end_error)
    segment = Segment(Span(0, duration), match_span, speed)
    description = f"{method}, {effect}, {codec} at {bit_rate // 1000} kbit/s"
    return AudioPair(index, description, query, match, segment, kind, span, overdub_levels)


def _apply_edit(
    samples: np.ndarray,
    other: np.ndarray,
    kind: AudioEditKind | None,
    span: Span,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edited `samples`, and the level of the foreign audio above the remaining one."""
    edited = slice(round(span.start * _RATE), round(span.end * _RATE))
    kept, foreign = samples.copy(), np.zeros_like(samples)
    if kind in ("overdubbed", "replaced"):
        excerpt = np.resize(np.roll(other, rng.integers(len(other))), len(kept[edited]))
        gain = 10 ** rng.uniform(-0.35, 0.45) * kept[edited].std() / (excerpt.std() + 1e-6)
        foreign[edited] = gain * excerpt
    if kind:
        kept[edited] *= rng.choice([1, 1, 0.6]) if kind == "overdubbed" else 0
    step_starts = np.arange(0, len(samples), _RATE // 10)
    foreign_power, kept_power = (np.add.reduceat(x**2, step_starts) for x in (foreign, kept))
    return kept + foreign, 10 * np.log10((foreign_power + 1e-12) / (kept_power + 1e-12))


def _change_speed(samples: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float, str]:
    method = str(
        rng.choice(["original speed", "resampled", "WSOLA", "vocoder"], p=[0.64] + [0.12] * 3)
    )
    if method == "original speed":
        return samples, 1.0, method
    speed = float(rng.choice([0.75, 0.9, 0.96, 1.02, 1.043, 1.1, 1.25, 1.5]))
    change = {
        "resampled": _resample_track,
        "WSOLA": _stretch_by_wsola,
        "vocoder": _stretch_by_vocoder,
    }
    return change[method](samples, speed), speed, method


def _resample_track(samples: np.ndarray, speed: float) -> np.ndarray:
    padded = np.pad(samples, (0, -len(samples) % 4096))
    resampled = np.fft.irfft(np.fft.rfft(padded), round(len(padded) / speed)) / speed
    return resampled[: int(len(samples) / speed)].astype(np.float32)


def _stretch_by_wsola(samples: np.ndarray, speed: float, size: int = 768) -> np.ndarray:
    """Overlap and add the frames that best continue their predecessors."""
    hop, tolerance = size // 2, size // 4
    padded = np.pad(samples, (hop + tolerance, 3 * size))
    frames, position = [], tolerance - hop
    for nominal in np.arange(0, len(samples), hop * speed).astype(int):
        continuation = padded[position + hop :][:size]
        similarities = np.correlate(padded[nominal:][: size + 2 * tolerance], continuation)
        position = nominal + int(similarities.argmax())
        frames.append(padded[position:][:size])
    return _overlap_frames(np.array(frames), hop)[: int(len(samples) / speed)]


def _stretch_by_vocoder(samples: np.ndarray, speed: float, size: int = 1024) -> np.ndarray:
    """Stretch with a phase vocoder, which smears transients."""
    hop = size // 4
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (size // 2, size)), size)
    positions = np.arange(0, len(samples), hop * speed).astype(int)
    current, following = (np.fft.rfft(windows[positions + n] * np.hanning(size)) for n in (0, hop))
    advances = np.angle(following) - np.angle(current)
    phases = np.angle(current[0]) + np.cumsum(advances, axis=0) - advances
    frames = np.fft.irfft(np.abs(current) * np.exp(1j * phases))
    return _overlap_frames(frames, hop)[: int(len(samples) / speed)]


def _overlap_frames(frames: np.ndarray, hop: int) -> np.ndarray:
    size = frames.shape[1]
    output = np.zeros(len(frames) * hop + size, np.float32)
    for index, frame in enumerate(frames * np.hanning(size)):
        output[index * hop :][:size] += frame
    return output[size // 2 :]


def _apply_effect(samples: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """Apply processing that leaves the content of a track unchanged."""
    effects = ["plain", "equalised", "telephone", "compressed", "clipped", "faded", "reverberant"]
    effect = str(rng.choice(effects, p=[0.46] + [0.09] * 6))
    times = np.arange(len(samples)) / _RATE
    if effect == "compressed":
        centres = np.arange(0, len(samples), rng.choice([400, 1600, 8000]))
        levels = np.sqrt(np.add.reduceat(samples**2, centres) / (centres[1] - centres[0]))
        gains = (samples.std() / (levels + 0.05 * samples.std() + 1e-9)) ** 0.7
        samples = samples * np.interp(times, (centres + centres[1] / 2) / _RATE, gains)
    elif effect == "clipped":
        samples = samples.clip(*np.quantile(samples, [0.02, 0.98]))
    elif effect == "faded":
        samples = samples * np.minimum(times, times[::-1]).clip(0, 1)
    elif effect != "plain":
        size = 1 << 18
        frequencies = np.fft.rfftfreq(size, 1 / _RATE)
        if effect == "equalised":
            response = np.interp(frequencies, np.geomspace(60, 8000, 6), 3 ** rng.uniform(-1, 1, 6))
        elif effect == "telephone":
            response = np.interp(frequencies, [150, 400, 2500, 3400], [0.003, 1, 1, 0.003])
        else:
            impulse = rng.normal(0, 0.025, 4000) * np.exp(-np.arange(4000) / 700)
            impulse[0] = 1
            response = np.fft.rfft(impulse, size)
        samples = np.fft.irfft(np.fft.rfft(samples, size) * response)[: len(samples)]
    return samples, effect


def _synthesise_track(index: int, rng: np.random.Generator) -> np.ndarray:
    """Return ten seconds of tones, hum, a melody or noise, in turn by `index`."""
    times = np.arange(10 * _RATE) / _RATE
    if index % 4 == 0:
        samples = np.sin(2 * np.pi * rng.uniform(200, 1500) * times)
    elif index % 4 == 1:
        fundamental = rng.choice([50, 60, 110])
        samples = sum(np.sin(2 * np.pi * n * fundamental * times) / n for n in range(1, 8))
    elif index % 4 == 2:
        frequencies = np.repeat(rng.uniform(150, 2000, 20), _RATE // 2)
        samples = np.sin(2 * np.pi * np.cumsum(frequencies) / _RATE)
    else:
        samples = np.convolve(rng.normal(0, 0.5, len(times)), np.hanning(index), "same")
    return (0.1 * samples).astype(np.float32)


def _transcode_track(samples: np.ndarray, codec: str, bit_rate: int) -> np.ndarray:
    """Encode `samples`, and decode them at `SAMPLE_RATE_HZ`."""
    file = io.BytesIO()
    with av.open(file, "w", format="matroska") as output:
        stream = output.add_stream(codec, _RATE, layout="mono", bit_rate=bit_rate)
        stream.options = {"aac_coder": "fast"} if codec == "aac" else {}
        planes = samples.clip(-1, 1).astype(np.float32)[None]
        frame = av.AudioFrame.from_ndarray(planes, "fltp", "mono")
        frame.sample_rate, frame.pts = _RATE, 0
        output.mux(stream.encode(frame) + stream.encode())
    return _decode_track(io.BytesIO(file.getvalue()), SAMPLE_RATE_HZ)


def _decode_track(file: Path | io.BytesIO, sample_rate: int) -> np.ndarray:
    resampler = av.AudioResampler("fltp", "mono", sample_rate, frame_size=sample_rate)
    with av.open(file) as container:
        frames = [*container.decode(audio=0), None]
    blocks = [block for frame in frames for block in resampler.resample(frame)]
    return np.concatenate([block.to_ndarray()[0] for block in blocks])
