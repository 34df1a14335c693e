"""Tests of video verdicts that are easy to get wrong: slow footage, screens, order and patches."""

import cv2
import numpy as np
import pytest
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import Box, Span, compare
from resight.media.frame_access import read_frame
from resight.media.opening import open_media
from resight.media.scaling import resize_pixels, to_grayscale
from resight.media.source import split_frame_colour
from resight.numerics.geometry import overlap
from resight.training.augmentations import paste_pixels
from resight.verification import clip

pytestmark = pytest.mark.usefixtures("single_core")

render_reference = make_frame_renderer(2)


@pytest.mark.parametrize("is_video_first", [True, False])
def test_letterboxed_photo_gets_all_its_seconds(tmp_path, is_video_first):
    noise = np.random.default_rng(0).integers(0, 40, (540, 720, 1), np.uint8)
    photo = (0.8 * generate_image(4, 720, 540)).astype(np.uint8) + noise
    letterboxed = paste_pixels(
        np.zeros((360, 640, 3), np.uint8), resize_pixels(photo, (480, 360)), 80, 0
    )

    def render_frame(time):
        return letterboxed if 1 <= time < 5 else resize_pixels(render_reference(time), (640, 360))

    paths = save_video(tmp_path / "a.mp4", render_frame, 6), save_image(tmp_path / "b.jpg", photo)

    [segment] = compare(*paths[:: 1 if is_video_first else -1]).segments

    assert (segment.query if is_video_first else segment.match) == pytest.approx((1, 5), abs=0.1)


def render_windmill(time):
    """Render slow footage: soft ground that drifts in perspective, and blades of period 1 s."""
    ground = cv2.GaussianBlur(generate_image(6, 480, 270), (0, 0), 2) // 2 + 50
    homography = np.array([[1, 0.006 * time, 0], [0, 1, 0], [0, -2e-5 * time, 1]])
    pixels = cv2.warpPerspective(ground, homography, (480, 270), borderMode=cv2.BORDER_REFLECT)
    for angle in 2 * np.pi / 3 * (time + np.arange(3)):
        tip = round(200 + 36 * np.cos(angle)), round(110 + 36 * np.sin(angle))
        cv2.line(pixels, (200, 110), tip, (20, 20, 20), 2, cv2.LINE_AA)
    return pixels


def test_cropped_mirrored_cut_of_slow_periodic_footage_has_correct_seconds(tmp_path):
    source = save_video(tmp_path / "a.mp4", render_windmill, 7)
    cut = save_video(tmp_path / "q.mp4", lambda t: render_windmill(t + 4)[27:243, 431:47:-1], 3)

    result = compare(cut, source)

    [segment] = result.segments
    assert (result.verdict, set(result.changes)) == ("copy", {"cropped", "mirrored"})
    assert segment.match == pytest.approx((4, 7), abs=0.2)


def render_filmed_screen(time):
    """Render `render_windmill` on an overexposed screen in a dark room, by a shaking camera."""
    corners = np.float32([[110, 40], [375, 52], [368, 205], [118, 215]])
    corners += 3 * np.sin([3 * time, 2 * time + 1])
    frame_corners = np.float32([[0, 0], [480, 0], [480, 270], [0, 270]])
    displayed = cv2.convertScaleAbs(render_windmill(time + 1), alpha=1.5, beta=10)
    room = generate_image(7, 480, 270) // 12
    homography = cv2.getPerspectiveTransform(frame_corners, corners)
    scene = cv2.warpPerspective(displayed, homography, (480, 270), room, 1, cv2.BORDER_TRANSPARENT)
    return cv2.GaussianBlur(scene, (0, 0), 0.9)


def test_filmed_screen_is_copy_in_both_orders(tmp_path):
    source = save_video(tmp_path / "a.mp4", render_windmill, 5)
    filmed = save_video(tmp_path / "b.mp4", render_filmed_screen, 3)

    assert compare(filmed, source).verdict == compare(source, filmed).verdict == "copy"


def test_composite_has_same_verdict_and_segment_in_both_orders(tmp_path):
    def render_scene(time):
        return paste_pixels(
            generate_image(40, 320, 180), generate_image(41, 40, 70), int(60 * time), 20
        )

    def render_composite(time):
        return paste_pixels(
            render_scene(time), generate_image(42, 50, 90), int(250 - 40 * time), 80
        )

    source = save_video(tmp_path / "a.mp4", render_scene, 2)
    composite = save_video(tmp_path / "b.mp4", render_composite, 2)

    result, swapped_result = compare(composite, source), compare(source, composite)

    assert result.verdict == swapped_result.verdict == "copy"
    [segment], [swapped_segment] = result.segments, swapped_result.segments
    assert (segment.query, segment.match) == (swapped_segment.match, swapped_segment.query)


def test_longer_query_reports_each_use_of_same_footage(tmp_path):
    def render_compilation(time):
        return make_frame_renderer(9)(time) if 2 <= time < 4 else render_reference(time % 2)

    source = save_video(tmp_path / "a.mp4", render_reference, 2)

    result = compare(save_video(tmp_path / "q.mp4", render_compilation, 6), source)

    query_spans = np.array([segment.query for segment in result.segments])
    assert query_spans == pytest.approx(np.array([[0, 2], [4, 6]]), abs=0.2)


def pixelate(pixels):
    return cv2.resize(
        resize_pixels(pixels, (4, 3)), pixels.shape[1::-1], None, 0, 0, cv2.INTER_NEAREST
    )


def shift_chroma(pixels):
    converted = cv2.add(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb), (0, 25, -25, 0))
    return cv2.cvtColor(converted, cv2.COLOR_YCrCb2RGB)


@pytest.mark.parametrize("apply_edit", [pixelate, shift_chroma])
def test_small_faint_patch_is_reported_with_span_and_box(tmp_path, apply_edit):
    def render_faint(time):
        return render_reference(time) // 3 + 80

    def render_altered(time):
        pixels = render_faint(time)
        if 1 <= time < 2.5:
            return paste_pixels(pixels, apply_edit(pixels[60:96, 180:236].copy()), 180, 60)
        return pixels

    source = save_video(tmp_path / "a.mp4", render_faint, 3)

    [alteration] = compare(save_video(tmp_path / "q.mp4", render_altered, 3), source).alterations

    assert alteration.span == pytest.approx((1, 2.5), abs=0.4)
    assert overlap(alteration.box, Box(180, 60, 56, 36)) > 0.4


@pytest.mark.parametrize("saturation", [0, 1.5])
def test_saturation_of_whole_frame_is_no_alteration(tmp_path, saturation):
    def render_graded(time):
        pixels = render_reference(time)
        grey = np.dstack([to_grayscale(pixels)] * 3)
        return cv2.addWeighted(pixels, saturation, grey, 1 - saturation, 0)

    source = save_video(tmp_path / "a.mp4", render_reference, 2)

    result = compare(save_video(tmp_path / "q.mp4", render_graded, 2), source)

    assert (result.verdict, result.alterations) == ("copy", ())


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
def test_grayscale_frames_agree_with_rgb_frames(tmp_path, pix_fmt):
    path = save_video(
        tmp_path / "a.mp4", make_frame_renderer(2, size=(330, 186)), 0.2, pix_fmt=pix_fmt
    )
    with open_media(path) as source:
        expected = split_frame_colour(next(source.iter_frames()), 330 * 186)
        actual = next(source.iter_grayscale_frames(Span(0, 1), 1, 330 * 186))

    assert actual.size == expected.size
    assert cv2.absdiff(actual.pixels, expected.pixels).mean() < 2
    assert np.abs(actual.chroma.astype(int) - expected.chroma).mean() < 5


@pytest.fixture
def decoded_names(monkeypatch):
    """Record the name of the file of each dense decode."""
    names = []
    read_dense_frames = clip.read_dense_frames

    def record_decode(path, span):
        names.append(path.name)
        return read_dense_frames(path, span)

    monkeypatch.setattr(clip, "read_dense_frames", record_decode)
    return names


def test_unrelated_videos_are_rejected_without_dense_decoding(tmp_path, decoded_names):
    first = save_video(tmp_path / "a.mp4", render_reference, 2)
    second = save_video(tmp_path / "b.mp4", render_windmill, 2)

    assert compare(first, second).verdict == "similar"
    assert decoded_names == []


def test_short_videos_are_decoded_once_each(tmp_path, decoded_names):
    source = save_video(tmp_path / "a.mp4", render_reference, 8)
    cut = save_video(tmp_path / "b.mp4", lambda time: render_reference(time + 4), 2)

    assert compare(cut, source).verdict == "copy"
    assert sorted(decoded_names) == ["a.mp4", "b.mp4"]


def test_captioned_frame_of_moving_camera_is_copy_at_its_frame(real_data_directory, tmp_path):
    video = real_data_directory / "fit/clips/audiocaps-yhDw7PZje3g_30.mp4"
    frame = read_frame(video, 7.59, 384 * 288)
    meme = cv2.convertScaleAbs(cv2.resize(frame.pixels, (500, 376)), alpha=1.15, beta=-15)
    for y in (40, 360):
        for colour, thickness in (((0, 0, 0), 9), ((255, 255, 255), 3)):
            cv2.putText(meme, "WHEN THE BUILD PASSES", (20, y), 0, 1.2, colour, thickness)

    result = compare(save_image(tmp_path / "meme.jpg", meme), video)

    assert result.verdict == "copy"
    assert result.segments[0].overlay.match == pytest.approx(frame.time, abs=0.01)
