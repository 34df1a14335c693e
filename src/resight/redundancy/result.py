"""The result of the redundancy check on two files. Side 0 is the first, and side 1 the second."""

from typing import NamedTuple

RAW_DATA = "RAW data"  # the name of the content that only a camera RAW file has

_GENERATION_DESCRIPTIONS = {
    (False, False): "another encoding",
    (False, True): "a later encoding",
    (True, False): "an earlier encoding",
    (True, True): "the same pixels",
}


class RedundancyResult(NamedTuple):
    """The differences between two files, and which of them is the later generation."""

    differences: list[str]  # edits; with any, neither file is a re-encode of the other
    extras: list[list[str]]  # for each side, the content that the other side lacks
    # For each side, whether it is a later generation or equivalent. Both are False if undecided.
    is_later: tuple[bool, bool] = (False, False)
    has_equal_pixels: bool = False  # whether the decoded pixels are identical

    def is_spare(self, side: int) -> bool:
        """Return whether nothing is lost if `side` is removed and the other side is kept."""
        return self.is_later[side] and not self.differences and not self.extras[side]

    def swap_sides(self) -> RedundancyResult:
        """Return the result for the two files in the opposite order."""
        return self._replace(extras=self.extras[::-1], is_later=self.is_later[::-1])

    def describe_second(self) -> list[str]:
        """Describe how the second file differs from the first."""
        first_extras, second_extras = self.extras
        generation = _GENERATION_DESCRIPTIONS[self.is_later]
        if self.has_equal_pixels and RAW_DATA in first_extras + second_extras:
            generation = "the same preview"  # the check does not decode the sensor data
        return [
            *(self.differences or [generation]),
            *describe_exclusive_items(second_extras, first_extras),
        ]


def describe_exclusive_items(names: list[str], other_names: list[str]) -> list[str]:
    """Describe a file against another, given the `names` of the content that only each one has.

    A name in both lists means that both files have that item, with different values.
    """
    return [
        *(f"differs in {name}" if name in other_names else f"has {name}" for name in names),
        *(f"lacks {name}" for name in other_names if name not in names),
    ]
