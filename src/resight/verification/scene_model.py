"""Decide whether two frames show one scene, from their base vectors and their thumbnails.

The *margin* of two frames is a linear score in log-odds, and they are `related` from zero on:

    similarity_weight * similarity + colour_weight * colour similarity + offset + other offset

A frame's *offset* is lower if its colours are common, as grey is. Two rules exclude frames that
only look alike. Below `MIN_COLOUR_SIMILARITY`, similar vectors mean a common subject or style.
Graphics, such as documents, slides and icons, have nearly equal vectors and colours whatever their
content. `scripts/fit_scenes.py` fits the model, and prints the cost of both rules.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.features.registry import DEFAULT_RECIPE
from resight.numerics.arrays import Floats, Pixels
from resight.numerics.tree_ensemble import TreeEnsemble
from resight.verification.classifier import SimilarityThresholds, load_thresholds
from resight.verification.scene_appearance import compute_colour_vector, measure_graphic_features

SCENE_MODEL_PATH = Path(__file__).with_name("models") / "scene.npz"
GRAPHIC_MODEL_PATH = SCENE_MODEL_PATH.with_stem("graphic")
MIN_GRAPHIC_PROBABILITY = 0.5
MIN_COLOUR_SIMILARITY = 0.6


class SceneModel(NamedTuple):
    """The parameters of the margin. The field names are keys in the `.npz` file."""

    similarity_weight: float
    colour_weight: float
    offset_weights: Floats  # (colour dimensions,) from a colour vector to its offset
    intercept: float  # of a pair
    tail_scale: float  # the margin that divides the rate of chance matches by e
    free_comparison_count: float  # so many unrelated pairs reach zero only at the accepted rate
    cluster_margin: float  # minimum for a cluster in a small library
    cluster_row_count: float  # the size of the library for which `cluster_margin` is fitted

    def compute_offset(self, colour_vector: Floats) -> float:
        return float(colour_vector @ self.offset_weights) + self.intercept / 2

    def compute_margin(self, similarity: float, first: Appearance, second: Appearance) -> float:
        """Return the margin of two frames whose base vectors have `similarity`."""
        colour_similarity = float(first.colour_vector @ second.colour_vector)
        if colour_similarity < MIN_COLOUR_SIMILARITY:
            return -math.inf
        offsets = (self.compute_offset(frame.colour_vector) for frame in (first, second))
        weighted_similarity = self.similarity_weight * similarity
        return weighted_similarity + self.colour_weight * colour_similarity + sum(offsets)

    def compute_max_margin(self, similarity: float, frame: Appearance) -> float:
        """Return the margin of `frame` and another frame that has the most favourable colours."""
        bin_weights = self.colour_weight * frame.colour_vector + self.offset_weights
        colour_term = float(np.linalg.norm(bin_weights.clip(0)))
        offsets = self.compute_offset(frame.colour_vector) + self.intercept / 2
        return self.similarity_weight * similarity + colour_term + offsets

    def compute_min_similarity(self, margin: float) -> float:
        """Return the similarity below which no colours give `margin`."""
        # `offset_weights` are negative, so the offsets sum to at most `intercept`.
        return (margin - self.colour_weight - self.intercept) / self.similarity_weight

    def compute_required_margin(self, comparison_count: int) -> float:
        """Return the margin that the best of `comparison_count` distinct frame pairs must reach."""
        return self.tail_scale * math.log(max(1, comparison_count / self.free_comparison_count))

    def compute_cluster_margin(self, row_count: int) -> float:
        """Return the margin that joins two frames in a library of `row_count` distinct frames."""
        growth = max(1, row_count / self.cluster_row_count)
        return self.cluster_margin + self.tail_scale * math.log(growth)

    def convert_to_recipe(self, thresholds: SimilarityThresholds) -> SceneModel:
        """Return the model for the similarities of the recipe that has `thresholds`.

        The model is fitted on the default recipe. Similarities are mapped to its scale by the
        line through two thresholds, each of which unrelated photos reach equally rarely.
        """
        reference = load_thresholds(DEFAULT_RECIPE)
        slope = reference.likely_margin / thresholds.likely_margin
        shift = reference.min_frame_similarity - slope * thresholds.min_frame_similarity
        return self._replace(
            similarity_weight=self.similarity_weight * slope,
            intercept=self.intercept + self.similarity_weight * shift,
        )


@dataclass(frozen=True, eq=False)
class Appearance:
    """The measures of a frame's RGB `pixels`, each computed on first use."""

    pixels: Pixels

    @cached_property
    def colour_vector(self) -> Floats:
        return compute_colour_vector(self.pixels)

    @cached_property
    def is_graphic(self) -> bool:
        """Whether the frame is a document, a slide, an icon, a drawing or blank."""
        features = measure_graphic_features(self.pixels, self.colour_vector)
        return _load_graphic_model().predict_probability(features) >= MIN_GRAPHIC_PROBABILITY


@cache
def load_scene_model(thresholds: SimilarityThresholds) -> SceneModel:
    """Load the model for the recipe that has `thresholds`."""
    with np.load(SCENE_MODEL_PATH) as arrays:
        values = (arrays[field] for field in SceneModel._fields)
        model = SceneModel._make(value if value.ndim else float(value) for value in values)
    return model.convert_to_recipe(thresholds)


@cache
def _load_graphic_model() -> TreeEnsemble:
    with np.load(GRAPHIC_MODEL_PATH) as arrays:
        return TreeEnsemble._make(arrays[field] for field in TreeEnsemble._fields)
