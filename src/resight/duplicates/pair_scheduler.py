"""Verify pairs of contents in batches in worker processes, and cache the results."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache

from resight.duplicates.links import ContentPair, ContentRef, CopyLink, PairResult, build_link
from resight.duplicates.pair_verification import verify_stored_pairs
from resight.duplicates.result_cache import ResultCache, parse_pair_result, serialise_pair_result
from resight.numerics.disjoint_set import DisjointSet
from resight.records import Progress, ProgressCallback, ignore_progress
from resight.retrieval.clip_loading import StoredContent, find_original_video, read_stored_content
from resight.runtime.process_pool import ProcessPool
from resight.runtime.worker_process import WorkerLostError
from resight.verification.classifier import SimilarityThresholds

_MAX_BATCH_SECONDS = 150  # of media that a worker holds in memory; an image counts as one second
_BATCHES_PER_WORKER = 4  # several small batches let all workers finish at about the same time


@dataclass(frozen=True, slots=True)
class PairVerifier:
    process_pool: ProcessPool
    result_cache: ResultCache
    recipe_fingerprint: str
    thresholds: SimilarityThresholds

    def verify_pairs(
        self, pairs: list[ContentPair], progress: ProgressCallback = ignore_progress
    ) -> list[CopyLink | None]:
        """Return the link of each of `pairs`, or None where the contents are unrelated.

        Pass the most similar pairs first. A link has the sides of its pair in the same order, but
        that order does not affect verification.
        """
        ordered_pairs = [_order_pair(pair) for pair in pairs]
        unique_pairs = list(dict.fromkeys(ordered_pairs))
        results = self._load_cached_results(unique_pairs)
        pending_pairs = [pair for pair in unique_pairs if pair not in results]
        for batch, batch_results in self._verify_in_batches(pending_pairs):
            results.update(zip(batch, batch_results, strict=True))
            progress(Progress(len(results), len(unique_pairs), unit="pairs"))
        links = []
        for (requested_first, _), (first, second) in zip(pairs, ordered_pairs, strict=True):
            link = build_link(first, second, results[first, second])
            links.append(link.swap_sides() if link and first is not requested_first else link)
        return links

    def _make_cache_key(self, sides: Iterable[tuple[str, bool]]) -> object:
        """Combine `sides`: each content's SHA-256, and whether its original video is readable."""
        return "copy", self.recipe_fingerprint, list(sides)

    def _load_cached_results(self, pairs: list[ContentPair]) -> dict[ContentPair, PairResult]:
        @cache
        def has_original(content: ContentRef) -> bool:
            return bool(find_original_video(content.files, content.store))

        results = {}
        for pair in pairs:
            key = self._make_cache_key((content.sha256, has_original(content)) for content in pair)
            if json_value := self.result_cache.get_result(key):
                results[pair] = parse_pair_result(json_value)
        return results

    def _verify_in_batches(
        self, pairs: list[ContentPair]
    ) -> Iterator[tuple[list[ContentPair], list[PairResult]]]:
        """Yield each batch with its results. Only a limited number of batches is loaded at once."""
        max_running_count = _BATCHES_PER_WORKER * self.process_pool.size
        running: deque[tuple[list[ContentPair], Future[list[PairResult]]]] = deque()
        for batch in _split_into_batches(pairs, 1 + len(pairs) // max_running_count):
            running.append((batch, self.process_pool.start(self._verify_batch, _read_batch(batch))))
            if len(running) > max_running_count:
                oldest_batch, future = running.popleft()
                yield oldest_batch, future.result()
        for batch, future in running:
            yield batch, future.result()

    def _verify_batch(self, pairs: list[tuple[StoredContent, StoredContent]]) -> list[PairResult]:
        try:
            results, readable_hashes = self.process_pool.call(
                verify_stored_pairs, pairs, self.thresholds
            )
        except WorkerLostError:
            return self._retry_batch(pairs)
        for pair, result in zip(pairs, results, strict=True):
            hashes = [content.indexed_file.sha256 for content in pair]
            key = self._make_cache_key((sha256, sha256 in readable_hashes) for sha256 in hashes)
            self.result_cache.set_result(key, serialise_pair_result(result))
        return results

    def _retry_batch(self, pairs: list[tuple[StoredContent, StoredContent]]) -> list[PairResult]:
        """Recover from a worker's crash: retry each pair alone, and then by thumbnails only."""
        if len(pairs) > 1:
            return [result for pair in pairs for result in self._verify_batch([pair])]
        first, second = pairs[0]
        if not (first.original_path or second.original_path):
            return [PairResult()]
        thumbnail_pair = first._replace(original_path=None), second._replace(original_path=None)
        return self._verify_batch([thumbnail_pair])


def _order_pair(pair: ContentPair) -> ContentPair:
    """Put the query first: a video rather than an image, and the shorter of two videos."""

    def rank_as_query(content: ContentRef) -> tuple[bool, float, str]:
        return content.metadata.kind == "image", content.metadata.duration, content.sha256

    first, second = pair
    return pair if rank_as_query(first) <= rank_as_query(second) else (second, first)


def _read_batch(pairs: list[ContentPair]) -> list[tuple[StoredContent, StoredContent]]:
    @cache
    def read_content(content: ContentRef) -> StoredContent:
        return read_stored_content(content.files, content.store)

    return [(read_content(first), read_content(second)) for first, second in pairs]


def _split_into_batches(pairs: list[ContentPair], max_size: int) -> Iterator[list[ContentPair]]:
    batch: list[ContentPair] = []
    batch_contents: set[ContentRef] = set()
    batch_seconds = 0.0
    for pair in _sort_by_component(pairs):
        if len(batch) == max_size or batch_seconds > _MAX_BATCH_SECONDS:
            yield batch
            batch = []
            batch_contents = set()
            batch_seconds = 0.0
        batch.append(pair)
        new_contents = [content for content in pair if content not in batch_contents]
        batch_seconds += sum(content.metadata.duration + 1 for content in new_contents)
        batch_contents.update(pair)
    if batch:
        yield batch


def _sort_by_component(pairs: list[ContentPair]) -> list[ContentPair]:
    """Put pairs that share contents together, so that few contents are decoded in two batches."""
    components = DisjointSet[ContentRef]()
    for first, second in pairs:
        components.merge_sets(first, second)
    roots = dict.fromkeys(components.get_members(first)[0] for first, _ in pairs)
    contents = [content for root in roots for content in components.get_members(root)]
    index_by_content = {content: index for index, content in enumerate(contents)}
    return sorted(pairs, key=lambda pair: sorted(index_by_content[content] for content in pair))
