"""Group the *versions*: whole copies of each other, none of which is spare.

Each list of versions starts with its *reference*, the most likely original. The other members are
described by their differences from it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from resight.duplicates.explanations import (
    describe_changes,
    describe_checked_version,
    describe_version,
)
from resight.duplicates.keeper_selection import KeeperSelector
from resight.duplicates.links import ContentRef, CopyLink
from resight.duplicates.pair_scheduler import PairVerifier
from resight.numerics.geometry import overlap
from resight.records import Family, Member

_MAX_COLLAGE_PART_AREA_FRACTION = 0.6
_MAX_COLLAGE_PART_OVERLAP = 0.02
_MIN_FULL_FRAME_AREA_FRACTION = 0.98  # a smaller picture region means that there is a letterbox
_GEOMETRY_PRESERVING_CHANGES = {"altered"}


class VersionGrouper:
    """Groups the contents that `selector` retains, given the whole-copy `links` among them.

    Every member is verified against the reference itself, so a chain of near matches cannot join
    unrelated contents.
    """

    def __init__(
        self, selector: KeeperSelector, links: list[CopyLink], verifier: PairVerifier
    ) -> None:
        self._selector = selector
        self._verifier = verifier
        self._contents = {content.content_ref: content for content in selector.spares_by_keeper}
        # Indexed as [link.second][link.first], and holds each link in both directions.
        self._incoming_links: dict[ContentRef, dict[ContentRef, CopyLink]] = {
            content_ref: {} for content_ref in self._contents
        }
        for link in links:
            self._incoming_links[link.second].setdefault(link.first, link)
            self._incoming_links[link.first].setdefault(link.second, link.swap_sides())
        self.collage_links: list[CopyLink] = []  # filled by `iter_families`

    def iter_families(self) -> Iterator[Family]:
        """Yield each list of two or more versions."""
        grouped: set[ContentRef] = set()
        for reference in sorted(self._contents, key=self._rank_as_original, reverse=True):
            if reference in grouped:
                continue
            links = list(self._iter_links_to(reference, grouped))
            collage_links = _find_collage_links(links)
            for link in collage_links:
                self._incoming_links[link.first].pop(reference, None)
            self.collage_links += collage_links

            versions = [reference]
            members = self._create_members(reference, reference, [])
            for link in links:
                if link in collage_links or self._is_marked_distinct(link.first, versions):
                    continue
                versions.append(link.first)
                members += self._create_members(link.first, reference, self._describe_link(link))
            grouped.update(versions)
            if len(members) > 1:
                yield Family(tuple(members))

    def _iter_links_to(self, reference: ContentRef, grouped: set[ContentRef]) -> Iterator[CopyLink]:
        """Yield the whole-copy links to `reference`, by a breadth-first search over its copies.

        Indirect copies are verified against `reference`. The search stops at `grouped` contents.
        """
        direct_links = self._incoming_links[reference]
        visited = {reference}
        frontier = list(direct_links)
        while frontier := [
            content for content in dict.fromkeys(frontier) if content not in visited
        ]:
            visited.update(frontier)
            unverified_pairs = [
                (content, reference)
                for content in frontier
                if content not in direct_links and content not in grouped
            ]
            new_links = self._verifier.verify_pairs(unverified_pairs)
            links = [direct_links[content] for content in frontier if content in direct_links]
            links += [link for link in new_links if link and link.is_whole]
            yield from links
            frontier = [
                neighbour
                for link in links
                if link.first not in grouped
                for neighbour in self._incoming_links[link.first]
            ]

    def _is_marked_distinct(self, content_ref: ContentRef, versions: list[ContentRef]) -> bool:
        policy = self._selector.policy
        return any(policy.are_distinct(content_ref.sha256, version.sha256) for version in versions)

    def _describe_link(self, link: CopyLink) -> list[str]:
        """Return how `link.first` differs from the reference, `link.second`."""
        content, reference = self._contents[link.first], self._contents[link.second]
        if _GEOMETRY_PRESERVING_CHANGES.issuperset(link.result.changes):
            result = self._selector.get_redundancy_result(reference, content)
            if result:
                return describe_checked_version(link, result)
        return describe_changes(content, reference, link.result.changes)

    def _create_members(
        self, content_ref: ContentRef, reference: ContentRef, content_differences: list[str]
    ) -> list[Member]:
        """Return a member for each file of `content_ref` that is not spare."""
        content = self._contents[content_ref]
        reference_file = self._contents[reference].primary_file
        members = []
        for file in content.retained_files:
            differences = describe_version(file, content, reference_file, content_differences)
            members.append(file.to_member("version", differences))
        return members

    def _rank_as_original(self, content_ref: ContentRef) -> tuple[object, ...]:
        """Return a key that is highest for the most likely original."""
        content = self._contents[content_ref]
        incoming_links = self._incoming_links[content_ref].values()
        is_cropped = any("extended" in link.result.changes for link in incoming_links)
        picture_area = content_ref.load_first_picture().region.area
        has_letterbox = picture_area < _MIN_FULL_FRAME_AREA_FRACTION * content_ref.pixel_count
        return (
            content.can_be_keeper,
            not is_cropped,
            bool(content_ref.metadata.captured),
            not has_letterbox,
            round(content_ref.metadata.duration),
            content_ref.pixel_count,
            -content.primary_file.mtime_ns,
        )


def redirect_links_to_keepers(
    links: list[CopyLink], selectors: list[KeeperSelector]
) -> list[CopyLink]:
    """Replace each spare content in `links` by its keeper, which shows the same pictures.

    One link remains per pair: preferably a copy, and then one that did not need redirecting.
    """
    keeper_by_spare = {
        spare.content_ref: keeper.content_ref
        for selector in selectors
        for keeper, spares in selector.spares_by_keeper.items()
        for spare in spares
    }

    def rank_link(link: CopyLink) -> tuple[bool, bool]:
        is_redirected = link.first in keeper_by_spare or link.second in keeper_by_spare
        return not link.result.is_copy, is_redirected

    link_by_pair: dict[frozenset[ContentRef], CopyLink] = {}
    for link in sorted(links, key=rank_link):
        first = keeper_by_spare.get(link.first, link.first)
        second = keeper_by_spare.get(link.second, link.second)
        if first is not second:
            redirected_link = _redirect_link(link, first, second)
            link_by_pair.setdefault(frozenset((first, second)), redirected_link)
    return list(link_by_pair.values())


def _redirect_link(link: CopyLink, first: ContentRef, second: ContentRef) -> CopyLink:
    """Return `link` between `first` and `second`, without the pixel coordinates of other files."""
    if first is link.first and second is link.second:
        return link
    segments = tuple(
        replace(segment, overlay=None, transform=None) for segment in link.result.segments
    )
    return replace(link, first=first, second=second, result=link.result._replace(segments=segments))


def _find_collage_links(links: list[CopyLink]) -> list[CopyLink]:
    """Return the `links` whose images show separate small regions of the reference.

    Such images are parts of a collage, not versions of it.
    """
    small_regions = {}
    for link in links:
        if link.result.shared_boxes:
            _, region = link.result.shared_boxes
            if region.area < _MAX_COLLAGE_PART_AREA_FRACTION:
                small_regions[link] = region
    separate_pairs = (
        (first, second)
        for first, second in combinations(small_regions, 2)
        if overlap(small_regions[first], small_regions[second]) < _MAX_COLLAGE_PART_OVERLAP
    )
    return list(dict.fromkeys(link for pair in separate_pairs for link in pair))
