"""Merge groups of contents that have a similar meaning, by their semantic vectors."""

from itertools import batched
from typing import NamedTuple

import numpy as np

from resight.clustering.average_linkage import AverageLinkage, cluster_owners
from resight.clustering.representatives import find_most_typical
from resight.duplicates.links import ContentRef
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.features.semantic import SEMANTIC_DIMENSIONS
from resight.numerics.arrays import Floats, l2_normalise, quantise_vectors
from resight.numerics.disjoint_set import list_sets
from resight.store.sharded_store import ShardedStore

_BATCH_SIZE = 1024  # groups whose vectors are read at once


class TopicSettings(NamedTuple):
    """`scripts/fit_topics.py` prints the score of each setting."""

    # The fraction of the library's mean vector that is subtracted. It adapts the topics to the
    # library, so that a library of sports videos has more than one.
    centring_fraction: float = 0.8
    min_similarity: float = 0.35  # the mean between two topics, after centring, to merge them


def compute_group_vectors(groups: list[list[ContentRef]], store: ShardedStore) -> Floats:
    """Return the (groups, dimensions) unit mean of each group's semantic vectors, or zeros."""
    sums = np.zeros((len(groups), SEMANTIC_DIMENSIONS), np.float32)
    for indices in batched(range(len(groups)), _BATCH_SIZE, strict=False):
        index_by_id = {content.content_id: index for index in indices for content in groups[index]}
        frames = store.get_semantic_frames(index_by_id)
        if len(frames.ids):
            frame_groups = [index_by_id[content_id] for content_id in frames.content_ids.tolist()]
            np.add.at(sums, frame_groups, frames.vectors)
    return l2_normalise(sums)


def group_by_topic(vectors: Floats, settings: TopicSettings) -> list[list[int]]:
    """Partition the row indices of `vectors`, with each topic's most typical row first.

    `vectors` is the result of `compute_group_vectors`. A row of zeros is a topic of its own.
    """
    has_vector = vectors.any(axis=1)
    topics = [[row] for row in np.flatnonzero(~has_vector).tolist()]
    rows = np.flatnonzero(has_vector)
    if not len(rows):
        return topics
    centred = l2_normalise(vectors[rows] - settings.centring_fraction * vectors[rows].mean(axis=0))
    packed_vectors, _ = quantise_vectors(centred)
    sets = cluster_owners(
        packed_vectors,
        np.arange(len(rows)),
        NeighbourJoin(packed_vectors, limits_comparisons=True),
        settings.min_similarity,
        AverageLinkage(centred.copy(), np.zeros(len(rows)), settings.min_similarity),
    )
    for members in list_sets(sets, len(rows)):
        members.insert(0, members.pop(find_most_typical(centred[members])))
        topics.append(rows[members].tolist())
    return topics
