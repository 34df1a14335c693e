"""The training set, and the retrieval score of an encoder on it. This module does not import torch.

A *clip* is a (frames, dimensions) array of base or semantic vectors. Clips of one *event* are
related, and should retrieve each other. Clips of one *source* come from the same recording, so they
are never split between training and validation.
"""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from resight.evaluation.benchmark import compute_average_precision
from resight.numerics.arrays import Floats, l2_normalise
from resight.records import Scores
from resight.temporal.chamfer import compute_chamfer_matrix
from resight.temporal.encoder import TemporalEncoder
from resight.temporal.reranking import (
    BACKGROUND_SAMPLE_SIZE,
    Background,
    blend_similarities,
    expand_neighbours,
)

_MAX_VALIDATION_QUERIES = 400
_MAX_EXPANSION_POOL_CLIPS = 2048
_MAX_PARTNERS_PER_CLIP = 8  # keeps the number of an event's pairs linear in its size


@dataclass
class TrainingExamples:
    """Clips with their event and source ids, in parallel lists, and positive pairs of clips."""

    clips: list[Floats] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    pairs: list[tuple[int, int]] = field(default_factory=list)  # indices into `clips`
    is_semantic: bool = False  # whether `clips` has semantic vectors, which a search reranks

    def add_clip(self, clip: Floats, event: int, source: int) -> int:
        """Append `clip` without pairing it, and return its index."""
        self.clips.append(clip)
        self.events.append(event)
        self.sources.append(source)
        return len(self.clips) - 1

    def add_event(self, clips: list[Floats], event: int, sources: Sequence[int] = ()) -> None:
        """Append the `clips` of one `event`, and pair each with some of the others.

        `sources` is parallel to `clips`. By default all clips have one source, whose id is `event`.
        If there are several sources, only clips of different sources are paired.
        """
        sources = sources or [event] * len(clips)
        has_one_source = len(set(sources)) == 1
        indices = [
            self.add_clip(clip, event, source) for clip, source in zip(clips, sources, strict=True)
        ]
        shuffled = np.random.default_rng(0).permutation(indices).tolist()
        for position, index in enumerate(shuffled):
            later_indices = (shuffled[later] for later in range(position + 1, len(shuffled)))
            partners = (
                partner
                for partner in later_indices
                if has_one_source or self.sources[partner] != self.sources[index]
            )
            self.pairs += [(index, partner) for partner in islice(partners, _MAX_PARTNERS_PER_CLIP)]

    def select_sources(self, sources: Collection[int]) -> TrainingExamples:
        """Return the clips whose source is in `sources`, with the pairs among them."""
        subset = TrainingExamples(is_semantic=self.is_semantic)
        new_indices: dict[int, int] = {}
        for index, source in enumerate(self.sources):
            if source in sources:
                new_indices[index] = subset.add_clip(self.clips[index], self.events[index], source)
        subset.pairs = [
            (new_indices[first], new_indices[second])
            for first, second in self.pairs
            if first in new_indices and second in new_indices
        ]
        return subset

    def group_sources_by_event(self) -> dict[int, set[int]]:
        """Return the source ids of each event id."""
        sources_by_event: dict[int, set[int]] = {}
        for event, source in zip(self.events, self.sources, strict=True):
            sources_by_event.setdefault(event, set()).add(source)
        return sources_by_event

    def pool_clips(self) -> TrainingExamples:
        """Return a copy in which each clip is its one mean vector, and so is cheap to score."""
        means = [l2_normalise(clip.mean(axis=0, keepdims=True)) for clip in self.clips]
        return replace(self, clips=means)

    def score_encoder(
        self, encoder: TemporalEncoder, query_sources: Collection[int] | None = None
    ) -> Scores:
        """Return the mean average precision of `encoder` under cosine and Chamfer similarity.

        The queries are a sample of the paired clips of `query_sources`, by default of all sources.
        Each is ranked against all clips. Semantic vectors are reranked as in a search.
        """
        query_indices = sorted({index for pair in self.pairs for index in pair})
        if query_sources is not None:
            query_indices = [
                index for index in query_indices if self.sources[index] in query_sources
            ]
        stride = 1 + len(query_indices) // _MAX_VALIDATION_QUERIES
        query_indices = query_indices[::stride]

        frame_vectors, video_vectors = encoder.encode_clips(self.clips)
        if self.is_semantic:
            random_order = np.random.default_rng(0).permutation(len(self.clips))
            sample = video_vectors[random_order[:BACKGROUND_SAMPLE_SIZE]]
            background = Background.fit(sample, whiten=not encoder.is_trained)
            video_vectors = background.transform_vectors(video_vectors)
            frame_vectors = background.transform_clips(frame_vectors)
        cosine_matrix = video_vectors[query_indices] @ video_vectors.T
        query_frame_vectors = [frame_vectors[index] for index in query_indices]
        chamfer_matrix = compute_chamfer_matrix(query_frame_vectors, frame_vectors)
        if self.is_semantic:
            expanded = expand_neighbours(video_vectors[random_order], _MAX_EXPANSION_POOL_CLIPS)
            expanded = expanded[np.argsort(random_order)]
            expanded_matrix = expanded[query_indices] @ expanded.T
            cosine_matrix = blend_similarities(cosine_matrix, expanded_matrix)
            chamfer_matrix = blend_similarities(chamfer_matrix, expanded_matrix)
        return Scores(
            cosine=self._compute_mean_average_precision(query_indices, cosine_matrix),
            chamfer=self._compute_mean_average_precision(query_indices, chamfer_matrix),
        )

    def _compute_mean_average_precision(
        self, query_indices: list[int], similarity_matrix: Floats
    ) -> float:
        """Score a (queries, clips) `similarity_matrix`.

        The clips of other sources of the query's event are relevant, and those of its own source
        are ignored. If the event has only one source, all its clips but the query are relevant.
        """
        average_precisions = []
        for query_index, similarities in zip(query_indices, similarity_matrix, strict=True):
            same_event = _find_label_indices(self.events, self.events[query_index])
            same_source = _find_label_indices(self.sources, self.sources[query_index])
            ignored = same_source if same_event - same_source else {query_index}
            ranking = np.argsort(-similarities).tolist()
            average_precisions.append(
                compute_average_precision(ranking, same_event - ignored, ignored)
            )
        return statistics.mean(average_precisions)


def _find_label_indices(labels: list[int], label: int) -> set[int]:
    return set(np.flatnonzero(np.equal(labels, label)).tolist())
