"""vPDQ at its fastest: frames downsampled to PDQ's 64 pixels, with one process per core."""

from functools import partial
from itertools import combinations
from pathlib import Path

import vpdq
from processes import describe_in_parallel

# The thresholds that vPDQ's authors recommend.
_MIN_QUALITY = 50
_MAX_DISTANCE_BITS = 31
_MIN_MATCHED_FRACTION = 0.8


def describe_file(path: Path) -> list[int]:
    hashes = vpdq.computeHash(path, downsample_width=64, downsample_height=64, thread_count=1)
    return [int(frame.hex, 16) for frame in hashes if frame.quality >= _MIN_QUALITY]


describe_directory = partial(describe_in_parallel, describe_file)


def compute_similarity(
    query: list[int], target: list[int], distance: int = _MAX_DISTANCE_BITS
) -> float:
    """Return the fraction of `query` hashes within `distance` bits of a `target` hash."""
    matched_count = sum(any((a ^ b).bit_count() <= distance for b in target) for a in query)
    return matched_count / max(1, len(query))


def find_duplicates(hashes: dict[str, list[int]]) -> list[tuple[str, str]]:
    return [
        (first, second)
        for first, second in combinations(hashes, 2)
        if max(
            compute_similarity(hashes[first], hashes[second]),
            compute_similarity(hashes[second], hashes[first]),
        )
        >= _MIN_MATCHED_FRACTION
    ]


def _score_nearest_pair(query: list[int], target: list[int]) -> float:
    """Return the negated Hamming distance of the closest pair of hashes."""
    return -min(((a ^ b).bit_count() for a in query for b in target), default=256)


SIMILARITY_FUNCTIONS = (
    _score_nearest_pair,
    *(partial(compute_similarity, distance=bits) for bits in (_MAX_DISTANCE_BITS, 50, 70, 90)),
)
