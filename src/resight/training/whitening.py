"""The closed-form linear map with which every aggregator starts. This module does not import torch.

It is a regularised linear discriminant. It attenuates the directions in which paired clips differ,
and amplifies those in which the means of the events differ.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, l2_normalise
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.vlad.projection import Projection

_MAX_PAIR_COUNT = 20_000
_MAX_EVENT_DIRECTIONS = 64


class Whitening(NamedTuple):
    """The hyperparameters of the map."""

    shrinkage: float = 0.3  # regularises the variance within events, as a fraction of its mean
    event_gain: float = 1.0  # of the directions that separate the events; the others have 1


# Validation chooses one for each training run.
WHITENING_CANDIDATES = tuple(
    Whitening(shrinkage, event_gain) for shrinkage in (0.3, 3.0) for event_gain in (1.0, 2.0)
)


def fit_whitening(examples: TrainingExamples, settings: Whitening) -> Projection:
    """Fit a square projection on the mean vectors of the clips of `examples`."""
    return next(fit_whitenings(examples, [settings]))


def fit_whitenings(
    examples: TrainingExamples, candidates: Iterable[Whitening]
) -> Iterator[Projection]:
    """Yield `fit_whitening` for each of `candidates`, from one eigendecomposition."""
    clip_means = np.stack([l2_normalise(clip.mean(axis=0)) for clip in examples.clips])
    mean = clip_means.mean(axis=0)
    stride = 1 + len(examples.pairs) // _MAX_PAIR_COUNT
    first_indices, second_indices = np.array(examples.pairs[::stride]).T
    differences = clip_means[first_indices] - clip_means[second_indices]
    variances, directions = np.linalg.eigh(differences.T @ differences)
    for shrinkage, event_gain in candidates:
        gains = (1 + variances.clip(0) / (shrinkage * variances.mean() + 1e-9)) ** -0.5
        matrix = (directions * gains) @ directions.T
        if event_gain != 1:
            axes = _find_event_directions((clip_means - mean) @ matrix, examples.events)
            matrix += (event_gain - 1) * (matrix @ axes.T) @ axes
        yield Projection(mean, matrix)


def create_linear_encoder(projection: Projection) -> TemporalEncoder:
    """Return an encoder that applies only `projection`.

    The "start" layer is residual, so it stores the matrix minus the identity.
    """
    weights = {
        "start.weight": projection.matrix.T - np.eye(len(projection.mean)),
        "start.bias": -projection.mean @ projection.matrix,
    }
    return TemporalEncoder(
        "linear", {name: weight.astype(np.float32) for name, weight in weights.items()}
    )


def _find_event_directions(vectors: Floats, events: list[int]) -> Floats:
    """Return the (directions, dims) principal axes of the event means of centred `vectors`."""
    _, event_indices, clip_counts = np.unique(events, return_inverse=True, return_counts=True)
    sums = np.zeros((len(clip_counts), vectors.shape[1]), np.float32)
    np.add.at(sums, event_indices, vectors)
    _, _, axes = np.linalg.svd(sums / np.sqrt(clip_counts)[:, None], full_matrices=False)
    directions: Floats = axes[: min(len(clip_counts) - 1, _MAX_EVENT_DIRECTIONS)]
    return directions
