"""Sort linked contents into groups of spare files, versions and partial copies."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from resight.duplicates.directory_overlaps import find_directory_overlaps
from resight.duplicates.file_status import ContentStatus, FileInspector
from resight.duplicates.keeper_selection import KeeperSelector
from resight.duplicates.links import ContentRef, CopyLink
from resight.duplicates.pair_scheduler import PairVerifier
from resight.duplicates.redundancy_scheduler import RedundancyChecker
from resight.duplicates.versions import VersionGrouper, redirect_links_to_keepers
from resight.files.external_metadata import find_pair_blocker
from resight.numerics.disjoint_set import DisjointSet
from resight.records import (
    IMAGE_SPAN,
    Duplicates,
    Family,
    Pair,
    PartialCopy,
    Problem,
    Progress,
    ProgressCallback,
)
from resight.redundancy.frame_sequences import IndexedContent
from resight.redundancy.locations import LocationClassifier
from resight.runtime.process_pool import ProcessPool
from resight.store.decision_policy import DecisionPolicy


def group_duplicates(
    content_refs: list[ContentRef],
    links: list[CopyLink],
    policy: DecisionPolicy,
    verifier: PairVerifier,
    progress: ProgressCallback,
    is_cross_search: bool,
) -> Duplicates:
    """Build the report from all `content_refs` and the `links` among them.

    With `is_cross_search`, list only entries that have both an external and a library file.
    """
    inspector = FileInspector(policy, _create_location_classifier(content_refs))
    links = [
        link for link in links if not policy.are_distinct(link.first.sha256, link.second.sha256)
    ]
    contents = _inspect_duplicated_contents(content_refs, links, inspector)
    checker = RedundancyChecker(verifier.process_pool, verifier.result_cache)
    displaced_pairs = {
        frozenset((link.first, link.second)) for link in links if link.result.is_displaced
    }
    selectors = []
    unchecked = []
    for family in _split_into_families(contents, links):
        if any(file.unreachable_reason for content in family for file in content.files):
            unchecked.append(_create_unchecked_family(family))
        else:
            selectors.append(KeeperSelector(family, policy, checker, displaced_pairs))
    _run_selectors(selectors, verifier.process_pool, progress)
    _retain_live_photos(selectors)

    existing_links = [link for link in links if link.first in contents and link.second in contents]
    keeper_links = redirect_links_to_keepers(existing_links, selectors)
    versions, partial_links = _group_versions(selectors, keeper_links, verifier)
    partial_links += _find_partial_links(keeper_links, versions)
    partial_copies = [_create_partial_copy(link, contents) for link in partial_links]
    groups = [group for selector in selectors for group in selector.create_groups()]
    groups = _filter_and_sort(groups, is_cross_search)
    damaged = [
        Problem(file.path, content.damage)
        for content in contents.values()
        for file in content.files
        if content.damage
    ]
    return Duplicates(
        groups=groups,
        partial=_filter_and_sort(partial_copies, is_cross_search),
        versions=_filter_and_sort(versions, is_cross_search),
        unchecked=_filter_and_sort(unchecked, is_cross_search),
        skipped=sorted([*inspector.skipped, *damaged], key=lambda problem: problem.path),
        freed=sum(group.freed for group in groups),
        pairs=_list_file_pairs(existing_links, contents) if is_cross_search else [],
        directories=find_directory_overlaps(
            (file.path for content_ref in content_refs for file in content_ref.files),
            [file for content in contents.values() for file in content.files],
            groups,
            is_cross_search,
        ),
    )


def _create_location_classifier(content_refs: list[ContentRef]) -> LocationClassifier:
    indexed_contents = {
        file.path: IndexedContent(
            file.sha256, file.metadata.kind == "image", content_ref.load_first_picture
        )
        for content_ref in content_refs
        for file in content_ref.files
    }
    return LocationClassifier(indexed_contents)


def _inspect_duplicated_contents(
    content_refs: list[ContentRef], links: list[CopyLink], inspector: FileInspector
) -> dict[ContentRef, ContentStatus]:
    """Inspect the contents with a link or several files, and omit those with no file left."""
    linked_refs = {content_ref for link in links for content_ref in (link.first, link.second)}
    contents = (
        inspector.inspect_content(content_ref)
        for content_ref in content_refs
        if content_ref in linked_refs or len(content_ref.files) > 1
    )
    return {content.content_ref: content for content in contents if content.files}


def _split_into_families(
    contents: dict[ContentRef, ContentStatus], links: list[CopyLink]
) -> list[list[ContentStatus]]:
    """Return the sets of contents within which one might be spare for another."""
    families = DisjointSet[ContentRef]()
    for link in links:
        if link.is_whole or link.first.has_same_length(link.second):
            families.merge_sets(link.first, link.second)
    contents_by_root = defaultdict[ContentRef, list[ContentStatus]](list)
    for content_ref, content in contents.items():
        contents_by_root[families.get_members(content_ref)[0]].append(content)
    return list(contents_by_root.values())


def _run_selectors(
    selectors: list[KeeperSelector], process_pool: ProcessPool, progress: ProgressCallback
) -> None:
    for selector in selectors:
        selector.load_mean_frames()
    futures = [process_pool.start(selector.select_keepers) for selector in selectors]
    for done_count, future in enumerate(futures, 1):
        future.result()
        progress(Progress(done_count, len(selectors), unit="families of copies"))


def _retain_live_photos(selectors: list[KeeperSelector]) -> None:
    """Retain each spare half of a Live Photo whose pair would be split, and select again.

    The halves belong to different families. Retaining one may change a keeper and so split
    another pair, hence the loop. It ends because a retained file never becomes spare again.
    """
    while True:
        spares = []
        keeper_by_spare = {}
        for selector in selectors:
            for assignment in selector.assign_files():
                for content, file in assignment.spares:
                    spares.append((selector, content, file))
                    keeper_by_spare[file.path] = assignment.keeper_file.path
        changed_contents = defaultdict[KeeperSelector, set[ContentStatus]](set)
        for selector, content, file in spares:
            if blocker := find_pair_blocker(file.path, file.external_metadata, keeper_by_spare):
                file.retention_reason = blocker
                changed_contents[selector].add(content)
        if not changed_contents:
            return
        for selector, contents in changed_contents.items():
            for content in contents:
                content.partition_files()
            selector.select_keepers()


def _group_versions(
    selectors: list[KeeperSelector], links: list[CopyLink], verifier: PairVerifier
) -> tuple[list[Family], list[CopyLink]]:
    """Return the lists of versions, and the links that join a part to its collage."""
    whole_links_by_first = defaultdict[ContentRef, list[CopyLink]](list)
    for link in links:
        if link.is_whole:
            whole_links_by_first[link.first].append(link)
    versions: list[Family] = []
    collage_links: list[CopyLink] = []
    for selector in selectors:
        family_links = [
            link
            for keeper in selector.spares_by_keeper
            for link in whole_links_by_first[keeper.content_ref]
        ]
        grouper = VersionGrouper(selector, family_links + selector.get_keeper_links(), verifier)
        versions += grouper.iter_families()
        collage_links += grouper.collage_links
    return versions, collage_links


def _find_partial_links(links: list[CopyLink], versions: list[Family]) -> list[CopyLink]:
    """Return the `links` between copies that share only a part, and are not `versions`.

    Static footage may align only in part, although the redundancy check matches all of its frames.
    """
    family_indices = defaultdict[str, set[int]](set)
    for index, family in enumerate(versions):
        for member in family.members:
            family_indices[member.sha256].add(index)
    return [
        link
        for link in links
        if link.result.is_copy
        and not link.is_whole
        and family_indices[link.first.sha256].isdisjoint(family_indices[link.second.sha256])
    ]


def _create_partial_copy(link: CopyLink, contents: dict[ContentRef, ContentStatus]) -> PartialCopy:
    def rank_by_length(content_ref: ContentRef) -> tuple[bool, float, int]:
        metadata = content_ref.metadata
        return metadata.kind == "video", metadata.duration, len(content_ref.frame_ids)

    if rank_by_length(link.first) > rank_by_length(link.second):
        link = link.swap_sides()
    part = contents[link.first].primary_file.to_member("part")
    whole = contents[link.second].primary_file.to_member("whole")
    return PartialCopy((part, whole), link.result.segments)


def _create_unchecked_family(contents: list[ContentStatus]) -> Family:
    members = [
        file.to_member("unchecked", [file.unreachable_reason] if file.unreachable_reason else [])
        for content in contents
        for file in content.files
    ]
    return Family(tuple(members))


def _list_file_pairs(
    links: list[CopyLink], contents: dict[ContentRef, ContentStatus]
) -> list[Pair]:
    """Pair each external file with its library copies, best first. `link.first` is external."""
    pairs = []
    for link in links:
        result = link.result
        if not result.is_copy:
            continue
        video_segments = tuple(
            segment
            for segment in result.segments
            if (segment.query, segment.match) != (IMAGE_SPAN, IMAGE_SPAN)
        )
        file_pairs = product(contents[link.first].files, contents[link.second].files)
        pairs += [
            Pair(
                folder=external_file.path,
                library=library_file.path,
                id=library_file.indexed_file.id,
                score=result.score,
                changes=result.changes,
                segments=video_segments,
            )
            for external_file, library_file in file_pairs
        ]
    return sorted(pairs, key=lambda pair: (-pair.score, pair.folder, pair.library))


def _filter_and_sort[Entry: Family](entries: Iterable[Entry], is_cross_search: bool) -> list[Entry]:
    """Return the entries with several files, by path. A cross search needs files on both sides."""

    def is_listed(entry: Family) -> bool:
        if is_cross_search:
            external_count = entry.ids.count(None)
            return 0 < external_count < len(entry.ids)
        return len(entry.files) > 1

    return sorted(filter(is_listed, entries), key=lambda entry: entry.files)
