"""The terms of a query that are compared with a library's semantic vectors."""

from collections.abc import Sequence

import numpy as np

from resight.features.semantic import SEMANTIC_DIMENSIONS, embed_texts
from resight.numerics.arrays import Floats, Ints, l2_normalise
from resight.retrieval.semantic_ranking import SemanticQuery, SemanticRanker
from resight.retrieval.shortlist import find_nearest_frames
from resight.retrieval.term_ranking import Term, TermRanker, VectorSpace
from resight.store.catalogue import IndexedFile
from resight.store.file_queries import SearchScope
from resight.store.frames import FrameSet
from resight.store.sharded_store import ShardedStore
from resight.temporal.encoder import TemporalEncoder

# benchmarks/text_search.py prints the measurements behind these values.
MIN_POOLED_SIMILARITY = 0.8  # adjacent frames at least this similar show one scene
TEXT_WEIGHT = 2.0  # relative to all examples together
_TEXT_SIMILARITY_SCALE = 4.0  # the cosine of a text and an image stays below about 0.25

# A vector of another model has about 0.04, the inverse square root of the dimensions.
_MIN_SEMANTIC_SIMILARITY = 0.3
_BLOCK_SAMPLES = 60
_MARGIN_FRAMES = 12  # on each side of a block; at least those of one minute


class SemanticSpace(VectorSpace):
    """The vision-language vectors, which images and some frames of each video have."""

    def __init__(self, store: ShardedStore) -> None:
        super().__init__(store, SEMANTIC_DIMENSIONS)

    @property
    def encoder(self) -> TemporalEncoder:
        return self.store.get_semantic_encoder()

    def find_videos(self, vector: Floats, count: int, scope: SearchScope) -> list[int]:
        return self.store.search_semantic_videos(vector, count, scope)

    def find_contents(self, vectors: Floats, count: int, scope: SearchScope) -> list[int]:
        neighbours = find_nearest_frames(
            self.store.search_semantic_frames, vectors, count, scope, prefetch=False
        )
        return [neighbour.content_id for neighbour in neighbours]

    def get_frames(self, content_id: int) -> FrameSet:
        return self.store.get_semantic_frames([content_id])

    def score_samples(self, vector: Floats, samples: FrameSet) -> Floats:
        """Give each sample the score of the nearby semantic frame that it most resembles."""
        frames = self.get_frames(int(samples.content_ids[0]))
        frame_scores = pool_scenes(frames.vectors, MIN_POOLED_SIMILARITY) @ vector
        scores: Floats = frame_scores[_assign_samples(samples, frames)]
        return scores


class TextTerm(Term):
    """A description. Raises `UsageError` if `text` is blank or too long for the model."""

    def __init__(self, space: SemanticSpace, text: str) -> None:
        [self._vector] = embed_texts([text])
        super().__init__(space, _TEXT_SIMILARITY_SCALE * self._vector)

    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        return self.space.find_contents(self._vector[None], count, scope)

    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        return float((pool_scenes(vectors, MIN_POOLED_SIMILARITY) @ self.probe).max())


class SemanticExamplesTerm(Term):
    """Images and videos, each given as its (frames, dims) semantic vectors, ranked as one event."""

    def __init__(self, space: SemanticSpace, examples: Sequence[Floats]) -> None:
        mean_vector = np.mean([vectors.mean(axis=0) for vectors in examples], axis=0)
        super().__init__(space, l2_normalise(mean_vector - space.store.get_semantic_mean()))
        self._ranker = SemanticRanker(space.store)
        queries = [self._ranker.encode_query(vectors) for vectors in examples]
        self._query = SemanticQuery(
            l2_normalise(np.mean([query.video_vector for query in queries], axis=0)),
            np.vstack([query.frame_vectors for query in queries]),
            np.vstack([query.raw_vectors for query in queries if query.raw_vectors is not None]),
        )
        self._similarity_by_hash: dict[str, float] = {}

    def find_contents(self, count: int, scope: SearchScope) -> list[int]:
        return self._ranker.find_contents(self._query, count, scope)

    def prepare_scores(self, content_ids: list[int], scope: SearchScope) -> None:
        matches = self._ranker.score_contents(self._query, content_ids, scope)
        self._similarity_by_hash = {match.files[0].sha256: match.similarity for match in matches}

    def score_content(self, file: IndexedFile, vectors: Floats) -> float:
        return self._similarity_by_hash[file.sha256]


def pool_scenes(vectors: Floats, min_similarity: float) -> Floats:
    """Average each of a video's (frames, dims) `vectors` with its similar adjacent ones.

    This reduces the noise of a single frame, without mixing scenes. The result has unit rows.
    """
    is_same_scene = np.einsum("ij,ij->i", vectors[:-1], vectors[1:])[:, None] >= min_similarity
    sums = vectors.copy()
    sums[:-1] += is_same_scene * vectors[1:]
    sums[1:] += is_same_scene * vectors[:-1]
    return l2_normalise(sums)


def is_semantic_vector(term: Term) -> bool:
    """Return whether the vector of `term`, in a `SemanticSpace`, is from the semantic model.

    Base vectors can have the same dimensions, but are nearly orthogonal to all semantic ones.
    """
    results = TermRanker(term.space.store, [term], [1]).rank_contents(1, SearchScope())
    return any(result.rank_score >= _MIN_SEMANTIC_SIMILARITY for result in results)


def _assign_samples(samples: FrameSet, frames: FrameSet) -> Ints:
    """Return the (samples,) index of the frame in `frames` that represents each sample.

    `frames` is a subset of `samples`. Each block of samples is compared, by base vectors, only with
    the frames near it, so the time is linear in the length of the video.
    """
    base_vectors = samples.vectors
    frame_vectors = base_vectors[np.searchsorted(samples.times, frames.times)]
    indices = np.empty(len(base_vectors), np.intp)
    for start in range(0, len(indices), _BLOCK_SAMPLES):
        block = slice(start, start + _BLOCK_SAMPLES)
        first, last = np.searchsorted(frames.times, samples.times[block][[0, -1]])
        nearby = slice(max(0, first - _MARGIN_FRAMES), last + _MARGIN_FRAMES)
        indices[block] = nearby.start + (base_vectors[block] @ frame_vectors[nearby].T).argmax(
            axis=1
        )
    return indices
