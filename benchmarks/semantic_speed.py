"""Measure semantic vectors: their agreement with `transformers`, and their speed.

    python benchmarks/semantic_speed.py DATA [--only agreement embedding text] [--photos N]

`agreement` compares vectors of the same pixels. `embedding` times `index --semantic` and
`transformers` on camera photos. `text` times text queries in a library of a million images.
"""

import argparse
import os
import re
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import corpora
import numpy as np
from common import Rows, parse_arguments, print_report, run_command

from devtools.inspection import fetch_semantic_vectors
from resight import Library
from resight.features.semantic import embed_images, embed_texts, fetch_semantic_model
from resight.media.thumbnails import IMAGE_THUMBNAIL_LIMITS, encode_thumbnail
from resight.networks.weights import SIGLIP_IMAGE
from resight.numerics.arrays import l2_normalise, pack_vectors, unpack_vectors
from resight.store.database import Database
from resight.store.file_queries import SearchScope
from resight.store.settings import build_initial_settings
from resight.store.shard import Shard

IMAGE_COUNT = 1_000_000
BLOCK_ROWS = 20_000
TOP_COUNT = 10


def measure_wall_and_cpu(action: Callable[[], object]) -> np.ndarray:
    """Return the wall seconds of `action`, and its CPU seconds with those of its children."""

    def read_clocks() -> np.ndarray:
        times = os.times()
        cpu_seconds = time.process_time() + times.children_user + times.children_system
        return np.array([time.perf_counter(), cpu_seconds])

    start = read_clocks()
    action()
    return read_clocks() - start


def run_transformers(directory: Path, output_path: Path) -> list[float]:
    """Save the vectors of the photos in `directory`. Return the seconds without start-up."""
    script = Path(__file__).with_name("peers") / "peer_transformers.py"
    source = SIGLIP_IMAGE.repository, SIGLIP_IMAGE.revision
    output = run_command(sys.executable, script, *source, directory, output_path)
    return [float(seconds) for seconds in output.split()]


def read_stored_vectors(library: Library) -> np.ndarray:
    rows = fetch_semantic_vectors(library)
    return unpack_vectors(np.array([np.frombuffer(vector, np.int8) for _, _, vector in rows]))


def create_empty_directory(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


def summarise_cosines(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    cosines = np.einsum("ij,ij->i", first, second)
    return float(cosines.mean()), float(cosines.min())


def measure_agreement(options: Namespace) -> Rows:
    """Compare with `transformers` on an even sample of the photos, receipts and memes."""
    split = options.data / options.split
    paths = [
        path for name in ("photos", "receipts", "memes") for path in split.glob(f"{name}/**/*.jpg")
    ]
    paths = sorted(paths)[:: max(1, len(paths) // options.photos)][: options.photos]
    directory = create_empty_directory(options.work / "semantic-agreement")
    for index, path in enumerate(paths):
        thumbnail = encode_thumbnail(corpora.read_rgb(path), *IMAGE_THUMBNAIL_LIMITS)
        (directory / f"{index:04}.jpg").write_bytes(thumbnail)
    run_transformers(directory, options.work / "expected.npy")
    vectors = embed_images([corpora.read_rgb(path) for path in sorted(directory.iterdir())])
    stored = unpack_vectors(
        np.array([np.frombuffer(row, np.int8) for row in pack_vectors(vectors)])
    )
    expected = np.load(options.work / "expected.npy")
    yield "As computed", len(paths), *summarise_cosines(vectors, expected)
    yield "As stored", len(paths), *summarise_cosines(stored, expected)


def measure_embedding(options: Namespace) -> Rows:
    fetch_semantic_model()
    directory = create_empty_directory(options.work / "semantic-photos")
    photos = sorted(corpora.get_camera_photos(options.data, options.work).iterdir())
    for path in photos[: options.photos]:
        os.link(path, directory / path.name)
    library_path = options.work / "semantic-photo-library"
    command = sys.executable, "-m", "resight", "index", directory, "--library", library_path
    output_path = options.work / "expected.npy"
    own_seconds, peer_seconds, loaded_peer_seconds = [], [], []
    for _ in range(options.repeats):
        shutil.rmtree(library_path, ignore_errors=True)
        own_seconds.append(measure_wall_and_cpu(partial(run_command, *command, "--semantic")))
        peer_seconds.append(
            measure_wall_and_cpu(
                lambda: loaded_peer_seconds.append(run_transformers(directory, output_path))
            )
        )
    cosine, _ = summarise_cosines(read_stored_vectors(Library(library_path)), np.load(output_path))
    yield "resight index --semantic", *np.median(own_seconds, axis=0), cosine
    yield "transformers", *np.median(peer_seconds, axis=0), 1.0
    yield "transformers, without start-up", *np.median(loaded_peer_seconds, axis=0), 1.0


def generate_vectors(real_vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Mix three centred real vectors for each row. The third has random signs, so is unique."""
    mean = real_vectors.mean(axis=0)
    parts = (real_vectors - mean)[rng.integers(len(real_vectors), size=(3, count))]
    parts[2] *= rng.integers(2, size=parts[2].shape, dtype=np.int8) * 2 - 1
    weights = np.sqrt(rng.dirichlet(np.full(3, 2), count)).astype(np.float32)
    return l2_normalise(mean + np.einsum("pnd,np->nd", parts, weights))


def build_million_images(options: Namespace) -> Path:
    """Return a library of synthetic semantic vectors. It has no thumbnails or real base vectors."""
    path = options.work / "semantic-million"
    if path.exists():
        return path
    with Library(options.work / "semantic-actions") as real_library:
        real_library.index(options.data / options.split / "actions", semantic=True)
        real_vectors = read_stored_vectors(real_library)
    rng = np.random.default_rng(0)
    temporary_path = create_empty_directory(options.work / "draft")
    with (
        closing(Database(temporary_path)) as database,
        database.open_writer(create=build_initial_settings("fast")),
    ):
        for first_id in range(1, IMAGE_COUNT, BLOCK_ROWS):
            vectors = pack_vectors(generate_vectors(real_vectors, BLOCK_ROWS, rng))
            rows = list(enumerate(vectors, first_id))
            rows_by_table = {
                "contents": (
                    (id, id.to_bytes(32, "little"), "image", 640, 480, 0, None, None)
                    for id, _ in rows
                ),
                "files": (
                    (id, b"/synthetic/%07d.jpg" % id, 1, "1 1 1", "0", id, None, 0)
                    for id, _ in rows
                ),
                "pieces": ((id, 0, id, 1) for id, _ in rows),
                "frames": ((id, id, 0, vector[:8]) for id, vector in rows),
                "semantic_vectors": ((id, id, 0, vector) for id, vector in rows),
            }
            for table, table_rows in rows_by_table.items():
                database.insert_rows(table, table_rows)
            database.commit()
    with Library(temporary_path) as library:
        library.index(semantic=True)
    return temporary_path.rename(path)


def find_exact_ids(shard: Shard, queries: np.ndarray) -> np.ndarray:
    """Return the (queries, TOP_COUNT) frame ids that an exhaustive search finds."""
    batches = shard.semantic.iter_vector_batches(list(range(1, IMAGE_COUNT + 1)))
    similarities = np.hstack([queries @ vectors.T for _, vectors in batches])
    return np.argpartition(-similarities, TOP_COUNT)[:, :TOP_COUNT] + 1


def measure_text_queries(options: Namespace) -> Rows:
    path = build_million_images(options)
    class_names = sorted(path.name for path in (options.data / options.split / "actions").iterdir())
    texts = [re.sub("(?<=.)([A-Z])", r" \1", name) for name in class_names]
    with Library(path) as library:
        library.search(text="warm-up", top=TOP_COUNT)
        encoding_seconds, query_seconds = [], []
        for text in texts * options.repeats:
            encoding_seconds.append(measure_wall_and_cpu(partial(embed_texts, [text])))
            query_seconds.append(
                measure_wall_and_cpu(partial(library.search, text=text, top=TOP_COUNT))
            )
    queries = embed_texts(texts)
    with closing(Shard(Database(path))) as shard, shard.open_snapshot():
        recalls = [
            np.isin(
                exact_ids, shard.search_semantic_frames(query[None], TOP_COUNT, SearchScope()).ids
            ).mean()
            for query, exact_ids in zip(queries, find_exact_ids(shard, queries), strict=True)
        ]
    yield "Encode the text", *np.median(encoding_seconds, axis=0), ""
    yield "Library.search(text=...)", *np.median(query_seconds, axis=0), float(np.mean(recalls))


PARTS = {
    "agreement": (measure_agreement, ["Vectors", "Thumbnails", "Mean cosine", "Lowest cosine"]),
    "embedding": (measure_embedding, ["Program", "Wall s", "CPU s", "Mean cosine"]),
    "text": (measure_text_queries, ["Step", "Wall s", "CPU s", "Recall of the exact top 10"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--photos", type=int, default=100, help="number of photos to embed")
    print_report(parse_arguments(__doc__, PARTS, parser), PARTS)
