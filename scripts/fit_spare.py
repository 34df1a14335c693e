"""Fit and print what decides that a file is spare: python scripts/fit_spare.py DATA/fit

All parts take over an hour of CPU time, most of it for `video`. Lineages and their features
are cached in `--work`: delete its `features` directory after changing a feature or a measure.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fitting import create_process_pool, export_tree_ensemble
from generations import transcode_audio
from lineage_features import PLAIN_NAMES, PairRecord, load_records
from sklearn.ensemble import HistGradientBoostingClassifier

from resight.redundancy.audio_comparison import measure_track_residuals
from resight.redundancy.frame_comparison import join_generation_features
from resight.redundancy.model import MODEL_PATH
from resight.redundancy.resampling import LOW_BAND_GAIN_INDEX

# For each part of the fit, the number of lineages of each kind.
LINEAGE_COUNTS = {
    "image": {"image": 1800, "other-encoder-image": 450},
    "video": {"video": 1000},
    "short-video": {"short-video": 190},
}
MIN_ERROR_RATIO = 0.9  # of a worse file's error to the other's, in every frequency band
# Per cent of the re-encodes that each limit lets through. The worst frame of a real video is the
# worst of more than these short clips have.
LIMIT_PERCENTILES = {"image": 99.5, "video": 99.8, "sound": 99}
# Not fitted, since no re-encode needs any. They allow for rounding to even sizes and whole pixels.
FIXED_LIMITS = {"stretch": 0.02, "shift": 0.75, "mismatch": 0}
ABSOLUTE_MEASURES = "luma error", "chroma error", "lasting luma error", "lasting chroma error"
# The absolute limits of video are fitted on short clips. The "block" limits are 1.3 to 1.7 times
# as high on the longer clips as on those, so these get the same margin.
SHORT_VIDEO_MARGIN = 1.5
THRESHOLDS = 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995
# Held-out fractions that may be called the later generation: of originals, and of the better of
# two exports.
MAX_GENERATION_ERROR_RATES = 0.00015, 0.01
# Held-out fraction of plain re-encodes that may be called filtered, and so retained.
MAX_FALSE_FILTERED_RATES = {"image": 0.025, "video": 0.01}
FOLD_COUNTS = {"image": 3, "video": 5}

type Lineages = list[list[PairRecord]]
type Arrays = dict[str, object]


class Examples(NamedTuple):
    """Arrays with one entry for each pair of files."""

    lineage_indices: np.ndarray
    first_names: np.ndarray
    second_names: np.ndarray
    features: np.ndarray  # (pairs, 2, features)
    labels: np.ndarray  # (pairs, 2)

    @property
    def is_plain(self) -> np.ndarray:
        """Return a mask of the pairs that are an original and its plain re-encode."""
        return (self.first_names == "original") & np.isin(self.second_names, PLAIN_NAMES)


def stack_examples(rows: Iterator[tuple]) -> Examples:
    return Examples(*map(np.array, zip(*rows, strict=True)))


def is_plain_pair(record: PairRecord) -> bool:
    return record.names[0] == "original" and record.names[1] in PLAIN_NAMES


def fit_limits(kind: str, lineages: Lineages, names: list[str], margin: float = 1) -> Arrays:
    residuals = [
        record.residuals for lineage in lineages for record in filter(is_plain_pair, lineage)
    ]
    limits = {
        name: FIXED_LIMITS.get(
            name, margin * np.percentile([row[name] for row in residuals], LIMIT_PERCENTILES[kind])
        )
        for name in names
    }
    fraction = np.mean([all(row[name] <= limits[name] for name in limits) for row in residuals])
    print(f"\n{kind}: {fraction:.1%} of {len(residuals)} re-encodes are within all of these limits")
    for name, limit in limits.items():
        print(f"  {name}: {limit:.2f}")
    return {f"{kind} limit {name}": limit for name, limit in limits.items()}


def has_larger_errors(errors: np.ndarray, other_errors: np.ndarray) -> bool:
    is_never_better = (errors > MIN_ERROR_RATIO * other_errors).all()
    return bool(is_never_better and errors.sum() > other_errors.sum())


def iter_generation_rows(kind: str, lineages: Lineages) -> Iterator[tuple]:
    for index, lineage in enumerate(lineages):
        errors = {
            record.names[1]: record.band_errors
            for record in lineage
            if record.names[0] == "original"
        }
        for record in lineage:
            first, second = record.names
            if first == "original":
                labels = [False, True]
            elif first == f"child-of-{second}":
                labels = [True, False]
            else:  # an export without a record has the original's pixels, or is too small
                first_errors, second_errors = (errors.get(n, np.zeros(3)) for n in record.names)
                labels = [
                    has_larger_errors(first_errors, second_errors),
                    has_larger_errors(second_errors, first_errors),
                ]
            features = join_generation_features(
                kind, record.generation_features, record.tile_features
            )
            yield index, first, second, features, labels


def iter_filtering_rows(lineages: Lineages) -> Iterator[tuple]:
    for index, lineage in enumerate(lineages):
        for record in lineage:
            labels = [name.startswith("filtered") for name in record.names]
            yield index, *record.names, record.tile_features, labels


def train_model(features: np.ndarray, labels: np.ndarray) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=300, learning_rate=0.07, max_leaf_nodes=20, max_features=0.1, max_bins=63,
        l2_regularization=1, early_stopping=False, random_state=0,
    ).fit(features.reshape(labels.size, -1), labels.ravel())  # fmt: skip


def predict_held_out(examples: Examples, fold_count: int) -> np.ndarray:
    """Return (pairs, 2) probabilities, each from a model that has not seen the pair's lineage."""
    probabilities = np.zeros(examples.labels.shape)
    for fold in range(fold_count):
        is_held_out = examples.lineage_indices % fold_count == fold
        model = train_model(examples.features[~is_held_out], examples.labels[~is_held_out])
        rows = np.concatenate(examples.features[is_held_out])
        probabilities[is_held_out] = model.predict_proba(rows)[:, 1].reshape(-1, 2)
    return probabilities


def export_trees(prefix: str, examples: Examples) -> Arrays:
    trees = export_tree_ensemble(
        train_model(examples.features, examples.labels), examples.features[:100, 0]
    )
    return {f"{prefix} trees {name}": array for name, array in trees._asdict().items()}


def fit_generation(kind: str, lineages: Lineages, is_eligible: np.ndarray | bool = True) -> Arrays:
    """Fit the trees and their threshold. `is_eligible` marks files that pass the other tests."""
    examples = stack_examples(iter_generation_rows(kind, lineages))
    probabilities = predict_held_out(examples, FOLD_COUNTS[kind]) * is_eligible
    has_original, is_plain = examples.first_names == "original", examples.is_plain
    is_better = examples.labels[:, ::-1] & ~has_original[:, None]
    print(f"\n{kind}: held-out fractions that are called the later generation")
    print(f"  threshold, {is_plain.sum()} re-encodes, {has_original.sum()} originals,", end=" ")
    print(f"{is_better.sum()} better of two exports")
    chosen_threshold = THRESHOLDS[-1]
    for threshold in reversed(THRESHOLDS):
        is_later = probabilities >= threshold
        error_rates = np.array([is_later[has_original, 0].mean(), is_later[is_better].mean()])
        if all(error_rates <= MAX_GENERATION_ERROR_RATES):
            chosen_threshold = threshold
        recall = is_later[is_plain, 1].mean()
        print(f"  {threshold:.3f}  {recall:.3f}  {error_rates[0]:.4f}  {error_rates[1]:.4f}")
    print(f"  later: {chosen_threshold}")
    arrays = export_trees(f"{kind} generation", examples)
    return arrays | {f"{kind} threshold later": chosen_threshold}


def drop_softened_exports(examples: Examples) -> Examples:
    """Drop exports that attenuate low frequencies, as a video codec does at a low bit rate."""
    gains = examples.features[:, 1, LOW_BAND_GAIN_INDEX]
    is_softened = examples.labels[:, 1] & (gains < np.median(gains[examples.is_plain]))
    return Examples(*(column[~is_softened] for column in examples))


def fit_filtering(kind: str, lineages: Lineages) -> tuple[Arrays, np.ndarray]:
    """Return the trees and thresholds, and a held-out (pairs, 2) mask of files that pass them."""
    examples = stack_examples(iter_filtering_rows(lineages))
    if kind == "video":
        examples = drop_softened_exports(examples)
    probabilities = predict_held_out(examples, FOLD_COUNTS[kind])
    pair_probabilities, quantile = probabilities.max(axis=1), 1 - MAX_FALSE_FILTERED_RATES[kind]
    threshold = np.quantile(pair_probabilities[examples.is_plain], quantile)
    keeper_threshold = np.quantile(probabilities[examples.is_plain, 0], quantile)
    is_detected, is_filtered = pair_probabilities >= threshold, examples.labels[:, 1]
    recall = is_detected[is_filtered].mean()
    print(f"\n{kind}: {recall:.1%} of {is_filtered.sum()} held-out filtered exports are detected")
    print(f"  filtered: {threshold:.3f}\n  filtered_keeper: {keeper_threshold:.3f}")
    arrays = export_trees(f"{kind} filtering", examples) | {
        f"{kind} threshold filtered": threshold,
        f"{kind} threshold filtered_keeper": keeper_threshold,
    }
    return arrays, ~is_detected[:, None] & (probabilities[:, ::-1] < keeper_threshold)


def fit_audio_limit(source_directory: Path, work_directory: Path) -> float:
    rng = np.random.default_rng(0)
    maxima = []
    for source in sorted(source_directory.iterdir()) * 3:
        copy = transcode_audio(source, work_directory / "sound.mkv", rng)
        maxima += [residual.worst for residual in measure_track_residuals(copy, source, 0)]
    limit = float(np.percentile(maxima, LIMIT_PERCENTILES["sound"]))
    print(f"\nsound: {limit:.2f}, from {len(maxima)} re-encodes")
    return limit


def fit_part(part: str, fit_directory: Path, work_directory: Path) -> Arrays:
    if part == "sound":
        return {"sound limit": fit_audio_limit(fit_directory / "sound", work_directory)}
    lineages: Lineages = []
    with create_process_pool() as pool:
        for kind, count in LINEAGE_COUNTS[part].items():
            load = partial(load_records, fit_directory, work_directory, kind)
            lineages += pool.map(load, range(count), chunksize=10)
    names = list(next(record for lineage in lineages for record in lineage).residuals)
    if part == "image":
        arrays, is_eligible = fit_filtering("image", lineages)
        arrays |= fit_limits("image", lineages, names)
        return arrays | fit_generation("image", lineages, is_eligible)
    if part == "video":
        relative_names = [name for name in names if name not in ABSOLUTE_MEASURES]
        return fit_limits("video", lineages, relative_names) | fit_generation("video", lineages)
    limits = fit_limits("video", lineages, [*ABSOLUTE_MEASURES], SHORT_VIDEO_MARGIN)
    return limits | fit_filtering("video", lineages)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    work_directory = Path(tempfile.gettempdir()) / "resight-lineages"
    parser.add_argument("--work", type=Path, default=work_directory, help="the cache directory")
    parts = [*LINEAGE_COUNTS, "sound"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="parts to refit")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with np.load(MODEL_PATH) as stored:
        arrays = dict(stored)
    for part in options.only:
        arrays |= fit_part(part, options.fit_directory, options.work)
    np.savez_compressed(MODEL_PATH, **arrays)


if __name__ == "__main__":
    main()
