"""Compute the classifier's features that compare how two clips change over time.

Another moment of the same scene can look alike in every frame, but it does not change in the same
way between frames. Captions, logos and backgrounds cancel in the difference of two frames.

A *transition* is two frame pairs that are a given gap apart. The *motion* of a clip is the
difference of its detail over a transition. Features are computed for each gap in `_GAP_SECONDS`,
whose name is their prefix, as in "long motion". Feature names are keys in the models.
"""

from functools import cache

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats, Mask
from resight.numerics.geometry import get_corners, project_points
from resight.records import Segment
from resight.verification.canvas import Canvas, Registration, compute_local_mean, extract_detail
from resight.verification.clip import Clip
from resight.verification.refinement import refine_registration
from resight.verification.spatial_features import PairFeatures

_CANVAS_AREA_PIXELS = 168 * 126
_TRANSITIONS_PER_GAP = 6
_GAP_SECONDS = {"next": 0.03, "brief": 0.13, "long": 0.7}
_STILL_WINDOW_SECONDS = 2  # of video that is read around the frame that an image shows
_NOISE_GREY_LEVELS = 2.0  # a patch that changes less shows only compression flicker
_PATCH_STRIDE_PIXELS = 3

# For each gap name, (start, end) indices into a list of frame pairs.
type _Transitions = dict[str, list[tuple[int, int]]]


def measure_video_motion(
    pairs: list[Registration], segment: Segment, clips: tuple[Clip, Clip]
) -> PairFeatures:
    """Return the temporal features of two videos. `pairs` are the frame pairs along `segment`."""
    query, target = clips
    canvas = Canvas(pairs[len(pairs) // 2], _CANVAS_AREA_PIXELS)
    query_corners = get_corners(pairs[0].query.region)
    first_corners = project_points(canvas.target_to_canvas @ pairs[0].matrix, query_corners)
    last_corners = project_points(canvas.target_to_canvas @ pairs[-1].matrix, query_corners)
    query_fraction = segment.query.length / max(query.span.length, 1e-3)
    target_fraction = segment.match.length / max(target.span.length, 1e-3)
    drift = float(np.abs(last_corners - first_corners).max())
    transitions = _select_transitions(pairs)
    if drift:
        # Hand shake is faster than the interpolated transform can follow.
        pairs = list(pairs)
        for index in {index for group in transitions.values() for ends in group for index in ends}:
            pairs[index] = refine_registration([pairs[index]], 1, _CANVAS_AREA_PIXELS)
    return measure_transitions(canvas, pairs, transitions) | {
        # The number of videos in the pair. It is absent for two images.
        "videos": 2.0,
        # 1 if every video was decoded from its original, and 0 if only samples were available.
        "originals": float(query.has_original_video and target.has_original_video),
        # The length of the segment, capped.
        "seconds": min(4.0, segment.query.length, segment.match.length),
        # The fraction of the shorter video that the segment covers.
        "share of the shorter": max(query_fraction, target_fraction),
        # The absolute log of the speed, plus 1 if the segment is reversed.
        "retimed": float(abs(np.log(segment.time_scale))) + segment.reversed,
        # How far the transform moves a corner during the segment, in canvas pixels.
        "drift": drift,
    }


def _select_transitions(pairs: list[Registration]) -> _Transitions:
    """Pair evenly spaced start indices with the later index whose time best fits each gap."""
    times = np.array([pair.target.time for pair in pairs])
    boundaries = np.linspace(0, len(pairs) - 1, _TRANSITIONS_PER_GAP + 1).astype(int)
    start_indices = np.unique(boundaries)[:-1].tolist()

    def find_end_index(start_index: int, gap: float) -> int:
        elapsed_seconds = np.abs(times[start_index + 1 :] - times[start_index])
        return start_index + 1 + int(np.abs(elapsed_seconds - gap).argmin())

    return {
        gap_name: [(index, find_end_index(index, gap)) for index in start_indices]
        for gap_name, gap in _GAP_SECONDS.items()
    }


def measure_still_motion(pair: Registration, video: Clip) -> PairFeatures:
    """Return the temporal features of an image, the query of `pair`, and a frame of `video`.

    If the image is that exact frame, both differ from the neighbouring frames in the same way. So
    each transition leads from `pair` to a neighbouring frame that is paired with itself.
    """
    time = pair.target.time
    window = video.span.get_window(time, _STILL_WINDOW_SECONDS)
    other_frames = [frame for frame in video.read_frames(window) if frame.time != time]
    pairs = [pair]
    transitions: _Transitions = {}
    if other_frames:
        for gap_name, gap in _GAP_SECONDS.items():
            transitions[gap_name] = []
            for neighbour_time in (time - gap, time + gap):
                neighbour = _find_frame_at(other_frames, neighbour_time).crop_to(pair.target.region)
                transitions[gap_name].append((0, len(pairs)))
                pairs.append(Registration(np.eye(3), neighbour, neighbour))
    features = measure_transitions(Canvas(pair, _CANVAS_AREA_PIXELS), pairs, transitions)
    # `measure_video_motion` explains these two.
    return features | {"videos": 1.0, "originals": float(video.has_original_video)}


def _find_frame_at(frames: list[Picture], time: float) -> Picture:
    return min(frames, key=lambda frame: abs(frame.time - time))


def measure_transitions(
    canvas: Canvas, pairs: list[Registration], transitions: _Transitions
) -> PairFeatures:
    """Return the features of each named group of `transitions`, which index into `pairs`."""

    @cache
    def get_details(index: int) -> Floats:
        return _extract_matched_details(canvas, pairs[index])

    patch_mask = canvas.mask[::_PATCH_STRIDE_PIXELS, ::_PATCH_STRIDE_PIXELS]
    features = PairFeatures()
    if not patch_mask.any():
        return features
    for gap_name, index_pairs in transitions.items():
        if not index_pairs:
            continue
        motion_moments = [
            _compute_patch_moments(get_details(end) - get_details(start), patch_mask)
            for start, end in index_pairs
        ]
        detail_moments = [
            _compute_patch_moments(get_details(start), patch_mask) for start, _ in index_pairs
        ]
        agreement = _measure_motion_agreement(np.hstack(motion_moments), np.hstack(detail_moments))
        features |= {f"{gap_name} {name}": value for name, value in agreement.items()}
    return features


def _extract_matched_details(canvas: Canvas, pair: Registration) -> Floats:
    """Return the (2, height, width) detail of query and target, both at the target's contrast."""
    query_detail, target_detail = (
        extract_detail(image, 0.8, 11) for image in canvas.warp_pair(pair)
    )
    query_contrast, target_contrast = (
        compute_local_mean(np.abs(detail), 11)[canvas.mask][::5] + 0.3
        for detail in (query_detail, target_detail)
    )
    # The median is the gain of most of the picture, regardless of overlays on the rest.
    gain = np.median(target_contrast / query_contrast)
    return np.stack([query_detail * gain, target_detail])


def _compute_patch_moments(images: Floats, patch_mask: Mask) -> Floats:
    """Return the (3, patches) means of query², target² and query * target of two `images`."""
    query, target = images
    moments = []
    for product in (query * query, target * target, query * target):
        means = compute_local_mean(product, 9)
        moments.append(means[::_PATCH_STRIDE_PIXELS, ::_PATCH_STRIDE_PIXELS][patch_mask])
    return np.stack(moments)


def _compute_patch_correlations(moments: Floats) -> Floats:
    query_energy, target_energy, cross_energy = moments
    correlations: Floats = cross_energy / np.sqrt(np.abs(query_energy * target_energy) + 1e-3)
    return correlations


def _compute_amplitude_above_noise(energy: Floats) -> Floats:
    amplitudes: Floats = np.sqrt(energy.clip(_NOISE_GREY_LEVELS**2)) - _NOISE_GREY_LEVELS
    return amplitudes


def _compute_weighted_fraction(is_selected: Mask, weights: Floats) -> float:
    return float(weights @ is_selected / weights.sum())


def _measure_motion_agreement(motion_moments: Floats, detail_moments: Floats) -> PairFeatures:
    """Return the features of one gap, from the (3, patches) moments of motion and of detail."""
    query_energy, target_energy, cross_energy = motion_moments
    _, target_detail_energy, _ = detail_moments
    motion_correlations = _compute_patch_correlations(motion_moments)
    detail_correlations = _compute_patch_correlations(detail_moments)

    # Patches are weighted by their motion in the target, by their motion in the query, or by their
    # texture if they are static. The epsilon keeps each sum of weights positive.
    target_weights = _compute_amplitude_above_noise(target_energy) + 1e-6
    query_weights = _compute_amplitude_above_noise(query_energy) + 1e-6
    is_static = 4 * target_energy < target_detail_energy
    static_weights = _compute_amplitude_above_noise(target_detail_energy) * is_static + 1e-6

    has_same_detail = detail_correlations > 0.93
    moving_agreement = _compute_weighted_fraction(has_same_detail, target_weights)
    static_agreement = _compute_weighted_fraction(has_same_detail, static_weights)
    energy_norm = np.sqrt(query_energy.sum() * target_energy.sum() + 1)
    features = {
        # The mean amplitude of motion in the target and in the query, in grey levels.
        "motion": float(target_weights.mean()),
        "motion of the query": float(query_weights.mean()),
        # The correlation of the two motions over all patches.
        "motion, correlation": float(cross_energy.sum() / energy_norm),
        # The regression slope of the query's motion on the target's; 1 if it is reproduced.
        "motion, followed": float(cross_energy.sum() / (target_energy.sum() + 1)),
        # The fraction of the query's motion that correlates with the target's.
        "motion of the query, agreeing": _compute_weighted_fraction(
            motion_correlations > 0.6, query_weights
        ),
        # How much more often the detail agrees in moving patches than in static ones.
        "moving detail beside the rest": moving_agreement - static_agreement,
    }
    # The fraction of the target's motion in patches whose motion correlates above the threshold.
    for threshold in (0.5, 0.8, 0.93):
        features[f"motion agreeing to {threshold}"] = _compute_weighted_fraction(
            motion_correlations > threshold, target_weights
        )
    # The same for patches whose detail correlates above the threshold.
    for threshold in (0.85, 0.96):
        features[f"moving detail agreeing to {threshold}"] = _compute_weighted_fraction(
            detail_correlations > threshold, target_weights
        )
    return features
