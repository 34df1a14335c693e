"""Load corresponding frames of a query and its match in colour, and outline the edits on them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from resight.errors import MediaError
from resight.media.frame_access import read_frame
from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Pixels
from resight.numerics.geometry import get_corners, project_points
from resight.records import IMAGE_SPAN, Box, Change, Match, Overlay
from resight.verification.canvas import build_pixel_to_frame_matrix, compute_retained_region

DISPLAY_SIZE = 720, 540  # (width, height) in pixels, within which a picture is fitted
SHARED_COLOUR = 255, 214, 10  # RGB
ALTERED_COLOUR = 255, 40, 40

_DECODE_AREA_PIXELS = 1920 * 1080  # for a smaller area, the decoder would trade quality for speed
_MAX_FRAME_PAIR_COUNT = 4
_OVERLAY_TOLERANCE_SECONDS = 0.1  # an overlay is drawn only on a frame this close to its time


class FramePair(NamedTuple):
    query: Picture
    match: Picture
    is_original: bool  # if not, `match` is the library's thumbnail


def load_frame_pairs(
    query: Path,
    match: Match,
    original_path: Path | None,
    load_thumbnail: Callable[[float], Picture],
    query_time: float = 0.0,
) -> list[FramePair]:
    """Load the frame pairs that illustrate `match` for the file `query`, best first.

    The match's frames come from the file `original`. If that is None or unreadable, they come from
    `thumbnail`, which takes a time. `query_time` is used if `match` specifies no time in the query.
    """

    def load_frame_pair(time_in_query: float, time_in_match: float) -> FramePair:
        query_picture = read_picture(query, time_in_query)
        if original_path:
            with suppress(MediaError):
                match_picture = read_picture(original_path, time_in_match)
                return FramePair(query_picture, match_picture, is_original=True)
        return FramePair(query_picture, load_thumbnail(time_in_match), is_original=False)

    time_pairs = _select_time_pairs(match, query_time)[:_MAX_FRAME_PAIR_COUNT]
    return [load_frame_pair(*time_pair) for time_pair in time_pairs]


def read_picture(path: Path, time: float) -> Picture:
    """Decode the whole frame of `path` at `time` seconds, in colour."""
    frame = read_frame(path, max(0.0, time - 1e-3), _DECODE_AREA_PIXELS)
    return Picture(frame.time, frame.pixels, Box(0, 0, *frame.size))


def _select_time_pairs(match: Match, default_query_time: float) -> list[tuple[float, float]]:
    """Return (query time, match time) pairs to display.

    The best pair comes first. A verified copy adds one for each segment and each alteration that
    contains no earlier pair.
    """
    segments = match.segments or match.audio_segments
    segment_spans = [segment.query for segment in segments if segment.query != IMAGE_SPAN]
    if not match.overlay:
        if segment_spans:
            return [(segment_spans[0].middle, match.moment)]
        if match.query_page:
            return [(match.query_page - 1, match.moment)]  # an image's time is its page index
        return [(default_query_time, match.moment)]

    time_pairs = [(match.overlay.query, match.moment)]
    for segment in match.segments:
        is_shown = any(segment.query.contains_time(query_time) for query_time, _ in time_pairs)
        if segment.overlay and segment.query != IMAGE_SPAN and not is_shown:
            time_pairs.append((segment.overlay.query, segment.overlay.match))
    for span in (alteration.span for alteration in match.alterations):
        if any(span.contains_time(query_time) for query_time, _ in time_pairs):
            continue
        time = span.middle
        for segment in match.segments:
            if segment.query.contains_time(time):
                match_time = segment.to_match_time(time) if match.kind == "video" else match.moment
                time_pairs.append((time, match_time))
                break
    return time_pairs


def annotate_frame_pair(
    frame_pair: FramePair, match: Match, box: Box | None = None
) -> tuple[Pixels, Pixels]:
    """Return the query's and the match's frame at display size, with outlines.

    The outlines mark the shared area and the alterations. `box` is the query of an object search.
    """
    time = frame_pair.query.time
    query_outlines = [get_corners(box)] if box else []
    match_outlines = [get_corners(match.box)] if match.box else []
    if match.region:
        query_outlines.append(get_corners(match.region.in_query))
        match_outlines.append(get_corners(match.region.in_match))
    overlay, changes = _find_overlay(match, time)
    if overlay and "extended" in changes:
        query_outlines.append(np.array(overlay.in_query))
    if overlay and "cropped" in changes:
        match_outlines.append(np.array(overlay.in_match))
    altered_outlines = [
        get_corners(alteration.box)
        for alteration in match.alterations
        if alteration.span.contains_time(time)
    ]
    return (
        draw_outlines(frame_pair.query, query_outlines, altered_outlines),
        draw_outlines(frame_pair.match, match_outlines, []),
    )


def _find_overlay(match: Match, time: float) -> tuple[Overlay | None, tuple[Change, ...]]:
    """Return the overlay and the changes that apply to the query's frame at `time` seconds."""
    for segment in match.segments:
        if segment.overlay and abs(time - segment.overlay.query) < _OVERLAY_TOLERANCE_SECONDS:
            return segment.overlay, segment.changes
    if match.overlay and abs(time - match.overlay.query) < _OVERLAY_TOLERANCE_SECONDS:
        segment_changes = (
            segment.changes for segment in match.segments if segment.query.contains_time(time)
        )
        return match.overlay, next(segment_changes, match.changes)
    return None, ()


def compute_display_size(box: Box) -> tuple[int, int]:
    """Return the largest (width, height) within `DISPLAY_SIZE` with the aspect ratio of `box`."""
    scale = min(DISPLAY_SIZE[0] / box.width, DISPLAY_SIZE[1] / box.height)
    return max(1, round(box.width * scale)), max(1, round(box.height * scale))


def draw_outlines(
    picture: Picture, shared_outlines: list[Floats], altered_outlines: list[Floats]
) -> Pixels:
    """Return `picture` at display size, with `shared_outlines` and `altered_outlines` drawn.

    Each polygon is (vertices, 2), in frame coordinates.
    """
    size = compute_display_size(picture.region)
    pixels = resize_pixels(picture.pixels, size).copy()
    retained_region = compute_retained_region(picture.region, get_size(picture.pixels), size)
    frame_to_pixel = np.linalg.inv(build_pixel_to_frame_matrix(size, retained_region))
    for outlines, colour in ((shared_outlines, SHARED_COLOUR), (altered_outlines, ALTERED_COLOUR)):
        polygons = []
        for outline in outlines:
            # Clip so that a line along the border stays visible.
            points = project_points(frame_to_pixel, outline).clip(1, np.subtract(size, 2))
            polygons.append(np.rint(points).astype(np.int32))
        # A wider black line underneath gives contrast on any background.
        cv2.polylines(pixels, polygons, True, (0, 0, 0), thickness=5, lineType=cv2.LINE_AA)
        cv2.polylines(pixels, polygons, True, colour, thickness=3, lineType=cv2.LINE_AA)
    return pixels
