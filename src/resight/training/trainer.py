"""The training loop. It imports torch, so the library runs it only in a worker process.

Each step samples pairs of related clips. One clip of a pair is the *anchor*, and the other is its
*positive*. The trained network encodes the anchors. The *key network*, a moving average of its
weights that has no gradient, encodes the positives and the negatives for the memory bank.
"""

import io
import math
import pickle
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from resight.errors import UsageError
from resight.files.paths import write_atomically
from resight.numerics.arrays import Floats, Ints
from resight.runtime.threads import count_usable_cores
from resight.temporal.aggregators import AggregatorNetwork, ClipBatch
from resight.temporal.encoder import CONTEXT_FRAMES, TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.initialisation import create_initial_weights
from resight.training.losses import LOSSES
from resight.training.memory_bank import MemoryBank
from resight.training.settings import Training
from resight.training.whitening import Whitening, fit_whitening

_WEIGHT_DECAY = 1e-4
_CHECKPOINT_INTERVAL_SECONDS = 15  # the interval between checkpoints
_MAX_CUT_SPAN_FRAMES = 2 * CONTEXT_FRAMES  # the context of a frame when it is encoded for search
_MAX_CUT_FRAMES = 64  # a longer cut is subsampled evenly


class Trainer:
    """Trains an aggregator on `examples`.

    Each step is seeded with `settings.seed` and its index, so a resumed run has the same result
    as an uninterrupted one.
    """

    def __init__(
        self, examples: TrainingExamples, settings: Training, whitening: Whitening | None = None
    ) -> None:
        self._examples = examples
        self._settings = settings
        device_name = settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            self._device = torch.device(device_name)
            self._events = torch.tensor(examples.events, device=self._device)
        except (RuntimeError, AssertionError) as error:  # a build without CUDA fails an assertion
            raise UsageError(f"Cannot train on `device` {device_name!r}: {error}") from error

        torch.manual_seed(settings.seed)
        projection = fit_whitening(examples, whitening or Whitening())
        initial_weights = create_initial_weights(settings.aggregator, projection)
        key_weights = {
            name: weight.to(self._device).contiguous() for name, weight in initial_weights.items()
        }
        weights = {name: weight.clone().requires_grad_() for name, weight in key_weights.items()}
        dropout = partial(torch.nn.functional.dropout, p=settings.dropout)
        self.network = AggregatorNetwork(settings.aggregator, weights, torch, dropout)
        self.key_network = AggregatorNetwork(settings.aggregator, key_weights, torch)
        self._optimiser = torch.optim.AdamW(
            weights.values(), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._bank = MemoryBank(settings.bank, self._device)
        self._step_count = 0

    def run_training(self) -> TemporalEncoder:
        """Run all remaining steps, and return the encoder."""
        for _ in self.run_steps():
            pass
        return self.export_encoder()

    def run_steps(self, checkpoint: Path | None = None) -> Iterator[int]:
        """Yield the step count after each step. Resumes from `checkpoint`, and saves to it."""
        if checkpoint:
            self._load_checkpoint(checkpoint)
        next_save_time = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
        while self._step_count < self._settings.steps:
            self.run_step()
            if checkpoint and time.monotonic() > next_save_time:
                self._save_checkpoint(checkpoint)
                next_save_time = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
            yield self._step_count

    def export_encoder(self) -> TemporalEncoder:
        """Return the encoder after a serialisation round trip, so validation sees it as stored."""
        weights = {
            name: weight.detach().cpu().numpy() for name, weight in self.network.weights.items()
        }
        return TemporalEncoder.from_bytes(TemporalEncoder(self.network.kind, weights).to_bytes())

    def run_step(self) -> None:
        """Sample one batch, and update the memory bank and both networks."""
        rng = np.random.default_rng([self._settings.seed, self._step_count])
        torch.manual_seed(int(rng.integers(1 << 62)))
        anchor_indices, positive_indices, negative_indices = self._sample_batch(rng)

        key_indices = np.concatenate([positive_indices, negative_indices])
        with torch.no_grad():
            key_vectors = self._encode_clips(self.key_network, key_indices, rng)
        positive_vectors = key_vectors[: len(positive_indices)]
        negative_vectors = key_vectors[len(positive_indices) :]
        self._bank.add_vectors(negative_vectors, self._events[negative_indices.tolist()])

        anchor_vectors = self._encode_clips(self.network, anchor_indices, rng)
        positive_similarities = (anchor_vectors * positive_vectors).sum(dim=1)
        bank_similarities, is_negative = self._bank.compute_similarities(
            anchor_vectors, self._events[anchor_indices.tolist()]
        )
        compute_loss = LOSSES[self._settings.loss]
        self._update_weights(compute_loss(positive_similarities, bank_similarities, is_negative))
        self._step_count += 1

    def _sample_batch(self, rng: Generator) -> tuple[Ints, Ints, Ints]:
        """Return the clip indices of the anchors, of their positives, and of new negatives."""
        pairs = self._examples.pairs
        pair_indices = rng.integers(len(pairs), size=self._settings.batch)
        # Either clip of a pair can be the anchor.
        shuffled_pairs = rng.permuted([pairs[index] for index in pair_indices], axis=1)
        anchor_indices, positive_indices = shuffled_pairs.T
        clip_count = len(self._examples.clips)
        negative_count = min(clip_count, self._settings.batch * self._settings.negatives)
        negative_indices = rng.choice(clip_count, negative_count, replace=False)
        return anchor_indices, positive_indices, negative_indices

    def _update_weights(self, loss: Tensor) -> None:
        """Take an optimiser step on a cosine schedule, and update the key network's average."""
        decay = (1 + math.cos(math.pi * self._step_count / self._settings.steps)) / 2
        self._optimiser.param_groups[0]["lr"] = self._settings.learning_rate * decay
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        self._optimiser.step()
        with torch.no_grad():
            for name, key_weight in self.key_network.weights.items():
                key_weight.lerp_(self.network.weights[name], 1 - self._settings.momentum)

    def _encode_clips(
        self, network: AggregatorNetwork, clip_indices: Ints, rng: Generator
    ) -> Tensor:
        """Return (clips, dimensions) video vectors, each of a random cut of its clip."""
        cuts = [_sample_cut(self._examples.clips[index], rng) for index in clip_indices]
        # Cuts whose lengths are within a factor of four share a batch, which limits the padding.
        length_order = np.argsort([len(cut) for cut in cuts])
        sorted_cuts = [cuts[index] for index in length_order]
        batches = groupby(sorted_cuts, lambda cut: len(cut).bit_length() // 2)
        vectors = torch.cat([self._encode_batch(network, list(batch)) for _, batch in batches])
        return vectors[np.argsort(length_order).tolist()]

    def _encode_batch(self, network: AggregatorNetwork, cuts: list[Floats]) -> Tensor:
        frames = torch.from_numpy(np.vstack(cuts)).to(self._device)
        batch = ClipBatch([len(cut) for cut in cuts], torch, self._device)
        vectors: Tensor = network.pool_videos(network.encode_frames(frames, batch), batch)
        return vectors

    def _save_checkpoint(self, checkpoint: Path) -> None:
        state = {
            "step_count": self._step_count,
            "bank_vectors": self._bank.vectors,
            "bank_events": self._bank.events,
            "weights": self.network.weights,
            "key_weights": self.key_network.weights,
            "optimiser": self._optimiser.state_dict(),
        }
        stream = io.BytesIO()
        torch.save(state, stream)
        write_atomically(checkpoint, stream.getbuffer())

    def _load_checkpoint(self, checkpoint: Path) -> None:
        """Restore the state in `checkpoint`. An absent or corrupt file is ignored."""
        with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            state = torch.load(checkpoint, self._device, weights_only=True)
            self._step_count = state["step_count"]
            self._bank.vectors = state["bank_vectors"]
            self._bank.events = state["bank_events"]
            self._optimiser.load_state_dict(state["optimiser"])
            _restore_weights(self.network, state["weights"])
            _restore_weights(self.key_network, state["key_weights"])


def stream_training(
    examples: TrainingExamples, settings: Training, whitening: Whitening, checkpoint: Path
) -> Iterator[int | bytes]:
    """Train on every core, in a worker. Yields each step count, then the serialised encoder."""
    torch.set_num_threads(count_usable_cores())
    trainer = Trainer(examples, settings, whitening)
    yield from trainer.run_steps(checkpoint)
    yield trainer.export_encoder().to_bytes()


def _sample_cut(clip: Floats, rng: Generator) -> Floats:
    """Return a random range of at least half of `clip`, within the limits on a cut's size."""
    min_length = (len(clip) + 1) // 2
    length = min(int(rng.integers(min_length, len(clip) + 1)), _MAX_CUT_SPAN_FRAMES)
    start = rng.integers(len(clip) - length + 1)
    stride = math.ceil(length / _MAX_CUT_FRAMES)
    return clip[start : start + length : stride]


def _restore_weights(network: AggregatorNetwork, saved_weights: dict[str, Tensor]) -> None:
    """Copy `saved_weights` into the existing tensors, to which the optimiser refers."""
    for name, weight in network.weights.items():
        weight.detach().copy_(saved_weights[name].detach())
