"""Writing and mapping the file of one audio index segment, which holds a `PostingTable`.

Its body is the postings, then the bucket starts. The last of those is the number of postings.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from resight.files.paths import open_atomic_file
from resight.fingerprints.postings import PostingTable, compute_bucket_starts
from resight.numerics.arrays import Ints
from resight.store.segment_files import encode_checksum, map_segment_body

_POSTING_TYPE = np.dtype("<i8")
_START_TYPE = np.dtype("<u4")


def save_postings(path: Path, batches: Iterable[Ints]) -> None:
    """Write the table of `batches` of postings, which may be in any order, to `path`.

    They are sorted in the mapped file, so a large segment need not fit in memory.
    """
    with open_atomic_file(path) as file:
        for batch in batches:
            file.write(batch.astype(_POSTING_TYPE, copy=False).data)
        file.flush()
        postings = np.memmap(file.name, _POSTING_TYPE, "r+") if file.tell() else np.zeros(0, int)
        postings.sort()
        bucket_starts = compute_bucket_starts(np.asarray(postings)).astype(_START_TYPE, copy=False)
        checksum = zlib.crc32(bucket_starts.data, zlib.crc32(postings.data))
        if isinstance(postings, np.memmap):
            postings.flush()
        del postings  # Windows cannot extend or rename a mapped file
        file.writelines([bucket_starts.data, encode_checksum(checksum)])


def load_postings(path: Path, verify_checksum: bool) -> PostingTable:
    """Map a segment file. Raises OSError or ValueError if it is lost or damaged."""
    body = map_segment_body(path, verify_checksum)
    posting_count = int.from_bytes(body[-_START_TYPE.itemsize :].data, "little")
    postings, bucket_starts = np.split(body, [posting_count * _POSTING_TYPE.itemsize])
    table = PostingTable(postings.view(_POSTING_TYPE), bucket_starts.view(_START_TYPE))
    if len(table.bucket_starts) < 2:
        raise ValueError(f"{path} is too short for {posting_count} postings")
    return table
