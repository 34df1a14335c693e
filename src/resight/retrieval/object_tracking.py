"""Turn the detections of an object in one content into a match with boxes and segments.

Only key frames have detections. The object is tracked from each of them through the thumbnails
of the preceding and following seconds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2

from resight.media.scaling import get_size, resize_pixels
from resight.media.thumbnails import decode_thumbnail
from resight.numerics.arrays import Pixels
from resight.records import IMAGE_SPAN, Box, Hit, Segment, Span
from resight.retrieval.matching import MatchResult, create_match
from resight.retrieval.object_search import Detection
from resight.store.catalogue import IndexedFile
from resight.store.sharded_store import ShardedStore
from resight.verification.classifier import choose_verdict

_MIN_APPEARANCE_RATIO = 0.85  # of the best similarity, for another key frame to show the object
_MAX_TRACKED_SECONDS = 600  # per match; further key frames are reported without tracking

_TRACKING_WIDTH_PIXELS = 160
_MIN_PATCH_SIDE_PIXELS = 6
_MIN_PATCH_STANDARD_DEVIATION = 3  # in 8-bit levels; a flat patch cannot be tracked
_MIN_PREVIOUS_PATCH_CORRELATION = 0.7
_MIN_INITIAL_PATCH_CORRELATION = 0.4  # stops a slow drift away from the object
_ZOOM_FACTORS = 1.0, 0.88, 1.14
_UNCHANGED_SIZE_BONUS = 0.02  # added to the correlation at a zoom factor of 1


def summarise_detections(
    detections: list[Detection], files: list[IndexedFile], store: ShardedStore
) -> MatchResult:
    """Build the match of the content of `files` from its `detections`, which are best first."""
    best = detections[0]
    metadata = files[0].metadata
    match = replace(
        create_match(files[0], choose_verdict(False, best.is_verified), best.score, best.time),
        box=_to_pixel_box(best.get_box(), best.frame_id, store),
        verified=None if best.inlier_count is None else "thumbnails",
    )
    if metadata.kind == "image":
        return MatchResult(match, files, best.score)

    min_similarity = _MIN_APPEARANCE_RATIO * best.similarity
    appearances = [
        detection
        for detection in detections
        if detection.is_verified or detection.similarity >= min_similarity
    ]
    frames = store.get_frame_times(best.content_id)
    boxes = _track_detections(appearances, [frame_id for frame_id, _ in frames], store)
    hits = []
    spans: list[Span] = []
    for index in sorted(boxes):
        frame_id, time = frames[index]
        hits.append(Hit(time, _to_pixel_box(boxes[index], frame_id, store)))
        start = spans.pop().start if index - 1 in boxes else time
        end = frames[index + 1][1] if index + 1 < len(frames) else metadata.duration
        spans.append(Span(start, end))
    segments = tuple(Segment(IMAGE_SPAN, span, speed=None) for span in spans)
    return MatchResult(replace(match, segments=segments, hits=tuple(hits)), files, best.score)


def _track_detections(
    detections: list[Detection], frame_ids: list[int], store: ShardedStore
) -> dict[int, Box]:
    """Track each detection in both directions. Return the boxes by index into `frame_ids`."""
    index_by_frame = {frame_id: index for index, frame_id in enumerate(frame_ids)}
    boxes = {index_by_frame[detection.frame_id]: detection.get_box() for detection in detections}
    max_box_count = len(detections) + _MAX_TRACKED_SECONDS

    def load_frame(index: int) -> Pixels:
        return decode_thumbnail(store.get_thumbnail(frame_ids[index]).jpeg)

    def iter_untracked_frames(indices: range) -> Iterator[Pixels]:
        for index in indices:
            if index in boxes or len(boxes) >= max_box_count:
                return
            yield load_frame(index)

    for detection in detections:
        start = index_by_frame[detection.frame_id]
        start_frame = load_frame(start)
        for indices in (range(start + 1, len(frame_ids)), range(start - 1, -1, -1)):
            tracked_boxes = track_object(start_frame, boxes[start], iter_untracked_frames(indices))
            boxes.update(zip(indices, tracked_boxes, strict=False))
    return boxes


def _to_pixel_box(relative_box: Box, frame_id: int, store: ShardedStore) -> Box:
    """Convert a box in fractions of a thumbnail to whole pixels of the original frame."""
    return Box(*map(round, relative_box.inside(store.get_thumbnail(frame_id).region)))


def track_object(start_frame: Pixels, box: Box, next_frames: Iterable[Pixels]) -> Iterator[Box]:
    """Yield the box of the object in each of `next_frames`, until it is lost.

    `box` locates the object in `start_frame`. All boxes are in fractions of the frame.
    """
    frame_width = _TRACKING_WIDTH_PIXELS
    frame_height = max(1, round(frame_width * start_frame.shape[0] / start_frame.shape[1]))
    frame_size = frame_width, frame_height
    x, y, width, height = map(round, box.scale_by(frame_width, frame_height))
    initial_patch = resize_pixels(start_frame, frame_size)[y : y + height, x : x + width]
    if min(initial_patch.shape[:2]) < _MIN_PATCH_SIDE_PIXELS:
        return
    if initial_patch.std(axis=(0, 1)).max() < _MIN_PATCH_STANDARD_DEVIATION:
        return
    patch = initial_patch
    for next_frame in next_frames:
        frame = resize_pixels(next_frame, frame_size)
        score, x, y, width, height = max(
            _locate_patch(frame, patch, zoom) for zoom in _ZOOM_FACTORS
        )
        patch = frame[y : y + height, x : x + width]
        initial_correlation = cv2.matchTemplate(
            resize_pixels(patch, get_size(initial_patch)), initial_patch, cv2.TM_CCOEFF_NORMED
        )[0, 0]
        if (
            score < _MIN_PREVIOUS_PATCH_CORRELATION
            or initial_correlation < _MIN_INITIAL_PATCH_CORRELATION
        ):
            return
        yield Box(x, y, width, height).scale_by(1 / frame_width, 1 / frame_height)


def _locate_patch(frame: Pixels, patch: Pixels, zoom: float) -> tuple[float, int, int, int, int]:
    """Return the score, x, y, width and height of the best position of `patch` scaled by `zoom`."""
    frame_width, frame_height = get_size(frame)
    patch_width, patch_height = get_size(patch)
    width = min(round(zoom * patch_width), frame_width)
    height = min(round(zoom * patch_height), frame_height)
    scaled_patch = resize_pixels(patch, (width, height))
    correlations = cv2.matchTemplate(frame, scaled_patch, cv2.TM_CCOEFF_NORMED)
    _, score, _, (x, y) = cv2.minMaxLoc(correlations)
    if zoom == 1:
        score += _UNCHANGED_SIZE_BONUS
    return score, x, y, width, height
