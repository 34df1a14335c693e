"""The inverted index from hashes to positions.

The indexed tracks lie one after another on a common axis, on which a *position* counts spectrogram
frames. A *posting* is an int64 with a hash in its high bits and a position in its low bits.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from resight.fingerprints.hashing import HASH_BITS, hash_stored_peaks
from resight.fingerprints.peaks import Peaks
from resight.fingerprints.spectrogram import HOP_SECONDS
from resight.numerics.arrays import Ints

POSITION_BITS = 63 - HASH_BITS  # 150,000 hours
POSITION_MASK = (1 << POSITION_BITS) - 1
_POSTINGS_PER_BUCKET = 4
_BLOCK_POSTINGS = 1 << 16
_MAX_POSTINGS_PER_LOOKUP = 2000  # bounds the cost of a jingle that is in every video
# Before and after each track, since the middle of a matching window can be outside the track.
_MARGIN_POSITIONS = 192


def count_positions(duration_seconds: float) -> int:
    """Return how many positions a track occupies, including its margins."""
    return math.ceil(duration_seconds / HOP_SECONDS) + 2 * _MARGIN_POSITIONS


def to_track_time(relative_position: int) -> float:
    """Convert a position, counted from the first that a track occupies, to seconds in it."""
    return (relative_position - _MARGIN_POSITIONS) * HOP_SECONDS


def create_postings(peaks: Peaks, first_position: int) -> Ints:
    """Return the unsorted postings of a track that occupies the positions from `first_position`."""
    hashes, times = hash_stored_peaks(peaks)
    frames = np.rint(times / HOP_SECONDS).astype(np.int64)
    return hashes << POSITION_BITS | frames + (first_position + _MARGIN_POSITIONS)


class PostingTable(NamedTuple):
    """Sorted `postings`, in a power of two of *buckets* by their highest bits.

    Bucket `i` is from `bucket_starts[i]` to `bucket_starts[i + 1]`. A lookup therefore costs two
    cache misses at any size, where a binary search would cost about ten.
    """

    postings: Ints
    bucket_starts: Ints

    @classmethod
    def from_batches(cls, batches: Iterable[Ints]) -> PostingTable:
        """Build a table in memory from `batches` of postings in any order."""
        postings = np.concatenate([np.zeros(0, np.int64), *batches])
        postings.sort()
        return cls(postings, compute_bucket_starts(postings))

    def find_positions(self, hashes: Ints) -> tuple[Ints, Ints]:
        """Return the index in `hashes` and the position of each hit. Sorted `hashes` are faster."""
        bucket_bits = (len(self.bucket_starts) - 1).bit_length() - 1
        buckets = hashes >> (HASH_BITS - bucket_bits)
        starts = self.bucket_starts.take(buckets).astype(np.int64)
        counts = self.bucket_starts.take(buckets + 1) - starts
        hash_indices, rows = expand_ranges(starts, counts.clip(0, _MAX_POSTINGS_PER_LOOKUP))
        postings = self.postings.take(rows, mode="clip")
        hits = np.flatnonzero(postings >> POSITION_BITS == hashes.take(hash_indices))
        return hash_indices[hits], postings[hits] & POSITION_MASK


def compute_bucket_starts(postings: Ints) -> Ints:
    """Return the uint32 `PostingTable.bucket_starts` of sorted `postings`."""
    bucket_bits = round(math.log2(max(1, len(postings) / _POSTINGS_PER_BUCKET)))
    counts = np.zeros((1 << bucket_bits) + 1, np.uint32)
    for start in range(0, len(postings), _BLOCK_POSTINGS):
        buckets = postings[start : start + _BLOCK_POSTINGS] >> (
            POSITION_BITS + HASH_BITS - bucket_bits
        )
        block_counts = np.bincount(buckets - buckets[0]).astype(np.uint32)
        counts[buckets[0] + 1 : buckets[-1] + 2] += block_counts
    return np.cumsum(counts, out=counts)


def expand_ranges(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Enumerate the ranges of `counts` integers from `starts`, as range indices and values."""
    owners = np.repeat(np.arange(len(starts)), counts)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners]
