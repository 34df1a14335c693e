"""Synthetic recordings for the tests of audio fingerprints, and files that contain them."""

from fractions import Fraction

import av
import numpy as np
from synthetic import make_frame_renderer, remux_video, save_video

RATE_HZ = 32_000  # as `remux_video` expects


def generate_recording(seed, seconds, rate=RATE_HZ):
    """Return mono samples of decaying notes with random pitches and onsets."""
    rng = np.random.default_rng(seed)
    samples = np.zeros(round((seconds + 1) * rate))
    times = np.arange(rate // 4) / rate
    envelope = np.minimum(times * 200, 1) * np.exp(-20 * times)
    for onset in np.sort(rng.uniform(0, seconds, round(30 * seconds))):
        note = rng.uniform(0.03, 0.1) * np.sin(2 * np.pi * rng.uniform(150, 3500) * times)
        samples[round(onset * rate) :][: len(times)] += note * envelope
    return samples[: round(seconds * rate)].astype(np.float32)


def cut_samples(samples, start, end, rate=RATE_HZ):
    return samples[round(start * rate) : round(end * rate)]


def resample_by(samples, speed):
    """Return `samples` played `speed` times as fast, which changes their pitch too."""
    count = round(len(samples) / speed)
    return (np.fft.irfft(np.fft.rfft(samples), count) / speed).astype(np.float32)


def save_audio(path, samples, codec="pcm_s16le", sample_rate=RATE_HZ, bit_rate=0):
    """Encode mono `samples` at `RATE_HZ` to an audio file, and return `path`."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, sample_rate, layout="mono", bit_rate=bit_rate)
        container.mux([*stream.encode(to_frame(samples)), *stream.encode()])
    return path


def to_frame(samples, start_seconds=0):
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "fltp", "mono")
    frame.sample_rate = RATE_HZ
    frame.time_base = Fraction(1, RATE_HZ)
    frame.pts = round(start_seconds * RATE_HZ)
    return frame


def save_video_with_audio(path, picture_seed, samples, fps=2, **options):
    """Write a small video that is as long as `samples`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    renderer = make_frame_renderer(picture_seed, size=(160, 90), **options)
    silent_path = save_video(
        path.with_suffix(".silent.mp4"), renderer, len(samples) / RATE_HZ, fps=fps
    )
    remux_video(silent_path, path, [samples[None]])
    silent_path.unlink()
    return path
