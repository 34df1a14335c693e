"""The memory bank: video vectors from recent steps, which all anchors share as negatives."""

import torch
from torch import Tensor


class MemoryBank:
    """A first-in, first-out queue of up to `capacity` vectors, each with its event id."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity = capacity
        self.vectors = torch.empty(0, device=device)
        self.events = torch.empty(0, dtype=torch.long, device=device)

    def add_vectors(self, vectors: Tensor, events: Tensor) -> None:
        """Append (count, dimensions) `vectors` with (count,) `events`, and evict the oldest."""
        self.vectors = torch.cat([self.vectors, vectors.detach()])[-self._capacity :]
        self.events = torch.cat([self.events, events])[-self._capacity :]

    def compute_similarities(self, anchors: Tensor, events: Tensor) -> tuple[Tensor, Tensor]:
        """Compare (anchors, dimensions) `anchors`, whose event ids are `events`, with the bank.

        Returns (anchors, entries) similarities, and a mask of the same shape that is True where
        the entry is a negative, that is, of another event than the anchor.
        """
        return anchors @ self.vectors.T, events[:, None] != self.events
