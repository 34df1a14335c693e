"""Measure the verdict `related`, and the accuracy and time of `resight cluster`.

    python benchmarks/scenes.py DATA [--only related look-alikes clusters topics scale]

`related` searches for the first file of each scene. `look-alikes` counts the relations and clusters
among distinct graphics. `scale` times the clustering of synthetic libraries in CPU seconds.
"""

import argparse
import math
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
from common import Rows, parse_arguments, print_report
from corpora import read_rgb

from devtools.cluster_scores import compute_pairwise_scores
from resight import Clustering, Library
from resight.files.file_state import FileState
from resight.media.thumbnails import FRAME_THUMBNAIL_LIMITS, encode_thumbnail
from resight.numerics.arrays import l2_normalise, pack_vectors
from resight.records import Box
from resight.store.catalogue import Catalogue, MediaMetadata
from resight.store.database import Database
from resight.store.frame_chunks import FrameChunk, PackedFrame, insert_chunk

type Labeller = Callable[[Path], str]

SCENE_LABELLERS: dict[str, Labeller] = {
    "holidays": lambda path: path.stem[:4],
    "actions": lambda path: str(path.parent),
}
SEARCH_DEPTH = 100  # more than the related files of any query
FILE_COUNTS = 6_250, 25_000, 100_000
BURST_SIZE = 4
BURST_FILE_FRACTION = 0.2
BURST_SIMILARITY = 0.8
VECTOR_DIMENSIONS = 768


def open_library(options: Namespace, set_name: str, semantic: bool = False) -> Library:
    library = Library(options.work / f"scenes-{set_name}")
    library.index(options.data / "test" / set_name, semantic=semantic, audio=False)
    return library


def format_rate(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags):,} ({np.mean(flags):.2%})" if flags else ""


def count_relations(library: Library, queries: list[Path], get_label: Labeller) -> tuple[str, str]:
    """Return the rates of `related` or `copy`: among files with the query's label, and the rest."""
    paths = library.list_file_paths()
    flags: dict[bool, list[bool]] = {True: [], False: []}
    for query in queries:
        matches = library.search(query, top=SEARCH_DEPTH, verdict="related")
        related_paths = {match.path for match in matches}
        for path in paths:
            if path != query:
                flags[get_label(path) == get_label(query)].append(path in related_paths)
    return format_rate(flags[True]), format_rate(flags[False])


def measure_related(options: Namespace) -> Rows:
    with open_library(options, "holidays") as library:
        queries = [path for path in library.list_file_paths() if path.stem.endswith("00")]
        yield "Holidays", *count_relations(library, queries, SCENE_LABELLERS["holidays"])
    with open_library(options, "actions") as library:
        first_clips = {path.parent: path for path in sorted(library.list_file_paths())[::-1]}
        queries = sorted(first_clips.values())[:: options.clip_stride]
        yield "UCF101", *count_relations(library, queries, SCENE_LABELLERS["actions"])
    with open_library(options, "multicam") as library:
        queries = [path for path in library.list_file_paths() if "composited" not in path.stem]
        yield "Four cameras", *count_relations(library, queries, lambda _: "")


def measure_look_alikes(options: Namespace) -> Rows:
    with open_library(options, "receipts") as library:
        paths = library.list_file_paths()
        rates = count_relations(library, paths, lambda path: path.stem.split("-")[0])
        clusters = library.cluster().clusters
        clustered_count = sum(len(list(combinations(cluster.files, 2))) for cluster in clusters)
        yield "Receipts", *rates, clustered_count


def score_clustering(clustering: Clustering, get_label: Labeller) -> tuple[float, ...]:
    labels = [
        (get_label(path), cluster.id) for cluster in clustering.clusters for path in cluster.files
    ]
    return compute_pairwise_scores(*zip(*labels, strict=True))


def measure_clusters(options: Namespace) -> Rows:
    for set_name, get_label in SCENE_LABELLERS.items():
        with open_library(options, set_name) as library:
            yield set_name, *score_clustering(library.cluster(), get_label)


def measure_topics(options: Namespace) -> Rows:
    with open_library(options, "actions", semantic=True) as library:
        for basis in ("scene", "topic"):
            clustering = library.cluster(by=basis)
            yield basis, *score_clustering(clustering, lambda path: path.parents[1].name)


def build_synthetic_library(path: Path, file_count: int, thumbnails: list[bytes]) -> None:
    """Write a library of images with random vectors, named `SCENE/INDEX.jpg`, without files."""
    with Library(path) as library:
        library.index([])
    rng = np.random.default_rng(file_count)
    burst_count = int(BURST_FILE_FRACTION * file_count) // BURST_SIZE
    scene_sizes = [BURST_SIZE] * burst_count + [1] * (file_count - BURST_SIZE * burst_count)
    metadata = MediaMetadata("image", 4000, 3000, 0, None, None)
    database = Database(path)
    catalogue = Catalogue(database)
    with database.open_writer():
        for scene, size in enumerate(scene_sizes):
            noise = rng.standard_normal((size + 1, VECTOR_DIMENSIONS), np.float32)
            vectors = BURST_SIMILARITY**0.5 * noise[0] + (1 - BURST_SIMILARITY) ** 0.5 * noise[1:]
            thumbnail = thumbnails[scene % len(thumbnails)]
            for index, vector in enumerate(pack_vectors(l2_normalise(vectors))):
                content = catalogue.get_or_create_content(rng.bytes(32))
                frame = PackedFrame(0, vector, Box(0, 0, 4000, 3000), thumbnail, None)
                insert_chunk(database, content, FrameChunk(0, [frame]))
                state = FileState(f"/synthetic/{scene}/{index}.jpg", 1, "1 1 1", "0")
                catalogue.record_file(state, content)
                catalogue.publish_content(content, metadata)
        database.commit()
    database.close()


def measure_scale(options: Namespace) -> Rows:
    photo_paths = sorted(options.data.glob("test/photos/*"))[:50]
    thumbnails = [encode_thumbnail(read_rgb(path), *FRAME_THUMBNAIL_LIMITS) for path in photo_paths]
    for file_count in FILE_COUNTS:
        with tempfile.TemporaryDirectory(dir=options.work) as directory:
            build_synthetic_library(Path(directory), file_count, thumbnails)
            with Library(directory) as library:
                start_seconds = time.process_time()
                clustering = library.cluster()
                seconds = time.process_time() - start_seconds
        *_, f1 = score_clustering(clustering, lambda path: path.parent.name)
        yield file_count, seconds, 1e6 * seconds / (file_count * math.log2(file_count)), f1


SCORE_COLUMNS = "Precision", "Recall", "F1"
PARTS = {
    "related": (measure_related, ("Set", "Same scene", "Other pairs")),
    "look-alikes": (measure_look_alikes, ("Set", "Same shop", "Other shops", "Clustered pairs")),
    "clusters": (measure_clusters, ("Set", *SCORE_COLUMNS)),
    "topics": (measure_topics, ("By", *SCORE_COLUMNS)),
    "scale": (measure_scale, ("Files", "CPU seconds", "Microseconds / (n log2 n)", "F1")),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--clip-stride", type=int, default=1, help="query every Nth UCF101 source")
    print_report(parse_arguments(__doc__, PARTS, parser), PARTS)
