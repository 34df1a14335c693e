"""Process pool shared by the peers."""

import multiprocessing
from collections.abc import Callable
from pathlib import Path


def describe_in_parallel(
    describe_file: Callable[[Path], object], directory: Path
) -> dict[str, object]:
    """Map each file name to its descriptor. Use one process per core, largest files first."""
    paths = sorted(directory.iterdir(), key=lambda path: -path.stat().st_size)
    with multiprocessing.get_context("fork").Pool() as pool:
        descriptors = pool.map(describe_file, paths, chunksize=1)
    return {path.name: descriptor for path, descriptor in zip(paths, descriptors, strict=True)}
