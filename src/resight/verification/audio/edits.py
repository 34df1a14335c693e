"""Label each step as unchanged, overdubbed, replaced, muted or added, and join them into spans.

Levels decide what is muted or added. Two classifiers, which `scripts/fit_audio_edits.py` fits,
estimate whether a step has foreign audio, and if so whether the match's audio is absent from it.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints, Mask
from resight.numerics.tree_ensemble import TreeEnsemble
from resight.records import AudioEditKind
from resight.verification.audio.features import SILENCE_LEVEL_DB, StepFeatures
from resight.verification.classifier import MODEL_DIRECTORY

MODEL_PATH = MODEL_DIRECTORY / "audio.npz"
STATES: tuple[AudioEditKind | None, ...] = None, "overdubbed", "replaced", "muted", "added"
_MIN_LEVEL_CHANGE_DB = 25.0  # for silence to be an edit
# Scores are log-odds per step, relative to the unchanged state.
_MAX_SCORE = 4.0
SILENT_SCORES = 0.0, -0.3, -0.3, -0.3, -0.3  # an edit can span a pause, but not spread in silence
_MIN_OVERDUB_SCORE = -1.5  # an overdub has pauses
_FADE_IN_DB = 15.0
_KIND_WEIGHT = 0.3  # of the second classifier; a doubt about the kind must not hide an edit
_MIN_EDIT_STEPS = 4
_MIN_END_EDIT_STEPS = 7  # a segment can extend into the next shot, or beyond the end of a track


class DecisionSettings(NamedTuple):
    """The two biases are subtracted from the log-odds of foreign audio, as a hysteresis."""

    detection_bias: float  # decides whether there is an edit
    extent_bias: float  # lower; decides how far a detected edit extends
    switch_cost: float  # of a change of state


class EditModel(NamedTuple):
    foreign_audio: TreeEnsemble
    absent_source: TreeEnsemble
    settings: DecisionSettings


@cache
def load_edit_model() -> EditModel:
    with np.load(MODEL_PATH) as arrays:
        foreign_audio, absent_source = (
            TreeEnsemble(*(arrays[f"{name} {field}"] for field in TreeEnsemble._fields))
            for name in ("foreign_audio", "absent_source")
        )
        settings = DecisionSettings(*(float(arrays[name]) for name in DecisionSettings._fields))
    return EditModel(foreign_audio, absent_source, settings)


def score_states(
    features: StepFeatures, foreign_odds: Floats, absent_odds: Floats, settings: DecisionSettings
) -> Floats:
    """Return the (steps, 2, states) scores of `STATES`, from the two classifiers' log-odds.

    The second axis has the scores for the detection and for the extent of an edit.
    """
    biases = settings.detection_bias, settings.extent_bias
    scores = [_score_with_bias(features, foreign_odds - bias, absent_odds) for bias in biases]
    return np.stack(scores, axis=1)


def _score_with_bias(features: StepFeatures, foreign_odds: Floats, absent_odds: Floats) -> Floats:
    is_query_silent = features.query_levels < SILENCE_LEVEL_DB
    is_match_silent = features.match_levels < SILENCE_LEVEL_DB
    excess_db = features.query_levels - features.match_levels - features.gain_db
    is_muted = is_query_silent & ~is_match_silent & (excess_db < -_MIN_LEVEL_CHANGE_DB)
    is_added = is_match_silent & ~is_query_silent & (excess_db > _MIN_LEVEL_CHANGE_DB)

    # Near silence, the noise of the encoder exceeds the signal.
    audibility = (features.query_levels - SILENCE_LEVEL_DB) / _FADE_IN_DB
    foreign_scores = foreign_odds.clip(-_MAX_SCORE, _MAX_SCORE * audibility.clip(0, 1))
    kind_scores = _KIND_WEIGHT * absent_odds.clip(-_MAX_SCORE, _MAX_SCORE)
    scores = np.full((len(excess_db), len(STATES)), -_MAX_SCORE)
    scores[:, 0] = 0
    scores[:, 1] = foreign_scores.clip(_MIN_OVERDUB_SCORE) - kind_scores.clip(0)
    scores[:, 2] = foreign_scores + kind_scores.clip(None, 0)
    scores[is_query_silent] = SILENT_SCORES
    scores[is_muted, 1:] = 0, _MAX_SCORE / 2, _MAX_SCORE, 0
    scores[is_added, 1:] = _MAX_SCORE / 2, _MAX_SCORE / 2, 0, _MAX_SCORE
    return scores


def label_steps(scores: Floats, switch_cost: float) -> Ints:
    """Return each step's index in `STATES`, given a segment's `scores` from `score_states`."""
    states = _find_edits(scores[:, 0], switch_cost)
    extended_states = _find_edits(scores[:, 1], switch_cost)
    has_foreign_audio = np.isin(states, [STATES.index("overdubbed"), STATES.index("replaced")])
    for run in list_runs(extended_states > 0):
        if extended_states[run.start] and has_foreign_audio[run].any():
            states[run] = extended_states[run]
    return states


def _find_edits(scores: Floats, switch_cost: float) -> Ints:
    states = _decode_states(scores, switch_cost)
    for run in list_runs(states > 0):
        is_at_end = run.start == 0 or run.stop == len(states)
        min_steps = _MIN_END_EDIT_STEPS if is_at_end else _MIN_EDIT_STEPS
        if run.stop - run.start < min(min_steps, len(states)):
            states[run] = 0
    return states


def _decode_states(scores: Floats, switch_cost: float) -> Ints:
    """Return the state of each step that maximises `scores` less `switch_cost` per change."""
    # An edit that reaches an end of the segment needs as much evidence as any other.
    end_costs = [0.0] + [switch_cost] * (len(STATES) - 1)
    totals = [-cost for cost in end_costs]
    predecessors = []
    for row in scores.tolist():
        best_state = totals.index(max(totals))
        switched = totals[best_state] - switch_cost
        predecessors.append(
            [state if total >= switched else best_state for state, total in enumerate(totals)]
        )
        totals = [max(total, switched) + score for total, score in zip(totals, row, strict=True)]
    states = [int(np.argmax(np.subtract(totals, end_costs)))]
    for row in predecessors[:0:-1]:
        states.append(row[states[-1]])
    return np.array(states[::-1])


def list_runs(values: Ints | Mask) -> list[slice]:
    """Return the slices of the maximal runs of equal `values`."""
    boundaries = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(start, end) for start, end in itertools.pairwise(boundaries)]
