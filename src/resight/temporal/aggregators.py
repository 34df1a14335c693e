"""The forward pass of the aggregator networks.

An aggregator transforms each frame vector of a clip using the other frames as context, and pools
the results to one video vector. The code uses only operations that NumPy and torch have in common,
so training runs it with torch, and a search runs it without.

A batch of clips has two layouts. Packed is (frames, dims), with the clips concatenated. Padded is
(clips, max length, dims), with zeros after the end of each clip.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

HEAD_COUNT = 8
_NETVLAD_LOGIT_SCALE = 20.0
_LAYER_NORM_EPSILON = 1e-5

type Array = Any  # a NumPy array or a torch tensor, according to the array module `xp`


class ClipBatch:
    """Converts between the packed and the padded layout, for clips of the given `lengths`.

    Per-frame layers run on the packed layout, so they do no work on padding.
    """

    def __init__(self, lengths: Sequence[int], xp: ModuleType = np, device: object = None) -> None:
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        packed_indices = np.where(mask, mask.cumsum().reshape(mask.shape) - 1, 0)
        self.mask = xp.asarray(mask, device=device)  # (clips, max length), False for padding
        self._packed_indices = xp.asarray(packed_indices, device=device)

    def pad_rows(self, packed: Array) -> Array:
        """Convert (frames, dims) to (clips, max length, dims)."""
        return packed[self._packed_indices] * self.mask[..., None]

    def pack_rows(self, padded: Array) -> Array:
        """Convert (clips, max length, ...) to (frames, ...)."""
        return padded[self.mask]


@dataclass(frozen=True)
class AggregatorNetwork:
    """An aggregator and its weights, which are named as in the corresponding `torch.nn` layers."""

    kind: str  # "mean", "linear", "transformer", "lstm", "gru" or "netvlad"
    weights: Mapping[str, Array]
    xp: ModuleType = np  # the array module: numpy or torch
    dropout: Callable[[Array], Array] = lambda values: values

    def encode_frames(self, vectors: Array, clips: ClipBatch) -> Array:
        """Transform packed (frames, dims) unit `vectors`. The result is not L2-normalised."""
        x = self._apply_input_layer(vectors)
        if self.kind == "transformer":
            return self._apply_transformer(_scale_to_unit_variance(x), clips)
        if self.kind in ("lstm", "gru"):
            return self._apply_recurrent_network(_scale_to_unit_variance(x), clips)
        return x

    def pool_videos(self, outputs: Array, clips: ClipBatch) -> Array:
        """Pool the packed `outputs` of `encode_frames` to one unit vector per clip."""
        if self.kind != "netvlad":
            return _normalise_rows(clips.pad_rows(outputs).sum(axis=1))
        logits = _NETVLAD_LOGIT_SCALE * self._apply_linear(outputs, "assign.")
        assignments = clips.pad_rows(self._apply_softmax(logits))
        sums = assignments.mT @ clips.pad_rows(outputs)
        counts = assignments.sum(axis=1)[..., None]
        blocks = _normalise_rows(sums - counts * self.weights["centres"])
        return _normalise_rows(blocks.reshape(len(blocks), -1))

    def compute_attention(self, vectors: Array, clips: ClipBatch) -> Array:
        """Return a transformer's (clips, heads, query frames, key frames) attention weights."""
        x = _scale_to_unit_variance(self._apply_input_layer(vectors))
        attention, _ = self._compute_attention_and_values(x, clips)
        return attention

    def _apply_input_layer(self, vectors: Array) -> Array:
        """Apply the residual linear layer that precedes every kind. Library format 1 has none."""
        if "start.weight" not in self.weights:
            return vectors
        return _normalise_rows(vectors + self._apply_linear(vectors, "start."))

    def _apply_transformer(self, x: Array, clips: ClipBatch) -> Array:
        """Apply one post-norm encoder layer, like `torch.nn.TransformerEncoderLayer`."""
        attention, values = self._compute_attention_and_values(x, clips)
        padded_context = (self.dropout(attention) @ values).swapaxes(1, 2)
        context = clips.pack_rows(padded_context).reshape(x.shape)
        residual = self.dropout(self._apply_linear(context, "self_attn.out_proj."))
        x = self._apply_layer_norm(x + residual, "norm1")
        hidden = self.dropout(self._apply_linear(x, "linear1.").clip(min=0))
        residual = self.dropout(self._apply_linear(hidden, "linear2."))
        return self._apply_layer_norm(x + residual, "norm2")

    def _compute_attention_and_values(self, x: Array, clips: ClipBatch) -> tuple[Array, Array]:
        """Return the attention weights, and the (clips, heads, frames, head dims) values."""
        projected = clips.pad_rows(self._apply_linear(x, "self_attn.in_proj_"))
        heads = projected.reshape(*clips.mask.shape, 3, HEAD_COUNT, -1).swapaxes(1, 3)
        queries, keys, values = heads[:, :, 0], heads[:, :, 1], heads[:, :, 2]
        scores = queries @ keys.mT / keys.shape[-1] ** 0.5
        masked_scores = self.xp.where(clips.mask[:, None, None], scores, -np.inf)
        return self._apply_softmax(masked_scores), values

    def _apply_recurrent_network(self, x: Array, clips: ClipBatch) -> Array:
        """Apply two LSTM or GRU layers, then a residual output layer."""
        states = self._apply_recurrent_layer(x, clips, 0)
        states = self._apply_recurrent_layer(self.dropout(states), clips, 1)
        if "output.weight" not in self.weights:  # library format 1 has no output layer
            return states
        return x + self._apply_linear(states, "output.")

    def _apply_recurrent_layer(self, x: Array, clips: ClipBatch, layer: int) -> Array:
        """Return the packed hidden states. Padding follows a clip, so it needs no mask."""
        dims = x.shape[1]
        inputs = clips.pad_rows(self._apply_linear(x, "", f"_ih_l{layer}"))
        hidden = cell = self.xp.zeros_like(inputs[:, 0, :dims])
        hidden_states = []
        for step_inputs in inputs.swapaxes(0, 1):
            hidden_terms = _split_gates(self._apply_linear(hidden, "", f"_hh_l{layer}"), dims)
            input_terms = _split_gates(step_inputs, dims)
            if self.kind == "lstm":
                hidden, cell = self._update_lstm(input_terms + hidden_terms, cell)
            else:
                hidden = self._update_gru(input_terms, hidden_terms, hidden)
            hidden_states.append(hidden)
        return clips.pack_rows(self.xp.stack(hidden_states, axis=1))

    def _update_lstm(self, gate_logits: Array, cell: Array) -> tuple[Array, Array]:
        """Return the next (hidden state, cell state), from (4, clips, dims) `gate_logits`."""
        input_logits, forget_logits, candidate_logits, output_logits = gate_logits
        retained = self._apply_sigmoid(forget_logits) * cell
        cell = retained + self._apply_sigmoid(input_logits) * self.xp.tanh(candidate_logits)
        return self._apply_sigmoid(output_logits) * self.xp.tanh(cell), cell

    def _update_gru(self, input_terms: Array, hidden_terms: Array, hidden: Array) -> Array:
        """Return the next hidden state. The terms are (3, clips, dims): reset, update, new."""
        reset_gate, update_gate = self._apply_sigmoid(input_terms[:2] + hidden_terms[:2])
        candidate_weight = 1 - update_gate
        candidate = self.xp.tanh(input_terms[2] + reset_gate * hidden_terms[2])
        return candidate_weight * candidate + update_gate * hidden

    def _apply_linear(self, x: Array, prefix: str, suffix: str = "") -> Array:
        weight = self.weights[f"{prefix}weight{suffix}"]
        bias = self.weights[f"{prefix}bias{suffix}"]
        return x @ weight.T + bias

    def _apply_layer_norm(self, x: Array, name: str) -> Array:
        x = x - x.mean(axis=1, keepdims=True)
        x = x / ((x * x).mean(axis=1, keepdims=True) + _LAYER_NORM_EPSILON) ** 0.5
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _apply_softmax(self, logits: Array) -> Array:
        exponentials = self.xp.exp(logits - self.xp.amax(logits, axis=-1, keepdims=True))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)

    def _apply_sigmoid(self, x: Array) -> Array:
        return (self.xp.tanh(x / 2) + 1) / 2


def _split_gates(terms: Array, dims: int) -> Array:
    """Reshape (clips, gates * dims) to (gates, clips, dims)."""
    return terms.reshape(len(terms), -1, dims).swapaxes(0, 1)


def _normalise_rows(x: Array) -> Array:
    """L2-normalise the last axis. Unlike `l2_normalise`, this also accepts torch tensors."""
    return x / ((x * x).sum(axis=-1, keepdims=True) + 1e-24) ** 0.5


def _scale_to_unit_variance(vectors: Array) -> Array:
    """Scale unit `vectors` so that their elements have variance 1, as initial weights assume."""
    return vectors * vectors.shape[1] ** 0.5
