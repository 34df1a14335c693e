"""Decide which contents of a family are spare, and choose the keeper of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from resight.duplicates.explanations import explain_keeper
from resight.duplicates.file_status import ContentStatus, FileStatus
from resight.duplicates.links import ContentRef, CopyLink, PairResult
from resight.duplicates.redundancy_scheduler import RedundancyChecker
from resight.errors import MediaError
from resight.media.scaling import resize_pixels
from resight.numerics.arrays import Floats
from resight.records import Group, Role
from resight.redundancy.result import RedundancyResult
from resight.store.decision_policy import DecisionPolicy

_MAX_FAILED_CHECKS = 4  # per content, which is checked against the most similar keepers first
_MEAN_FRAME_SIZE = 48, 48  # width and height in pixels
_MAX_AVERAGED_FRAMES = 6
_MAX_LOG_ASPECT_RATIO_DIFFERENCE = 0.1  # a prefilter; the redundancy check is stricter

# The sides of the result of `get_redundancy_result(keeper, content)`.
_KEEPER_SIDE = 0
_CONTENT_SIDE = 1


class KeeperAssignment(NamedTuple):
    """A file to keep, and the files that are spare for it, each with its content."""

    keeper: ContentStatus
    keeper_file: FileStatus
    spares: list[tuple[ContentStatus, FileStatus]]


@dataclass(slots=True, eq=False)
class KeeperSelector:
    """Partitions one family into retained contents and the contents that are spare for each."""

    contents: list[ContentStatus]
    policy: DecisionPolicy
    checker: RedundancyChecker
    displaced_pairs: set[frozenset[ContentRef]]  # plainly cropped or rotated, so never checked
    # Has a key for every retained content, even one without spares.
    spares_by_keeper: dict[ContentStatus, list[ContentStatus]] = field(default_factory=dict)
    _mean_frames: dict[ContentStatus, Floats] = field(default_factory=dict)
    _results: dict[tuple[ContentStatus, ContentStatus], RedundancyResult] = field(
        default_factory=dict
    )

    def load_mean_frames(self) -> None:
        """Read the thumbnails that order the checks, in the thread that has the store open."""
        if len(self.contents) > 1:
            self._mean_frames = {
                content: _compute_mean_frame(content.content_ref) for content in self.contents
            }

    def select_keepers(self) -> None:
        """Fill `spares_by_keeper`.

        Each spare content is checked against its own keeper, so that losses cannot accumulate
        along a chain of copies.
        """
        self.spares_by_keeper = {}
        contents = sorted(self.contents, key=_estimate_quality, reverse=True)
        deferred_contents = [content for content in contents if not content.can_be_keeper]
        for content in contents:
            if content.can_be_keeper:
                deferred_contents += self._assign_content(content, may_replace_keepers=True)
        for content in deferred_contents:
            self._assign_content(content, may_replace_keepers=False)
        # A check may have found a keeper to be damaged after spares were assigned to it.
        damaged_keepers = [keeper for keeper in self.spares_by_keeper if keeper.damage]
        for keeper in damaged_keepers:
            for content in (keeper, *self.spares_by_keeper[keeper]):
                self.spares_by_keeper[content] = []

    def get_redundancy_result(
        self, first: ContentStatus, second: ContentStatus
    ) -> RedundancyResult | None:
        """Return the result of the redundancy check, which runs at most once per pair.

        Return None if the contents differ in shape or length, or if one is damaged.
        """
        if first.content_ref.sha256 == second.content_ref.sha256:  # external and in the library
            return None if first.damage else RedundancyResult([], [[], []], (True, True), True)
        if (second, first) in self._results:
            return self._results[second, first].swap_sides()
        if (first, second) not in self._results and self._are_comparable(first, second):
            try:
                self._results[first, second] = self.checker(first.primary_file, second.primary_file)
            except MediaError as error:
                damaged_content = first if error.path == first.primary_file.path else second
                damaged_content.damage = error.cause
        return self._results.get((first, second))

    def get_keeper_links(self) -> list[CopyLink]:
        """Return links between retained contents in which the check found the same pictures."""
        retained = self.spares_by_keeper
        return [
            CopyLink(first.content_ref, second.content_ref, PairResult(is_copy=True), is_whole=True)
            for (first, second), result in self._results.items()
            if first in retained and second in retained and not result.differences
        ]

    def assign_files(self) -> Iterator[KeeperAssignment]:
        """Yield an assignment for each retained file that has spare files."""
        for keeper, spare_contents in self.spares_by_keeper.items():
            if not keeper.can_be_keeper:
                continue
            spares_by_file = {
                file: [(keeper, copy) for copy in copies]
                for file, copies in keeper.spares_by_retained_file.items()
            }
            for content in sorted(spare_contents, key=_estimate_quality, reverse=True):
                for file in content.files:
                    keeper_file = keeper.find_keeper(file)
                    assert keeper_file
                    spares_by_file[keeper_file].append((content, file))
            for file, spares in spares_by_file.items():
                if spares:
                    yield KeeperAssignment(keeper, file, spares)

    def create_groups(self) -> Iterator[Group]:
        for keeper, keeper_file, spares in self.assign_files():
            spare_members = []
            are_equivalent = True
            for content, file in spares:
                result = self.get_redundancy_result(keeper, content)
                assert result
                are_equivalent = are_equivalent and result.is_spare(_KEEPER_SIDE)
                is_identical = file.indexed_file.sha256 == keeper_file.indexed_file.sha256
                role: Role = "identical" if is_identical else "re-encode"
                # The first difference names the encoding, which the role already states.
                spare_members.append(file.to_member(role, result.describe_second()[1:]))
            yield Group(
                members=(keeper_file.to_member("keep"), *spare_members),
                keep=keeper_file.path,
                reason=explain_keeper(keeper_file, [file for _, file in spares], are_equivalent),
                freed=sum(member.bytes for member in spare_members),
            )

    def _assign_content(
        self, content: ContentStatus, may_replace_keepers: bool
    ) -> list[ContentStatus]:
        """Make `content` spare for an existing keeper, or else a keeper itself.

        Return the keepers that it replaces and their spares, which all need to be assigned again.
        """
        replaced_keepers = []
        failure_count = 0
        is_assigned = False
        for keeper in self._rank_keepers(content):
            result = self.get_redundancy_result(keeper, content)
            is_content_spare = is_keeper_spare = False
            if result:
                is_content_spare = result.is_spare(_CONTENT_SIDE) and keeper.can_replace(content)
            if result and may_replace_keepers:
                is_keeper_spare = result.is_spare(_KEEPER_SIDE) and content.can_replace(keeper)
            if is_keeper_spare and is_content_spare:
                is_keeper_spare = _rank_equivalent(content) < _rank_equivalent(keeper)
            if is_keeper_spare:
                replaced_keepers.append(keeper)
            elif is_content_spare:
                self.spares_by_keeper[keeper].append(content)
                is_assigned = True
                break
            else:
                failure_count += 1
                if failure_count == _MAX_FAILED_CHECKS:
                    break
        if not is_assigned:
            self.spares_by_keeper[content] = []
        unassigned_contents = []
        for keeper in replaced_keepers:
            unassigned_contents += [keeper, *self.spares_by_keeper.pop(keeper)]
        return unassigned_contents

    def _rank_keepers(self, content: ContentStatus) -> list[ContentStatus]:
        """Return the keepers whose group `content` may join, most similar first."""
        keepers = [
            keeper
            for keeper, spares in self.spares_by_keeper.items()
            if keeper.can_be_keeper
            and self._are_comparable(keeper, content)
            and not any(
                self.policy.are_distinct(content.content_ref.sha256, member.content_ref.sha256)
                for member in (keeper, *spares)
            )
        ]

        def measure_distance(keeper: ContentStatus) -> float:
            return float(np.linalg.norm(self._mean_frames[keeper] - self._mean_frames[content]))

        return sorted(keepers, key=measure_distance)

    def _are_comparable(self, first: ContentStatus, second: ContentStatus) -> bool:
        """Return whether the redundancy check could find that one content is spare."""
        first_ref, second_ref = first.content_ref, second.content_ref
        if first.damage or second.damage:
            return False
        if frozenset((first_ref, second_ref)) in self.displaced_pairs:
            return False
        return _have_similar_shape(first_ref, second_ref) and first_ref.has_same_length(second_ref)


def _have_similar_shape(first: ContentRef, second: ContentRef) -> bool:
    numerator = first.metadata.width * second.metadata.height
    denominator = first.metadata.height * second.metadata.width
    return abs(math.log(numerator / denominator)) < _MAX_LOG_ASPECT_RATIO_DIFFERENCE


def _estimate_quality(content: ContentStatus) -> tuple[int, int]:
    """Return a key for the order of checks. Fewer are needed if the original comes first."""
    return content.content_ref.pixel_count, content.content_ref.files[0].size


def _rank_equivalent(content: ContentStatus) -> tuple[bool, int, str]:
    """Return a key that is lowest for the keeper, among contents that can replace each other.

    It ignores modification times, which copying and syncing reset.
    """
    path = str(content.primary_file.path)
    return content.primary_file.is_external, len(path), path


def _compute_mean_frame(content_ref: ContentRef) -> Floats:
    """Return the (height, width, 3) mean of evenly spaced, downsampled thumbnails."""
    stride = math.ceil(len(content_ref.frame_ids) / _MAX_AVERAGED_FRAMES)
    frames = [
        resize_pixels(content_ref.store.load_picture(frame_id).pixels, _MEAN_FRAME_SIZE)
        for frame_id in content_ref.frame_ids[::stride]
    ]
    return np.asarray(np.mean(frames, axis=0), np.float32)
