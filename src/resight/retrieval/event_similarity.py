"""Score videos with the temporal encoder, which finds other recordings of the same event."""

from functools import cached_property

from resight.numerics.arrays import Floats
from resight.records import Similarity
from resight.store.sharded_store import ShardedStore
from resight.temporal.chamfer import compute_chamfer, compute_symmetric_chamfer


class EventSimilarity:
    """Compares one query, given as (samples, dimensions) vectors, with stored videos."""

    def __init__(self, query_vectors: Floats, measure: Similarity, store: ShardedStore) -> None:
        self._query_vectors = query_vectors
        self._measure = measure
        self._store = store
        self._encoder = store.get_temporal_encoder()

    @cached_property
    def video_vector(self) -> Floats:
        return self._encoder.encode_video(self._query_vectors)

    @cached_property
    def _encoded_frames(self) -> Floats:
        return self._encoder.encode_frames(self._query_vectors)

    def score_video(self, content_id: int, frame_vectors: Floats) -> float:
        """Return the similarity to a stored video with (samples, dimensions) `frame_vectors`."""
        if self._measure == "cosine":
            return float(self.video_vector @ self._store.get_video_vector(content_id))
        compare = compute_chamfer if self._measure == "chamfer" else compute_symmetric_chamfer
        return compare(self._encoded_frames, self._encoder.encode_frames(frame_vectors))
