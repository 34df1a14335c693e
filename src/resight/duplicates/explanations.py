"""Word the `reason` of a group and the `differences` of a version for people to read."""

from resight.duplicates.file_status import ContentStatus, FileStatus
from resight.duplicates.links import CopyLink
from resight.records import Change
from resight.redundancy.result import RedundancyResult, describe_exclusive_items

_MAX_CROPPED_AREA_FRACTION = 0.995
_MIN_BRIGHTNESS_DIFFERENCE = 8  # in 8-bit levels


def explain_keeper(keeper: FileStatus, spares: list[FileStatus], are_equivalent: bool) -> str:
    """Return why `keeper` is kept instead of `spares`.

    `are_equivalent` means that the bytes of any spare file could also have replaced the keeper's.
    """
    if keeper.retention_reason:
        return keeper.retention_reason
    if not are_equivalent:
        return "the others were made from it, or are worse, and have nothing that it lacks"
    are_identical = all(spare.indexed_file.sha256 == keeper.indexed_file.sha256 for spare in spares)
    relation = "the files are identical" if are_identical else "the pictures are the same"
    return f"{relation}; {_explain_tie_break(keeper, spares)}"


def _explain_tie_break(keeper: FileStatus, spares: list[FileStatus]) -> str:
    alternatives = [spare for spare in spares if spare.can_be_keeper]
    if not alternatives:
        return "the others are not in ordinary directories"
    for alternative in alternatives:
        if extra_items := _describe_exclusive_metadata(keeper, alternative):
            return f"this one has {extra_items[0]}"
    if not keeper.is_external and any(alternative.is_external for alternative in alternatives):
        return "this one is in the library"
    return "this one has the shortest path"


def describe_changes(
    content: ContentStatus, reference: ContentStatus, changes: tuple[Change, ...]
) -> list[str]:
    """Describe how `content` differs from `reference`, if there is no redundancy check to cite.

    `changes` are the edits that verification found.
    """
    if not content.content_ref.has_same_length(reference.content_ref):
        return [*changes, "another length"]
    if changes or content.damage or reference.damage:
        return list(changes)
    return ["another shape"]


def describe_checked_version(link: CopyLink, result: RedundancyResult) -> list[str]:
    """Describe how `link.first` differs from `link.second`, which is the first side of `result`.

    The redundancy check calls any apparent shift "cropped", which a change of brightness or content
    also causes, and it does not say which file is cropped. The registration in `link` decides that.
    """
    if result.differences == ["cropped"]:
        result = result._replace(differences=_explain_shift(link))
    if result.differences:
        differences = dict.fromkeys([*link.result.changes, *result.differences])
        result = result._replace(differences=list(differences))
    return result.describe_second()


def _explain_shift(link: CopyLink) -> list[str]:
    differences = []
    if link.result.shared_boxes:
        first_box, second_box = link.result.shared_boxes
        if second_box.area < _MAX_CROPPED_AREA_FRACTION:
            differences.append("cropped")
        if first_box.area < _MAX_CROPPED_AREA_FRACTION:
            differences.append("extended")
    first_level, second_level = (
        content.load_first_picture().pixels.mean() for content in (link.first, link.second)
    )
    if abs(first_level - second_level) > _MIN_BRIGHTNESS_DIFFERENCE:
        differences.append("darker" if first_level < second_level else "brighter")
    return differences or list(link.result.changes) or ["different pixels"]


def describe_version(
    file: FileStatus,
    content: ContentStatus,
    reference_file: FileStatus,
    content_differences: list[str],
) -> list[str]:
    """List how `file`, which belongs to `content`, differs from `reference_file` and why it stays.

    `content_differences` describes the differences between their bytes.
    """
    differences = list(content_differences)
    if file is not content.primary_file and not differences:
        differences.append("identical")
    extra_items = _describe_exclusive_metadata(file, reference_file)
    missing_items = _describe_exclusive_metadata(reference_file, file)
    differences += describe_exclusive_items(extra_items, missing_items)
    if content.damage:
        differences.append(f"damaged: {content.damage}")
    if file.retention_reason:
        differences.append(file.retention_reason)
    elif not file.can_be_keeper:
        differences.append("it is not in an ordinary directory")
    return differences


def _describe_exclusive_metadata(file: FileStatus, other_file: FileStatus) -> list[str]:
    return file.external_metadata.describe_exclusive_items(other_file.external_metadata)
