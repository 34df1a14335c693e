"""Tests of Chamfer similarity and of the temporal alignment of frame sequences."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

from resight.numerics.arrays import l2_normalise
from resight.records import Segment, Span
from resight.temporal.alignment import (
    FrameTimes,
    find_best_segment,
    measure_covered_seconds,
    merge_segments,
)
from resight.temporal.chamfer import compute_chamfer, compute_symmetric_chamfer
from resight.temporal.change_correlation import ChangeCorrelator, FrameStack

UNRELATED_SOURCE_SECONDS = 5000  # a source time that is far outside the target video


class SampledVideo(NamedTuple):
    times: FrameTimes
    vectors: np.ndarray


def sample_video(to_source_time, duration, frame_rate):
    """Return a video of `duration` seconds whose vectors vary smoothly with the source time.

    `to_source_time` maps a time in the video to a time in the source that all videos share.
    """
    rng = np.random.default_rng(0)
    frequencies = rng.normal(0, 4, 600)
    phases = rng.uniform(0, 7, 600)
    times = np.arange(0, duration, 1 / frame_rate)
    source_times = np.array([to_source_time(time) for time in times])
    vectors = np.cos(source_times[:, None] * frequencies + phases)
    return SampledVideo(FrameTimes(times, duration), l2_normalise(vectors))


def align_videos(query, target):
    similarities = query.vectors @ target.vectors.T
    return find_best_segment(similarities, query.times, target.times, 0.4, 0.1)


TARGET_VIDEO = sample_video(lambda time: time, duration=100, frame_rate=25)


def test_chamfer_matches_definition():
    query_vectors = l2_normalise(np.random.default_rng(5).normal(size=(5, 8)))
    target_vectors = l2_normalise(np.random.default_rng(9).normal(size=(9, 8)))
    similarities = cosine_similarity(query_vectors, target_vectors)
    expected_forward = similarities.max(axis=1).mean()
    expected_backward = similarities.max(axis=0).mean()

    chamfer = compute_chamfer(query_vectors, target_vectors)
    symmetric_chamfer = compute_symmetric_chamfer(query_vectors, target_vectors)

    assert chamfer == pytest.approx(expected_forward)
    assert symmetric_chamfer == pytest.approx((expected_backward + expected_forward) / 2)


@given(st.floats(30, 60), st.floats(0.25, 4), st.booleans(), st.integers(2, 6))
def test_alignment_recovers_offset_speed_and_direction(start, speed, is_reversed, duration):
    velocity = -speed if is_reversed else speed
    query = sample_video(lambda time: start + velocity * time, duration, frame_rate=30)

    segment = align_videos(query, TARGET_VIDEO)

    assert segment.reversed == is_reversed
    assert segment.speed == pytest.approx(speed, rel=0.05, abs=0.03)
    assert segment.query == pytest.approx((0, duration), abs=0.1)
    assert segment.match == pytest.approx(sorted((start, start + velocity * duration)), abs=0.25)


def test_alignment_locates_half_second_excerpt_in_unrelated_video():
    def to_source_time(time):
        return 48 + time if 2 <= time < 2.5 else UNRELATED_SOURCE_SECONDS + time

    query = sample_video(to_source_time, duration=5, frame_rate=30)

    segment = align_videos(query, TARGET_VIDEO)

    assert (*segment.query, *segment.match) == pytest.approx((2, 2.5, 50, 50.5), abs=0.05)


def test_alignment_interpolates_between_sparse_target_samples():
    query = sample_video(lambda time: 20.4 + time, duration=8, frame_rate=30)
    sparse_target = sample_video(lambda time: time, duration=100, frame_rate=1)

    segment = align_videos(query, sparse_target)

    assert segment.speed == 1
    assert segment.to_match_time(4) == pytest.approx(24.4, abs=0.06)
    assert segment.query.length > 6.5


def test_alignment_of_unrelated_videos_returns_none():
    query = sample_video(lambda time: UNRELATED_SOURCE_SECONDS + time, duration=10, frame_rate=4)

    assert align_videos(query, TARGET_VIDEO) is None


def test_merge_segments_joins_only_collinear_segments():
    first = Segment(Span(0, 4), Span(10, 14))
    continuation = Segment(Span(4, 6), Span(14, 16))
    discontinuous = Segment(Span(6, 8), Span(30, 32))

    merged_segments = merge_segments([discontinuous, continuation, first])

    assert merged_segments == [Segment(Span(0, 6), Span(10, 16)), discontinuous]


def test_covered_seconds_counts_overlaps_once():
    assert measure_covered_seconds([Span(5, 9), Span(0, 2), Span(1, 3), Span(6, 7)]) == 7


@pytest.mark.parametrize("speed", [1, -1, 0.25, 0.7, 2, -4])
def test_change_correlation_finds_line_despite_static_overlay(speed):
    rng = np.random.default_rng(0)
    # Smooth random motion of 12 s at 30 frames a second, on 200 pixels.
    frames = cv2.GaussianBlur(rng.normal(0, 100, (360, 200)).astype(np.float32), (1, 0), 1, None, 5)
    query_times = np.arange(0, 2.01, 0.2)
    match_times = 6 + speed * (query_times - 1)
    overlay = rng.normal(0, 50, 200).astype(np.float32)
    query_frames = frames[np.rint(30 * match_times).astype(int)] + overlay
    query = FrameStack(FrameTimes(query_times, 2), query_frames)
    match = FrameStack(FrameTimes(np.arange(360) / 30, 12), frames)

    [line] = ChangeCorrelator(query, match).find_lines(1)

    assert line.speed == pytest.approx(speed, rel=0.13)
    assert line.to_match_time(1) == pytest.approx(6, abs=0.05 * max(2, abs(speed)))
    assert line.run.length > 1.5


def test_merged_segment_follows_line_of_its_long_part():
    misplaced_start = Segment(Span(0, 0.3), Span(14.4, 14.7))
    remainder = Segment(Span(0.3, 5), Span(14.3, 19))

    [merged] = merge_segments([misplaced_start, remainder])

    assert merged.match == pytest.approx((14, 19))
