"""Select the frames of one chunk of a video that get more than a base vector."""

import itertools
from collections.abc import Collection

from resight.numerics.arrays import Floats
from resight.temporal.shots import iter_shots

# A key frame takes about 14 KB. At this ratio, an hour of video fits into 25 MB.
_FRAMES_PER_KEY_FRAME = 5
# A short clip has one key frame. scripts/fit_semantic_frames.py prints the gain from more frames.
_MIN_SEMANTIC_FRAMES = 2
_MAX_ADDED_SIMILARITY = 0.95  # between the base vectors of an added frame and of a selected one


def select_key_frames(vectors: Floats) -> set[int]:
    """Return a row index of the (frames, dimensions) `vectors` for each of the longest shots."""
    max_count = max(1, len(vectors) // _FRAMES_PER_KEY_FRAME)
    return {index for index, _ in itertools.islice(iter_shots(vectors), max_count)}


def select_semantic_frames(
    vectors: Floats, key_frame_indices: Collection[int], min_count: int = _MIN_SEMANTIC_FRAMES
) -> list[int]:
    """Return the sorted row indices of the base `vectors` whose frames get a semantic vector.

    These are the key frames. Up to `min_count`, the frames that differ most from them are added.
    """
    indices = list(key_frame_indices) or [0]
    while len(indices) < min(min_count, len(vectors)):
        similarities = (vectors @ vectors[indices].T).max(axis=1)
        similarities[indices] = 1  # also for a zero vector
        if similarities.min() > _MAX_ADDED_SIMILARITY:
            break
        indices.append(int(similarities.argmin()))
    return sorted(indices)
