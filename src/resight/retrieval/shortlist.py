"""Look up the contents whose frames or tiles are nearest to the query's, in the vector indexes.

A *content* is the stored data of one SHA-256 digest, which byte-identical files share. A *tile* is
a square region of a stored frame, with its own vector. The caller verifies the resulting shortlist.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from resight.features.base import Recipe
from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.records import Box
from resight.retrieval.query_augmentation import encode_as_tiles, extract_in_batches
from resight.retrieval.saliency import SalientRegion
from resight.store.file_queries import SearchScope
from resight.store.frames import Neighbour, Neighbours
from resight.store.sharded_store import ShardedStore

_MIN_NEIGHBOUR_COUNT = 16  # per query vector
_WIDENING_FACTOR = 6  # multiplies the neighbour count in each round
_MAX_TOTAL_NEIGHBOURS = 1 << 21  # for all query vectors together
_QUERY_BATCH_SIZE = 256
_TILE_NEIGHBOUR_COUNT = 120  # per query sample
_MIN_RESCORED_FRAMES = 6
_REGION_TILE_NEIGHBOUR_COUNT = 40  # per region
_REGION_SCALE = 0.7  # the network's input width, as a fraction of the usual one
_REGION_PENALTY = 0.025  # subtracted from a region's similarity for each more salient region

type FrameSearch = Callable[[Floats, int, SearchScope], Neighbours]  # a method of `ShardedStore`


class _HasContent(Protocol):
    @property
    def content_id(self) -> int: ...


class TileMatch(NamedTuple):
    """An uncropped query frame that resembles a tile of a stored frame. Times are in seconds."""

    query_time: float
    target_time: float
    similarity: float  # cosine


class RegionMatch(NamedTuple):
    """A salient region of an image query that resembles a stored frame or one of its tiles."""

    query_region: Box  # in the pixels of the full-resolution query
    frame_id: int
    target_time: float  # seconds; for an image, the page index
    similarity: float  # the mean of the region's cosines with the frame and with its best tile
    frame_similarity: float  # the cosine of the whole query and the whole frame


def find_nearest_contents(
    store: ShardedStore, vectors: Floats, requested_count: int, scope: SearchScope
) -> list[int]:
    """Return the ids of up to `requested_count` contents within `scope`, nearest first."""
    neighbours = find_nearest_frames(store.search_frames, vectors, requested_count, scope)
    return [neighbour.content_id for neighbour in neighbours]


def find_nearest_frames(
    search: FrameSearch,
    vectors: Floats,
    requested_count: int,
    scope: SearchScope,
    prefetch: bool = True,
) -> list[Neighbour]:
    """Return the nearest frame of each of up to `requested_count` contents, nearest first.

    `vectors` is (samples, dimensions). One long, static video can supply all neighbours of a
    vector, so the search widens until it has found enough contents or has exhausted the index.
    Turn off `prefetch` if a content has few vectors, so that the search seldom widens.
    """
    # More query vectors need fewer neighbours each. The decrease is slower than linear, because
    # consecutive frames share many neighbours.
    neighbour_count = max(_MIN_NEIGHBOUR_COUNT, 2 * requested_count // int(len(vectors) ** 0.5))
    # Fetching the next round's neighbours now costs less than a second search, for a short query.
    prefetch_factor = _WIDENING_FACTOR if prefetch and len(vectors) <= _QUERY_BATCH_SIZE else 1
    fetched = None
    while True:
        if fetched is None or fetched.ids.shape[1] < neighbour_count:
            fetched = _search_in_batches(search, vectors, prefetch_factor * neighbour_count, scope)
        neighbours = Neighbours._make(array[:, :neighbour_count] for array in fetched)
        best_frames = select_first_per_content(neighbours.iter_best_first())
        neighbour_count *= _WIDENING_FACTOR
        exceeds_limit = neighbour_count * len(vectors) > _MAX_TOTAL_NEIGHBOURS
        if len(best_frames) >= requested_count or neighbours.is_exhausted or exceeds_limit:
            return best_frames[:requested_count]


def select_first_per_content[Frame: _HasContent](frames: Iterable[Frame]) -> list[Frame]:
    first_by_content: dict[int, Frame] = {}
    for frame in frames:
        first_by_content.setdefault(frame.content_id, frame)
    return list(first_by_content.values())


def _search_in_batches(
    search: FrameSearch, vectors: Floats, neighbour_count: int, scope: SearchScope
) -> Neighbours:
    batches = [
        search(vectors[start : start + _QUERY_BATCH_SIZE], neighbour_count, scope)
        for start in range(0, len(vectors), _QUERY_BATCH_SIZE)
    ]
    return Neighbours._make(np.vstack(arrays) for arrays in zip(*batches, strict=True))


def find_nearest_tiles(
    store: ShardedStore,
    samples: list[Picture],
    recipe: Recipe,
    min_similarity: float,
    scope: SearchScope,
) -> dict[int, TileMatch]:
    """Return each nearby content's best tile match, keyed by content id, best first.

    `samples` are frames of the query, so this finds stored frames that show the query as an inset.
    The index holds compressed tile vectors (codes), so its results are rescored with full vectors,
    which are recomputed from each frame's stored 3 x 3 grid of cells. Similar tiles have even more
    similar codes, so only the first few results and those above `min_similarity` are rescored.
    """
    matches: list[tuple[int, TileMatch]] = []
    for shard_group in store.group_by_tile_encoder():
        encoder = shard_group.get_tile_encoder()
        vectors = encode_as_tiles(samples, recipe, encoder)
        codes = encoder.code_projection(vectors)
        neighbours = shard_group.search_tiles(codes, _TILE_NEIGHBOUR_COUNT, scope).iter_best_first()
        neighbour_by_frame = {
            neighbour.frame_id: neighbour
            for rank, neighbour in enumerate(neighbours)
            if rank < _MIN_RESCORED_FRAMES or neighbour.similarity >= min_similarity
        }
        for frame_id, cells in shard_group.iter_cells(neighbour_by_frame):
            partial_tiles = encoder.encode_tiles(cells)[:-1]  # the last tile is the whole frame
            similarities = (partial_tiles @ vectors.T).max(axis=0)
            query_time = samples[similarities.argmax()].time
            neighbour = neighbour_by_frame[frame_id]
            match = TileMatch(query_time, neighbour.time, float(similarities.max()))
            matches.append((neighbour.content_id, match))
    return _select_best_per_content(matches)


def find_nearest_regions(
    store: ShardedStore,
    regions: list[SalientRegion],
    query_vector: Floats,
    recipe: Recipe,
    count: int,
    scope: SearchScope,
) -> dict[int, RegionMatch]:
    """Return each nearby content's best match with any of `regions`, by content id, best first.

    `query_vector` is the whole query's. The `count` nearest contents by base vector are scored,
    and the `count` nearest by tile, which finds a figure that is a small part of its original.
    """
    if not regions:
        return {}
    features = extract_in_batches([region.pixels for region in regions], _REGION_SCALE, recipe)
    base_vectors = recipe.compute_base_vectors(features)
    penalties = _REGION_PENALTY * np.arange(len(regions))
    matches: list[tuple[int, RegionMatch]] = []
    for shard_group in store.group_by_tile_encoder():
        encoder = shard_group.get_tile_encoder()
        region_cells = [recipe.compute_cells(item, encoder.vocabulary) for item in features]
        tile_vectors = np.array([encoder.encode_tiles(cells)[-1] for cells in region_cells])
        codes = encoder.code_projection(tile_vectors)
        tile_neighbours = shard_group.search_tiles(codes, _REGION_TILE_NEIGHBOUR_COUNT, scope)
        neighbours = select_first_per_content(tile_neighbours.iter_best_first())[:count]
        neighbours += find_nearest_frames(shard_group.search_frames, base_vectors, count, scope)
        neighbour_by_frame = {neighbour.frame_id: neighbour for neighbour in neighbours}
        cells_by_frame = dict(shard_group.iter_cells(neighbour_by_frame))
        for frame_id, frame_vector in shard_group.get_frame_vectors(neighbour_by_frame).items():
            similarities = base_vectors @ frame_vector
            if cells := cells_by_frame.get(frame_id):  # only a key frame has tiles
                tile_similarities = encoder.encode_tiles(cells) @ tile_vectors.T
                similarities = (similarities + tile_similarities.max(axis=0)) / 2
            index = int((similarities - penalties).argmax())
            neighbour = neighbour_by_frame[frame_id]
            match = RegionMatch(
                regions[index].box,
                frame_id,
                neighbour.time,
                similarity=float(similarities[index] - penalties[index]),
                frame_similarity=float(query_vector @ frame_vector),
            )
            matches.append((neighbour.content_id, match))
    return _select_best_per_content(matches)


def _select_best_per_content[Item: (TileMatch, RegionMatch)](
    matches: list[tuple[int, Item]],
) -> dict[int, Item]:
    """Reduce (content id, match) pairs to the most similar match of each content, best first."""
    best_matches: dict[int, Item] = {}
    for content_id, match in sorted(matches, key=lambda item: -item[1].similarity):
        best_matches.setdefault(content_id, match)
    return best_matches
