"""Run a search for duplicates: list the contents, link the copies, and group them."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from resight.duplicates.grouping import group_duplicates
from resight.duplicates.links import ContentRef
from resight.duplicates.pair_scheduler import PairVerifier
from resight.duplicates.result_cache import ResultCache
from resight.duplicates.self_join import find_links
from resight.features.registry import compute_fingerprint
from resight.records import Duplicates, ProgressCallback
from resight.runtime.process_pool import ProcessPool
from resight.store.decision_policy import DecisionPolicy
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.verification.classifier import load_thresholds

if TYPE_CHECKING:
    from resight.retrieval.pipeline import SearchPipeline


class CrossSearchTarget(NamedTuple):
    """An external directory whose files are checked against the library."""

    directory: Path
    store: ShardedStore  # indexes the directory
    pipeline: SearchPipeline  # searches the library


def find_duplicates(
    store: ShardedStore,
    cross_target: CrossSearchTarget | None,
    recipe_name: str,
    policy: DecisionPolicy,
    progress: ProgressCallback,
) -> Duplicates:
    """Find the copies within `store`, or only those between `cross_target` and `store`."""
    with ExitStack() as stack:
        stack.enter_context(store.open_snapshot())
        if cross_target:
            stack.enter_context(cross_target.store.open_snapshot())
        verifier = stack.enter_context(open_pair_verifier(recipe_name))
        if cross_target:
            return _find_cross_duplicates(store, cross_target, policy, verifier, progress)
        contents = list_contents(store, lambda _: True, is_external=False)
        links = find_links(contents, verifier, progress)
        return group_duplicates(contents, links, policy, verifier, progress, is_cross_search=False)


@contextmanager
def open_pair_verifier(recipe_name: str) -> Generator[PairVerifier]:
    """Yield a verifier with its own worker processes, which start on first use."""
    with ProcessPool() as process_pool, closing(ResultCache()) as result_cache:
        fingerprint = compute_fingerprint(recipe_name)
        yield PairVerifier(process_pool, result_cache, fingerprint, load_thresholds(recipe_name))


def _find_cross_duplicates(
    library_store: ShardedStore,
    target: CrossSearchTarget,
    policy: DecisionPolicy,
    verifier: PairVerifier,
    progress: ProgressCallback,
) -> Duplicates:
    # A search within one library does not need to import the search pipeline.
    from resight.duplicates.cross_search import find_cross_links, find_small_image_pairs

    directory = target.directory
    library_contents = list_contents(
        library_store, lambda path: not path.is_relative_to(directory), is_external=False
    )
    external_contents = list_contents(
        target.store, lambda path: path.is_relative_to(directory), is_external=True
    )
    # A scope slows each search, so the directory is excluded only if the library overlaps it.
    has_overlap = library_store.has_files_below(directory)
    scope = SearchScope(excluded_directory=directory if has_overlap else None)
    links, problems = find_cross_links(
        external_contents, library_contents, target.pipeline, scope, verifier.result_cache, progress
    )
    linked_pairs = {(link.first, link.second) for link in links}
    small_image_pairs = [
        pair
        for pair in find_small_image_pairs(external_contents, library_contents)
        if pair not in linked_pairs
    ]
    links += [link for link in verifier.verify_pairs(small_image_pairs, progress) if link]

    contents = library_contents + external_contents
    duplicates = group_duplicates(contents, links, policy, verifier, progress, is_cross_search=True)
    skipped = {*duplicates.skipped, *problems, *target.store.list_skipped()}
    return replace(duplicates, skipped=sorted(skipped, key=lambda problem: problem.path))


def list_contents(
    store: ShardedStore, is_included: Callable[[Path], bool], is_external: bool
) -> list[ContentRef]:
    """List the contents by hash, so that neither indexing order nor sharding affects results."""
    files_by_hash = store.get_files_by_hash()
    contents = []
    for sha256 in sorted(files_by_hash):
        files = [file for file in files_by_hash[sha256] if is_included(file.path)]
        if files:
            contents.append(ContentRef(store, files, is_external))
    return contents
