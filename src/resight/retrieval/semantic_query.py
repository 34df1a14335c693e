"""Get the semantic vectors of a query: from the library if it has the file, else from the model."""

import numpy as np

from resight.features.semantic_frames import embed_clip
from resight.numerics.arrays import Floats
from resight.retrieval.shortlist import find_nearest_contents
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.verification.clip import Clip

_MAX_SAMPLE_COUNT = 40  # at most one in five becomes a key frame, which the model then embeds
_LOOKUP_CONTENT_COUNT = 32  # the nearest contents by base vector, among which the file is sought


def load_semantic_frames(query: Clip, store: ShardedStore) -> Floats:
    """Return the (frames, dims) semantic vectors of `query`. At most eight are computed."""
    stored_vectors = _find_stored_vectors(query, store)
    if stored_vectors is not None:
        return stored_vectors
    _, indices = np.unique(query.times.astype(int), return_index=True)  # one sample a second
    if len(indices) > _MAX_SAMPLE_COUNT:
        indices = indices[np.linspace(0, len(indices) - 1, _MAX_SAMPLE_COUNT).astype(int)]
    pictures = [query.load_sample(index) for index in indices.tolist()]
    _, vectors = embed_clip(pictures, query.vectors[indices], query.kind == "image")
    return vectors


def _find_stored_vectors(query: Clip, store: ShardedStore) -> Floats | None:
    """Return the stored vectors within the span of `query`, or None if there are none."""
    if query.path is None:
        return None
    scope = SearchScope()
    content_ids = find_nearest_contents(store, query.vectors[:1], _LOOKUP_CONTENT_COUNT, scope)
    for content_id, [file, *_] in store.get_files_by_content(content_ids, scope).items():
        if query.has_hash(file.size, file.sha256):
            frames = store.get_semantic_frames([content_id])
            is_in_span = (frames.times >= query.span.start) & (frames.times <= query.span.end)
            return frames.vectors[is_in_span] if is_in_span.any() else None
    return None
