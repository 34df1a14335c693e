"""Synthetic libraries of millions of frames, generated from real descriptors, for scale.py.

A shot's centre is a random mixture of four real frame vectors. The fourth has random signs, which
gives the shot a unique component. Frames deviate from the centre as the frames of a real clip
deviate from their mean. All shots of a video share their first vector.
"""

import math
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.random import Generator

from resight.features.cells import Cells
from resight.files.file_state import FileState
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import l2_normalise, pack_vectors
from resight.records import Box
from resight.store.catalogue import Catalogue, MediaMetadata
from resight.store.database import Database
from resight.store.frame_chunks import (
    CHUNK_SECONDS,
    FrameChunk,
    PackedFrame,
    insert_chunk,
    iter_stored_chunks,
)
from resight.store.frames import FrameTable
from resight.vlad.encoding import Residuals
from resight.vlad.tiles import CELL_COUNT

SHOT_SECONDS = 5
SHOTS_PER_VIDEO = 24


def generate_video_vectors(
    frame_vectors: np.ndarray, clip_vectors: np.ndarray, rng: Generator, video_count: int
) -> np.ndarray:
    """Return synthetic frame vectors of shape (video_count, seconds, dimensions).

    `frame_vectors` is (frames, dimensions); `clip_vectors` is (clips, SHOT_SECONDS, dimensions).
    """
    shape = video_count, SHOTS_PER_VIDEO
    dimensions = frame_vectors.shape[1]
    indices = rng.integers(len(frame_vectors), size=(*shape, 4))
    indices[..., 0] = indices[:, :1, 0]
    components = frame_vectors[indices]
    components[..., 3, :] *= rng.integers(2, size=(*shape, dimensions), dtype=np.int8) * 2 - 1
    weights = np.sqrt(rng.dirichlet(np.full(4, 2), shape)).astype(np.float32)
    centres = l2_normalise((weights[..., None, :] @ components)[..., 0, :])
    means = clip_vectors.mean(axis=1, keepdims=True)
    clip_indices = rng.integers(len(clip_vectors), size=shape)
    frames = (clip_vectors - means)[clip_indices]
    frames *= rng.integers(2, size=(*shape, 1, dimensions), dtype=np.int8) * 2 - 1
    frames += (centres * np.linalg.norm(means, axis=2)[clip_indices])[:, :, None]
    return l2_normalise(frames).reshape(video_count, -1, dimensions)


def read_real_vectors(library: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read `frame_vectors` and `clip_vectors` for `generate_video_vectors` from a real library."""
    database = Database(library)
    frames = FrameTable(database)
    counts = Catalogue(database).count_frames()
    content_vectors = [frames.get_frames(content, FULL_SPAN).vectors for content in counts]
    clips = [clip[:SHOT_SECONDS] for clip in content_vectors if len(clip) >= SHOT_SECONDS]
    return np.vstack(content_vectors), np.array(clips)


def read_real_frames(library: Path) -> list[PackedFrame]:
    database = Database(library)
    contents = Catalogue(database).count_frames()
    return [
        frame
        for content in contents
        for piece in iter_stored_chunks(database, content)
        for frame in piece.frames
    ]


def _generate_frame_templates(
    source_frames: list[PackedFrame], rng: Generator
) -> Iterator[PackedFrame]:
    """Yield frames with real thumbnails. A key frame sums the shuffled cells of three real ones."""
    key_frames = [frame for frame in source_frames if frame.cells]
    other_frames = [frame for frame in source_frames if not frame.cells]
    key_cells = [Cells.from_bytes(frame.cells) for frame in key_frames]
    while True:
        indices = rng.integers(len(key_frames), size=3)
        parts = [(key_cells[index], rng.permutation(CELL_COUNT)) for index in indices]
        sums = sum(cells.residuals[0][order] for cells, order in parts)
        counts = sum(cells.residuals[1][order] for cells, order in parts)
        pooled = l2_normalise(sum(cells.pooled[order] for cells, order in parts))
        mixed = Cells(key_cells[0].extent, Residuals(sums, counts), pooled)
        yield key_frames[rng.integers(len(key_frames))]._replace(cells=mixed.to_bytes())
        for index in rng.integers(len(other_frames), size=SHOT_SECONDS - 1):
            yield other_frames[index]


def _count_frames(database: Database) -> int:
    return sum(database.fetch_column("SELECT sum(frames) FROM pieces"))


def grow_library(
    library: Path,
    source_vectors: tuple[np.ndarray, np.ndarray],
    frame_count: int,
    source_frames: list[PackedFrame] | None = None,
) -> None:
    """Add synthetic videos to `library` until it has at least `frame_count` frames.

    Thumbnails and cells are derived from `source_frames`, or are empty if it is None.
    """
    database = Database(library)
    rng = np.random.default_rng(frame_count)
    catalogue = Catalogue(database)
    seconds = SHOT_SECONDS * SHOTS_PER_VIDEO
    blank = PackedFrame(0, b"", Box(0, 0, 1, 1), b"", None)
    templates = _generate_frame_templates(source_frames, rng) if source_frames else repeat(blank)
    with database.open_writer():
        while (missing_count := frame_count - _count_frames(database)) > 0:
            video_count = min(100, math.ceil(missing_count / seconds))
            for video in generate_video_vectors(*source_vectors, rng, video_count):
                sha256 = rng.bytes(32)
                content = catalogue.get_or_create_content(sha256)
                packed = [
                    next(templates)._replace(time=time, vector=vector)
                    for time, vector in enumerate(pack_vectors(video))
                ]
                for minute, start in enumerate(range(0, seconds, CHUNK_SECONDS)):
                    insert_chunk(
                        database, content, FrameChunk(minute, packed[start : start + CHUNK_SECONDS])
                    )
                catalogue.record_file(
                    FileState(f"/synthetic/{sha256.hex()}.mp4", 1, "1 1 1", "0"), content
                )
                catalogue.publish_content(
                    content, MediaMetadata("video", 640, 360, seconds, None, None)
                )
            database.commit()
    database.close()
