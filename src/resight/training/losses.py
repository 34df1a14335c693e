"""Contrastive losses on cosine similarities.

Each loss takes three tensors, and returns the mean over the anchors as a scalar:

- `positives`, (anchors,): the similarity of each anchor to its positive.
- `negatives`, (anchors, entries): its similarity to each entry of the memory bank.
- `is_negative`, (anchors, entries): False for the entries of its own event, which are ignored.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from resight.training.settings import Loss

_CIRCLE_SCALE = 256
_CIRCLE_MARGIN = 0.25
_INFONCE_TEMPERATURE = 0.07
_TRIPLET_MARGIN = 0.2


def compute_circle_loss(positives: Tensor, negatives: Tensor, is_negative: Tensor) -> Tensor:
    """Weight each similarity by its distance from its optimum. The weights have no gradient."""
    positive_weights = (1 + _CIRCLE_MARGIN - positives.detach()).relu()
    positive_logits = positive_weights * (positives - 1 + _CIRCLE_MARGIN)
    negative_weights = (negatives.detach() + _CIRCLE_MARGIN).relu()
    negative_logits = negative_weights * (negatives - _CIRCLE_MARGIN)
    return _compute_cross_entropy(
        _CIRCLE_SCALE * positive_logits, _CIRCLE_SCALE * negative_logits, is_negative
    )


def compute_infonce_loss(positives: Tensor, negatives: Tensor, is_negative: Tensor) -> Tensor:
    """Apply cross-entropy to the similarities divided by a temperature."""
    return _compute_cross_entropy(
        positives / _INFONCE_TEMPERATURE, negatives / _INFONCE_TEMPERATURE, is_negative
    )


def compute_triplet_loss(positives: Tensor, negatives: Tensor, is_negative: Tensor) -> Tensor:
    """Average the hinge loss over all negatives: the expected loss with a random negative."""
    hinge_sums = _compute_hinge_losses(positives, negatives, is_negative).sum(dim=1)
    negative_counts = is_negative.sum(dim=1).clamp(min=1)
    return (hinge_sums / negative_counts).mean()


def compute_hard_triplet_loss(positives: Tensor, negatives: Tensor, is_negative: Tensor) -> Tensor:
    """Use the hinge loss of each anchor's most similar negative."""
    return _compute_hinge_losses(positives, negatives, is_negative).amax(dim=1).mean()


def _compute_cross_entropy(
    positive_logits: Tensor, negative_logits: Tensor, is_negative: Tensor
) -> Tensor:
    masked_logits = negative_logits.masked_fill(~is_negative, -torch.inf)
    logits = torch.cat([positive_logits[:, None], masked_logits], dim=1)
    return (logits.logsumexp(dim=1) - positive_logits).mean()


def _compute_hinge_losses(positives: Tensor, negatives: Tensor, is_negative: Tensor) -> Tensor:
    return (negatives - positives[:, None] + _TRIPLET_MARGIN).relu() * is_negative


LOSSES: dict[Loss, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "circle": compute_circle_loss,
    "infonce": compute_infonce_loss,
    "triplet": compute_triplet_loss,
    "hard-triplet": compute_hard_triplet_loss,
}
