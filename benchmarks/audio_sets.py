"""The tracks and queries of the audio benchmark. Queries are edited by FFmpeg's filters.

The *sources* are the videos in SPLIT/sound and SPLIT/film. The distractors are synthetic: half are
generated music, and half are the sources played backwards at another speed, which have the timbres
of the queries. Absent and interfering sounds come from the other split, which is not indexed.
"""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from common import run_command

from resight.media.mono_audio import iter_mono_samples

QUERY_SECONDS = 5
DISTRACTOR_SECONDS = 10
SAMPLE_RATE_HZ = 16_000
_MIN_AUDIBLE_AMPLITUDE = 1e-3  # root mean square; quieter excerpts are not queries
_SENTENCE = "Officials said on Tuesday that the bridge would stay closed until engineers inspect it"
_QUERY_AMPLITUDE = 0.1  # to which each input of an edit is normalised
_MIX = "amix=normalize=0:duration=first"
_AAC = ("m4a", "-b:a 48k -aac_coder fast")

# The filter graph, suffix and encoder options of each edit. The inputs [s], [o] and [v] are the
# source, another sound and a voice, all at the same level, and [r] is a room's impulse response.
EDITS = {
    "Opus at 12 kbit/s": ("[s]anull", "opus", "-b:a 12k -compression_level 3"),
    "MP3 at 24 kbit/s": ("[s]anull", "mp3", "-b:a 24k"),
    "Loudspeaker in a room": (
        "[s]highpass=300,lowpass=5000,asoftclip[a];[o]volume=-15dB[b];"
        f"[a][b]{_MIX}[c];[c][r]afir,dynaudnorm=m=100",
        *_AAC,
    ),
    "Another sound at equal level": (f"[s][o]{_MIX}", *_AAC),
    "Speech at equal level": (f"[s][v]{_MIX}", *_AAC),
    "4% faster": (f"[s]asetrate={SAMPLE_RATE_HZ}*1.04,aresample={SAMPLE_RATE_HZ}", *_AAC),
    "4% faster, pitch kept": ("[s]atempo=1.04", *_AAC),
    "6% slower": (f"[s]asetrate={SAMPLE_RATE_HZ}*0.94,aresample={SAMPLE_RATE_HZ}", *_AAC),
}
# A direct sound, and a tail of about the same energy that decays by 60 dB in 0.6 s.
_ROOM_RESPONSE = f"aevalsrc='if(n,0.066*(2*random(0)-1)*exp(-11.5*t),1)':s={SAMPLE_RATE_HZ}:d=0.6"


class AudioQuery(NamedTuple):
    name: str  # of the file
    edit: str
    source: str | None  # the name of the track that it was cut from; None if that is not indexed
    start: float  # seconds in the source


class Excerpt(NamedTuple):
    path: Path
    start: float
    amplitude: float


def list_sources(split_directory: Path) -> list[Path]:
    return sorted([*split_directory.glob("sound/*"), *split_directory.glob("film/*")])


def read_samples(path: Path) -> np.ndarray:
    return np.concatenate([np.zeros(0), *iter_mono_samples(path, sample_rate=SAMPLE_RATE_HZ)])


def create_tracks(sources: list[Path], directory: Path, distractor_count: int) -> None:
    """Fill `directory` with `sources` and synthetic distractors, unless it exists."""
    if directory.exists():
        return
    partial_directory = directory.with_suffix(".partial")
    partial_directory.mkdir(exist_ok=True)
    for path in sources:
        shutil.copyfile(path, partial_directory / path.name)
    real_samples = np.concatenate([read_samples(path) for path in sources])
    rng = np.random.default_rng(0)
    for index in range(distractor_count):
        kind = ("music", "reversed")[index % 2]
        samples = _generate_music(rng) if kind == "music" else draw_reversed(real_samples, rng)
        _save_distractor(partial_directory / f"synthetic-{kind}-{index}.mp4", samples)
    partial_directory.rename(directory)


def draw_reversed(real_samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random excerpt of `real_samples`, backwards and at a random speed."""
    steps = np.arange(DISTRACTOR_SECONDS * SAMPLE_RATE_HZ) * rng.uniform(0.7, 1.4)
    length = int(steps[-1]) + 2
    start = rng.integers(len(real_samples) - length)
    return np.interp(steps, np.arange(length), real_samples[start : start + length][::-1])


def _generate_music(rng: np.random.Generator) -> np.ndarray:
    """Return decaying notes of the tempered scale and drum beats, on a regular grid."""
    samples = np.zeros((DISTRACTOR_SECONDS + 1) * SAMPLE_RATE_HZ, np.float32)
    times = np.arange(SAMPLE_RATE_HZ // 2, dtype=np.float32) / SAMPLE_RATE_HZ
    harmonics = np.arange(1, 5, dtype=np.float32)[:, None]
    beat_samples = round(SAMPLE_RATE_HZ * 30 / rng.choice([90, 100, 120, 128, 140]))
    for start in range(0, DISTRACTOR_SECONDS * SAMPLE_RATE_HZ, beat_samples):
        frequency = 440 * 2 ** (int(rng.integers(-18, 14)) / 12)
        note = (np.sin(2 * np.pi * frequency * harmonics * times) / harmonics).sum(axis=0)
        drum = rng.normal(0, 0.5, len(times)) * np.exp(-30 * times)
        samples[start : start + len(times)] += 0.15 * (note * np.exp(-8 * times) + drum)
    return samples[: DISTRACTOR_SECONDS * SAMPLE_RATE_HZ]


def _save_distractor(path: Path, samples: np.ndarray) -> None:
    """Save `samples` as AAC, beside one grey frame that makes the file a video."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", 1, width=32, height=32)
        audio = container.add_stream(
            "aac", SAMPLE_RATE_HZ, {"aac_coder": "fast"}, layout="mono", bit_rate=32_000
        )
        picture = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 128, np.uint8), "rgb24")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE_HZ, 0
        container.mux(
            [*video.encode(picture), *video.encode(), *audio.encode(frame), *audio.encode()]
        )


def create_queries(
    sources: list[Path], absent_sources: list[Path], directory: Path
) -> list[AudioQuery]:
    """Write every edit of excerpts of `sources`, and some edits of `absent_sources`."""
    manifest_path = directory.with_suffix(".json")
    if not manifest_path.exists():
        directory.mkdir(exist_ok=True)
        rng = np.random.default_rng(1)
        absent_excerpts = _draw_excerpts(absent_sources, rng)
        queries = []
        for index, excerpt in enumerate(_draw_excerpts(sources, rng)):
            other = absent_excerpts[index % len(absent_excerpts)]
            names = _render_edits(excerpt, other, list(EDITS), directory / f"present-{index}")
            queries += [(name, edit, excerpt.path.name, excerpt.start) for edit, name in names]
        for index, excerpt in enumerate(absent_excerpts):
            edits = [list(EDITS)[(index + step) % len(EDITS)] for step in (0, 2, 4, 6)]
            other = absent_excerpts[index - 1]
            names = _render_edits(excerpt, other, edits, directory / f"absent-{index}")
            queries += [(name, edit, None, 0) for edit, name in names]
        manifest_path.write_text(json.dumps(queries))
    return [AudioQuery(*row) for row in json.loads(manifest_path.read_text())]


def _draw_excerpts(paths: list[Path], rng: np.random.Generator) -> list[Excerpt]:
    """Return a random, audible excerpt of each ten seconds of each file."""
    excerpts = []
    for path in paths:
        samples = read_samples(path)
        length = QUERY_SECONDS * SAMPLE_RATE_HZ
        for first in range(0, len(samples) - length, 2 * length):
            start = rng.integers(first, min(first + length, len(samples) - length))
            amplitude = float(samples[start : start + length].std())
            if amplitude > _MIN_AUDIBLE_AMPLITUDE:
                excerpts.append(Excerpt(path, int(start) / SAMPLE_RATE_HZ, amplitude))
    return excerpts


def _render_edits(
    excerpt: Excerpt, other: Excerpt, edits: list[str], prefix: Path
) -> list[tuple[str, str]]:
    """Write `edits` of `excerpt` with one FFmpeg process. Return each edit with its file name."""
    voice = f"flite=text='{_SENTENCE}':voice=kal16"
    inputs = {
        "s": _select_excerpt(0, excerpt),
        "o": _select_excerpt(1, other),
        "v": f"{voice},volume={_QUERY_AMPLITUDE / _measure_voice_amplitude(voice)}",
        "r": _ROOM_RESPONSE,
    }
    graphs, outputs, names = [], [], []
    for index, edit in enumerate(edits):
        graph, suffix, encoder_options = EDITS[edit]
        graphs += [
            f"{chain}[{label}{index}]" for label, chain in inputs.items() if f"[{label}]" in graph
        ]
        graphs.append(graph.replace("]", f"{index}]") + f"[output{index}]")
        path = prefix.with_name(f"{prefix.name}-{index}.{suffix}")
        outputs += ["-map", f"[output{index}]", *encoder_options.split(), path]
        names.append((edit, path.name))
    command = ["ffmpeg", "-v", "error", "-y", "-i", excerpt.path, "-i", other.path]
    run_command(
        *command, "-filter_complex_threads", 1, "-filter_complex", ";".join(graphs), *outputs
    )
    return names


def _select_excerpt(input_index: int, excerpt: Excerpt) -> str:
    return (
        f"[{input_index}:a]atrim=start={excerpt.start}:duration={QUERY_SECONDS},"
        f"asetpts=PTS-STARTPTS,aresample={SAMPLE_RATE_HZ}:ochl=mono:osf=flt,"
        f"volume={_QUERY_AMPLITUDE / excerpt.amplitude}"
    )


@cache
def _measure_voice_amplitude(source: str) -> float:
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, "-f", "f32le", "-"]
    return float(np.frombuffer(subprocess.check_output(command), np.float32).std())
