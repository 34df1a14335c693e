"""Measure the time, memory and disk use of indexing and search, using all cores.

    python benchmarks/speed.py DATA --peers PYTHON [--only peers latency footprint]

`peers` times whole processes of resight and of other copy detectors on the same files.
"""

import os
import shutil
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import corpora
import psutil
from common import (
    RESIGHT,
    Rows,
    measure_median_seconds,
    measure_seconds,
    parse_arguments,
    print_report,
    run_command,
    run_peer,
)
from PIL import Image

from resight import Library, Span
from resight.features.registry import load_recipe
from resight.retrieval.clip_loading import load_query_clip

_PEERS_BY_CORPUS = {
    corpora.get_videos_1080p: ("vpdq", "paper"),
    corpora.get_videos_360p: ("vpdq", "paper"),
    corpora.get_camera_photos: ("imagededup",),
    corpora.get_web_photos: ("imagededup",),
}


def time_indexing(directory: Path, library: Path) -> float:
    """Index `directory` into a new library, and return the process's wall time in seconds."""
    shutil.rmtree(library, ignore_errors=True)
    return measure_seconds(lambda: run_command(RESIGHT, "index", directory, "--library", library))


def time_peer_indexing(options: Namespace, peer: str, directory: Path) -> float:
    """Return the indexing time of `peer` in seconds, with its fastest number of data loaders."""
    times = []
    loader_counts = (0, os.cpu_count()) if peer == "imagededup" else (0,)
    for loader_count in loader_counts:
        os.environ["LOADERS"] = str(loader_count)
        run_indexing = partial(
            run_peer, options.peers, peer, "index", directory, options.work / peer
        )
        times.append(measure_seconds(run_indexing))
    return min(times)


def compare_with_peers(options: Namespace) -> Rows:
    if not options.peers:
        raise SystemExit(
            "This part requires --peers, the Python executable of the peers' environment."
        )
    library = options.work / "library"
    for get_corpus, peers in _PEERS_BY_CORPUS.items():
        directory = get_corpus(options.data, options.work)
        # The query needs different bytes, or it would be matched by its hash alone.
        source = sorted(directory.iterdir(), key=lambda path: path.stat().st_size)[5]
        query = options.work / f"query{source.suffix}"
        corpora.write_distinct_copy(source, query, 99)
        # Alternate the programs, so that changes in system load affect both.
        rounds = [
            (time_indexing(directory, library), time_peer_indexing(options, peers[0], directory))
            for _ in range(options.repeats)
        ]
        resight_index_seconds, first_peer_seconds = map(
            statistics.median, zip(*rounds, strict=True)
        )
        search = partial(run_command, RESIGHT, "search", query, "--library", library)
        resight_search_seconds = measure_median_seconds(search, options.repeats)
        for peer in peers:
            peer_index_seconds = (
                first_peer_seconds
                if peer == peers[0]
                else time_peer_indexing(options, peer, directory)
            )
            search = partial(run_peer, options.peers, peer, "search", query, options.work / peer)
            peer_search_seconds = measure_median_seconds(search, options.repeats)
            yield (
                directory.name,
                peer,
                *_format_comparison(resight_index_seconds, peer_index_seconds),
                *_format_comparison(resight_search_seconds, peer_search_seconds),
            )


def _format_comparison(resight_seconds: float, peer_seconds: float) -> tuple[str, ...]:
    return f"{resight_seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / resight_seconds:.2f}x"


def _time_median_query(function: Callable[[Path], object], queries: list[Path]) -> float:
    return statistics.median(measure_seconds(partial(function, query)) for query in queries)


def measure_latency(options: Namespace) -> Rows:
    """Time indexing, re-indexing and each stage of an image search, with 10,000 files."""
    directory = corpora.get_ten_thousand_files(options.data, options.work)
    library_path = options.work / "large"
    initial_seconds = time_indexing(directory, library_path)
    repeat_seconds = measure_median_seconds(
        lambda: run_command(RESIGHT, "index", directory, "--library", library_path), 5
    )
    yield "Index 10,000 files", f"{initial_seconds:.1f} s"
    yield (
        "Re-index the unchanged files",
        f"{repeat_seconds:.2f} s ({repeat_seconds / initial_seconds:.1%})",
    )
    queries = corpora.list_test_photos(options.data)[::15]
    unrelated_queries = sorted(options.data.glob("fit/photos/*"))[::25]
    with Library(library_path) as library:
        library.search(queries[0])
        describe = partial(load_query_clip, span=Span(0, 1), recipe=load_recipe())
        describe_seconds = _time_median_query(describe, queries)
        rank_seconds = _time_median_query(partial(library.search, verify=False), queries)
        six_copies_seconds = _time_median_query(library.search, queries[::3])
        no_copy_seconds = _time_median_query(library.search, unrelated_queries)
        library.index(unrelated_queries)
        resaved = [options.work / f"resaved-{index}.jpg" for index in range(len(unrelated_queries))]
        for path, copy in zip(unrelated_queries, resaved, strict=True):
            Image.fromarray(corpora.read_rgb(path)).save(copy, quality=60)
        one_copy_seconds = _time_median_query(library.search, resaved)
    yield "Describe an image query", f"{describe_seconds * 1e3:.1f} ms"
    yield (
        "Describe and rank, without verification",
        f"{rank_seconds * 1e3:.1f} ms ({rank_seconds / describe_seconds:.1f}x)",
    )
    verified_seconds = {
        "no copy": no_copy_seconds,
        "one copy": one_copy_seconds,
        "six copies": six_copies_seconds,
    }
    for title, elapsed in verified_seconds.items():
        ratio = elapsed / describe_seconds
        yield f"Search with verification, {title}", f"{elapsed * 1e3:.0f} ms ({ratio:.1f}x)"
    for command in (["search", queries[0], "--library", library_path], ["--help"]):
        yield (
            f"`resight {command[0]}`",
            f"{measure_median_seconds(partial(run_command, RESIGHT, *command), 7):.2f} s",
        )


def measure_footprint(options: Namespace) -> Rows:
    """Measure the peak RSS summed over all indexing processes, and the size of the library."""
    library_path = options.work / "library"
    for get_corpus in (corpora.get_two_hour_video, corpora.get_videos_360p, corpora.get_web_photos):
        directory = get_corpus(options.data, options.work)
        shutil.rmtree(library_path, ignore_errors=True)
        command = [RESIGHT, "index", directory, "--library", library_path]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak_bytes = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(0.05)
        with Library(library_path) as library:
            info = library.info()
        disk_use = (
            f"{info.bytes / info.images / 1e3:.1f} KB per image"
            if info.images
            else f"{info.bytes / info.video_seconds * 3600 / 1e6:.1f} MB per hour"
        )
        yield directory.name, f"{peak_bytes / 1e6:.0f} MB", disk_use


PARTS = {
    "peers": (
        compare_with_peers,
        ("Collection", "Peer", "Index, s", "Peer, s", "Ratio", "Search, s", "Peer, s", "Ratio"),
    ),
    "latency": (measure_latency, ("Step", "Time")),
    "footprint": (measure_footprint, ("Collection", "Peak memory, all processes", "Disk use")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
