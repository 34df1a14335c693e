"""Generate labelled features from the stages of video verification, for `fit_classifier.py`.

Each source gives an edited cut, which is compared with the source (a copy), with the rest of the
source (another moment) and with a lookalike. Proposals are drawn as retrieval would give them, up
to half a second off, so no library is needed.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from video_corpus import Lineage, write_edited_copies

from resight import Segment, Span
from resight.media.letterbox import Picture, remove_letterbox
from resight.media.opening import open_media
from resight.media.scaling import resize_pixels
from resight.media.source import Frame
from resight.media.thumbnails import (
    FRAME_THUMBNAIL_LIMITS,
    KEY_FRAME_THUMBNAIL_LIMITS,
    decode_thumbnail,
    encode_thumbnail,
)
from resight.verification.canvas import Registration
from resight.verification.classifier import allow_unknown_features
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal, estimate_rough_pairs
from resight.verification.line_screening import LINE_FEATURE_PREFIXES, measure_line
from resight.verification.segment_verification import align_segment, measure_segment
from resight.verification.spatial_features import PairFeatures
from resight.verification.synchronisation import Synchronisation, synchronise_videos
from resight.verification.verifier import verify_proposals

_SWAPPED_FRACTION = 0.3  # of the pairs, in which the edited cut is the target
_PANEL_COUNT = 2  # that are proposed if the whole frame does not register
_EXCERPT_SECONDS = 0.5  # a segment also gives the example of an excerpt this long
_MIN_OTHER_MOMENT_SECONDS = 1.5
# Bounds on the time between two paired frames of one source.
_MAX_COPY_OFFSET_SECONDS = 0.08
_MIN_NEGATIVE_OFFSET_SECONDS = 0.35
# Bounds on the largest difference between two frames at 64 x 48, in grey levels.
_MAX_SAME_FRAME_DIFFERENCE = 10
_MIN_OTHER_FRAME_DIFFERENCE = 30
# A copy at or below this correlation was registered wrongly, and is not a useful example.
_MIN_COPY_CORRELATION = 0.3


class Example(NamedTuple):
    kind: str
    source: str  # the examples of one source share a cross-validation fold
    is_copy: bool
    features: PairFeatures  # those of the line, and those of the segment if there is one


type _Results = list[tuple[bool | None, PairFeatures]]  # a label of None is ambiguous


class _Video(NamedTuple):
    clip: Clip
    lineage: Lineage
    source_clip: Clip


def _open_clip(path: Path) -> Clip:
    """Return a clip with one sample a second, without vectors."""
    with open_media(path) as source:
        duration = source.header_duration
    times = np.arange(math.ceil(duration - 0.1), dtype=float)

    def load_sample(index: int) -> Picture:
        frame = clip.read_frame(times[index])
        size = round(frame.region.width), round(frame.region.height)
        return remove_letterbox(Frame(frame.time, frame.pixels, size))

    clip = Clip("video", times, np.zeros((len(times), 0)), duration, load_sample, path)
    return clip


def _open_image(path: Path) -> Clip:
    with open_media(path) as source:
        picture = remove_letterbox(next(source.iter_frames()))
    return Clip("image", np.zeros(1), np.zeros((1, 0)), 0, lambda _: picture, None)


def _reduce_to_thumbnails(clip: Clip) -> Clip:
    """Return `clip` as a library holds it while its original is on an unmounted drive."""
    thumbnails = []
    for index, sample in enumerate(clip.get_samples(clip.span)):
        limits = FRAME_THUMBNAIL_LIMITS if index else KEY_FRAME_THUMBNAIL_LIMITS
        jpeg = encode_thumbnail(np.dstack([sample.pixels] * 3), *limits)
        thumbnails.append(replace(sample, pixels=decode_thumbnail(jpeg)))
    times = np.array([thumbnail.time for thumbnail in thumbnails])
    return Clip("video", times, clip.vectors, clip.end, thumbnails.__getitem__, None)


def _open_source(path: Path) -> _Video:
    clip = _open_clip(path)
    return _Video(clip, Lineage("unedited", path), clip)


def _select_other_moment(source: _Video, cut: _Video) -> _Video | None:
    """Return the longer part of `source` before or after `cut`, if it is long enough."""
    clip = source.clip
    start, end = sorted(map(cut.lineage.to_source_time, cut.lineage.copied_span))
    gap = _MIN_NEGATIVE_OFFSET_SECONDS
    spans = Span(0, start - gap), Span(math.ceil(end + gap), clip.end)
    span = max(spans, key=lambda span: span.length)
    if span.length < _MIN_OTHER_MOMENT_SECONDS:
        return None
    times = clip.times[(clip.times >= span.start) & (clip.times < span.end)]
    part = replace(
        clip, times=times, end=span.end, load_sample=lambda index: clip.get_sample(times[index])
    )
    return source._replace(clip=part)


def _label_pair(pair: Registration, query: _Video, target: _Video) -> bool | None:
    """Return whether the paired frames show the same source frame, or None if it is ambiguous."""
    sides = (query, pair.query.time), (target, pair.target.time)
    if not all(video.lineage.is_copied_at(time) for video, time in sides):
        return None
    query_time, target_time = (video.lineage.to_source_time(time) for video, time in sides)
    is_same_source = query.lineage.source == target.lineage.source
    offset_seconds = abs(query_time - target_time) if is_same_source else np.inf
    max_speed = max(1, abs(query.lineage.speed), abs(target.lineage.speed))
    if offset_seconds <= _MAX_COPY_OFFSET_SECONDS * max_speed:
        return True
    query_frame, target_frame = (
        resize_pixels(video.source_clip.read_frame(time).pixels, (64, 48)).astype(int)
        for video, time in ((query, query_time), (target, target_time))
    )
    difference = np.abs(query_frame - target_frame).max()
    if difference <= _MAX_SAME_FRAME_DIFFERENCE:
        # Two clips of one original video can overlap, and the data does not label which do.
        return True if is_same_source else None
    is_other_frame = difference >= _MIN_OTHER_FRAME_DIFFERENCE
    return False if is_other_frame and offset_seconds > _MIN_NEGATIVE_OFFSET_SECONDS else None


def split_features(features: PairFeatures) -> tuple[PairFeatures, PairFeatures]:
    """Return those of `features` that describe the segment, and those that describe the line."""
    line_names = {name for name in features if name.startswith(LINE_FEATURE_PREFIXES)}
    return (
        {name: value for name, value in features.items() if name not in line_names},
        {name: features[name] for name in line_names},
    )


def _list_siblings(fit_directory: Path, path: Path) -> list[Path]:
    """Return the lookalikes of `path`. A video directly in a collection has none."""
    if path.parents[1] == fit_directory:
        return []
    return sorted(set(path.parent.glob("*.mp4")) - {path})


def _get_group_name(fit_directory: Path, path: Path) -> str:
    return "/".join((path if path.parents[1] == fit_directory else path.parent).parts[-2:])


def _synchronise_clips(clips: tuple[Clip, Clip], proposal: Proposal) -> Synchronisation | None:
    rough_pairs, _ = estimate_rough_pairs(*clips, proposal)
    return synchronise_videos(rough_pairs, clips, clips[0].span) if rough_pairs else None


def _iter_features(
    query: _Video, target: _Video, proposal: Proposal, rng: Generator
) -> Iterator[tuple[bool | None, PairFeatures]]:
    """Yield the label and features of the proposal's segment, then of an excerpt of that."""
    clips = query.clip, target.clip
    synchronisation = _synchronise_clips(clips, proposal)
    if not synchronisation:
        return
    line_features = measure_line(synchronisation, clips)
    alignment = align_segment(synchronisation, clips, query.clip.span)
    if alignment is None:
        if _label_pair(synchronisation.pair, query, target) is False:
            yield False, line_features
        return
    segment, pairs = alignment
    label = _label_pair(pairs[len(pairs) // 2], query, target)
    yield label, measure_segment(pairs, segment, clips) | line_features
    if segment.query.length > 3 * _EXCERPT_SECONDS and rng.random() < 0.5:
        span = segment.query.get_window(synchronisation.pair.query.time, _EXCERPT_SECONDS)
        excerpt_pairs = [pair for pair in pairs if span.contains_time(pair.query.time)]
        match_span = Span(*sorted(map(segment.to_match_time, span)))
        excerpt = Segment(span, match_span, segment.speed, segment.reversed)
        if excerpt_pairs:
            line = synchronisation.line
            score = line.score * min(1, _EXCERPT_SECONDS / max(line.run.length, 1e-3))
            shortened = synchronisation._replace(line=line._replace(run=span, score=score))
            features = measure_segment(excerpt_pairs, excerpt, clips)
            label = _label_pair(excerpt_pairs[len(excerpt_pairs) // 2], query, target)
            yield label, features | measure_line(shortened, clips)


def _compare_videos(edited: _Video, other: _Video, rng: Generator) -> _Results:
    """Verify the whole frame of `edited` against `other`, or else one of its panels."""
    copied_span = Span(*edited.lineage.copied_span).intersect_with(edited.clip.span)
    time = rng.uniform(*copied_span.expand_by(-0.1 * copied_span.length))
    sample = replace(edited.clip.get_sample(time), time=edited.clip.read_frame(time).time)
    edited = edited._replace(clip=replace(edited.clip, load_sample=lambda _: sample))
    other_time = other.clip.get_sample(edited.lineage.to_source_time(time)).time
    is_swapped = rng.random() < _SWAPPED_FRACTION
    has_panels = edited.lineage.kind in ("tiled", "overlaid", "posted")
    for region in [None, *(edited.clip.get_panels(time)[:_PANEL_COUNT] if has_panels else [])]:
        proposal = Proposal(sample.time, other_time, 0, region)
        sides = (other, edited, proposal.swap_sides()) if is_swapped else (edited, other, proposal)
        if results := list(_iter_features(*sides, rng)):
            return results
    return []


def _open_trial_videos(
    fit_directory: Path, work_directory: Path, seed: int, source_path: Path, rng: Generator
) -> tuple[list[tuple[_Video, _Video]], _Video, str]:
    """Return the (edited, other) pairs to compare, an edited frame, and the source's group name."""
    copies = write_edited_copies(fit_directory, work_directory, seed, source_path)
    (cut_path, cut_lineage), (still_path, still_lineage) = copies.items()
    source = _open_source(source_path)
    cut = _Video(_open_clip(cut_path), cut_lineage, source.clip)
    trials = [(cut, source)]
    siblings = _list_siblings(fit_directory, source_path)
    if siblings:
        trials.append((cut if rng.random() < 0.6 else source, _open_source(rng.choice(siblings))))
    elif other_moment := _select_other_moment(source, cut):
        trials.append((cut, other_moment))
    still = _Video(_open_image(still_path), still_lineage, source.clip)
    return trials, still, _get_group_name(fit_directory, source_path)


def _to_examples(results: _Results, edited: _Video, group_name: str) -> Iterator[Example]:
    for is_copy, features in results:
        if is_copy is False or (is_copy and features["correlation"] > _MIN_COPY_CORRELATION):
            kind = f"{'copy' if is_copy else 'other footage'}, {edited.lineage.kind}"
            yield Example(kind, group_name, is_copy, features)


def generate_video_examples(
    fit_directory: Path, work_directory: Path, seed: int, source_path: Path
) -> list[Example]:
    """Return the examples of an edited cut of `source_path`, with both originals."""
    rng = np.random.default_rng([5, seed])
    trials, _, group_name = _open_trial_videos(
        fit_directory, work_directory, seed, source_path, rng
    )
    return [
        example
        for edited, other in trials
        for example in _to_examples(_compare_videos(edited, other, rng), edited, group_name)
    ]


def generate_frame_examples(
    fit_directory: Path, work_directory: Path, seed: int, source_path: Path
) -> list[Example]:
    """Return the examples of an edited frame, and of an edited cut with and without originals."""
    rng = np.random.default_rng([6, seed])
    trials, still, group_name = _open_trial_videos(
        fit_directory, work_directory, seed, source_path, rng
    )
    examples = []
    for edited, other in trials:
        proposal = Proposal(0, other.clip.get_sample(still.lineage.start).time, 0)
        with allow_unknown_features():
            all_evidence, _ = verify_proposals(still.clip, other.clip, [proposal])
        results = [(_label_pair(item.pair, still, other), item.features) for item in all_evidence]
        examples += _to_examples(results, still, group_name)
        thumbnails = other._replace(clip=_reduce_to_thumbnails(other.clip))
        for target in (other, thumbnails):
            results = [
                (label, split_features(features)[0])
                for label, features in _compare_videos(edited, target, rng)
                if "videos" in features
            ]
            examples += _to_examples(results, edited, group_name)
    return examples


def generate_line_examples(
    fit_directory: Path, work_directory: Path, seed: int, source_path: Path
) -> list[Example]:
    """Return the line between `source_path` and a lookalike, which is the most common negative."""
    rng = np.random.default_rng([7, seed])
    siblings = _list_siblings(fit_directory, source_path)
    if not siblings:
        return []
    source, sibling = _open_source(source_path), _open_source(rng.choice(siblings))
    clips = source.clip, sibling.clip
    proposal = Proposal(rng.choice(source.clip.times), rng.choice(sibling.clip.times), 0)
    synchronisation = _synchronise_clips(clips, proposal)
    if not synchronisation or _label_pair(synchronisation.pair, source, sibling) is not False:
        return []
    features = measure_line(synchronisation, clips)
    return [
        Example(
            "other footage, unedited", _get_group_name(fit_directory, source_path), False, features
        )
    ]
