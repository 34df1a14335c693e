"""Feature names are keys in the fitted model, so the code and the model must use the same ones."""

import cv2
import numpy as np
import pytest

from resight.media.letterbox import Picture
from resight.records import Box, Segment
from resight.verification.canvas import Registration
from resight.verification.classifier import (
    MISSING_FEATURE_VALUE,
    allow_unknown_features,
    build_video_features,
    load_classifier,
    predict_copy_probability,
)
from resight.verification.clip import Clip
from resight.verification.motion_features import measure_still_motion, measure_video_motion
from resight.verification.photo_verifier import classify_photo_pair
from resight.verification.spatial_features import measure_video_frames

WIDTH, HEIGHT = 240, 180
FRAME_COUNT = 10
FRAME_RATE = 5
# The frame model lists these too, because its training pairs included images. No video has them.
IMAGE_ONLY_NAMES = {"bend", "bend beside noise", "seam", "shifted", "shifted like neighbours"} | {
    f"residual, quantile {index}" for index in (1, 2, 3)
}


def create_panning_clip():
    """Return a video clip that pans over random texture by one pixel per frame."""
    noise = np.random.default_rng(0).integers(0, 256, (30, 42), np.uint8)
    texture = cv2.resize(noise, (WIDTH + FRAME_COUNT, HEIGHT), interpolation=cv2.INTER_CUBIC)
    times = np.arange(FRAME_COUNT) / FRAME_RATE
    frames = [
        Picture(time, texture[:, index : index + WIDTH].copy(), Box(0, 0, WIDTH, HEIGHT))
        for index, time in enumerate(times.tolist())
    ]
    vectors = np.zeros((FRAME_COUNT, 0))
    return Clip("video", times, vectors, FRAME_COUNT / FRAME_RATE, frames.__getitem__, None)


@pytest.fixture(scope="module")
def features_by_kind():
    """Return the features that the verifier computes for each combination of media kinds."""
    clip = create_panning_clip()
    pairs = [Registration(np.eye(3), frame, frame) for frame in clip.get_samples(clip.span)]
    video_motion = measure_video_motion(pairs, Segment(clip.span, clip.span), (clip, clip))
    return {
        "two images": classify_photo_pair(pairs[0]).features,
        "image and video": measure_video_frames(pairs[5:6]) | measure_still_motion(pairs[5], clip),
        "two videos": measure_video_frames(pairs) | video_motion,
    }


def test_computed_feature_names_equal_the_model_feature_names(features_by_kind):
    computed_names = {*features_by_kind["image and video"], *features_by_kind["two videos"]}
    assert computed_names == set(load_classifier("frame").feature_names) - IMAGE_ONLY_NAMES


def test_video_features_equal_the_video_model_feature_names(features_by_kind):
    features = build_video_features(features_by_kind["two videos"], {"line correlation": 1.0})
    assert sorted(features) == load_classifier("video").feature_names


@pytest.mark.parametrize("kind", ["two images", "image and video", "two videos"])
def test_renamed_feature_raises_with_its_name(features_by_kind, kind):
    features = dict(features_by_kind[kind])
    features["cross-correlation"] = features.pop("correlation")
    with pytest.raises(ValueError, match="'cross-correlation'"):
        predict_copy_probability(features)


def test_absent_feature_takes_the_missing_value(features_by_kind):
    features = features_by_kind["two images"]
    assert "blob solidity" not in features
    expected = predict_copy_probability(features | {"blob solidity": MISSING_FEATURE_VALUE})
    assert predict_copy_probability(features) == expected


def test_new_feature_is_ignored_only_while_unknown_features_are_allowed(features_by_kind):
    features = features_by_kind["two images"]
    extended_features = features | {"new feature": 1.0}
    expected = predict_copy_probability(features)
    with allow_unknown_features():
        assert predict_copy_probability(extended_features) == expected
    with pytest.raises(ValueError, match="'new feature'"):
        predict_copy_probability(extended_features)
