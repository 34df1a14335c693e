"""Measure search in synthetic libraries of up to ten million frames (Linux only).

    python benchmarks/scale.py DATA [--only search ranking]

`search` times the default search. `ranking` measures ranking without verification: its time, its
agreement with exact search, and memory and disk use.
"""

import json
import pickle
import shutil
import statistics
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import archives
import copy_sets
import corpora
import faiss
import numpy as np
from common import Rows, measure_seconds, parse_arguments, print_report, run_command, time_call
from PIL import Image

from resight import Library
from resight.features.registry import load_recipe
from resight.media.source import FULL_SPAN
from resight.retrieval.clip_loading import load_query_clip
from resight.retrieval.pipeline import SearchRequest
from resight.store.database import Database
from resight.store.frames import FrameTable
from resight.store.vector_index import VectorIndex
from resight.training.augmentations import make_random_edit
from resight.verification.clip import Clip

FRAME_COUNTS = 100_000, 1_000_000, 10_000_000
FULL_FRAME_COUNTS = 10_000, 1_000_000  # for libraries with thumbnails and cells
_EXACT_NEIGHBOUR_COUNT = 10_000  # more than any search in this benchmark requests
_RANKING_REQUEST = SearchRequest(10, verify=False)


def prepare_media(options: Namespace) -> tuple[list[Path], dict[str, list[Path]]]:
    """Return the files to index, and queries by kind: edits of those files, and held-out files."""
    split = options.data / options.split
    rng = np.random.default_rng(0)
    photos = [path for path in sorted(split.rglob("*.jpg")) if "formats" not in path.parts]
    clips = sorted(split.glob("clips/*"))
    unrelated_queries = {
        "Image, unrelated": sorted(split.glob("photos/*"))[::5][:50],
        "Clip, unrelated": clips[::3],
    }
    held_out = {path for paths in unrelated_queries.values() for path in paths}
    photos = [path for path in photos if path not in held_out]
    clips = [path for path in clips if path not in held_out]
    directory = options.work / f"{options.split}-scale-queries"
    if not directory.exists():
        directory.mkdir()
        for path in rng.choice(photos, 50, replace=False):
            Image.fromarray(make_random_edit(rng)(corpora.read_rgb(path))).save(
                directory / f"{path.stem}.jpg"
            )
        for path in clips[::2]:
            renderer, span = copy_sets.cut_excerpt(path, 5, rng)
            edited = copy_sets.apply_edit(renderer, make_random_edit(rng))
            copy_sets.save_video(directory / f"{path.stem}.mp4", edited, span.length)
    edited_queries = {
        "Image, edited": sorted(directory.glob("*.jpg")),
        "Clip, edited": sorted(directory.glob("*.mp4")),
    }
    return photos + clips, dict(sorted((edited_queries | unrelated_queries).items(), reverse=True))


def build_libraries(
    options: Namespace, files: list[Path], with_thumbnails: bool = False
) -> Iterator[Path]:
    """Yield library paths of increasing size. Each library extends a copy of the previous one."""
    real_library = previous_library = options.work / f"{options.split}-scale-real"
    with Library(real_library) as library:
        library.index(files)
    for frame_count in FULL_FRAME_COUNTS if with_thumbnails else FRAME_COUNTS:
        name = f"{options.split}-{'pictured' if with_thumbnails else 'scale'}-{frame_count}"
        directory = options.work / name
        temporary_directory = options.work / "draft"
        if not directory.exists():
            shutil.rmtree(temporary_directory, ignore_errors=True)
            source_frames = archives.read_real_frames(real_library) if with_thumbnails else None
            shutil.copytree(previous_library, temporary_directory)
            archives.grow_library(
                temporary_directory,
                archives.read_real_vectors(real_library),
                frame_count,
                source_frames,
            )
            with Library(temporary_directory) as library:
                elapsed = measure_seconds(partial(library.index, [], rebuild=True))
            (temporary_directory / "built").write_text(f"{elapsed:.1f}")
            temporary_directory.rename(directory)
        yield directory
        previous_library = directory


def rank_files(library: Library, query: Clip) -> list[str]:
    """Return the SHA-256 of the ten best matches, ranked without verification."""
    return [
        result.match.sha256 for result in library.pipeline.search_clip(query, _RANKING_REQUEST)[:10]
    ]


def rank_exactly(directory: Path, queries: list[Clip]) -> list[list[str]]:
    """Rank `queries` with the vector index replaced by the results of an exhaustive search."""
    vectors = np.vstack([query.vectors for query in queries])
    cache_path = directory / f"exact-{directory.name}.pickle"
    if not cache_path.exists():
        heap = faiss.ResultHeap(len(vectors), _EXACT_NEIGHBOUR_COUNT, True)
        database = Database(directory)
        for first_id in range(1, database.fetch_value("SELECT max(id) FROM frames") + 1, 100_000):
            for ids, stored in FrameTable(database).iter_vector_batches(
                list(range(first_id, first_id + 100_000))
            ):
                heap.add_result_subset(np.arange(len(vectors)), vectors @ stored.T, ids)
        heap.finalize()
        cache_path.write_bytes(pickle.dumps((heap.D, heap.I)))
    similarities, ids = pickle.loads(cache_path.read_bytes())

    def look_up_neighbours(
        _: VectorIndex, query_vectors: np.ndarray, count: int, only: None
    ) -> tuple[np.ndarray, ...]:
        assert count <= _EXACT_NEIGHBOUR_COUNT
        rows = (query_vectors @ vectors.T).argmax(axis=1)
        return similarities[rows, :count], ids[rows, :count]

    with (
        patch.object(VectorIndex, "search_vectors", look_up_neighbours),
        Library(directory) as library,
    ):
        return [rank_files(library, query) for query in queries]


def time_queries(directory: Path, paths: list[Path]) -> dict[str, object]:
    """Time the queries in `paths`. Run it in a new process: peak memory includes mapped pages."""
    with Library(directory) as library:
        queries = [load_query_clip(path, FULL_SPAN, library.pipeline.recipe) for path in paths]
        first_seconds = measure_seconds(partial(rank_files, library, queries[0]))
        for query in queries:
            rank_files(library, query)
        rankings, times = zip(
            *(time_call(partial(rank_files, library, query)) for query in queries), strict=True
        )
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "rankings": rankings,
        "times": times,
        "first_seconds": first_seconds,
        "peak_bytes": int(status["VmHWM"].removesuffix("kB")) * 1024,
    }


def _format_resource_use(directory: Path, measured: dict) -> str:
    index_bytes = sum(path.stat().st_size for path in directory.glob("index/frames-*"))
    database_bytes = (directory / "library.sqlite").stat().st_size
    return (
        f"Peak memory {measured['peak_bytes'] / 1e6:,.0f} MB; "
        f"first query {measured['first_seconds'] * 1e3:.0f} ms; "
        f"SQLite {database_bytes / 1e6:,.0f} MB; "
        f"index {index_bytes / 1e6:,.0f} MB, built in {(directory / 'built').read_text()} s"
    )


def measure_ranking(options: Namespace) -> Rows:
    files, queries_by_kind = prepare_media(options)
    paths = [path for kind_paths in queries_by_kind.values() for path in kind_paths]
    queries = [load_query_clip(path, FULL_SPAN, load_recipe()) for path in paths]
    for frame_count, directory in zip(FRAME_COUNTS, build_libraries(options, files), strict=False):
        exact = rank_exactly(directory, queries)
        measured = json.loads(run_command(sys.executable, __file__, "--measure", directory, *paths))
        for kind, kind_paths in queries_by_kind.items():
            rankings = measured["rankings"]
            indices = [paths.index(path) for path in kind_paths]
            milliseconds = np.array(measured["times"])[indices] * 1e3
            recalls = [
                len({*exact[index]} & {*rankings[index]}) / len(exact[index]) for index in indices
            ]
            is_same_top_match = [exact[index][0] == rankings[index][0] for index in indices]
            yield (
                f"{frame_count:,}",
                f"{kind} ({len(kind_paths)})",
                *(f"{quantile:.0f}" for quantile in np.quantile(milliseconds, [0.5, 0.9])),
                statistics.fmean(recalls),
                statistics.fmean(is_same_top_match),
            )
        yield f"{frame_count:,}", _format_resource_use(directory, measured)


def measure_default_search(options: Namespace) -> Rows:
    files, queries_by_kind = prepare_media(options)
    small, large = map(Library, build_libraries(options, files, with_thumbnails=True))
    for kind, paths in queries_by_kind.items():
        small.search(paths[0])  # warm-up
        large.search(paths[0])
        runs = [
            [time_call(partial(library.search, path)) for library in (small, large)]
            for path in paths
        ]
        times, copy_counts = [], []
        for results in zip(*runs, strict=True):
            times.append(statistics.median(elapsed for _, elapsed in results))
            copy_counts.append(sum(matches[0].verdict == "copy" for matches, _ in results))
        cells = (
            f"{elapsed * 1e3:.0f} ms, {count}"
            for elapsed, count in zip(times, copy_counts, strict=True)
        )
        yield f"{kind} ({len(paths)})", *cells, f"{times[1] / times[0]:.1f}x"


PARTS = {
    "search": (
        measure_default_search,
        ("Median time, `copy` verdicts", "10,000 frames", "1 million", "Ratio"),
    ),
    "ranking": (
        measure_ranking,
        ("Frames", "Query", "Median, ms", "90%, ms", "Top-10 recall", "Same top match"),
    ),
}

if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        print(json.dumps(time_queries(Path(sys.argv[2]), list(map(Path, sys.argv[3:])))))
    else:
        print_report(parse_arguments(__doc__, PARTS), PARTS)
