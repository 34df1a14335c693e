"""Find the frame of a video that a picture shows, and the span for which it is displayed.

In every `pair` in this module, the query is the picture and the target is a frame of `video`.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.records import Span
from resight.verification.canvas import (
    Canvas,
    Registration,
    blur_gaussian,
    compute_local_mean,
    normalise_contrast,
)
from resight.verification.clip import Clip
from resight.verification.refinement import correct_translation, refine_registration
from resight.verification.registration import COARSE_AREA_PIXELS, compute_correlation

CERTAIN_MATCH_SCORE = 0.985  # at this `score_registration`, the search for a better frame ends

_SAMPLE_RADIUS_SECONDS = 20.0  # of a search among the samples
_FRAME_RADIUS_SECONDS = 1.2  # of a search among the frames of the original
_MIN_SAMPLE_CORRELATION = 0.5
_STRIDE_SECONDS = 0.13  # between the frames of a coarse pass
_MAX_SEARCH_ROUNDS = 3
_MAX_STEPS_WITHOUT_GAIN = 4
_TRACKING_AREA_PIXELS = 144 * 108
_SCORING_AREA_PIXELS = 96 * 72
_PATCH_SIZE_PIXELS = 7
_NOISE_ENERGY = 0.01  # squared difference of contrast-normalised patches that count as equal
_DISTANT_FRAME_PENALTY = 0.004  # of correlation, to prefer a nearby frame if footage repeats
_CHANGE_DETECTION_AREA_PIXELS = 48 * 32
_CHANGE_DETECTION_BLUR_PIXELS = 0.6
# A frame has changed if this quantile of its pixel differences exceeds the noise of a thumbnail.
_CHANGE_QUANTILE = 0.95
_MAX_NOISE_GREY_LEVELS = 5

type _Direction = Literal[-1, 1]  # backwards or forwards in time


def score_registration(pair: Registration, area: int = _SCORING_AREA_PIXELS) -> float:
    """Return the correlation of `pair`, minus the fraction of the inner picture that is cut off."""
    if pair.outline is None:
        return -np.inf
    canvas = Canvas(pair, area)
    return canvas.correlate_pair(pair) - _get_cut_off_fraction(canvas)


def score_frame_match(pair: Registration) -> float:
    """Return a score like `score_registration` that ranks the frames that an image may show.

    It uses the geometric mean of the patches' squared differences. Patches that agree exactly
    dominate it, so a caption cannot make a neighbouring frame fit better than the right one.
    """
    if pair.outline is None:
        return -np.inf
    canvas = Canvas(pair, _SCORING_AREA_PIXELS)
    if not canvas.mask.any():
        return -np.inf
    query, target = (normalise_contrast(image, 13) for image in canvas.warp_pair(pair))
    differences = compute_local_mean(np.square(query - target), _PATCH_SIZE_PIXELS)[canvas.mask]
    typical_difference = np.exp(np.log(differences + _NOISE_ENERGY).mean())
    energy = (query * query + target * target)[canvas.mask].mean() + _NOISE_ENERGY
    return float(1 - typical_difference / energy) - _get_cut_off_fraction(canvas)


def _get_cut_off_fraction(canvas: Canvas) -> float:
    return 1 - min(1, max(canvas.query_coverage, canvas.target_coverage))


def find_best_frame(pair: Registration, frames: list[Picture]) -> Registration:
    """Replace the target of `pair` with the best of `frames`, keeping the transform."""
    canvas = Canvas(pair, COARSE_AREA_PIXELS)
    query_vector = canvas.encode_query(pair.query)
    distances = np.array([1 - canvas.encode_target(frame) @ query_vector for frame in frames])
    is_distant = np.array(
        [abs(frame.time - pair.target.time) > _FRAME_RADIUS_SECONDS for frame in frames]
    )
    penalties = np.where(is_distant, _DISTANT_FRAME_PENALTY, 0.0)
    best_frame = frames[int((distances + penalties).argmin())]
    best_pair = pair._replace(target=best_frame.crop_to(pair.target.region))
    return pair if best_pair.outline is None else best_pair


def find_nearest_sample(pair: Registration, video: Clip) -> Registration:
    """Replace the target of `pair` with the most similar sample near it, keeping the transform."""
    return find_best_frame(pair, video.get_samples(_get_search_span(pair, _SAMPLE_RADIUS_SECONDS)))


def find_nearest_frame(pair: Registration, video: Clip) -> Registration:
    """Find the most similar sample, then the most similar frame near it, keeping the transform."""
    sample_pair = find_nearest_sample(pair, video)
    if not video.has_original_video:
        return sample_pair
    frames = _read_nearby_frames(sample_pair, video)
    if compute_correlation(sample_pair) < _MIN_SAMPLE_CORRELATION:
        # In fast footage no sample is similar, and the proposed time is the better estimate.
        frames += _read_nearby_frames(pair, video)
        sample_pair = pair
    return find_best_frame(sample_pair, frames)


def find_exact_frame(pair: Registration, video: Clip) -> Registration:
    """Optimise the target frame and the transform of `pair` together, by hill climbing.

    When the camera moves, a neighbouring frame registers too, under a shifted transform. So the
    transform is tracked from frame to frame for as long as the score improves.
    """
    best_pair = refine_registration([pair], area=_TRACKING_AREA_PIXELS)
    best_score = score_frame_match(best_pair)
    round_count = _MAX_SEARCH_ROUNDS if score_registration(best_pair) < CERTAIN_MATCH_SCORE else 0
    for _ in range(round_count):
        start_pair = best_pair
        frames = _read_nearby_frames(start_pair, video)
        stride = max(1, round(_STRIDE_SECONDS * len(frames) / (2 * _FRAME_RADIUS_SECONDS)))
        for route in _build_routes(start_pair, frames, stride):
            best_score, best_pair = _search_route(start_pair, route, best_score, best_pair)

        # Try the frames that the coarse pass skipped on each side of its best frame.
        coarse_pair = best_pair
        for route in _build_routes(coarse_pair, frames, stride=1):
            skipped_frames = route[: stride - 1]
            best_score, best_pair = _search_route(
                coarse_pair, skipped_frames, best_score, best_pair
            )
        if abs(best_pair.target.time - start_pair.target.time) < _FRAME_RADIUS_SECONDS / 2:
            break
    return refine_registration([best_pair])


def _build_routes(
    pair: Registration, frames: list[Picture], stride: int
) -> tuple[list[Picture], list[Picture]]:
    """Return every `stride`-th of `frames`, forwards and backwards from the target of `pair`."""
    index = int(np.abs([frame.time - pair.target.time for frame in frames]).argmin())
    return frames[index::stride][1:], frames[index::-stride][1:]


def _search_route(
    start_pair: Registration, route: list[Picture], best_score: float, best_pair: Registration
) -> tuple[float, Registration]:
    """Track `start_pair` along `route`, and return the updated `best_score` and `best_pair`."""
    steps_without_gain = 0
    for pair in _track_along_route(start_pair, route):
        score = score_frame_match(pair)
        if score > best_score:
            best_score = score
            best_pair = pair
            steps_without_gain = 0
        else:
            steps_without_gain += 1
            if steps_without_gain == _MAX_STEPS_WITHOUT_GAIN:
                break
    return best_score, best_pair


def _track_along_route(pair: Registration, route: list[Picture]) -> Iterator[Registration]:
    """Register the query with each frame of `route`, starting from the previous transform."""
    region = pair.target.region
    for frame in route:
        shifted_pair = correct_translation(pair._replace(target=frame.crop_to(region)))
        pair = refine_registration([shifted_pair], rounds=1, area=_TRACKING_AREA_PIXELS)
        yield pair


def find_display_span(pair: Registration, video: Clip) -> Span:
    """Return the span around the target of `pair` in which `video` does not change."""
    canvas = Canvas(pair, _CHANGE_DETECTION_AREA_PIXELS)
    # Compare with the video's frame, because an overlay on the query would hide a change.
    reference = _warp_smoothly(canvas, video.read_frame(pair.target.time))

    def has_changed(frame: Picture) -> bool:
        differences = np.abs(_warp_smoothly(canvas, frame) - reference)
        return bool(np.quantile(differences, _CHANGE_QUANTILE) > _MAX_NOISE_GREY_LEVELS)

    start, _ = _find_next_change(video, pair.target.time, -1, has_changed)
    _, end = _find_next_change(video, pair.target.time, 1, has_changed)
    return Span(start, video.end if end is None else end)


def _warp_smoothly(canvas: Canvas, frame: Picture) -> Floats:
    """Warp a target frame without its border, blurred so that its resolution has no effect."""
    return blur_gaussian(canvas.warp_target(frame), _CHANGE_DETECTION_BLUR_PIXELS)[2:-2, 2:-2]


def _find_next_change(
    video: Clip, start_time: float, direction: _Direction, has_changed: Callable[[Picture], bool]
) -> tuple[float, float | None]:
    """Return the times of the last unchanged frame in `direction`, and of the frame beyond it.

    The second time is None at the end of `video`. Unchanged samples are used to skip ahead, so
    that frames are decoded only near a change.
    """
    last_time = start_time
    while True:
        for index in _list_samples_beyond(video, last_time, direction):
            sample = video.load_sample(index)
            if has_changed(sample):
                break
            last_time = sample.time

        search_span = Span(last_time, last_time).expand_by(2 * _FRAME_RADIUS_SECONDS)
        nearby_frames = video.read_frames(search_span)
        frames = [frame for frame in nearby_frames if direction * (frame.time - last_time) > 0]
        if direction < 0:
            frames.reverse()
        if not frames:
            indices = _list_samples_beyond(video, last_time, direction)
            return last_time, float(video.times[indices[0]]) if indices else None
        for frame in frames:
            if has_changed(frame):
                return last_time, frame.time
            last_time = frame.time


def _list_samples_beyond(video: Clip, time: float, direction: _Direction) -> list[int]:
    """Return the indices of the samples beyond `time` in `direction`, nearest first."""
    indices: list[int] = np.flatnonzero(direction * (video.times - time) > 0).tolist()
    if direction < 0:
        indices.reverse()
    return indices


def _read_nearby_frames(pair: Registration, video: Clip) -> list[Picture]:
    return video.read_frames(_get_search_span(pair, _FRAME_RADIUS_SECONDS))


def _get_search_span(pair: Registration, radius_seconds: float) -> Span:
    return Span(pair.target.time - radius_seconds, pair.target.time + radius_seconds)
