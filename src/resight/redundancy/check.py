"""Decide whether one of two files is redundant, from their full-size pixels, audio and metadata.

A *side* is one of the two files: 0 is the first and 1 the second. The *later generation* is the
file that was encoded from the other, or that has lost more of their common source.
"""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from resight.errors import MediaError
from resight.media.opening import describe_failure
from resight.redundancy.audio_check import apply_audio_comparison
from resight.redundancy.frame_comparison import (
    FilePair,
    SideStatistics,
    compare_frames,
    compute_block_features,
    compute_tile_features,
    join_generation_features,
)
from resight.redundancy.metadata import TRANSPARENCY
from resight.redundancy.model import load_model
from resight.redundancy.result import RedundancyResult
from resight.redundancy.source_file import SourceFile, read_source_file

# The difference that users see for each exceeded limit. An edit also raises the measures that
# follow its own, so the first match names it.
_DIFFERENCE_BY_MEASURE = {
    "stretch": "another shape",
    "shift": "cropped",
    "luma outlier": "altered",
    "tint": "recoloured",
    "chroma outlier": "altered",
    "sharpening": "sharpened or softened",
}
_MIN_COLOUR_LEVELS = 4.0  # distance from grey of an image that has colour
_MAX_GREY_LEVELS = 1.5  # distance from grey of an image that has none
# A side with this many times the frames, and this many times the mean error, has frames that are
# not repeats.
_EXTRA_FRAME_RATIO = 1.1

_read_cached_original = lru_cache(64)(read_source_file)


def check_files(first: Path, second: Path) -> RedundancyResult | str:
    """Return the result for two paths, or the reason why they could not be compared.

    Metadata is cached by path, so a file must not change while this process runs.
    """
    try:
        return check_redundancy(_read_cached_original(first), _read_cached_original(second))
    except MediaError:
        raise
    except Exception as error:  # one unusual file must not stop the run
        return describe_failure(error)


def check_redundancy(first: SourceFile, second: SourceFile) -> RedundancyResult:
    """Compare two images or two videos. Raise `MediaError` if one is damaged."""
    if first.path > second.path:  # the argument order must not affect a borderline result
        return check_redundancy(second, first).swap_sides()
    extras = [
        first.metadata.find_exclusive_names(second.metadata),
        second.metadata.find_exclusive_names(first.metadata),
    ]
    limits = load_model(first.kind).limits
    for files in _list_decoding_variants(first, second):
        sides = compare_frames(files, limits)
        if not all(side.find_exceeded_limits(limits) for side in sides):
            break
    else:
        return RedundancyResult([_name_difference(sides[0].find_exceeded_limits(limits))], extras)

    for index in (0, 1):
        extras[index] += _find_visual_extras(sides[index], sides[1 - index], first)
    has_equal_pixels = any(side.is_exact for side in sides)
    if has_equal_pixels:
        is_later: tuple[bool, bool] | None = _rank_equal_pixel_files(first, second)
    else:
        is_later = _predict_later_generation(files, sides)
    if is_later is None:
        return RedundancyResult([_DIFFERENCE_BY_MEASURE["sharpening"]], extras)

    for index in (0, 1):
        if is_later[index] and not extras[index] and _is_larger(sides[index], sides[1 - index]):
            # An enlargement can hold an addition that is too fine to show at the smaller size.
            full_size_side = compare_frames(files, limits, select_size=max)[index]
            if exceeded_limits := full_size_side.find_exceeded_limits(limits):
                return RedundancyResult([_name_difference(exceeded_limits)], extras)
    return apply_audio_comparison(
        RedundancyResult([], extras, is_later, has_equal_pixels), first, second
    )


def _list_decoding_variants(first: SourceFile, second: SourceFile) -> list[FilePair]:
    """List the decodings to try where a converter may have dropped a colour matrix or alpha."""
    if first.colorspace and second.colorspace and first.colorspace != second.colorspace:
        return [(first, replace(second, colorspace=first.colorspace)), (first, second)]
    if (TRANSPARENCY in first.metadata.values) != (TRANSPARENCY in second.metadata.values):
        return [
            (replace(first, background_colour=colour), replace(second, background_colour=colour))
            for colour in ("black", "white")
        ]
    return [(first, second)]


def _name_difference(exceeded_limits: list[str]) -> str:
    for measure, difference in _DIFFERENCE_BY_MEASURE.items():
        if measure in exceeded_limits:
            return difference
    return "altered"


def _find_visual_extras(side: SideStatistics, other: SideStatistics, file: SourceFile) -> list[str]:
    """Return the names of the visual content that `side` has and `other` lacks."""
    has_higher_frame_count = side.frame_count > _EXTRA_FRAME_RATIO * other.frame_count
    has_higher_mean_error = (
        side.error_sum * other.frame_count > _EXTRA_FRAME_RATIO * other.error_sum * side.frame_count
    )
    # If all of the other's frames have exact matches, a frame without one is not a re-encode.
    has_unmatched_frame = other.is_exact and not side.is_exact
    extras = []
    if (
        side.is_longer
        or (has_higher_frame_count and has_higher_mean_error)
        or has_unmatched_frame
        or side.find_exceeded_limits(load_model(file.kind).limits)
    ):
        extras.append("more frames" if file.kind == "video" else "more pages")
    if side.colourfulness > _MIN_COLOUR_LEVELS and other.colourfulness < _MAX_GREY_LEVELS:
        extras.append("colour")
    return extras


def _rank_equal_pixel_files(first: SourceFile, second: SourceFile) -> tuple[bool, bool]:
    """Return for each side whether it may be the later generation, given identical pixels.

    A lossless file can only have the exact pixels of a lossy file if it was decoded from it.
    """
    first_rank = first.is_lossless, first.is_remuxed
    second_rank = second.is_lossless, second.is_remuxed
    return first_rank >= second_rank, second_rank >= first_rank


def _predict_later_generation(
    files: FilePair, sides: tuple[SideStatistics, SideStatistics]
) -> tuple[bool, bool] | None:
    """Return for each side whether it is the later generation, or None if one is a filtered export.

    Only the pixels and their coding are evidence: a copy or a restore changes modification times.
    """
    if not sides[0].block_samples:
        return False, False
    kind = files[0].kind
    model = load_model(kind)
    tile_features = compute_tile_features(files, sides)
    filtered_probabilities = [model.filtering.predict_probability(row) for row in tile_features]
    if max(filtered_probabilities) >= model.thresholds.filtered:
        return None
    features = join_generation_features(kind, compute_block_features(files, sides), tile_features)
    is_later = [
        model.generation.predict_probability(row) >= model.thresholds.later for row in features
    ]
    # Beside a sharpened export an original looks like a softer copy: be stricter with a keeper.
    can_keep = [
        not is_later[index] and filtered_probabilities[index] < model.thresholds.filtered_keeper
        for index in (0, 1)
    ]
    return is_later[0] and can_keep[1], is_later[1] and can_keep[0]


def _is_larger(side: SideStatistics, other: SideStatistics) -> bool:
    """Return whether the mean frame of `side` has more pixels than that of `other`."""
    return side.pixel_count * other.frame_count > other.pixel_count * side.frame_count
