"""Fit the classifiers that find replaced and overdubbed seconds, and write them into the package.

    python scripts/fit_audio_edits.py FIT_DIRECTORY [--work DIRECTORY]

Prints the correlation that unrelated audio reaches and, for each `DecisionSettings`, the
cross-validated numbers of false alarms and of located edits. Refit after any change to
`resight.verification.audio`. The pairs and their features are cached in the --work directory.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from audio_pairs import AudioPair, generate_pairs
from fitting import export_tree_ensemble, load_or_compute
from sklearn.ensemble import HistGradientBoostingClassifier

from resight.verification.audio.alignment import align_audio
from resight.verification.audio.edits import (
    MODEL_PATH,
    DecisionSettings,
    label_steps,
    list_runs,
    score_states,
)
from resight.verification.audio.features import (
    SILENCE_LEVEL_DB,
    StepFeatures,
    compute_step_features,
)

_FOLD_COUNT = 3
_MIN_OVERDUB_LEVEL_DB = -22.0  # a step with a fainter overdub is not a training example
_DETECTION_BIASES = 0.5, 1.0, 1.5
_EXTENT_BIASES = -1.0, 0.0
_SWITCH_COSTS = 6.0, 8.0
_FALSE_ALARM_WEIGHT = 8  # in missed edits
_TOLERANCE_SECONDS = 0.5


class Example(NamedTuple):
    pair: AudioPair
    features: StepFeatures
    correlations: np.ndarray  # of the alignment
    is_edited: np.ndarray  # of each step
    is_usable: np.ndarray  # whether a step's label is certain


def measure_pair(pair: AudioPair) -> Example:
    span = pair.segment.query
    alignment = align_audio(pair.query, pair.match, pair.segment, span)
    features = compute_step_features(pair.query, pair.match, alignment, span)
    times = features.times
    is_edited = (times > pair.span.start) & (times < pair.span.end) & bool(pair.kind)
    levels = pair.overdub_levels[(10 * times).astype(int)]
    is_faint = is_edited & (levels < _MIN_OVERDUB_LEVEL_DB)
    is_usable = (features.query_levels > SILENCE_LEVEL_DB) & ~is_faint
    return Example(pair, features, alignment.correlations, is_edited, is_usable)


def fit_classifiers(examples: list[Example]) -> dict[str, HistGradientBoostingClassifier]:
    rows = np.vstack([example.features.matrix[example.is_usable] for example in examples])
    is_edited = np.concatenate([example.is_edited[example.is_usable] for example in examples])
    is_replaced = np.concatenate(
        [[example.pair.kind == "replaced"] * example.is_usable.sum() for example in examples]
    )
    settings = {"max_depth": 5, "min_samples_leaf": 100, "max_features": 0.3, "max_bins": 63}
    settings |= {"l2_regularization": 10, "early_stopping": False, "random_state": 0}
    foreign_audio = HistGradientBoostingClassifier(max_iter=150, **settings)
    absent_source = HistGradientBoostingClassifier(max_iter=40, **settings)
    return {
        "foreign_audio": foreign_audio.fit(rows, is_edited),
        "absent_source": absent_source.fit(rows[is_edited], is_replaced[is_edited]),
    }


def predict_held_out_odds(examples: list[Example]) -> list[list[np.ndarray]]:
    """Return both classifiers' log-odds for each example, from models that lack its source."""
    folds = [example.pair.source_index % _FOLD_COUNT for example in examples]
    models = [
        fit_classifiers(list(itertools.compress(examples, np.not_equal(folds, fold))))
        for fold in range(_FOLD_COUNT)
    ]
    return [
        [model.decision_function(example.features.matrix) for model in models[fold].values()]
        for example, fold in zip(examples, folds, strict=True)
    ]


def is_correct(example: Example, odds: list[np.ndarray], settings: DecisionSettings) -> bool:
    """Return whether the one edit is located, or for an unchanged track, none is found."""
    states = label_steps(score_states(example.features, *odds, settings), settings.switch_cost)
    if not example.pair.kind:
        return not states.any()
    times = example.features.times
    spans = [times[run][[0, -1]] for run in list_runs(states > 0) if states[run.start]]
    return len(spans) == 1 and np.abs(spans[0] - example.pair.span).max() < _TOLERANCE_SECONDS


def choose_settings(examples: list[Example], odds: list[list[np.ndarray]]) -> DecisionSettings:
    """Print the errors of each combination of settings, and return the best."""
    kinds = np.array([example.pair.kind or "unchanged" for example in examples])
    losses = {}
    for values in itertools.product(_DETECTION_BIASES, _EXTENT_BIASES, _SWITCH_COSTS):
        settings = DecisionSettings(*values)
        results = [is_correct(*item, settings) for item in zip(examples, odds, strict=True)]
        is_wrong = ~np.array(results)
        losses[settings] = np.where(kinds == "unchanged", _FALSE_ALARM_WEIGHT, 1) @ is_wrong
        counts = (
            f"{is_wrong[kinds == kind].sum()} of {(kinds == kind).sum()} {kind}"
            for kind in np.unique(kinds)
        )
        print(f"{settings}: wrong on", ", ".join(counts))
    return min(losses, key=lambda settings: losses[settings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "resight-fit")
    options = parser.parse_args()
    pairs = load_or_compute(
        options.work / "audio-pairs.pickle",
        lambda: list(generate_pairs(options.fit_directory / "sound")),
    )
    examples = load_or_compute(
        options.work / "audio-features.pickle", lambda: list(map(measure_pair, pairs))
    )
    unrelated_correlations = [
        example.correlations.max()
        for example in examples
        if example.pair.kind == "replaced" and example.is_edited.all()
    ]
    print(f"unrelated audio correlates up to {np.quantile(unrelated_correlations, [0.5, 0.9, 1])}")
    settings = choose_settings(examples, predict_held_out_odds(examples))
    print(f"chosen: {settings}")
    arrays = {
        f"{name} {field}": values
        for name, model in fit_classifiers(examples).items()
        for field, values in export_tree_ensemble(model, examples[0].features.matrix)
        ._asdict()
        .items()
    }
    np.savez_compressed(MODEL_PATH, **arrays, **settings._asdict())


if __name__ == "__main__":
    main()
