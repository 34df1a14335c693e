"""A disjoint-set (union-find) structure that can list the members of each set."""

from collections.abc import Hashable

import numpy as np

from resight.numerics.arrays import Ints


class DisjointSet[Element: Hashable]:
    """A partition of elements into sets. An element that was never merged is a singleton."""

    def __init__(self) -> None:
        self._members_by_element: dict[Element, list[Element]] = {}

    def get_members(self, element: Element) -> list[Element]:
        """Return the members of the set that contains `element`. The first is its representative.

        All members share this list, so the caller must not modify it.
        """
        return self._members_by_element.get(element) or [element]

    def merge_sets(self, first: Element, second: Element) -> None:
        """Merge the sets that contain `first` and `second`.

        The larger set keeps its representative; in a tie, the set of `first` does.
        """
        larger = self.get_members(first)
        smaller = self.get_members(second)
        if larger[0] == smaller[0]:
            return
        if len(larger) < len(smaller):
            larger, smaller = smaller, larger
        larger.extend(smaller)
        self._members_by_element[larger[0]] = larger  # a singleton has no entry yet
        for element in smaller:
            self._members_by_element[element] = larger


def compute_labels(sets: DisjointSet[int], element_count: int) -> Ints:
    """Return the representative of each integer below `element_count`."""
    return np.array([sets.get_members(index)[0] for index in range(element_count)], np.int64)


def list_sets(sets: DisjointSet[int], element_count: int) -> list[list[int]]:
    """Return the integers below `element_count` by set. Sets and members are ascending."""
    members_by_label: dict[int, list[int]] = {}
    for index in range(element_count):
        members_by_label.setdefault(sets.get_members(index)[0], []).append(index)
    return list(members_by_label.values())
