"""The hyperparameters of a training run. This module does not import torch."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from resight.arguments import Constraint, NonNegativeInteger, PositiveInteger, validate_methods

Aggregator = Literal["transformer", "linear", "netvlad", "lstm", "gru"]
Loss = Literal["circle", "infonce", "triplet", "hard-triplet"]
_Fraction = Annotated[float, Constraint("at least 0 and less than 1", lambda value: 0 <= value < 1)]
_Rate = Annotated[float, Constraint("positive and finite", lambda value: 0 < value < math.inf)]


@validate_methods
@dataclass(frozen=True, slots=True)
class Training:
    """Hyperparameters for `Library.train`.

    The defaults are the paper's method, with a schedule for hundreds of videos on a CPU.
    """

    aggregator: Aggregator = "transformer"
    loss: Loss = "circle"
    bank: PositiveInteger = 4096  # capacity of the memory bank of negatives
    momentum: _Fraction = 0.0  # of the key encoder's moving average
    negatives: PositiveInteger = 4  # added to the memory bank in each step, per pair
    batch: PositiveInteger = 64  # pairs per step
    steps: PositiveInteger = 200
    learning_rate: _Rate = 1e-4  # at the first step; it decays on a cosine schedule
    dropout: _Fraction = 0.2
    seed: NonNegativeInteger = 0
    device: str | None = None  # a torch device; None selects a GPU if one is available
