"""Measure the audio fingerprints: recall and speed beside audfprint, indexing cost, and scale.

Times are CPU seconds, including those of worker processes. The part `search` includes audfprint if
`--peers` is an environment with the package audfprint2. The part `scale` writes 3 GB.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from audio_sets import (
    EDITS,
    SAMPLE_RATE_HZ,
    AudioQuery,
    create_queries,
    create_tracks,
    draw_reversed,
    list_sources,
    read_samples,
)
from common import Rows, parse_arguments, print_report, run_command

from resight import Library
from resight.files.file_state import FileState
from resight.fingerprints.packing import pack_peaks
from resight.fingerprints.peaks import STORED_DENSITY, Peaks, extract_peaks
from resight.records import Span
from resight.store.audio_tracks import AudioTrack, insert_track
from resight.store.catalogue import Catalogue, MediaMetadata
from resight.store.database import Database
from resight.store.index_maintenance import update_indexes

MAX_ERROR_SECONDS = 0.1
HOUR_SECONDS = 3600
BATCH_HOURS = 10  # added to the large library between two updates of its index
OVERHEAD_CLIP_COUNT = 30
SCALE_QUERY_COUNT = 120

type Matches = dict[str, list[tuple[str, float]]]  # (track name, offset), best first, by query name


def read_cpu_seconds() -> float:
    """Return the CPU time of this process and of its running and finished descendants."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure_cpu_seconds[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    start_seconds = read_cpu_seconds()
    return action(), read_cpu_seconds() - start_seconds


def prepare_queries(options: argparse.Namespace) -> tuple[Path, list[AudioQuery]]:
    other_split = "fit" if options.split == "test" else "test"
    directory = options.work / f"audio-queries-{options.split}"
    sources = list_sources(options.data / options.split)
    return directory, create_queries(sources, list_sources(options.data / other_split), directory)


def search_queries(library: Library, directory: Path, queries: list[AudioQuery]) -> Matches:
    matches: Matches = {}
    for query in queries:
        segments = [
            (match.path.name, max(match.audio_segments, key=lambda segment: segment.query.length))
            for match in library.search(directory / query.name)
        ]
        matches[query.name] = [(name, segment.to_match_time(0)) for name, segment in segments]
    return matches


def format_recall(queries: list[AudioQuery], matches: Matches) -> str:
    """Return the percentage of `queries` whose best match is the right file and time."""
    located_count = sum(
        name == query.source and abs(offset - query.start) <= MAX_ERROR_SECONDS
        for query in queries
        for name, offset in matches[query.name][:1]
    )
    return f"{located_count / len(queries):.1%}"


def format_false_matches(queries: list[AudioQuery], matches: Matches) -> str:
    false_count = sum(
        any(name != query.source for name, _ in matches[query.name]) for query in queries
    )
    return f"{false_count} of {len(queries)}"


def measure_search(options: argparse.Namespace) -> Rows:
    """Add fingerprints to a library of the tracks and search it. Run audfprint on them too."""
    track_directory = options.work / f"audio-tracks-{options.split}-{options.distractors}"
    create_tracks(list_sources(options.data / options.split), track_directory, options.distractors)
    frames_path = track_directory.with_suffix(".frames")
    with Library(frames_path) as library:
        library.index(track_directory, audio=False)
    library_path = track_directory.with_suffix(".library")
    shutil.rmtree(library_path, ignore_errors=True)
    query_directory, queries = prepare_queries(options)
    queries = queries[:: options.query_step]
    with Library(shutil.copytree(frames_path, library_path)) as library:
        _, index_seconds = measure_cpu_seconds(lambda: library.index(track_directory))
        matches, query_seconds = measure_cpu_seconds(
            lambda: search_queries(library, query_directory, queries)
        )
        audio_seconds = library.info().audio_seconds
    runs = [
        {"matches": matches, "index_seconds": [index_seconds], "query_seconds": [query_seconds]}
    ]
    if options.peers:
        script = Path(__file__).with_name("peers") / "peer_audfprint.py"
        query_paths = [query_directory / query.name for query in queries]
        runs.append(json.loads(run_command(options.peers, script, track_directory, *query_paths)))

    present_queries = [query for query in queries if query.source]
    for edit in EDITS:
        selected = [query for query in present_queries if query.edit == edit]
        yield (
            f"{edit} ({len(selected)})",
            *(format_recall(selected, run["matches"]) for run in runs),
        )
    absent_queries = [query for query in queries if not query.source]
    for label, selected in (
        ("Absent sounds that match", absent_queries),
        ("Queries that match a wrong file", present_queries),
    ):
        yield label, *(format_false_matches(selected, run["matches"]) for run in runs)
    for label, key, unit_count in (
        ("Indexing, ms per second of audio", "index_seconds", audio_seconds),
        ("Querying, ms per query", "query_seconds", len(queries)),
    ):
        yield label, *(_format_milliseconds(run[key], unit_count) for run in runs)


def _format_milliseconds(seconds: list[float], unit_count: float) -> str:
    """Format the time per unit. Of two values in `seconds`, the second is that of FFmpeg."""
    total, own = (1000 * value / unit_count for value in (sum(seconds), seconds[0]))
    return f"{total:.1f}" + (f" ({own:.1f} without decoding)" if len(seconds) > 1 else "")


def measure_overhead(options: argparse.Namespace) -> Rows:
    """Index 360p clips, given stereo AAC at 44.1 kHz and 128 kbit/s, with and without audio."""
    directory = options.work / f"audio-clips-{options.split}"
    directory.mkdir(exist_ok=True)
    clips = sorted(options.data.glob(f"{options.split}/clips/*"))[:OVERHEAD_CLIP_COUNT]
    for clip, sound in zip(clips, list_sources(options.data / options.split)[1:], strict=False):
        if not (path := directory / f"{clip.stem}.mp4").exists():
            inputs = ["-i", clip, "-stream_loop", 5, "-i", sound, "-map", "0:v", "-map", "1:a"]
            audio_format = ["-ar", "44100", "-ac", "2", "-b:a", "128k", "-aac_coder", "fast"]
            encoding = ["-c:v", "copy", *audio_format, "-shortest"]
            run_command("ffmpeg", "-v", "error", *inputs, *encoding, path)
    seconds: dict[bool, list[float]] = {False: [], True: []}
    infos = {}
    for audio in (False, True) * options.repeats:
        shutil.rmtree(library_path := directory.with_suffix(".library"), ignore_errors=True)
        with Library(library_path) as library:
            start_seconds = read_cpu_seconds()
            library.index(directory, audio=audio, workers=1)
            seconds[audio].append(read_cpu_seconds() - start_seconds)
            infos[audio] = library.info()
    without, with_audio = (min(seconds[audio]) for audio in (False, True))
    megabytes = (infos[True].bytes - infos[False].bytes) / 1e6
    hours = infos[True].audio_seconds / HOUR_SECONDS
    yield (
        f"{hours * HOUR_SECONDS:.0f}",
        without,
        with_audio,
        f"{with_audio / without - 1:.1%}",
        megabytes / hours,
    )


def generate_template(options: argparse.Namespace) -> Peaks:
    """Return the peaks of one hour of the sources, played backwards at random speeds."""
    sources = list_sources(options.data / options.split)
    real_samples = np.concatenate([read_samples(path) for path in sources])
    rng = np.random.default_rng(0)
    excerpts = (draw_reversed(real_samples, rng) for _ in range(HOUR_SECONDS // 10))
    halved = (excerpt.reshape(-1, SAMPLE_RATE_HZ // 8000).mean(axis=1) for excerpt in excerpts)
    return extract_peaks(halved, density=STORED_DENSITY)


def add_synthetic_hour(database: Database, template: Peaks, hour: int) -> None:
    """Store a file without frames whose peaks are those of `template`, each moved at random."""
    rng = np.random.default_rng(hour)
    times = (template.times + rng.uniform(-0.1, 0.1, len(template))).clip(0, HOUR_SECONDS)
    frequencies = (template.frequencies + rng.uniform(-5, 5, len(template))).clip(6, 243)
    order = np.argsort(times)
    peaks = Peaks(Span(0, HOUR_SECONDS), times[order], frequencies[order], template.ranks[order])
    catalogue = Catalogue(database)
    content_id = catalogue.get_or_create_content(hashlib.sha256(hour.to_bytes(4)).digest())
    catalogue.record_file(FileState(f"{os.sep}synthetic-{hour}.mp4", 1, "", "0"), content_id)
    # As an image, it needs no video vector, which would be computed from frames.
    catalogue.publish_content(content_id, MediaMetadata("image", 32, 32, HOUR_SECONDS, None, None))
    insert_track(database, content_id, AudioTrack(HOUR_SECONDS, pack_peaks(peaks)))


def measure_scale(options: argparse.Namespace) -> Rows:
    """Grow a library of the sources by synthetic hours, and search it at each size."""
    library_path = options.work / "audio-scale.library"
    shutil.rmtree(library_path, ignore_errors=True)
    with Library(library_path) as library:
        library.index(list_sources(options.data / options.split))
    query_directory, queries = prepare_queries(options)
    queries = queries[:: len(queries) // SCALE_QUERY_COUNT | 1]
    template = generate_template(options)
    previous_hours = 0
    for hours in options.hours:
        update_seconds = 0.0
        with closing(Database(library_path)) as database, database.open_writer():
            for hour in range(previous_hours, hours):
                add_synthetic_hour(database, template, hour)
                if (hour + 1) % BATCH_HOURS == 0 or hour + 1 == hours:
                    update_seconds += measure_cpu_seconds(lambda: update_indexes(database))[1]
        with Library(library_path) as library:
            runs = [
                measure_cpu_seconds(lambda: search_queries(library, query_directory, queries))
                for _ in range(options.repeats)
            ]
            byte_count = library.info().bytes
        matches = runs[0][0]
        yield (
            hours,
            f"{1000 * statistics.median(seconds for _, seconds in runs) / len(queries):.0f}",
            format_recall([query for query in queries if query.source], matches),
            format_false_matches(queries, matches),
            f"{update_seconds / (hours - previous_hours):.2f}",
            f"{byte_count / 1e6:,.0f}",
        )
        previous_hours = hours


PARTS = {
    "search": (measure_search, ["Queries", "resight", "audfprint"]),
    "overhead": (
        measure_overhead,
        ["Seconds of video", "Without audio (s)", "With audio (s)", "Added", "MB per hour"],
    ),
    "scale": (
        measure_scale,
        ["Hours", "ms per query", "Located", "Wrong file", "Insertion, s per hour", "MB"],
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--distractors", type=int, default=1000, help="number of synthetic tracks")
    parser.add_argument("--query-step", type=int, default=1, help="use every Nth query; odd")
    parser.add_argument(
        "--hours", type=int, nargs="+", default=[10, 100, 1000], help="sizes for the part `scale`"
    )
    print_report(parse_arguments(__doc__, PARTS, parser), PARTS)
