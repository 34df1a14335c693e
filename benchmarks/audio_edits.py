"""Measure the comparison of a video copy's audio with its source's, on edits made with FFmpeg.

The sources are the clips in SPLIT/sound and 20-second excerpts of the films in SPLIT/film. Each
gets some of the variants below, in rotation. The parts `unchanged`, `delays` and `spans` give the
comparison the true picture segment; `compare` also re-encodes the pictures and aligns them.
"""

import argparse
import itertools
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from common import Rows, parse_arguments, print_report, run_command

import resight
from resight.records import AudioEdit, Segment, Span
from resight.verification.audio.comparison import AudioComparison, compare_audio

FILM_EXCERPT_SECONDS = 20
FILM_STRIDE_SECONDS = 30
MIN_SOURCE_LEVEL_DB = -55  # an edit of a quieter source is inaudible
SPEECH = "the council said on monday that the bridge would remain closed until the end of the year"
ENCODINGS = {
    "AAC at 64 kbit/s": "-c:a aac -aac_coder fast -b:a 64k -ar 44100",
    "Opus at 24 kbit/s": "-c:a libopus -b:a 24k -compression_level 3",
    "MP3 at 32 kbit/s": "-c:a libmp3lame -b:a 32k -ar 22050",
}


class Variant(NamedTuple):
    filters: str = "anull"
    encoding: str = ENCODINGS["AAC at 64 kbit/s"]
    speed: float = 1.0


UNCHANGED_VARIANTS = {
    "Opus at 8 kbit/s": Variant(encoding="-c:a libopus -b:a 8k"),
    "AAC at 12 kbit/s, 8 kHz": Variant(encoding="-c:a aac -b:a 12k -ar 8000"),
    "Vorbis at its lowest quality": Variant(encoding="-c:a libvorbis -q:a -1 -ar 22050"),
    "Left channel, at 48 kHz": Variant("pan=stereo|c0=c0|c1=c0,aresample=48000"),
    "30 dB quieter": Variant("volume=-30dB"),
    "Normalised and limited": Variant("dynaudnorm=f=150:g=7,volume=6dB,alimiter"),
    "Band-pass and bass boost": Variant("highpass=300,lowpass=3000,bass=g=8"),
    "4% faster, resampled": Variant("aresample=50000,asetrate=52000", speed=1.04),
    "20% slower, resampled": Variant("aresample=50000,asetrate=40000", speed=0.8),
    "6% slower, with atempo": Variant("atempo=0.94", speed=0.94),
    "50% faster, with atempo": Variant("atempo=1.5", speed=1.5),
    "10% faster, with Rubber Band": Variant("rubberband=tempo=1.1", speed=1.1),
}


class Source(NamedTuple):
    path: Path
    span: Span
    level_db: float  # the mean level of the span


def list_sources(options: argparse.Namespace) -> list[Source]:
    directory = options.data / options.split
    excerpts = []
    for path in sorted([*directory.glob("sound/*"), *directory.glob("film/*")]):
        with av.open(path) as container:
            duration = container.duration / av.time_base
        starts = np.arange(1, duration - 5, FILM_STRIDE_SECONDS).tolist()
        excerpts += [
            (path, Span(start, min(duration - 0.2, start + FILM_EXCERPT_SECONDS)))
            for start in starts
        ]
    return [Source(*excerpt, measure_level(*excerpt)) for excerpt in excerpts[:: options.stride]]


def measure_level(path: Path, span: Span) -> float:
    command = ["ffmpeg", *format_input(path, span), "-vn", "-af", "volumedetect", "-f", "null", "-"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"mean_volume: (\S+)", log)[-1])


def format_input(path: Path, span: Span) -> list[str]:
    return ["-threads", "1", "-ss", str(span.start), "-t", str(span.length), "-i", str(path)]


def create_copy(
    path: Path, source: Source, variant: Variant, *inputs: str, has_pictures: bool = False
) -> Path:
    """Write `variant` of `source` to `path`, unless it exists. `inputs` are further FFmpeg inputs.

    Without `has_pictures`, the video stream is a blank placeholder, which is quicker to write.
    """
    if not path.exists():
        blank = f"color=s=32x32:r=2:d={source.span.length / variant.speed}"
        video = f"[0:v]setpts=PTS/{variant.speed},scale=320:-2" if has_pictures else blank
        run_command(
            "ffmpeg", "-v", "error", *format_input(source.path, source.span), *inputs,
            "-filter_complex", f"{video};[0:a]{variant.filters}", *variant.encoding.split(),
            "-c:v", "libx264", "-preset", "ultrafast", "-threads", "1", path,
        )  # fmt: skip
    return path


def compare_with_source(path: Path, source: Source, speed: float = 1.0) -> AudioComparison:
    segment = Segment(Span(0, source.span.length / speed), source.span, speed)
    return compare_audio(path, source.path, [segment])


def iter_cases(options: argparse.Namespace, part: str) -> Iterator[tuple[int, Source, Path]]:
    """Yield each source with its index and the path, without a suffix, of its copies."""
    directory = options.work / "audio-edits" / options.split / part
    directory.mkdir(parents=True, exist_ok=True)
    for index, source in enumerate(options.sources):
        yield index, source, directory / f"{source.path.stem}-{source.span.start:.0f}"


def measure_unchanged(options: argparse.Namespace) -> Rows:
    statuses = defaultdict(list)
    for index, source, stem in iter_cases(options, "unchanged"):
        for number, (name, variant) in list(enumerate(UNCHANGED_VARIANTS.items()))[index % 3 :: 3]:
            path = create_copy(Path(f"{stem}-{number}.mkv"), source, variant)
            statuses[name].append(compare_with_source(path, source, variant.speed).status)
    statuses = {name: statuses[name] for name in UNCHANGED_VARIANTS}
    statuses["All"] = [*itertools.chain(*statuses.values())]
    for name, values in statuses.items():
        counts = [values.count(status) for status in ("same", "different", None)]
        yield name, len(values), *counts, len(values) - sum(counts)


def create_delay_variant(index: int) -> tuple[float, Variant]:
    delay = round(np.random.default_rng(index).uniform(0.1, 2) * (-1) ** index, 3)
    filters = f"adelay={1000 * delay:.0f}:all=1"
    if delay < 0:
        filters = f"atrim=start={-delay},asetpts=PTS-STARTPTS"
    return delay, Variant(filters, list(ENCODINGS.values())[index % len(ENCODINGS)])


def summarise_delays(results: list[tuple[float, float | None, str | None]]) -> tuple[object, ...]:
    """Summarise (true delay, reported offset, status) triples."""
    errors = np.array(
        [np.inf if offset is None else abs(offset - delay) for delay, offset, _ in results]
    )
    same_count = sum(status == "same" for *_, status in results)
    return len(results), int((errors <= 0.05).sum()), round(1000 * np.median(errors)), same_count


def measure_delays(options: argparse.Namespace) -> Rows:
    results = []
    for index, source, stem in iter_cases(options, "delays"):
        if source.level_db > MIN_SOURCE_LEVEL_DB:
            delay, variant = create_delay_variant(index)
            comparison = compare_with_source(
                create_copy(Path(f"{stem}.mp4"), source, variant), source
            )
            results.append((delay, comparison.offset, comparison.status))
    yield "True segment", *summarise_delays(results)


def measure_delays_with_compare(options: argparse.Namespace) -> Rows:
    results = []
    for index, source, stem in itertools.islice(iter_cases(options, "compare"), 0, None, 3):
        if source.level_db > MIN_SOURCE_LEVEL_DB and source.path.parent.name == "sound":
            delay, variant = create_delay_variant(index)
            path = create_copy(Path(f"{stem}.mp4"), source, variant, has_pictures=True)
            comparison = resight.compare(path, source.path)
            results.append((delay, comparison.audio_offset, comparison.sound))
    yield "`resight compare`", *summarise_delays(results)


def build_edit_graphs(source: Source, other: Source, span: Span) -> dict[str, str]:
    """Return the filter graph of each edit of `span`. The audio of `other` is input 1."""
    # A timeline filter acts on whole frames, so they are made short.
    mute = f"asetnsamples=128,volume=0:enable='between(t,{span.start},{span.end})'"
    position = f"atrim=duration={span.length},adelay={1000 * span.start:.0f}:all=1"
    mix = "[kept][new]amix=duration=first:normalize=0"
    clip = f"[1:a]volume={source.level_db - other.level_db}dB,{position}[new];{mix}"
    # Flite speaks at about -18 dB.
    speech = f"flite=text='{SPEECH}':voice=slt,atrim=start=0.2,asetpts=PTS-STARTPTS"
    speech += f",volume={source.level_db + 18}dB,{position}[new];{mix}"
    return {
        "muted": mute,
        "replaced by another clip": f"{mute}[kept];{clip}",
        "overdubbed with another clip": f"anull[kept];{clip}",
        "overdubbed with speech": f"anull[kept];{speech}",
    }


def is_located(edits: tuple[AudioEdit, ...], expected: Span) -> bool:
    """Return whether the edits start and end within half a second of `expected`."""
    if not edits:
        return False
    return np.abs(np.subtract((edits[0].span.start, edits[-1].span.end), expected)).max() <= 0.5


def measure_spans(options: argparse.Namespace) -> Rows:
    results = defaultdict(list)
    audible_sources = [item for item in options.sources if item.level_db > MIN_SOURCE_LEVEL_DB]
    for index, source, stem in iter_cases(options, "spans"):
        if source not in audible_sources:
            continue
        rng = np.random.default_rng(index)
        others = [item for item in audible_sources if item.path != source.path]
        other = others[rng.integers(len(others))]
        length = round(rng.uniform(1, min(4, source.span.length - 1)), 2)
        start = round(rng.uniform(0, source.span.length - length), 2)
        span = Span(start, start + length)
        for number, (name, graph) in enumerate(build_edit_graphs(source, other, span).items()):
            variant = Variant(graph, list(ENCODINGS.values())[(index + number) % len(ENCODINGS)])
            other_input = format_input(other.path, other.span)
            path = create_copy(Path(f"{stem}-{number}.mkv"), source, variant, *other_input)
            edits = compare_with_source(path, source).edits
            is_single = len(edits) == 1 and is_located(edits, span)
            has_kind = is_single and name.startswith(edits[0].kind)
            results[name].append((bool(edits), is_located(edits, span), is_single, has_kind))
    results["All"] = [*itertools.chain(*results.values())]
    for name, rows in results.items():
        yield name.capitalize(), len(rows), *np.sum(rows, axis=0).tolist()


DELAY_HEADER = "Pictures aligned by", "Delays", "Within 50 ms", "Median error, ms", "`same`"
PARTS = {
    "unchanged": (measure_unchanged, ("Copy", "Count", "`same`", "`different`", "Silent", "Other")),
    "delays": (measure_delays, DELAY_HEADER),
    "compare": (measure_delays_with_compare, DELAY_HEADER),
    "spans": (
        measure_spans,
        ("Edit", "Count", "Noticed", "Ends within 0.5 s", "And one span", "And the right kind"),
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--stride", type=int, default=1, help="use every STRIDE-th source")
    arguments = parse_arguments(__doc__, PARTS, parser)
    arguments.sources = list_sources(arguments)
    print_report(arguments, PARTS)
