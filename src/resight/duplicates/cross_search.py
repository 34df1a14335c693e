"""Find the copies between an external directory and a library.

Each external content is searched for in the library. A network extracts little from a very small
image, so such images are also paired by their pixels. The external content is first in every pair.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from resight.duplicates.links import ContentPair, ContentRef, CopyLink, PairResult, build_link
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.duplicates.pair_verification import build_pair_result
from resight.duplicates.result_cache import ResultCache, parse_pair_result, serialise_pair_result
from resight.errors import MediaError
from resight.media.scaling import resize_pixels, to_grayscale
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import Floats, Ints, l2_normalise, quantise_vectors
from resight.records import Problem, Progress, ProgressCallback, Segment, Span
from resight.retrieval.clip_loading import find_original_video, load_query_clip
from resight.retrieval.pipeline import SearchPipeline, SearchRequest
from resight.runtime.threads import map_concurrently, single_blas_thread
from resight.store.file_queries import SearchScope
from resight.verification.canvas import normalise_contrast

_MAX_SMALL_IMAGE_PIXELS = 96 * 96
_DOWNSAMPLED_SIZE = 16, 16  # width and height in pixels
_CONTRAST_WINDOW_PIXELS = 5
_MIN_PIXEL_CORRELATION = 0.8
_NEIGHBOUR_COUNT = 4  # per small image and orientation


def find_cross_links(
    external_contents: list[ContentRef],
    library_contents: list[ContentRef],
    pipeline: SearchPipeline,
    scope: SearchScope,
    result_cache: ResultCache,
    progress: ProgressCallback,
) -> tuple[list[CopyLink], list[Problem]]:
    """Search for each external content. Return the links, and the files that could not be read."""
    if not library_contents:
        return [], []
    library_by_hash = {content.sha256: content for content in library_contents}
    library_digest = _hash_library_state(library_contents)

    def find_content_links(query: ContentRef) -> list[CopyLink] | Problem:
        cache_key = "against", library_digest, query.sha256
        json_values = result_cache.get_result(cache_key)
        if json_values is None:
            try:
                copies = _search_all_copies(query, pipeline, scope)
            except MediaError as error:
                return Problem(query.files[0].path, error.cause)
            json_values = {
                sha256: serialise_pair_result(result) for sha256, result in copies.items()
            }
            result_cache.set_result(cache_key, json_values)
        results = {sha256: parse_pair_result(value) for sha256, value in json_values.items()}
        if query.sha256 in library_by_hash:
            # Among thousands of blank pictures, the search may miss the identical one.
            results.setdefault(query.sha256, _create_identical_result(query))
        query_links = (
            build_link(query, library_by_hash[sha256], result)
            for sha256, result in results.items()
            if sha256 in library_by_hash
        )
        return [link for link in query_links if link]

    links: list[CopyLink] = []
    problems: list[Problem] = []
    for done_count, outcome in enumerate(
        map_concurrently(find_content_links, external_contents), 1
    ):
        if isinstance(outcome, Problem):
            problems.append(outcome)
        else:
            links += outcome
        progress(Progress(done_count, len(external_contents), unit="searches"))
    return links, problems


def _create_identical_result(content: ContentRef) -> PairResult:
    span = Span(0.0, content.metadata.duration)
    return PairResult(is_copy=True, segments=(Segment(span, span),), score=1.0)


def _hash_library_state(contents: list[ContentRef]) -> str:
    """Hash what a search depends on: the recipe, the contents, and which originals are readable."""
    digest = hashlib.sha256(contents[0].store.get_recipe_name(None).encode())
    for content in contents:
        has_original = bool(find_original_video(content.files, content.store))
        digest.update(f"{content.sha256} {has_original}".encode())
    return digest.hexdigest()


def _search_all_copies(
    query: ContentRef, pipeline: SearchPipeline, scope: SearchScope
) -> dict[str, PairResult]:
    """Return the result for every library content that is linked to `query`, by its SHA-256."""
    with single_blas_thread:
        clip = load_query_clip(query.files[0].path, FULL_SPAN, pipeline.recipe)
    request = SearchRequest(scope=scope, ranks_sources=False)
    while True:
        match_results = pipeline.search_clip(clip, request)
        copy_count = sum(result.match.verdict == "copy" for result in match_results)
        if copy_count <= request.top:
            break
        request = replace(request, top=10 * request.top)
    pair_results = {
        result.match.sha256: build_pair_result(result, query.metadata, result.files[0].metadata)
        for result in match_results
    }
    return {sha256: result for sha256, result in pair_results.items() if result.is_linked}


def find_small_image_pairs(
    external_contents: list[ContentRef], library_contents: list[ContentRef]
) -> list[ContentPair]:
    """Return the pairs of images with correlated pixels in which at least one image is small."""
    external_images = _filter_images(external_contents)
    library_images = _filter_images(library_contents)
    pairs = list(_match_small_images(external_images, library_images))
    for library_image, external_image in _match_small_images(library_images, external_images):
        pairs.append((external_image, library_image))
    return list(dict.fromkeys(pairs))


def _filter_images(contents: list[ContentRef]) -> list[ContentRef]:
    return [content for content in contents if content.metadata.kind == "image"]


def _match_small_images(
    queries: list[ContentRef], targets: list[ContentRef]
) -> Iterator[ContentPair]:
    """Pair each small image of `queries` with similar `targets`, in all eight orientations."""
    small_queries = [query for query in queries if query.pixel_count <= _MAX_SMALL_IMAGE_PIXELS]
    if not (small_queries and targets):
        return
    query_images = _load_downsampled_images(small_queries)
    join = NeighbourJoin(_to_vectors(_load_downsampled_images(targets)))
    # The labels differ, so that no target is excluded.
    query_labels = np.zeros(len(small_queries), int)
    target_labels = np.ones(len(targets), int)
    for images in (query_images, np.flip(query_images, axis=1)):
        for quarter_turns in range(4):
            vectors = _to_vectors(np.rot90(images, quarter_turns, axes=(1, 2)))
            correlations, target_indices = join.find_nearest(
                vectors, _NEIGHBOUR_COUNT, query_labels, target_labels
            )
            for row, rank in np.argwhere(correlations >= _MIN_PIXEL_CORRELATION):
                yield small_queries[row], targets[target_indices[row, rank]]


def _load_downsampled_images(contents: list[ContentRef]) -> Floats:
    """Return (contents, height, width) grayscale images with normalised contrast."""
    images = []
    for content in contents:
        grayscale = to_grayscale(content.load_first_picture().pixels)
        downsampled = resize_pixels(grayscale, _DOWNSAMPLED_SIZE).astype(np.float32)
        images.append(normalise_contrast(downsampled, _CONTRAST_WINDOW_PIXELS))
    return np.stack(images)


def _to_vectors(images: Floats) -> Ints:
    return quantise_vectors(l2_normalise(images.reshape(len(images), -1)))[0]
