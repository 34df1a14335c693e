"""Find the key frames that show an object.

Each stage costs more per frame than the one before, and examines fewer frames:

1. Look up compressed tile codes in the index.
2. Score the shortlist by uncompressed tile vectors.
3. Match templates: slide the object's map of local features over the frame's, at several scales.
   Unlike a tile, this does not mix a small object with its surroundings, and unlike keypoints, it
   needs no corners or texture. It runs the network again.
4. Verify with keypoints.

The verified frames then expand the query for a second round. Finally each content's score is
raised by those of similar contents, which finds viewpoints that the query does not resemble.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from resight.features.base import Recipe
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area
from resight.media.thumbnails import decode_thumbnail
from resight.numerics.arrays import Floats, Pixels, l2_normalise
from resight.numerics.geometry import compute_relative_box, overlap, project_image_corners
from resight.records import Box
from resight.retrieval.query_augmentation import BACKGROUND_SEEDS, compute_cells_on_background
from resight.retrieval.shortlist import select_first_per_content
from resight.runtime.threads import map_in_threads
from resight.store.file_queries import SearchScope
from resight.store.frames import Neighbour
from resight.store.sharded_store import ShardedStore
from resight.verification.keypoints import (
    Keypoints,
    find_keypoints,
    fit_geometry,
)
from resight.vlad.localisation import localise
from resight.vlad.tiles import TILES, UNIT_SQUARE

_SHORTLIST_SIZE = 500  # key frames
_VERIFICATION_LIMIT = 16  # key frames in the first round
_SECOND_ROUND_FRACTION = 1 / 3  # of the first round's limits
_MAX_INSPECTED_FRAMES_PER_CONTENT = 4
_MIN_VERIFIED_INLIERS = 8
_HALF_BOOST_INLIERS = 30  # this many inliers halve the distance from a score to 1
_BASE_VECTOR_WEIGHT = 0.2
_TEMPLATE_WEIGHT = 0.5
_TEMPLATE_SCALES = 0.25, 0.33, 0.45, 0.6, 0.8, 1.0  # the object's side relative to the frame's
_MAX_QUERY_AREA_PIXELS = 320 * 240  # about the most that an object covers in a stored thumbnail
_MAX_QUERY_KEYPOINTS = 1000

# `benchmarks/objects.py --only choices` prints the measurements behind these two values.
NEIGHBOUR_COUNT = 10
NEIGHBOUR_WEIGHT = 10.0


class TemplateMatch(NamedTuple):
    similarity: float  # 0 if no template fits into the frame
    box: Box


@dataclass(slots=True)
class Detection:
    """A key frame that may show the object. Boxes are in fractions of its thumbnail."""

    frame_id: int
    content_id: int
    time: float
    extent: Box  # the region that the tiles divide
    tile_similarities: Floats  # (14,)
    similarity: float  # by vectors alone
    template_match: TemplateMatch | None = None  # None until templates have been matched
    inlier_count: int | None = None  # None until keypoints have been matched
    keypoint_box: Box | None = None
    score: float = 0.0  # combines all of the above

    @property
    def is_verified(self) -> bool:
        return (self.inlier_count or 0) >= _MIN_VERIFIED_INLIERS

    def get_box(self) -> Box:
        """Return the object's box from the most precise stage that has located it."""
        if self.keypoint_box and self.is_verified:
            return self.keypoint_box
        if self.template_match and self.template_match.similarity:
            return self.template_match.box
        return localise(self.tile_similarities).inside(self.extent)


class _QueryVectors(NamedTuple):
    tile: Floats  # compared with the tiles of stored frames
    base: Floats  # compared with their whole-frame vectors


class ObjectSearch:
    """One search for the object in `pixels`. All shards of `store` must share a tile encoder."""

    def __init__(
        self, pixels: Pixels, recipe: Recipe, store: ShardedStore, scope: SearchScope, verify: bool
    ) -> None:
        self._pixels = pixels
        self._recipe = recipe
        self._store = store
        self._scope = scope
        self._should_verify = verify
        self._encoder = store.get_tile_encoder()
        self._detections: dict[int, Detection] = {}  # by frame id

    def find_detections(self, top: int) -> list[Detection]:
        """Return the scored key frames, best first, aiming for at least `top` contents."""
        query = self._encode_query()
        self._run_round(query, top, limit_fraction=1)
        best_detections = self._select_best(_VERIFICATION_LIMIT)
        verified = [detection for detection in best_detections if detection.is_verified]
        if verified:
            self._run_round(self._expand_query(query, verified), top, _SECOND_ROUND_FRACTION)
        ranking = self._rank_detections()
        return self._rerank_by_neighbours(ranking) if self._should_verify else ranking

    def _encode_query(self) -> _QueryVectors:
        recipe, encoder = self._recipe, self._encoder
        extract_at_scale = partial(recipe.extract_features, self._pixels)
        features_by_scale = list(map_in_threads(extract_at_scale, recipe.box_scales))
        # The last tile is the whole picture.
        plain_vectors = [
            encoder.encode_tiles(recipe.compute_cells(features, encoder.vocabulary))[-1]
            for features in features_by_scale
        ]
        tile_vector = l2_normalise(np.sum(plain_vectors, axis=0))
        if recipe.is_context_dependent:
            pasted_cells = map_in_threads(
                lambda seed: compute_cells_on_background(
                    self._pixels, seed, recipe, encoder.vocabulary
                ),
                BACKGROUND_SEEDS,
            )
            pasted_vectors = [encoder.encode_tiles(cells)[-1] for cells in pasted_cells]
            tile_vector = l2_normalise(tile_vector + l2_normalise(np.sum(pasted_vectors, axis=0)))
        base_vector = l2_normalise(recipe.compute_base_vectors(features_by_scale).sum(axis=0))
        return _QueryVectors(tile_vector, base_vector)

    def _run_round(self, query: _QueryVectors, top: int, limit_fraction: float) -> None:
        """Run all stages. Each inspects at most `limit_fraction` of its limit of key frames."""
        self._score_shortlist(query, self._build_shortlist(query, top))
        if not self._should_verify:
            return
        if limit := self._recipe.template_match_limit:
            pending = [
                detection
                for detection in self._select_best(limit)
                if detection.template_match is None
            ]
            self._inspect_thumbnails(self._match_template, pending[: round(limit_fraction * limit)])
        limit = _VERIFICATION_LIMIT
        pending = [
            detection for detection in self._select_best(limit) if detection.inlier_count is None
        ]
        self._inspect_thumbnails(self._match_keypoints, pending[: round(limit_fraction * limit)])

    def _build_shortlist(self, query: _QueryVectors, top: int) -> list[Neighbour]:
        """Return the nearest frames by tile and base vector, and one each of `top` contents."""
        shortlist_size = max(_SHORTLIST_SIZE, 2 * top)
        neighbour_count = 4 * shortlist_size
        code = self._encoder.code_projection(query.tile[None])
        while True:  # a long video of one scene can fill a shortlist of any fixed size
            neighbours = self._store.search_tiles(code, neighbour_count, self._scope)
            tile_neighbours = list(neighbours.iter_best_first())
            best_per_content = select_first_per_content(tile_neighbours)
            exceeds_limit = neighbour_count > 100 * shortlist_size
            if len(best_per_content) >= top or neighbours.is_exhausted or exceeds_limit:
                break
            neighbour_count *= 5
        by_base = self._store.search_frames(query.base[None], shortlist_size // 4, self._scope)
        return [
            *best_per_content[:top],
            *tile_neighbours[:shortlist_size],
            *by_base.iter_best_first(),
        ]

    def _score_shortlist(self, query: _QueryVectors, shortlist: list[Neighbour]) -> None:
        """Set the vector similarities of `shortlist` and of the earlier round's detections."""
        frames: dict[int, Detection | Neighbour] = dict(self._detections)
        frames.update((neighbour.frame_id, neighbour) for neighbour in shortlist)
        base_vectors = self._store.get_frame_vectors(frames)
        base_weight = 0 if self._recipe.ranks_by_adapted_vlad else _BASE_VECTOR_WEIGHT
        for frame_id, cells in self._store.iter_cells(frames):
            tile_similarities = self._encoder.encode_tiles(cells) @ query.tile
            tile_term = (1 - base_weight) * tile_similarities.max()
            base_term = base_weight * base_vectors[frame_id] @ query.base
            similarity = float(tile_term + base_term)
            if detection := self._detections.get(frame_id):
                detection.tile_similarities = tile_similarities
                detection.similarity = similarity
                continue
            frame = frames[frame_id]
            self._detections[frame_id] = Detection(
                frame_id, frame.content_id, frame.time, cells.extent, tile_similarities, similarity
            )

    def _inspect_thumbnails(
        self, inspect: Callable[[Detection, Pixels], None], detections: list[Detection]
    ) -> None:
        """Call `inspect` in threads with each detection and its decoded thumbnail."""
        tasks = [
            (detection, self._store.get_thumbnail(detection.frame_id).jpeg)
            for detection in detections
        ]

        def run_task(task: tuple[Detection, bytes]) -> None:
            detection, jpeg = task
            inspect(detection, decode_thumbnail(jpeg))

        list(map_in_threads(run_task, tasks))

    def _match_template(self, detection: Detection, thumbnail: Pixels) -> None:
        detection.template_match = match_templates(
            self._templates, self._extract_feature_map(thumbnail, 1.0)
        )

    def _match_keypoints(self, detection: Detection, thumbnail: Pixels) -> None:
        target_keypoints = find_keypoints(thumbnail)
        fit = fit_geometry(self._keypoints, target_keypoints)
        detection.inlier_count = fit.inlier_count if fit else 0
        if fit:
            corners = project_image_corners(fit.matrix, self._keypoints.size)
            detection.keypoint_box = compute_relative_box(corners, target_keypoints.size)

    @cached_property
    def _templates(self) -> list[Floats]:
        return [self._extract_feature_map(self._pixels, scale) for scale in _TEMPLATE_SCALES]

    @cached_property
    def _keypoints(self) -> Keypoints:
        width, height = get_size(self._pixels)
        area = min(_MAX_QUERY_AREA_PIXELS, 4 * width * height)  # enlarge each side at most twice
        resized = resize_pixels(self._pixels, scale_size_to_area((width, height), area))
        return find_keypoints(resized, _MAX_QUERY_KEYPOINTS)

    def _extract_feature_map(self, pixels: Pixels, scale: float) -> Floats:
        """Return the (rows, columns, dimensions) local descriptors of `pixels`."""
        features = self._recipe.extract_features(pixels, scale)
        return features.descriptors.reshape(*features.grid_shape, -1)

    def _expand_query(self, query: _QueryVectors, verified: list[Detection]) -> _QueryVectors:
        """Add each verified frame's vectors to `query`, weighted by their overlap with the object.

        Of a frame's tiles, only the one that overlaps the object best is added.
        """
        tile_vector, base_vector = query
        frame_overlaps = {}
        frame_ids = (detection.frame_id for detection in verified)
        for frame_id, cells in self._store.iter_cells(frame_ids):
            tile_boxes = [Box(*tile).inside(cells.extent) for tile in TILES.tolist()]
            overlaps = overlap(tile_boxes, self._detections[frame_id].get_box())
            best_tile = self._encoder.encode_tiles(cells)[overlaps.argmax()]
            tile_vector = tile_vector + overlaps.max() * best_tile
            frame_overlaps[frame_id] = float(overlaps[-1])
        for frame_id, frame_vector in self._store.get_frame_vectors(frame_overlaps).items():
            base_vector = base_vector + frame_overlaps[frame_id] * frame_vector
        return _QueryVectors(l2_normalise(tile_vector), l2_normalise(base_vector))

    def _rank_detections(self) -> list[Detection]:
        """Update the score of every detection, and return them best first."""
        detections = self._detections.values()
        template_similarities = [
            detection.template_match.similarity
            for detection in detections
            if detection.template_match
        ]
        weight = default_similarity = 0.0
        if template_similarities:
            weight = _TEMPLATE_WEIGHT
            # The frames without a template match had worse tiles, so assume a poor match.
            default_similarity = float(np.quantile(template_similarities, 0.2))
        for detection in detections:
            match, inlier_count = detection.template_match, detection.inlier_count
            template_similarity = match.similarity if match else default_similarity
            score = (1 - weight) * detection.similarity + weight * template_similarity
            if inlier_count and detection.is_verified:
                score += (1 - score) * inlier_count / (inlier_count + _HALF_BOOST_INLIERS)
            detection.score = score
        return sorted(detections, key=lambda detection: -detection.score)

    def _select_best(self, count: int) -> list[Detection]:
        """Return the `count` best detections, with a limited number from each content."""
        counts_by_content: Counter[int] = Counter()
        selected = []
        for detection in self._rank_detections():
            counts_by_content[detection.content_id] += 1
            if counts_by_content[detection.content_id] <= _MAX_INSPECTED_FRAMES_PER_CONTENT:
                selected.append(detection)
        return selected[:count]

    def _rerank_by_neighbours(self, ranking: list[Detection]) -> list[Detection]:
        """Apply `expand_scores` to the best detection of each content, and sort again."""
        best_detections = select_first_per_content(ranking)[:_SHORTLIST_SIZE]
        if best_detections:
            frame_ids = [detection.frame_id for detection in best_detections]
            vector_by_frame = self._store.get_frame_vectors(frame_ids)
            vectors = np.stack([vector_by_frame[frame_id] for frame_id in frame_ids])
            scores = np.array([detection.score for detection in best_detections])
            expanded_scores = expand_scores(scores, vectors).tolist()
            for detection, score in zip(best_detections, expanded_scores, strict=True):
                detection.score = score
        return sorted(ranking, key=lambda detection: -detection.score)


def match_templates(templates: list[Floats], feature_map: Floats) -> TemplateMatch:
    """Return the best position of any of `templates`, as a box in fractions of `feature_map`.

    All arrays are (rows, columns, dimensions) maps of local descriptors.
    """
    height, width, dimensions = feature_map.shape
    best_match = TemplateMatch(0.0, UNIT_SQUARE)
    for template in templates:
        rows, columns, _ = template.shape
        if rows > height or columns > width:
            continue
        products = template.reshape(-1, dimensions) @ feature_map.reshape(-1, dimensions).T
        # Squaring lets a few good matches outweigh many poor ones.
        pair_scores = np.square(products.clip(0)).reshape(rows, columns, height, width)
        # shifted[r, c, y, x] is pair_scores[r, c, y + r, x + c]: the template placed at (x, y).
        row_stride, column_stride, y_stride, x_stride = pair_scores.strides
        shifted = as_strided(
            pair_scores,
            shape=(rows, columns, height - rows + 1, width - columns + 1),
            strides=(row_stride + y_stride, column_stride + x_stride, y_stride, x_stride),
            writeable=False,
        )
        position_scores = shifted.mean(axis=(0, 1))
        y, x = divmod(int(position_scores.argmax()), position_scores.shape[1])
        similarity = float(position_scores[y, x]) ** 0.5
        if similarity > best_match.similarity:
            box = Box(x, y, columns, rows).scale_by(1 / width, 1 / height)
            best_match = TemplateMatch(similarity, box)
    return best_match


def expand_scores(scores: Floats, vectors: Floats) -> Floats:
    """Raise each score to its weighted mean with its nearest neighbours' scores, if that is higher.

    `scores` is (count,) and `vectors` is (count, dimensions).
    """
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, 0)
    neighbour_indices = np.argsort(-similarities, axis=1)[:, :NEIGHBOUR_COUNT]
    neighbour_similarities = np.take_along_axis(similarities, neighbour_indices, axis=1)
    weights = NEIGHBOUR_WEIGHT * neighbour_similarities.clip(0) ** 3
    means = (scores + (weights * scores[neighbour_indices]).sum(axis=1)) / (1 + weights.sum(axis=1))
    expanded_scores: Floats = np.maximum(scores, means)
    return expanded_scores
