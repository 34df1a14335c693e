"""Fit the classifiers for pairs with a video, and write them into the package.

    python scripts/fit_classifier.py FIT_DIRECTORY [--only frame video] [--sources COUNT]

Prints each classifier's threshold, cross-validated log loss, positive rate per kind of pair and
calibration. The examples are the verifier's own features, so refit after any change to a feature,
with a new --work directory: media and examples are cached there.
`resight.verification.classifier` describes the models. The video models use the frame model's
probability, so refit them after it. The frame model is fitted only on request: the shipped one
comes from this script at commit 872a5b5, which also used pairs of photos.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import chain, compress, count
from pathlib import Path

import numpy as np
from fitting import (
    Estimator,
    build_training_set,
    create_process_pool,
    get_monotonic_constraint,
    load_or_compute,
    predict_held_out_probabilities,
    write_classifier,
)
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from video_corpus import list_sources
from video_pairs import (
    Example,
    generate_frame_examples,
    generate_line_examples,
    generate_video_examples,
    split_features,
)

from resight.verification.classifier import build_video_features

_PARTS = "frame", "video"
_SOURCE_COUNT = 400
# Target rates among the negatives that reach each classifier. About one in sixty of them is
# mislabelled and does share frames.
_FALSE_POSITIVE_RATES = {"frame": 0.04, "video": 0.025}
_SCREENING_MISS_RATE = (
    0.01  # of the copies that would be found, which the line classifier may reject
)
# The copy probability is monotonic in each feature whose name contains one of these substrings.
_INCREASING_SUBSTRINGS = (
    "agreeing",
    "corners within",
    "correlation",
    "inner held",
    "score",
    "seconds",
    "share of",
)
_DECREASING_SUBSTRINGS = "differing", "ink of", "residual", "retim"
_CALIBRATION_BINS = (0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)

type ExampleGenerator = Callable[[Path, Path, int, Path], list[Example]]


def load_source_examples(
    generate: ExampleGenerator, fit_directory: Path, work_directory: Path, seed: int, source: Path
) -> list[Example]:
    """Return the examples that `generate` gives for `source`, from the cache if they are there."""
    cache_path = work_directory / generate.__name__ / str(seed)
    return load_or_compute(
        cache_path, partial(generate, fit_directory, work_directory, seed, source)
    )


def load_examples(generate: ExampleGenerator, options: argparse.Namespace) -> list[Example]:
    """Return the examples of the first `options.sources` sources. Each one's seed is its index."""
    directories = options.fit_directory.resolve(), options.work
    sources = list_sources(*directories)[: options.sources]
    with create_process_pool() as pool:
        task = partial(load_source_examples, generate, *directories)
        return list(chain.from_iterable(pool.map(task, count(), sources)))


def create_model(domain: str, feature_names: list[str]) -> Estimator:
    if domain == "video":
        # Its few features each point one way, and trees overfit so few examples.
        return LogisticRegression(max_iter=1000)
    return HistGradientBoostingClassifier(
        max_iter=200,
        learning_rate=0.05,
        max_leaf_nodes=6,
        min_samples_leaf=12,
        l2_regularization=2,
        max_features=0.15,
        max_bins=63,
        monotonic_cst=[
            get_monotonic_constraint(name, _INCREASING_SUBSTRINGS, _DECREASING_SUBSTRINGS)
            for name in feature_names
        ],
        early_stopping=False,
        random_state=0,
    )


def print_positive_rates(kinds: np.ndarray, is_predicted_copy: np.ndarray) -> None:
    for kind in np.unique(kinds):
        predictions = is_predicted_copy[kinds == kind]
        print(f"{kind:45}{len(predictions):6} pairs, {predictions.mean():.3f} classified as copies")


def print_calibration(probabilities: np.ndarray, labels: np.ndarray) -> None:
    for low, high in _CALIBRATION_BINS:
        is_in_bin = (probabilities > low) & (probabilities <= high)
        predicted = probabilities[is_in_bin].mean()
        observed = labels[is_in_bin].mean()
        print(f"predicted {predicted:.3f}, observed {observed:.3f} in {is_in_bin.sum()} pairs")


def choose_threshold(domain: str, probabilities: np.ndarray, labels: np.ndarray) -> float:
    if domain == "line":
        return float(np.quantile(probabilities[labels], _SCREENING_MISS_RATE))
    return max(0.5, float(np.quantile(probabilities[~labels], 1 - _FALSE_POSITIVE_RATES[domain])))


def fit_classifier(domain: str, examples: list[Example]) -> np.ndarray:
    """Fit and write the classifier for `domain`. Return which `examples` it accepts if held out."""
    training_set = build_training_set(examples)
    estimator = create_model(domain, training_set.feature_names)
    probabilities = predict_held_out_probabilities(estimator, training_set)
    threshold = choose_threshold(domain, probabilities, training_set.labels)
    write_classifier(domain, estimator, training_set, threshold)
    kinds = np.array([example.kind for example in examples])
    print_positive_rates(kinds, probabilities >= threshold)
    print_calibration(probabilities, training_set.labels)
    return probabilities >= threshold


def fit_video_classifiers(examples: list[Example]) -> None:
    """Fit the video classifier on the `examples` with a segment, and then the line classifier.

    A copy that the video classifier misses is lost anyway, so the line classifier ignores it.
    """
    line_examples = []
    video_examples = {}
    for index, example in enumerate(examples):
        segment_features, line_features = split_features(example.features)
        line_examples.append(example._replace(features=line_features))
        if segment_features:
            features = build_video_features(segment_features, line_features)
            video_examples[index] = example._replace(features=features)
    is_accepted = fit_classifier("video", list(video_examples.values()))
    accepted_indices = set(compress(video_examples, is_accepted))
    fit_classifier(
        "line",
        [
            example
            for index, example in enumerate(line_examples)
            if index in accepted_indices or not example.is_copy
        ],
    )


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser of the options that `load_examples` takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("fit_directory", type=Path)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "resight-fit")
    parser.add_argument("--sources", type=int, default=_SOURCE_COUNT, help="videos to copy")
    return parser


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=["video"])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if "frame" in options.only:
        fit_classifier("frame", load_examples(generate_frame_examples, options))
    if "video" in options.only:
        fit_video_classifiers(
            load_examples(generate_video_examples, options)
            + load_examples(generate_line_examples, options)
        )


if __name__ == "__main__":
    main()
