"""Fit the alteration network, the screen and the copy classifier for two images, and write them.

    python scripts/fit_photo_classifier.py FIT_DIRECTORY [--work DIRECTORY] [--only classifiers]

Prints the network's accuracy, both thresholds, and the cross-validated fraction of each kind of
pair that is registered, passes the screen and is a copy. Refit after any change to a feature.
--work caches the registered pairs: delete it after a change to the pairs or to the registration.
It also caches their features, which `--only classifiers` reuses.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from badge_pairs import BADGE_ROLE, generate_badge_pairs, list_badge_sources
from fitting import (
    build_training_set,
    create_process_pool,
    get_monotonic_constraint,
    load_or_compute,
    predict_held_out_probabilities,
    write_classifier,
)
from photo_pairs import Source, TrainingPair, generate_pairs, list_sources
from reframed_pairs import REFRAMING_ROLE, generate_reframed_pairs, list_reframing_sources
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier

from resight.verification.canvas import warp_picture
from resight.verification.photo_alterations import (
    ALTERATION_NETWORK_PATH,
    compute_cell_features,
    predict_alteration_probabilities,
)
from resight.verification.photo_differences import PhotoDifferences, average_cells
from resight.verification.photo_features import measure_photo_features
from resight.verification.photo_screening import has_minimal_agreement, measure_screen_features
from resight.verification.spatial_features import PairFeatures

_CELLS_PER_PAIR = 150
_NETWORK_SOURCE_STRIDE = 2  # the network needs fewer pairs than the classifier
_HIDDEN_LAYER_SIZES = 32, 16
_CLASSIFIER_TREE_COUNT = 300
_SCREEN_TREE_COUNT = 120
# Among the negatives with features whose frames differ, as those of two hand-held shots do.
_MOVED_FALSE_POSITIVE_RATE = 0.02
_SCREENING_MISS_RATE = 0.002  # of the copies that the classifier accepts
# Pairs on one template are rare among the examples, but common in a directory of documents.
_KIND_WEIGHTS = dict.fromkeys(("forms", "icons", "pages", "side bars", "slides"), 4.0)
_INCREASING_SUBSTRINGS = ("agreeing",)
# The synthetic edits recolour more strongly than the synthetic second shots. Without a constraint,
# the model would take a large colour change as evidence of a copy.
_DECREASING_SUBSTRINGS = "change", "error", "magnification"
_MOVED_CAMERA_WEIGHT = 2.5
_MIN_MOVED_FRAME_OFFSET = 0.01
_MIN_COPY_AGREEING_ENERGY = 0.15
_GENERATORS_BY_ROLE = {REFRAMING_ROLE: generate_reframed_pairs, BADGE_ROLE: generate_badge_pairs}

type PairLoader = Callable[[Source], list[TrainingPair]]


class Example(NamedTuple):
    kind: str
    source: str
    is_copy: bool
    needed_sift: bool
    is_registered: bool
    screen_features: PairFeatures  # both are empty unless the pair has minimal agreement
    features: PairFeatures


def load_pairs(fit_directory: Path, work_directory: Path, source: Source) -> list[TrainingPair]:
    """Return the registered pairs of `source`, from the cache if they are there."""
    generate = _GENERATORS_BY_ROLE.get(source.role, generate_pairs)
    cache_path = work_directory / "pairs" / f"{source.seed}.pickle"
    return load_or_compute(cache_path, partial(generate, fit_directory, source))


def measure_altered_cells(pair: TrainingPair, differences: PhotoDifferences) -> np.ndarray:
    """Return the true (rows, columns) fraction of each cell of `differences` that was altered."""
    canvas = differences.canvas
    mask_to_canvas = canvas.target_to_canvas
    if pair.is_mask_in_query:
        mask_to_canvas = mask_to_canvas @ canvas.matrix
    return (
        average_cells(warp_picture(pair.altered_mask.decode_picture(), mask_to_canvas, canvas.size))
        / 255
    )


def sample_cells(load: PairLoader, source: Source) -> list[np.ndarray]:
    """Return a (cells, features + 1) sample of each pair with a mask; labels come last."""
    rng = np.random.default_rng(source.seed)
    samples = []
    for pair in load(source):
        if pair.altered_mask is None or pair.matrix is None:
            continue
        differences = PhotoDifferences(pair.crop_to_panels(pair.decode_registration()))
        labels = measure_altered_cells(pair, differences) > 0.5
        table = np.concatenate([compute_cell_features(differences), labels[None]])
        samples.append(rng.permutation(table[:, differences.is_valid].T)[:_CELLS_PER_PAIR])
    return samples


def fit_alteration_network(
    load: PairLoader, sources: list[Source], pool: Executor
) -> dict[str, np.ndarray]:
    """Fit the network on the copies of `sources`, and return its .npz arrays."""
    samples = pool.map(partial(sample_cells, load), sources)
    table = np.concatenate(list(chain.from_iterable(samples)))
    features, labels = table[:, :-1], table[:, -1] > 0
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    rows = (features - mean) / deviation
    held_out_count = len(rows) // 10
    network = MLPClassifier(
        _HIDDEN_LAYER_SIZES, batch_size=1024, learning_rate_init=0.003, tol=1e-3, random_state=0
    )
    network.fit(rows[held_out_count:], labels[held_out_count:])
    is_predicted = network.predict(rows[:held_out_count])
    is_altered = labels[:held_out_count]
    precision, recall = is_altered[is_predicted].mean(), is_predicted[is_altered].mean()
    print(f"altered cells: held-out precision {precision:.3f}, recall {recall:.3f}")

    # Fold the standardisation into the first layer.
    weights, biases = list(network.coefs_), list(network.intercepts_)
    biases[0] = biases[0] - (mean / deviation) @ weights[0]
    weights[0] = weights[0] / deviation[:, None]
    return {
        f"{name} {index}": array.astype(np.float32)
        for name, arrays in (("weights", weights), ("biases", biases))
        for index, array in enumerate(arrays)
    }


def measure_example(pair: TrainingPair) -> Example:
    screen_features, features = {}, {}
    is_registered = pair.matrix is not None
    if is_registered and has_minimal_agreement(registration := pair.decode_registration()):
        screen_features = measure_screen_features(registration)
        registration = pair.crop_to_panels(registration)
        differences = PhotoDifferences(registration)
        probabilities = predict_alteration_probabilities(differences)
        features = measure_photo_features(registration, differences, probabilities)
    labels = pair.kind, pair.source, pair.is_copy, pair.needed_sift
    return Example(*labels, is_registered, screen_features, features)


def load_examples(load: PairLoader, cache_directory: Path, source: Source) -> list[Example]:
    """Return the examples of `source`, from `cache_directory` if they are there."""
    rows = load_or_compute(
        cache_directory / f"{source.seed}.pickle",
        lambda: [tuple(measure_example(pair)) for pair in load(source)],
    )
    return [Example(*row) for row in rows]


def create_model(feature_names: list[str], tree_count: int) -> HistGradientBoostingClassifier:
    """Create a model whose probability is monotonic in the features that have a known direction."""
    constraints = [
        get_monotonic_constraint(name, _INCREASING_SUBSTRINGS, _DECREASING_SUBSTRINGS)
        for name in feature_names
    ]
    return HistGradientBoostingClassifier(
        max_iter=tree_count,
        learning_rate=0.06,
        max_leaf_nodes=24,
        min_samples_leaf=20,
        l2_regularization=2,
        max_features=0.15,
        max_bins=127,
        monotonic_cst=constraints,
        early_stopping=False,
        random_state=0,
    )


def compute_weight(example: Example) -> float:
    """Return the training weight of a registered `example`.

    Hand-held second shots are far more common in libraries than among the examples. A copy of
    which almost nothing agrees was registered wrongly, and resembles a second shot.
    """
    features = example.features
    if example.is_copy:
        return 1.0 if features["agreeing energy at 0.85"] >= _MIN_COPY_AGREEING_ENERGY else 0.05
    return _KIND_WEIGHTS.get(example.kind, _MOVED_CAMERA_WEIGHT if has_moved(example) else 1.0)


def has_moved(example: Example) -> bool:
    return example.features["frame offset"] > _MIN_MOVED_FRAME_OFFSET


def fit_copy_classifier(examples: list[Example]) -> np.ndarray:
    """Fit and write the classifier. Return which of `examples` it accepts if they are held out."""
    training_set = build_training_set(examples, np.array(list(map(compute_weight, examples))))
    estimator = create_model(training_set.feature_names, _CLASSIFIER_TREE_COUNT)
    probabilities = predict_held_out_probabilities(estimator, training_set)
    is_moved_negative = ~training_set.labels & list(map(has_moved, examples))
    threshold = np.quantile(probabilities[is_moved_negative], 1 - _MOVED_FALSE_POSITIVE_RATE)
    write_classifier("photo", estimator, training_set, threshold)
    return probabilities >= threshold


def fit_screen(examples: list[Example], is_accepted: np.ndarray) -> np.ndarray:
    """Fit and write the screen. Return which of `examples` it passes if they are held out.

    It only has to pass the copies that `is_accepted` marks, because the others are lost anyway.
    """
    training_set = build_training_set(
        [example._replace(features=example.screen_features) for example in examples]
    )
    training_set = training_set._replace(labels=training_set.labels & is_accepted)
    estimator = create_model(training_set.feature_names, _SCREEN_TREE_COUNT)
    probabilities = predict_held_out_probabilities(estimator, training_set)
    threshold = np.quantile(probabilities[training_set.labels], _SCREENING_MISS_RATE)
    write_classifier("photo_screen", estimator, training_set, threshold)
    return probabilities >= threshold


def fit_classifiers(examples: list[Example]) -> None:
    """Fit both classifiers on the `examples` that have features, and print the rates of all."""
    has_features = np.array([bool(example.features) for example in examples])
    measured_examples = list(compress(examples, has_features))
    is_accepted, is_passed = np.zeros((2, len(examples)), bool)
    is_accepted[has_features] = fit_copy_classifier(measured_examples)
    is_passed[has_features] = fit_screen(measured_examples, is_accepted[has_features])

    print(f"{'kind':36} pairs  registered  by SIFT  passed  copy")
    kinds = np.array([example.kind for example in examples])
    stages = [(example.is_registered, example.needed_sift) for example in examples]
    table = np.column_stack([stages, is_passed, is_passed & is_accepted])
    for kind in np.unique(kinds):
        rates = "".join(f"{rate:9.3f}" for rate in table[kinds == kind].mean(axis=0))
        print(f"{kind:36}{np.count_nonzero(kinds == kind):6}{rates}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    default_directory = Path(tempfile.gettempdir()) / "resight-fit-photos"
    parser.add_argument("--work", type=Path, default=default_directory)
    parser.add_argument("--only", choices=["classifiers"], help="keep the network and the features")
    options = parser.parse_args()
    fit_directory = options.fit_directory.resolve()
    sources = list_sources(fit_directory)
    load = partial(load_pairs, fit_directory, options.work)
    example_directory = options.work / "examples"
    with create_process_pool() as pool:
        if not options.only:
            shutil.rmtree(example_directory, ignore_errors=True)
            network_arrays = fit_alteration_network(load, sources[::_NETWORK_SOURCE_STRIDE], pool)
            np.savez_compressed(ALTERATION_NETWORK_PATH, **network_arrays)
        sources += list_reframing_sources(fit_directory) + list_badge_sources(fit_directory)
        task = partial(load_examples, load, example_directory)
        examples = list(chain.from_iterable(pool.map(task, sources)))
    fit_classifiers(examples)


if __name__ == "__main__":
    main()
