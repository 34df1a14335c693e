"""Cluster a video's frames into shots: groups of similar frames, which need not be consecutive."""

from collections.abc import Iterator

from resight.numerics.arrays import Floats, Mask

_MIN_SHOT_SIMILARITY = 0.7  # between the base vectors of a frame and of its shot's representative


def iter_shots(vectors: Floats) -> Iterator[tuple[int, Mask]]:
    """Yield each shot's representative frame index and (frames,) member mask, largest first.

    `vectors` is (frames, dims). This is a greedy set cover: each representative is the frame that
    is similar to the most unassigned frames. A zero vector belongs to no shot.
    """
    covers = vectors @ vectors.T >= _MIN_SHOT_SIMILARITY
    while covers.any():
        representative = int(covers.sum(axis=1).argmax())
        members = covers[representative].copy()
        covers[:, members] = False
        yield representative, members


def select_changed_frames(vectors: Floats, min_unchanged_similarity: float) -> list[int]:
    """Return the index of the first frame, and of each that differs from the last one selected.

    `vectors` is (frames, dims), in order of time.
    """
    indices: list[int] = []
    for index, vector in enumerate(vectors):
        if not indices or vector @ vectors[indices[-1]] < min_unchanged_similarity:
            indices.append(index)
    return indices
