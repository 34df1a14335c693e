"""Embedding of images and videos that need not be in a library."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import batched

import numpy as np

from resight.api.queries import iter_queries
from resight.errors import UsageError
from resight.features.base import Recipe
from resight.features.semantic import SEMANTIC_DIMENSIONS
from resight.features.semantic_frames import embed_clip
from resight.files.paths import AnyPath, Query
from resight.media.query_input import QueryInput, load_query
from resight.numerics.arrays import Floats, quantise_vectors, unpack_vectors
from resight.retrieval.clip_loading import load_indexed_samples
from resight.runtime.threads import map_concurrently, single_blas_thread
from resight.store.frame_chunks import CHUNK_SECONDS
from resight.temporal.encoder import TemporalEncoder
from resight.verification.clip import Clip


def embed_media(
    media: AnyPath | Iterable[Query], recipe: Recipe, encoder: TemporalEncoder, semantic: bool
) -> Floats:
    """Return the (files, dimensions) unit vectors that a library would store for `media`.

    An image has the vector of its first page, and a video the one vector of `encoder`. Frames are
    embedded by `recipe` or, with `semantic`, by the semantic model.
    """

    def embed_query(query: QueryInput) -> Floats:
        with query.hide_temporary_path():
            clip = load_indexed_samples(query.media, recipe)
        frame_vectors = _quantise_as_stored(clip.vectors)
        if semantic:
            frame_vectors = _quantise_as_stored(_embed_key_frames(clip))
        first_vector: Floats = frame_vectors[0]
        return encoder.encode_video(frame_vectors) if clip.kind == "video" else first_vector

    queries = (
        load_query(query, recipe.working_area, "pictures")
        for query in iter_queries(media, "pictures")
    )
    with single_blas_thread:
        vectors = list(map_concurrently(embed_query, queries))
    if not vectors:
        dimensions = SEMANTIC_DIMENSIONS if semantic else count_frame_dimensions(recipe)
        return np.zeros((0, dimensions), np.float32)
    if len({len(vector) for vector in vectors}) > 1:
        raise UsageError(
            f"`pictures` has both images and videos, whose vectors differ in dimensions under the "
            f"{encoder.kind} encoder. Embed the two kinds separately."
        )
    return np.array(vectors, np.float32)


def _embed_key_frames(clip: Clip) -> Floats:
    """Return the semantic vectors of the samples of `clip` that a library would embed."""
    vectors = []
    for indices in batched(range(len(clip.times)), CHUNK_SECONDS, strict=False):  # bounds memory
        pictures = [clip.load_sample(index) for index in indices]
        _, chunk_vectors = embed_clip(pictures, clip.vectors[list(indices)], clip.kind == "image")
        vectors.append(chunk_vectors)
    return np.vstack(vectors)


def _quantise_as_stored(vectors: Floats) -> Floats:
    codes, _ = quantise_vectors(vectors)
    return unpack_vectors(codes)


@lru_cache(1)
def count_frame_dimensions(recipe: Recipe) -> int:
    """Return the number of dimensions of a base vector of `recipe`."""
    return len(recipe.embed_image(np.zeros((8, 8, 3), np.uint8)))
