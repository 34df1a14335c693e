"""Print the recall and the false scores of the audio fingerprints, to tune their constants.

    python scripts/fit_audio_fingerprints.py FIT_DIRECTORY [MODULE.CONSTANT=VALUE[,...] ...]

Each track of FIT_DIRECTORY/sound is degraded with NumPy, and searched for among all of them. A
match of another track is false. There is one row for the current constants, or one for each list
of overrides, such as `peaks._BACKGROUND_WEIGHT=1,hashing._TIME_CELL_SECONDS=0.04`. `MIN_SCORE`
should exceed the false scores by a margin, because a library has far more tracks.
"""

import argparse
import ast
import importlib
import io
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from resight.fingerprints import alignment, matching
from resight.fingerprints.peaks import extract_peaks
from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ
from resight.media.mono_audio import iter_mono_samples

QUERY_SECONDS = 5
MIN_REPORTED_SCORE = 10.0
MIN_AUDIBLE_AMPLITUDE = 1e-3

type Edit = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def mix_tracks(samples: np.ndarray, other: np.ndarray, gain_db: float) -> np.ndarray:
    other = np.resize(other, len(samples))
    return samples + other * samples.std() / other.std() * 10 ** (gain_db / 20)


def simulate_room(samples: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add reverberation as strong as the direct sound, a high-pass filter and background sound."""
    times = np.arange(SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    response = rng.normal(size=len(times)) * 1000 ** (-times / rng.uniform(0.3, 0.8))
    response *= rng.uniform(0.7, 1.4) / np.linalg.norm(response)
    response[0] = 1
    size = len(samples) + len(response)
    frequencies = np.fft.rfftfreq(size, 1 / SAMPLE_RATE_HZ)
    gains = np.fft.rfft(response, size) * frequencies**2 / (frequencies**2 + 300**2)
    recorded = np.fft.irfft(np.fft.rfft(samples, size) * gains, size)[: len(samples)]
    return mix_tracks(recorded, other, -12)


def resample_track(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = round(len(samples) / draw_speed(rng))
    return np.fft.irfft(np.fft.rfft(samples), count)


def stretch_track(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the speed but not the pitch, by overlap-add of the most similar grains."""
    speed, hop, radius = draw_speed(rng), 192, 96
    padded = np.pad(samples, (radius, 4 * hop))
    output = np.zeros(round(len(samples) / speed) + 2 * hop)
    start = radius - hop
    for output_start in range(0, len(output) - 2 * hop, hop):
        earliest = round(output_start * speed)
        region = padded[earliest : earliest + 2 * (hop + radius)]
        start = earliest + np.correlate(region, padded[start + hop : start + 3 * hop]).argmax()
        grain = padded[start : start + 2 * hop]
        output[output_start : output_start + 2 * hop] += grain * np.hanning(2 * hop)
    return output


def draw_speed(rng: np.random.Generator) -> float:
    return 1 + rng.choice([-1, 1]) * rng.uniform(0.005, 0.06)


def encode_at_low_bit_rate(samples: np.ndarray) -> np.ndarray:
    buffer = io.BytesIO()
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate = SAMPLE_RATE_HZ
    with av.open(buffer, "w", "ogg") as container:
        stream = container.add_stream("libopus", SAMPLE_RATE_HZ, layout="mono", bit_rate=10_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE_HZ)
    with av.open(io.BytesIO(buffer.getvalue())) as container:
        frames = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


EDITS: dict[str, Edit] = {
    "opus": lambda samples, other, rng: encode_at_low_bit_rate(samples),
    "room": simulate_room,
    "mixed": lambda samples, other, rng: mix_tracks(samples, other, 0),
    "drowned": lambda samples, other, rng: mix_tracks(samples, other, 8),
    "resampled": lambda samples, other, rng: resample_track(samples, rng),
    "stretched": lambda samples, other, rng: stretch_track(samples, rng),
}

type Query = tuple[str, int, int, float, np.ndarray]  # edit, track, other track, start, samples


def create_queries(tracks: list[np.ndarray]) -> list[Query]:
    rng = np.random.default_rng(0)
    sample_count = QUERY_SECONDS * SAMPLE_RATE_HZ
    queries = []
    for name, edit in EDITS.items():
        for index, track in enumerate(tracks):
            start = rng.integers(len(track) - sample_count)
            other_index = (index + rng.integers(1, len(tracks))) % len(tracks)
            samples = edit(track[start : start + sample_count], tracks[other_index], rng)
            queries.append((name, index, other_index, start / SAMPLE_RATE_HZ, samples))
    return queries


def measure_queries(tracks: list[np.ndarray], queries: list[Query]) -> str:
    """Return a row with each edit's recall and 10th percentile score, and the top false scores."""
    index = matching.MemoryTrackIndex([extract_peaks([track]) for track in tracks])
    scores: dict[str, list[float]] = {name: [] for name in EDITS}
    false_scores = []
    start_seconds = time.process_time()
    for name, track_id, other_id, start, samples in queries:
        with patch.object(matching, "MIN_SCORE", MIN_REPORTED_SCORE):
            matches = matching.search_tracks(extract_peaks([samples]), index, 10)
        located = [a for a in matches.pop(track_id, []) if abs(a.to_match_time(0) - start) <= 0.1]
        scores[name].append(max((match.score for match in located), default=0))
        matches.pop(other_id, None)
        false_scores += [match.score for others in matches.values() for match in others]
    milliseconds = 1000 * (time.process_time() - start_seconds) / len(queries)
    cells = [
        f"{name} {np.mean(np.array(values) >= alignment.MIN_SCORE):.2f}"
        f" ({np.quantile(values, 0.1):.0f}, {np.median(values):.0f})"
        for name, values in scores.items()
    ]
    highest = [round(score) for score in sorted(false_scores, reverse=True)[:5]]
    return f"{'  '.join(cells)}  false {highest}  {milliseconds:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", default=[""])
    options = parser.parse_args()
    paths = sorted(options.data.glob("sound/*"))
    tracks = [np.concatenate([np.zeros(0), *iter_mono_samples(path)]) for path in paths]
    tracks = [
        track
        for track in tracks
        if len(track) > QUERY_SECONDS * SAMPLE_RATE_HZ and track.std() > MIN_AUDIBLE_AMPLITUDE
    ]
    queries = create_queries(tracks)
    print(f"{len(tracks)} tracks. Recall (10th percentile and median of the score):")
    for overrides in options.overrides:
        with ExitStack() as stack:
            for module, name, value in re.findall(r"(\w+)\.(\w+)=(\(.*?\)|[^,]+)", overrides):
                target = importlib.import_module(f"resight.fingerprints.{module}")
                stack.enter_context(patch.object(target, name, ast.literal_eval(value)))
            print(f"{overrides}\n  {measure_queries(tracks, queries)}", flush=True)


if __name__ == "__main__":
    main()
