"""Turn the features of a pair into a probability, and the evidence into a verdict.

There is one classifier in `models/` for each `Domain`:

- `photo` is for two images, and `photo_screen` rejects most second shots before it.
- `frame` is for pairs in which a side has single frames only: an image, or a video's thumbnails.
- `line` screens two original videos before they are aligned, from `line_screening`'s features.
- `video` decides for two original videos. It corrects the result of `frame` by their motion.

`scripts/fit_photo_classifier.py` fits those for images, and `scripts/fit_classifier.py` the rest.
Feature names are keys in those files, so a feature cannot be renamed without refitting.
`models/thresholds.npz` holds each recipe's similarity thresholds and the audio threshold.
"""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from resight.numerics.logistic_model import LogisticModel
from resight.numerics.tree_ensemble import TreeEnsemble
from resight.records import IMAGE_SPAN, Alteration, Change, Segment, Span, Verdict
from resight.verification.canvas import Registration
from resight.verification.spatial_features import PairFeatures

MODEL_DIRECTORY = Path(__file__).with_name("models")
THRESHOLDS_PATH = MODEL_DIRECTORY / "thresholds.npz"
MISSING_FEATURE_VALUE = -1.0  # for a feature that a pair cannot have, such as motion in images

_MIN_PROBABILITY = 1e-4  # keeps the log-odds finite
_MIN_MOTION_GREY_LEVELS = 0.1  # of the "long motion" feature; less counts only in proportion

# A title sequence is an intro or outro that two videos share, as episodes of a series do.
_MIN_TITLE_SECONDS = 1
_MAX_TITLE_SECONDS = 120
_MAX_TITLE_FRACTION = 0.7  # of the shorter video
_MAX_TITLE_GAP_SECONDS = 0.7  # between segments of one title sequence
_MAX_TITLE_OFFSET_SECONDS = 1  # from the start or end of the query
_TITLE_OFFSET_TOLERANCE_SECONDS = 0.3  # between that offset and the one in the match

type Domain = Literal["photo", "photo_screen", "frame", "line", "video"]

_are_unknown_features_allowed = ContextVar("are_unknown_features_allowed", default=False)


class SimilarityThresholds(NamedTuple):
    """Similarities of a recipe's vectors that almost no pair of distinct pictures reaches."""

    min_frame_similarity: float  # minimum to verify a pair of whole pictures
    min_variant_similarity: float  # the same for a rotated or cropped variant of the query
    min_tile_similarity: float  # the same for a tile of the stored picture
    min_related_similarity: float  # a safety margin above the most similar distinct pictures

    @property
    def likely_margin(self) -> float:
        """The amount by which the most similar pair of distinct pictures exceeds the threshold."""
        return (self.min_related_similarity - self.min_frame_similarity) / 2


class Classifier(NamedTuple):
    feature_names: list[str]  # in the order in which the model takes them
    model: TreeEnsemble | LogisticModel  # predicts the probability of a copy
    threshold: float  # minimum probability of a copy

    def predict_probability(self, features: PairFeatures) -> float:
        """Return the probability that the pair with these `features` is a copy.

        A feature that the pair cannot have, such as motion in images, is `MISSING_FEATURE_VALUE`.
        A name that the model does not list raises `ValueError`: a renamed feature would otherwise
        count as missing.
        """
        unknown_names = features.keys() - self.feature_names
        if unknown_names and not _are_unknown_features_allowed.get():
            raise ValueError(
                f"`features` has names that the model does not list: {sorted(unknown_names)}. "
                "Restore the stored names, or refit the model."
            )
        row = np.array([features.get(name, MISSING_FEATURE_VALUE) for name in self.feature_names])
        return self.model.predict_probability(row)


@cache
def load_classifier(domain: Domain) -> Classifier:
    with np.load(MODEL_DIRECTORY / f"{domain}.npz") as arrays:
        model_type = LogisticModel if "weights" in arrays else TreeEnsemble
        model = model_type(*(arrays[field] for field in model_type._fields))
        return Classifier(arrays["feature names"].tolist(), model, float(arrays["copy threshold"]))


@cache
def load_thresholds(recipe: str) -> SimilarityThresholds:
    """Load the similarity thresholds of the recipe with the name `recipe`."""
    with np.load(THRESHOLDS_PATH) as arrays:
        return SimilarityThresholds(*arrays[f"gates {recipe}"].tolist())


@dataclass(frozen=True, slots=True)
class Evidence:
    """The verifier's result for one segment that two clips may share."""

    pair: Registration  # a representative frame pair
    features: PairFeatures
    probability: float  # that the segment is a copy
    segment: Segment = Segment(IMAGE_SPAN, IMAGE_SPAN)  # noqa: RUF009
    changes: tuple[Change, ...] = ()  # geometric edits, detected in copies and in two images
    alterations: tuple[Alteration, ...] = ()  # the same

    @property
    def is_copy(self) -> bool:
        return self.probability >= _select_classifier(self.features).threshold


@contextmanager
def allow_unknown_features() -> Generator[None]:
    """Make `predict_copy_probability` ignore unknown feature names in the current thread.

    Training examples come from the verifier, so a new feature is computed before any model lists
    it. Only code that collects training examples may use this.
    """
    token = _are_unknown_features_allowed.set(True)
    try:
        yield
    finally:
        _are_unknown_features_allowed.reset(token)


def predict_copy_probability(features: PairFeatures) -> float:
    """Return the probability of a copy from the classifier that takes these `features`."""
    return _select_classifier(features).predict_probability(features)


def is_candidate_line(line_features: PairFeatures) -> bool:
    """Return whether a line with these features may be a copy. Nearly every copy's line passes."""
    return predict_copy_probability(line_features) >= load_classifier("line").threshold


def build_video_features(features: PairFeatures, line_features: PairFeatures) -> PairFeatures:
    """Return what the `video` classifier takes: `frame`'s result, and the evidence of motion.

    `features` are those of a segment. The evidence is 0, which is neutral, if nothing moves.
    """
    probability = np.clip(
        predict_copy_probability(features), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY
    )
    motion_weight = np.clip(features.get("long motion", 0) / _MIN_MOTION_GREY_LEVELS, 0, 1)
    agreement = features.get("long motion agreeing to 0.5", 0.5)
    return {
        "frame log-odds": float(np.log(probability / (1 - probability))),
        "line evidence": float(motion_weight * (line_features["line correlation"] - 0.5)),
        "motion evidence": float(motion_weight * (agreement - 0.5)),
    }


def _select_classifier(features: PairFeatures) -> Classifier:
    if "frame log-odds" in features:
        return load_classifier("video")
    if "line score" in features:
        return load_classifier("line")
    return load_classifier("frame" if "videos" in features else "photo")


def choose_verdict(shares_copy: bool, shares_scene: bool, only_titles: bool = False) -> Verdict:
    """Return the verdict for a pair. Every verdict comes from this function.

    `shares_copy` means that some content is copied, and `shares_scene` that both show the same
    scene or object. `only_titles` means that all copied content is a title sequence; that such a
    pair is merely related is a policy, not a measurement.
    """
    if shares_copy and not only_titles:
        return "copy"
    return "related" if shares_copy or shares_scene else "similar"


def are_title_sequences(segments: list[Segment], query: Span, match: Span) -> bool:
    """Return whether two videos share only an intro or outro.

    `segments` are in the query's order. `query` and `match` are the spans of the whole videos.
    """
    shared_seconds = sum(max(segment.query.length, segment.match.length) for segment in segments)
    max_seconds = min(_MAX_TITLE_SECONDS, _MAX_TITLE_FRACTION * min(query.length, match.length))
    if not _MIN_TITLE_SECONDS <= shared_seconds <= max_seconds:
        return False
    return all(_is_intro_or_outro(run, query, match) for run in _group_adjacent_segments(segments))


def _group_adjacent_segments(segments: list[Segment]) -> list[list[Segment]]:
    """Group consecutive segments into runs, since a static title can align in several segments."""
    runs = [segments[:1]]
    for previous, current in pairwise(segments):
        query_gap = current.query.start - previous.query.end
        match_gap = current.match.start - previous.match.end
        jumps_back = current.match.end < previous.match.start
        if max(query_gap, match_gap) > _MAX_TITLE_GAP_SECONDS or jumps_back:
            runs.append([])
        runs[-1].append(current)
    return runs


def _is_intro_or_outro(run: list[Segment], query: Span, match: Span) -> bool:
    start_offsets = run[0].query.start - query.start, run[0].match.start - match.start
    end_offsets = query.end - run[-1].query.end, match.end - run[-1].match.end
    return any(
        query_offset < _MAX_TITLE_OFFSET_SECONDS
        and abs(query_offset - match_offset) < _TITLE_OFFSET_TOLERANCE_SECONDS
        for query_offset, match_offset in (start_offsets, end_offsets)
    )
