"""Unit tests for the individual stages of copy verification."""

import cv2
import numpy as np
import pytest
from synthetic import generate_image, make_frame_renderer, save_video

from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels, to_grayscale
from resight.numerics.geometry import get_corners, overlap, project_points
from resight.records import Box, Segment, Span
from resight.training.augmentations import paste_pixels
from resight.verification import edit_detection, frame_search
from resight.verification.canvas import Canvas, Registration
from resight.verification.classifier import (
    are_title_sequences,
    choose_verdict,
    load_classifier,
)
from resight.verification.clip import Clip
from resight.verification.motion_features import measure_video_motion
from resight.verification.panel_detection import find_panels
from resight.verification.photo_verifier import classify_photo_pair
from resight.verification.refinement import refine_registration, track_corners
from resight.verification.registration import compute_correlation, estimate_transforms
from resight.verification.spatial_features import measure_video_frames
from resight.verification.synchronisation import synchronise_videos
from resight.verification.temporal_alignment import align_videos

render_source = make_frame_renderer(2, shot_seconds=10)


def make_picture(pixels, time=0.0):
    return Picture(time, np.ascontiguousarray(pixels), Box(0, 0, *get_size(pixels)))


def make_clip(pictures, duration=0.0, path=None):
    """Return a clip without descriptors. It is an image if `duration` is 0, else a video."""
    kind = "video" if duration else "image"
    times = np.array([picture.time for picture in pictures])
    descriptors = np.zeros((len(times), 0))
    return Clip(kind, times, descriptors, duration, pictures.__getitem__, path)


def create_video_clip(path, render_frame, duration):
    """Write a video to `path` and return its clip, with one sample per second."""
    samples = [make_picture(render_frame(time), float(time)) for time in range(duration)]
    save_video(path, render_frame, duration, fps=20)
    return make_clip(samples, duration, path)


def make_identity_registration(query_pixels, target_pixels):
    return Registration(np.eye(3), make_picture(query_pixels), make_picture(target_pixels))


def register_images(query_pixels, target_pixels):
    """Refine every candidate transform and return the registration that correlates best."""
    query = make_picture(query_pixels)
    target = make_picture(target_pixels)
    transforms, _ = estimate_transforms((make_clip([query]), make_clip([target])), query, target)
    registrations = [
        refine_registration([Registration(transform, query, target)]) for transform in transforms
    ]
    return max(registrations, key=compute_correlation)


def render_object_at(x, y):
    return paste_pixels(generate_image(40, 320, 180), generate_image(41, 40, 70), int(x), int(y))


def test_find_panels_locates_grid_cells_and_inset():
    top_row = np.hstack([generate_image(1, 240, 150), generate_image(2, 240, 150)])
    bottom_row = np.hstack([generate_image(3, 240, 150), generate_image(4, 240, 150)])
    grid_pixels = np.vstack([top_row, bottom_row])
    grid_boxes = [Box(x, y, 240, 150) for x in (0, 240) for y in (0, 150)]
    inset_pixels = paste_pixels(generate_image(5), generate_image(2, 160, 110), 290, 30)
    inset_boxes = [Box(290, 30, 160, 110)]

    for pixels, expected_boxes in ((grid_pixels, grid_boxes), (inset_pixels, inset_boxes)):
        panels = find_panels(make_picture(pixels), [make_picture(pixels)])
        for expected_box in expected_boxes:
            assert max(overlap(expected_box, panel) for panel in panels) > 0.9


@pytest.mark.parametrize(
    ("apply_edit", "top_left", "bottom_right"),
    [
        (lambda pixels: resize_pixels(pixels[40:300, 100:420], (200, 162)), (100, 40), (420, 300)),
        (lambda pixels: np.fliplr(pixels[20:, :400]), (400, 20), (0, 360)),
        (np.rot90, (480, 0), (0, 360)),
    ],
    ids=["cropped", "mirrored", "rotated"],
)
def test_transform_is_accurate_to_one_pixel(apply_edit, top_left, bottom_right):
    registration = register_images(apply_edit(generate_image(1)), generate_image(1))

    corners = project_points(registration.matrix, get_corners(registration.query.region))

    assert corners[[0, 2]] == pytest.approx(np.array([top_left, bottom_right]), abs=1)


def test_narrow_crop_has_axis_aligned_transform():
    narrow_crop = resize_pixels(generate_image(1)[:, 140:342], (180, 320))

    registration = register_images(narrow_crop, generate_image(1))

    matrix = registration.matrix
    assert matrix[0, 1] == matrix[1, 0] == 0, "rotation or shear"
    assert matrix[2, 0] == matrix[2, 1] == 0, "perspective"
    assert edit_detection.detect_geometric_changes([registration]) == ["cropped"]


def test_find_exact_frame_prefers_source_frame_to_neighbours(tmp_path):
    clip = create_video_clip(tmp_path / "a.mp4", render_source, 6)
    initial_registration = register_images(render_source(3.45), render_source(3))
    initial_registration = initial_registration._replace(target=clip.get_sample(3))

    registration = frame_search.find_exact_frame(initial_registration, clip)

    assert registration.target.time == pytest.approx(3.45, abs=0.03)


def test_display_span_covers_first_to_last_frame_of_still(tmp_path):
    still_pixels = generate_image(3, 320, 180)

    def render_frame(time):
        return still_pixels if 1.3 <= time < 7.6 else render_source(time)

    clip = create_video_clip(tmp_path / "a.mp4", render_frame, 9)
    target = clip.read_frames(Span(4, 5))[0]
    registration = Registration(np.eye(3), make_picture(still_pixels), target)

    span = frame_search.find_display_span(registration, clip)

    assert span == pytest.approx((1.3, 7.6), abs=0.06)


def test_alignment_is_frame_accurate_and_motion_separates_other_recording(tmp_path):
    def render_original(time):
        return render_object_at(35 * time, 20)

    target = create_video_clip(tmp_path / "a.mp4", render_original, 8)

    def align_query(render_query):
        query = create_video_clip(tmp_path / "q.mp4", render_query, 3)
        initial_registration = Registration(np.eye(3), query.get_sample(1), target.get_sample(3))
        line = synchronise_videos([initial_registration], (query, target), query.span).line
        segment, registrations = align_videos(
            initial_registration, query, target, query.span, line.to_segment()
        )
        features = measure_video_motion(registrations, segment, (query, target))
        return segment, features["long motion, correlation"]

    copy_segment, copy_correlation = align_query(lambda time: render_original(time + 2.35))
    _, other_correlation = align_query(lambda time: render_object_at(280 - 30 * time, 100))

    assert copy_segment.match == pytest.approx((2.35, 5.35), abs=0.05)
    assert copy_segment.speed == pytest.approx(1, abs=0.05)
    assert copy_correlation > 0.9
    assert other_correlation < 0.3


def test_correlation_ranks_pairs_like_opencv():
    weights = np.random.default_rng(0).uniform(0.2, 0.9, 6)
    blends = [
        cv2.addWeighted(generate_image(1), 1 - weight, generate_image(2), weight, 0)
        for weight in weights
    ]
    expected = [
        cv2.matchTemplate(blend, generate_image(1), cv2.TM_CCOEFF_NORMED).item() for blend in blends
    ]

    actual = [
        compute_correlation(make_identity_registration(blend, generate_image(1)))
        for blend in blends
    ]

    assert np.argsort(actual).tolist() == np.argsort(expected).tolist()


def test_measured_feature_names_match_verification_model(tmp_path):
    clip = create_video_clip(tmp_path / "a.mp4", render_source, 2)
    registrations = [Registration(np.eye(3), frame, frame) for frame in clip.read_frames(clip.span)]
    segment = Segment(clip.span, clip.span)

    motion_features = measure_video_motion(registrations, segment, (clip, clip))
    features = measure_video_frames(registrations) | motion_features

    assert features.keys() <= set(load_classifier("frame").feature_names)


def test_classifier_separates_resized_copy_from_warped_image():
    def predict_probability(pixels):
        return classify_photo_pair(register_images(pixels, generate_image(1))).probability

    y, x = np.indices((360, 480), np.float32)
    warped = cv2.remap(
        generate_image(1), x + 4 * np.sin(y / 40), y + 4 * np.sin(x / 50), cv2.INTER_LINEAR
    )
    threshold = load_classifier("photo").threshold

    assert predict_probability(resize_pixels(generate_image(1), (240, 180))) > threshold
    assert predict_probability(warped) < threshold


@pytest.mark.parametrize("size", [(481, 321), (400, 225), (487, 367)])
def test_canvas_warps_odd_sized_image_without_offset(size):
    grayscale = to_grayscale(generate_image(1, *size))
    canvas = Canvas(make_identity_registration(grayscale, grayscale), 100 * 70)
    expected = cv2.resize(grayscale, canvas.size, interpolation=cv2.INTER_AREA).astype(np.float32)

    warped = canvas.warp_target(make_picture(grayscale))

    start_points, end_points = track_corners(canvas, warped, expected)
    mean_offset = (end_points - start_points).mean(axis=0)
    assert np.abs(mean_offset).max() < 0.03


def test_shift_feature_detects_lens_distortion_and_seam_feature_detects_inset():
    y, x = np.indices((360, 480), np.float32)
    radial_scale = 1 + 0.02 * ((x - 240) ** 2 + (y - 180) ** 2) / 300**2
    source_x = 240 + (x - 240) * radial_scale
    source_y = 180 + (y - 180) * radial_scale
    distorted = cv2.remap(generate_image(1), source_x, source_y, cv2.INTER_CUBIC)
    crop = generate_image(1)[40:300, 60:400]
    inset = paste_pixels(generate_image(5), resize_pixels(generate_image(1), (280, 210)), 90, 60)

    distorted_features = classify_photo_pair(register_images(distorted, generate_image(1))).features
    crop_features = classify_photo_pair(register_images(crop, generate_image(1))).features
    inset_features = classify_photo_pair(register_images(inset, generate_image(1))).features

    shift_name = "regional shift, percentile 50"
    assert distorted_features[shift_name] > 3 * crop_features[shift_name]
    assert inset_features["seam"] > 2 * crop_features["seam"]


def test_detect_alterations_locates_patch_and_ignores_gamma_change():
    gamma_adjusted = (255 * (generate_image(1) / 255) ** 0.6).astype(np.uint8)
    registration = make_identity_registration(gamma_adjusted, generate_image(1))
    assert edit_detection.detect_alterations([registration]) == []

    patched = paste_pixels(gamma_adjusted, generate_image(2, 90, 70), 300, 50)
    registration = make_identity_registration(patched, generate_image(1))
    [alteration] = edit_detection.detect_alterations([registration])
    assert overlap(alteration.box, Box(300, 50, 90, 70)) > 0.6


@pytest.mark.parametrize(
    ("span_pairs", "expected"),
    [
        ([((0, 4), (10, 14))], []),
        ([((0, 4), (10, 14)), ((6, 8), (14, 16))], ["inserted"]),
        ([((0, 4), (10, 14)), ((4, 8), (20, 24))], ["removed"]),
        ([((0, 4), (10, 14)), ((4, 8), (0, 4))], ["reordered"]),
    ],
)
def test_detect_timing_changes_labels_gaps_between_segments(span_pairs, expected):
    segments = [Segment(Span(*query), Span(*target)) for query, target in span_pairs]

    assert edit_detection.detect_timing_changes(segments) == expected


def test_shared_title_sequence_is_related_and_shared_middle_is_copy():
    def choose_segment_verdict(segment):
        full_span = Span(0, 60)
        return choose_verdict(True, False, are_title_sequences([segment], full_span, full_span))

    assert choose_segment_verdict(Segment(Span(0, 8), Span(0, 8))) == "related"
    assert choose_segment_verdict(Segment(Span(0, 8), Span(20, 28))) == "copy"
