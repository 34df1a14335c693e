"""The temporal encoder of a library: a serialisable aggregator for videos of any length.

A video is a (frames, dims) array of unit vectors, sampled at one frame per second. A long video is
split into windows. Each window is encoded together with `context_frames` frames on either side, so
time and memory are linear in the length of the video.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby

import numpy as np

from resight.numerics.arrays import Floats, l2_normalise, quantise_vectors
from resight.records import Similarity
from resight.temporal.aggregators import AggregatorNetwork, ClipBatch

CONTEXT_FRAMES = 180
_MIN_WINDOW_FRAMES = 64  # a video of up to this length is never split
_BATCH_CLIPS = 64
_VALIDATION_KEY = "validation encoder"
_STEPS_KEY_SUFFIX = " steps"  # appended to a matrix's key for its quantisation steps


@dataclass(frozen=True)
class TemporalEncoder:
    """An aggregator with NumPy weights. The default leaves frames unchanged and averages them."""

    kind: str = "mean"  # see `AggregatorNetwork.kind`
    weights: Mapping[str, Floats] = field(default_factory=dict)
    context_frames: int = CONTEXT_FRAMES  # stored under the key "reach"

    @classmethod
    def from_bytes(cls, data: bytes | None) -> TemporalEncoder:
        """Deserialise the output of `to_bytes`. Without `data`, return the default encoder."""
        if not data:
            return cls()
        with np.load(io.BytesIO(data)) as archive:
            arrays = {name: archive[name] for name in archive if name != _VALIDATION_KEY}
        kind = str(arrays.pop("kind"))
        context_frames = int(arrays.pop("reach", 0))
        weights = {
            name: array.astype(np.float32) * arrays.get(name + _STEPS_KEY_SUFFIX, 1)
            for name, array in arrays.items()
            if not name.endswith(_STEPS_KEY_SUFFIX)
        }
        return cls(kind, weights, context_frames)

    @classmethod
    def load_validation_encoder(cls, data: bytes | None) -> TemporalEncoder:
        """Return the validation encoder that `to_bytes` has stored, or else the encoder itself."""
        if data:
            with np.load(io.BytesIO(data)) as archive:
                if _VALIDATION_KEY in archive:
                    return cls.from_bytes(archive[_VALIDATION_KEY].tobytes())
        return cls.from_bytes(data)

    def to_bytes(self, validation_encoder: TemporalEncoder | None = None) -> bytes:
        """Serialise the encoder in .npz format. Matrices are quantised to int8.

        `validation_encoder` was trained in the same way, but without the held-out videos.
        """
        arrays: dict[str, np.ndarray] = dict(self.weights)
        if validation_encoder:
            arrays[_VALIDATION_KEY] = np.frombuffer(validation_encoder.to_bytes(), np.uint8)
        for name, array in self.weights.items():
            if array.ndim == 2:
                arrays[name], arrays[name + _STEPS_KEY_SUFFIX] = quantise_vectors(array)
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, kind=self.kind, reach=self.context_frames, **arrays)
        return stream.getvalue()

    @property
    def is_trained(self) -> bool:
        return self.kind != "mean"

    def encode_frames(self, vectors: Floats) -> Floats:
        """Return one context-dependent unit vector for each of the (frames, dims) `vectors`."""
        if not self.is_trained:
            return vectors
        return l2_normalise(self._run_network(vectors))

    def encode_video(self, vectors: Floats) -> Floats:
        """Return one unit vector for all of the (frames, dims) `vectors`."""
        outputs = self._run_network(vectors)
        video_vector: Floats = self._network.pool_videos(outputs, ClipBatch([len(vectors)]))[0]
        return video_vector

    def encode_clips(self, clips: Sequence[Floats]) -> tuple[list[Floats], Floats]:
        """Return `encode_frames` of each of `clips`, and their (clips, dims) `encode_video`.

        Short clips share a pass through the network, which is much faster than one pass each.
        """
        frame_vectors: list[Floats] = []
        video_vectors: list[Floats] = []
        for is_long, group in groupby(clips, lambda clip: len(clip) > _MIN_WINDOW_FRAMES):
            for batch in batched(group, 1 if is_long else _BATCH_CLIPS, strict=False):
                inputs, lengths = np.vstack(batch), [len(clip) for clip in batch]
                layout = ClipBatch(lengths)
                if is_long:
                    outputs = self._run_network(inputs)
                else:
                    outputs = self._network.encode_frames(inputs, layout)
                frame_vectors += np.split(l2_normalise(outputs), np.cumsum(lengths[:-1], dtype=int))
                video_vectors.append(self._network.pool_videos(outputs, layout))
        return frame_vectors, np.vstack(video_vectors)

    def encode_for_similarity(self, vectors: Floats, similarity: Similarity | None) -> Floats:
        """Return the rows that `similarity` compares: one for "cosine", otherwise one per frame."""
        if similarity == "cosine":
            return self.encode_video(vectors)[None]
        return self.encode_frames(vectors)

    def compute_attention(self, vectors: Floats) -> Floats:
        """Return the (frames,) attention that each frame receives in a transformer. The mean is 1.

        The weights are averaged over the heads, and summed over the query frames.
        """
        totals = np.zeros(len(vectors), np.float32)
        for context, window in self._iter_windows(len(vectors)):
            inputs = vectors[context]
            [attention] = self._network.compute_attention(inputs, ClipBatch([len(inputs)]))
            totals[context] += attention.mean(axis=0)[window].sum(axis=0)
        return totals

    @property
    def _network(self) -> AggregatorNetwork:
        return AggregatorNetwork(self.kind, self.weights)

    def _run_network(self, vectors: Floats) -> Floats:
        """Return the network's (frames, dims) outputs, before L2 normalisation."""
        outputs = []
        for context, window in self._iter_windows(len(vectors)):
            inputs = vectors[context]
            outputs.append(self._network.encode_frames(inputs, ClipBatch([len(inputs)]))[window])
        return np.vstack(outputs)

    def _iter_windows(self, frame_count: int) -> Iterator[tuple[slice, slice]]:
        """Yield (context, window): a slice of the video, and the window's slice of that context."""
        max_window_frames = max(_MIN_WINDOW_FRAMES, 2 * self.context_frames)
        window_count = math.ceil(frame_count / max_window_frames)
        for frame_indices in np.array_split(np.arange(frame_count), window_count):
            start, end = int(frame_indices[0]), int(frame_indices[-1]) + 1
            context_start = max(0, start - self.context_frames)
            context = slice(context_start, end + self.context_frames)
            yield context, slice(start - context_start, end - context_start)
