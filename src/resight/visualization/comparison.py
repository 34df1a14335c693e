"""Compare two files, and render the result as a sheet of titled images.

The first file is the query and the second is the target. The sheet shows corresponding frames, the
differences of a copy or of two aligned images and, if either file is a video, the similarity
matrix.
"""

import io
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from resight.files.file_state import compute_sha256
from resight.media.letterbox import Picture
from resight.media.scaling import resize_pixels
from resight.media.source import FULL_SPAN
from resight.media.thumbnails import encode_thumbnail
from resight.numerics.arrays import Floats, Mask, Pixels
from resight.numerics.geometry import compute_bounding_box
from resight.records import Comparison, Match, ProgressCallback, Segment, Span, Verdict
from resight.retrieval.audio_search import add_audio_results
from resight.retrieval.clip_loading import load_query_clip, load_stored_clip
from resight.retrieval.pipeline import SearchPipeline, SearchRequest
from resight.store.catalogue import IndexedFile
from resight.temporal.alignment import measure_covered_seconds
from resight.text import escape_control_characters, format_time
from resight.verification.canvas import (
    Canvas,
    Registration,
    build_pixel_to_frame_matrix,
    warp_picture,
)
from resight.verification.clip import Clip
from resight.verification.edit_detection import compute_alteration_mask
from resight.verification.spatial_features import measure_geometry
from resight.visualization.differences import (
    CANVAS_AREA_PIXELS,
    compute_difference_mask,
    find_differing_regions,
)
from resight.visualization.match_images import (
    ALTERED_COLOUR,
    DISPLAY_SIZE,
    annotate_frame_pair,
    compute_display_size,
    load_frame_pairs,
    read_picture,
)

VERDICT_SUMMARIES: dict[Verdict, str] = {
    "copy": "Copy: the files have the same picture, footage or recording.",
    "related": "Related: the files share a scene, an object or audio, but are not copies.",
    "similar": "No match: the files have nothing verified in common.",
}

_MAX_NAME_LENGTH = 36  # characters that fit above a frame
_MATRIX_SIDE_PIXELS = 360
_MARGIN_PIXELS = 32
_COLUMN_COUNT = 2
_DIFFERENCE_AREA_PIXELS = 256 * 192
_DIFFERENCE_OPACITY = 0.6
_SEGMENT_COLOUR = 230, 40, 40


class _TitledImage(NamedTuple):
    title: str
    pixels: Pixels


class _Difference(NamedTuple):
    canvas: Canvas
    is_different: Mask  # (height, width) of `canvas`


def compare_with_indexed_file(
    first: Path, pipeline: SearchPipeline, names: tuple[str, str]
) -> Comparison:
    """Compare the file `first` with the only file in the library of `pipeline`.

    `names` identify the two files in the picture.
    """
    query = load_query_clip(first, FULL_SPAN, pipeline.recipe)
    request = SearchRequest(1)
    results = pipeline.search_clip(query, request)
    [result] = add_audio_results(results, query, pipeline.store, request.top, request.scope)
    match = result.match
    target = load_stored_clip(result.files, pipeline.store)
    best_pair = result.evidence[0].pair if result.evidence else None
    are_related_images = match.verdict == "related" and query.kind == target.kind == "image"
    difference = None
    if best_pair and match.verdict == "copy":
        canvas = Canvas(best_pair, _DIFFERENCE_AREA_PIXELS)
        difference = _Difference(canvas, compute_alteration_mask(canvas, best_pair))
    elif best_pair and are_related_images and not match.region:
        difference = _compare_related_images(first, match, best_pair)
        match = replace(match, alterations=find_differing_regions(*difference))
    images = _render_images(first, query, target, match, difference, names)
    return Comparison(
        files=(first.absolute(), match.path),
        verdict=match.verdict,
        score=match.score,
        segments=match.segments,
        covered=_measure_coverage(query, target, match, best_pair),
        changes=match.changes,
        sha256=(compute_sha256(first).hex(), match.sha256),
        alterations=match.alterations,
        sound=match.sound,
        audio_offset=match.audio_offset,
        audio_edits=match.audio_edits,
        audio_segments=match.audio_segments,
        region=match.region,
        picture=_render_sheet(VERDICT_SUMMARIES[match.verdict], images),
    )


def _compare_related_images(query_path: Path, match: Match, pair: Registration) -> _Difference:
    """Compare the decoded files, which the thumbnails in `pair` align."""
    query_picture = read_picture(query_path, (match.query_page or 1) - 1)
    target_picture = read_picture(match.path, pair.target.time)
    decoded_pair = Registration(
        pair.matrix,
        query_picture.crop_to(pair.query.region),
        target_picture.crop_to(pair.target.region),
    )
    if decoded_pair.outline is None:  # cropping rounds the regions of a minimal overlap
        decoded_pair = pair
    canvas = Canvas(decoded_pair, CANVAS_AREA_PIXELS)
    return _Difference(canvas, compute_difference_mask(canvas, decoded_pair))


def _measure_coverage(
    query: Clip, target: Clip, match: Match, best_pair: Registration | None
) -> tuple[float, float]:
    """Return the shared fraction of each clip: of a video's duration, or of an image's area."""
    if match.verdict != "copy":
        return 0.0, 0.0
    geometry = measure_geometry(best_pair) if best_pair else {}

    def measure_fraction(clip: Clip, spans: list[Span], area_fraction: float) -> float:
        if not clip.span.length:
            return min(1.0, area_fraction)
        return min(1.0, measure_covered_seconds(spans) / clip.span.length)

    query_spans = [segment.query for segment in match.segments]
    target_spans = [segment.match for segment in match.segments]
    return (
        measure_fraction(query, query_spans, geometry.get("query shown", 1.0)),
        measure_fraction(target, target_spans, geometry.get("target shown", 1.0)),
    )


def _render_images(
    query_path: Path,
    query: Clip,
    target: Clip,
    match: Match,
    difference: _Difference | None,
    names: tuple[str, str],
) -> list[_TitledImage]:
    frame_pairs = load_frame_pairs(
        query_path, match, match.path, target.get_sample, query.span.middle
    )
    images: list[_TitledImage] = []
    for frame_pair in frame_pairs:
        query_pixels, target_pixels = annotate_frame_pair(frame_pair, match)
        query_title = _format_title(1, names[0], query, frame_pair.query)
        target_title = _format_title(2, names[1], target, frame_pair.match)
        images += _TitledImage(query_title, query_pixels), _TitledImage(target_title, target_pixels)
    if difference:
        tinted = _render_difference(difference, frame_pairs[0].query)
        images.append(_TitledImage("File 1 aligned to file 2, with differences in red", tinted))
    if "video" in (query.kind, target.kind):
        matrix = _render_similarity_matrix(query, target, match.segments)
        images.append(_TitledImage("Similarity over time (rows: file 1, columns: file 2)", matrix))
    return images


def _format_title(number: int, name: str, clip: Clip, frame: Picture) -> str:
    if len(name) > _MAX_NAME_LENGTH:
        name = f"...{name[-_MAX_NAME_LENGTH:]}"
    title = f"{number}: {escape_control_characters(name)}"
    return f"{title} at {format_time(frame.time)}" if clip.kind == "video" else title


def render_similarity_jpeg(
    path: Path,
    span: Span,
    indexed_file: IndexedFile,
    pipeline: SearchPipeline,
    progress: ProgressCallback,
) -> bytes:
    """Return the similarity matrix between `span` of the file at `path` and `item`, as a JPEG."""
    query = load_query_clip(path, span, pipeline.recipe, progress)
    pixels = _render_similarity_matrix(query, load_stored_clip([indexed_file], pipeline.store), ())
    return encode_thumbnail(pixels, _MATRIX_SIDE_PIXELS**2, _MATRIX_SIDE_PIXELS**2, quality=90)


def _render_similarity_matrix(query: Clip, target: Clip, segments: tuple[Segment, ...]) -> Pixels:
    """Return an RGB heat map of vector similarity, with a line for each of `segments`.

    Rows are the query's time and columns are the target's.
    """
    similarities = _resample_vectors(query) @ _resample_vectors(target).T
    grayscale = (255 * similarities.clip(0, 1)).astype(np.uint8)
    heat_map = cv2.cvtColor(cv2.applyColorMap(grayscale, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    for segment in segments:
        start_x, end_x = _to_matrix_positions(segment.match, target)
        start_y, end_y = _to_matrix_positions(segment.query, query)
        if segment.reversed:
            start_x, end_x = end_x, start_x
        cv2.line(heat_map, (start_x, start_y), (end_x, end_y), _SEGMENT_COLOUR, 2, cv2.LINE_AA)
    return np.asarray(heat_map)


def _resample_vectors(clip: Clip) -> Floats:
    """Return the vector of the latest sample at each of `_MATRIX_SIDE_PIXELS` uniform times."""
    times = np.linspace(clip.times[0], clip.end, _MATRIX_SIDE_PIXELS, endpoint=False)
    return clip.vectors[np.searchsorted(clip.times, times, side="right") - 1]


def _to_matrix_positions(span: Span, clip: Clip) -> tuple[int, int]:
    time_range = clip.times[0], max(clip.end, 1e-6)
    start, end = np.interp(span, time_range, (0, _MATRIX_SIDE_PIXELS))
    return int(start), int(end)


def _render_difference(difference: _Difference, colour_query: Picture) -> Pixels:
    """Warp `colour_query` onto the canvas of `difference`, and tint the pixels that differ."""
    canvas, is_altered = difference
    box = compute_bounding_box(canvas.outline)
    size = compute_display_size(box)
    query_to_display = np.linalg.inv(build_pixel_to_frame_matrix(size, box)) @ canvas.matrix
    # `warp_picture` returns grey levels, so warp each channel separately.
    warped_channels = [
        warp_picture(Picture(0, channel, colour_query.region), query_to_display, size)
        for channel in cv2.split(colour_query.pixels)
    ]
    opacity = resize_pixels(_DIFFERENCE_OPACITY * is_altered.astype(np.float32), size)[..., None]
    blended = (1 - opacity) * np.dstack(warped_channels) + opacity * ALTERED_COLOUR
    return np.asarray(blended, np.uint8)


def _render_sheet(heading: str, images: list[_TitledImage]) -> bytes:
    """Arrange `images` in a grid below `heading`, each under its title, and encode a PNG."""
    rows = list(batched(images, _COLUMN_COUNT, strict=False))
    row_heights = [_MARGIN_PIXELS + max(len(image.pixels) for image in row) for row in rows]
    column_width = DISPLAY_SIZE[0] + _MARGIN_PIXELS
    size = _COLUMN_COUNT * column_width + _MARGIN_PIXELS, sum(row_heights) + 2 * _MARGIN_PIXELS
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_MARGIN_PIXELS, 10), heading, "black", font_size=20)
    top = _MARGIN_PIXELS
    for row, row_height in zip(rows, row_heights, strict=True):
        for column, image in enumerate(row):
            left = _MARGIN_PIXELS + column * column_width
            sheet.paste(Image.fromarray(image.pixels), (left, top + _MARGIN_PIXELS))
            draw.text((left, top + 8), image.title, "black", font_size=17)
        top += row_height
    stream = io.BytesIO()
    sheet.save(stream, "PNG", compress_level=1)
    return stream.getvalue()
