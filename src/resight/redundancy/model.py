"""Load the limits, classifiers and thresholds that `scripts/fit_spare.py` fits and prints."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resight.numerics.tree_ensemble import TreeEnsemble
from resight.records import Kind

MODEL_PATH = Path(__file__).with_name("fitted.npz")


class Thresholds(NamedTuple):
    """Probabilities, calibrated on held-out pairs."""

    later: float  # of `generation`, from which a file is the later generation
    filtered: float  # of `filtering`, from which the two files are versions
    filtered_keeper: float  # of `filtering`, from which no file is spare for this one


class RedundancyModel(NamedTuple):
    limits: dict[str, float]  # for each measure of a difference, the most that re-encoding gives
    generation: TreeEnsemble  # the probability that a file is a later generation than the other
    filtering: TreeEnsemble  # the probability that it is a sharpened or denoised export
    thresholds: Thresholds


@cache
def load_model(kind: Kind) -> RedundancyModel:
    limits, thresholds = (
        {name: float(value) for name, value in _load_arrays(f"{kind} {section} ").items()}
        for section in ("limit", "threshold")
    )
    generation, filtering = (
        TreeEnsemble(**_load_arrays(f"{kind} {name} trees "))
        for name in ("generation", "filtering")
    )
    return RedundancyModel(limits, generation, filtering, Thresholds(**thresholds))


@cache
def load_audio_limit() -> float:
    """Return the largest audio residual that re-encoding explains."""
    return float(_load_arrays("sound ")["limit"])


def _load_arrays(prefix: str) -> dict[str, Any]:
    """Return the arrays whose keys start with `prefix`, keyed by the rest of the key."""
    with np.load(MODEL_PATH) as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
