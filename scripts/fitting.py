"""Provide the process pool, cache, cross-validation and export that the fitting scripts share."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from resight.numerics.logistic_model import LogisticModel
from resight.numerics.tree_ensemble import TreeEnsemble
from resight.verification.classifier import MISSING_FEATURE_VALUE, MODEL_DIRECTORY, THRESHOLDS_PATH
from resight.verification.spatial_features import PairFeatures

_FOLD_COUNT = 5

type Estimator = HistGradientBoostingClassifier | LogisticRegression


class LabelledExample(Protocol):
    source: str  # the examples of one source share a cross-validation fold
    is_copy: bool
    features: PairFeatures


class TrainingSet(NamedTuple):
    """The input of a copy classifier. Each array has one row per example."""

    feature_names: list[str]
    rows: np.ndarray  # (examples, features)
    labels: np.ndarray  # true for a copy
    sources: np.ndarray
    weights: np.ndarray | None


def create_process_pool() -> ProcessPoolExecutor:
    """Create a pool of single-threaded worker processes, one per CPU."""
    return ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=_limit_to_one_thread)


def _limit_to_one_thread() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


def load_or_compute[T](cache_path: Path, compute: Callable[[], T]) -> T:
    """Return the value pickled at `cache_path`. If there is none, call `compute` and store it."""
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(cache_path.read_bytes())


def build_training_set(
    examples: Sequence[LabelledExample], weights: np.ndarray | None = None
) -> TrainingSet:
    """Tabulate `examples`, with `MISSING_FEATURE_VALUE` for a feature that an example lacks."""
    feature_names = sorted({name for example in examples for name in example.features})
    rows = [
        [example.features.get(name, MISSING_FEATURE_VALUE) for name in feature_names]
        for example in examples
    ]
    labels = np.array([example.is_copy for example in examples])
    sources = np.array([example.source for example in examples])
    return TrainingSet(feature_names, np.array(rows), labels, sources, weights)


def get_monotonic_constraint(
    feature_name: str, increasing_substrings: Sequence[str], decreasing_substrings: Sequence[str]
) -> int:
    """Return 1 for an increasing feature, -1 for a decreasing one, and 0 for neither or both."""
    is_increasing = any(substring in feature_name for substring in increasing_substrings)
    is_decreasing = any(substring in feature_name for substring in decreasing_substrings)
    return int(is_increasing) - int(is_decreasing)


def predict_held_out_probabilities(estimator: Estimator, training_set: TrainingSet) -> np.ndarray:
    """Return each example's copy probability from a model fitted without its source."""
    probabilities = cross_val_predict(
        estimator,
        training_set.rows,
        training_set.labels,
        groups=training_set.sources,
        cv=GroupKFold(_FOLD_COUNT),
        method="predict_proba",
        params={"sample_weight": training_set.weights},
    )[:, 1]
    print(f"held-out log loss {log_loss(training_set.labels, probabilities):.4f}")
    return probabilities


def write_classifier(
    domain: str, estimator: Estimator, training_set: TrainingSet, threshold: float
) -> None:
    """Fit `estimator` on all of `training_set`, and write the package's model for `domain`."""
    feature_names, rows, labels, _, weights = training_set
    estimator.fit(rows, labels, sample_weight=weights)
    if isinstance(estimator, LogisticRegression):
        model = LogisticModel(estimator.coef_[0], estimator.intercept_[0])
        print("weights:", dict(zip(feature_names, model.weights.round(2).tolist(), strict=True)))
    else:
        model = export_tree_ensemble(estimator, rows[::50])
    print(f"{domain}: copy threshold {threshold:.3f}")
    settings = {"feature names": np.array(feature_names), "copy threshold": np.array(threshold)}
    np.savez_compressed(MODEL_DIRECTORY / f"{domain}.npz", **model._asdict(), **settings)


def export_tree_ensemble(
    model: HistGradientBoostingClassifier, check_rows: np.ndarray
) -> TreeEnsemble:
    """Convert a fitted binary classifier to flat arrays that need only NumPy to evaluate.

    scikit-learn has no public API for its trees, so the result is checked against `model` on
    `check_rows`, of shape (examples, features).
    """
    node_tables = [predictor.nodes for (predictor,) in model._predictors]
    node_counts = [len(table) for table in node_tables]
    root_indices = np.cumsum([0, *node_counts[:-1]])
    nodes = np.concatenate(node_tables)
    tree_offsets = np.repeat(root_indices, node_counts)
    # A leaf is its own left and right child.
    node_indices = np.arange(len(nodes))
    left, right = (
        np.where(nodes["is_leaf"], node_indices, nodes[side] + tree_offsets).astype(np.int32)
        for side in ("left", "right")
    )
    baseline_per_tree = model._baseline_prediction.item() / len(node_tables)
    values = (nodes["value"] + baseline_per_tree).astype(np.float32)
    feature_indices = nodes["feature_idx"].astype(np.int16)
    ensemble = TreeEnsemble(
        root_indices, feature_indices, nodes["num_threshold"], left, right, values
    )
    actual = [ensemble.predict_probability(row) for row in check_rows]
    expected = model.predict_proba(check_rows)[:, 1]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    return ensemble


def update_thresholds(arrays: dict[str, object]) -> None:
    """Write `arrays` into the verifier's thresholds, and keep its other arrays."""
    with np.load(THRESHOLDS_PATH) as existing_arrays:
        merged_arrays = dict(existing_arrays) | arrays
    np.savez_compressed(THRESHOLDS_PATH, **merged_arrays)
