"""Measure the pairs of files in a lineage, and cache the results on disk."""

import pickle
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lineages import ensure_lineage

from resight.redundancy.frame_comparison import (
    SideStatistics,
    compare_frames,
    compute_block_features,
    compute_tile_features,
)
from resight.redundancy.source_file import read_source_file

PLAIN_NAMES = "first", "second"


class PairRecord(NamedTuple):
    """The features of two files of one lineage. Each array has a row for each file."""

    names: tuple[str, str]
    generation_features: np.ndarray
    tile_features: np.ndarray
    residuals: dict[str, float]  # the maximum of each measure, over the second file's frames
    band_errors: np.ndarray


def compute_band_errors(side: SideStatistics) -> np.ndarray:
    """Return the squared error in the low, middle and high frequencies of the luma."""
    actual, reference = np.concatenate([blocks.luma for blocks in side.block_samples], axis=1)
    bands = np.digitize(np.add.outer(np.arange(8), np.arange(8)).ravel(), (3, 7))
    return np.bincount(bands, np.square(actual - reference).mean(axis=0) + 0.3)


def measure_lineage(directory: Path) -> list[PairRecord]:
    """Measure each export against the original, and the unfiltered exports against each other."""
    files = {path.stem: read_source_file(path) for path in directory.iterdir()}
    exports = sorted(files.keys() - {"original"})
    unfiltered = [name for name in exports if not name.startswith("filtered")]
    records = []
    for names in [*(("original", name) for name in exports), *combinations(unfiltered, 2)]:
        pair = files[names[0]], files[names[1]]
        sides = compare_frames(pair, {})
        if sides[1].maxima["mismatch"] or not all(side.tile_samples[0].size for side in sides):
            continue  # the check decides these without a model
        is_enlarged = sides[1].pixel_count > sides[0].pixel_count
        if names[0] == "original" and names[1] in PLAIN_NAMES and is_enlarged:
            sides[1].update_maxima(compare_frames(pair, {}, max)[1].maxima)  # as the check does
        if not sides[1].is_exact:
            features = compute_block_features(pair, sides), compute_tile_features(pair, sides)
            records.append(
                PairRecord(names, *features, sides[1].maxima, compute_band_errors(sides[0]))
            )
    return records


def load_records(
    fit_directory: Path, work_directory: Path, kind: str, seed: int
) -> list[PairRecord]:
    """Return the records of one lineage, from `work_directory`/features if they are cached."""
    cache_file = work_directory / "features" / f"{kind}-{seed}.pickle"
    if not cache_file.exists():
        records = measure_lineage(ensure_lineage(fit_directory, work_directory, kind, seed))
        cache_file.parent.mkdir(exist_ok=True)
        cache_file.with_suffix(".tmp").write_bytes(pickle.dumps(records))
        cache_file.with_suffix(".tmp").replace(cache_file)
    return pickle.loads(cache_file.read_bytes())
