"""Hold out some sources of the examples, and score encoders on them."""

from itertools import chain, permutations

import numpy as np
from numpy.random import Generator

from resight.errors import UsageError
from resight.records import Scores
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.whitening import (
    WHITENING_CANDIDATES,
    Whitening,
    create_linear_encoder,
    fit_whitenings,
)

_MIN_SOURCE_COUNT = 6
_MIN_SOURCES_TO_SPLIT_EVENT = 3  # one to hold out, and two that still form a training pair
_MIN_FOLD_SOURCES = 4  # of an event that is divided between two folds
_CROSS_VALIDATION_REPEATS = 3
_MIN_EVENT_COUNT = 2  # with fewer, there are no negatives
_HELD_OUT_FRACTION = 0.25


class ValidationSplit:
    """Splits `examples` into a `training_set` and held-out queries."""

    def __init__(self, examples: TrainingExamples) -> None:
        self._held_out_sources = _select_held_out_sources(examples)
        self.training_set = examples.select_sources(set(examples.sources) - self._held_out_sources)
        self._validation_set = _select_validation_set(examples, self._held_out_sources)

    def score_encoder(self, encoder: TemporalEncoder) -> Scores:
        """Return the scores of `encoder`, which must have been trained on `training_set` only."""
        return self._validation_set.score_encoder(encoder, self._held_out_sources)


def select_whitening(examples: TrainingExamples) -> Whitening:
    """Return the best candidate in repeated two-fold cross-validation, or the first of a tie.

    Both the queries and the targets of a fold are unseen. Targets that the map was fitted on
    would favour the least regularised candidate.
    """
    pooled_examples = examples.pool_clips()
    rng = np.random.default_rng(0)
    total_scores = np.zeros(len(WHITENING_CANDIDATES))
    for _ in range(_CROSS_VALIDATION_REPEATS):
        folds = map(pooled_examples.select_sources, _split_into_folds(examples, rng))
        for training_fold, test_fold in permutations(folds):
            if training_fold.pairs and test_fold.pairs:
                total_scores += _score_candidates(training_fold, test_fold)
    return WHITENING_CANDIDATES[total_scores.argmax()]


def _split_into_folds(examples: TrainingExamples, rng: Generator) -> tuple[set[int], set[int]]:
    """Return two sets of source ids. An event is divided if each half still has two sources."""
    folds: tuple[set[int], set[int]] = set(), set()
    for _, sources in sorted(examples.group_sources_by_event().items()):
        smaller_fold, larger_fold = sorted(folds, key=len)
        moved_count = len(sources) // 2 if len(sources) >= _MIN_FOLD_SOURCES else 0
        moved_sources = set(rng.permutation(sorted(sources))[:moved_count].tolist())
        smaller_fold.update(sources - moved_sources)
        larger_fold.update(moved_sources)
    return folds


def _score_candidates(training_fold: TrainingExamples, test_fold: TrainingExamples) -> list[float]:
    """Return the cosine mAP of each candidate.

    If some events are in both folds, only their clips are queries, because the final encoder will
    have seen every event.
    """
    seen_events = set(training_fold.events)
    query_sources = {
        test_fold.sources[index]
        for index in chain.from_iterable(test_fold.pairs)
        if test_fold.events[index] in seen_events
    }
    projections = fit_whitenings(training_fold, WHITENING_CANDIDATES)
    return [
        test_fold.score_encoder(create_linear_encoder(projection), query_sources or None).cosine
        for projection in projections
    ]


def _select_held_out_sources(examples: TrainingExamples) -> set[int]:
    """Return a quarter of each large event's sources, and those of a quarter of the small events.

    The lowest ids are chosen, so that an encoder from an earlier run has not seen them either.
    """
    sources_by_event = examples.group_sources_by_event()
    paired_events = {examples.events[first_index] for first_index, _ in examples.pairs}
    large_events = [
        sorted(sources)
        for sources in sources_by_event.values()
        if len(sources) >= _MIN_SOURCES_TO_SPLIT_EVENT
    ]
    small_events = [
        sources_by_event[event]
        for event in sorted(paired_events)
        if len(sources_by_event[event]) < _MIN_SOURCES_TO_SPLIT_EVENT
    ]
    # A small event cannot be split, so it counts as one source.
    source_count = sum(map(len, large_events)) + len(small_events)
    if source_count < _MIN_SOURCE_COUNT:
        raise UsageError(
            f"Training needs {_MIN_SOURCE_COUNT} or more videos, or groups of related videos, "
            f"got {source_count}. Add more videos."
        )
    if len(paired_events) < _MIN_EVENT_COUNT:
        raise UsageError(
            f"Training needs {_MIN_EVENT_COUNT} or more events with related videos, "
            f"got {len(paired_events)}. Add the videos of another event."
        )

    held_out_sources: set[int] = set()
    for sources in large_events:
        held_out_sources.update(sources[: round(_HELD_OUT_FRACTION * len(sources))])
    small_event_count = max(
        _MIN_EVENT_COUNT - len(large_events), round(_HELD_OUT_FRACTION * len(small_events))
    )
    held_out_sources.update(*small_events[:small_event_count])
    return held_out_sources


def _select_validation_set(
    examples: TrainingExamples, held_out_sources: set[int]
) -> TrainingExamples:
    """Return every event that has a held-out source, including its other sources as targets."""
    validation_sources: set[int] = set()
    for sources in examples.group_sources_by_event().values():
        if sources & held_out_sources:
            validation_sources |= sources
    return examples.select_sources(validation_sources)
