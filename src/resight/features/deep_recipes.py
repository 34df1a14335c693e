"""The `fast` (MobileNetV3) and `accurate` (DINOv2) recipes.

Their base vector concatenates two projected parts: the VLAD of the network's local features, and
the summary, which is the network's global descriptor.
"""

from abc import abstractmethod
from functools import cache

import numpy as np

from resight.features.base import Features, NetworkRecipe
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area
from resight.numerics.arrays import Floats, Pixels, l2_normalise
from resight.vlad.encoding import encode
from resight.vlad.tiles import CELL_COUNT, GRID_SIDE

# The weight of the VLAD part in the dot product of two base vectors. The summary gets the rest,
# because it is the more accurate part.
_VLAD_WEIGHT = 0.4
# A panorama is compressed to this aspect ratio, so that its feature map has enough rows.
_MAX_ASPECT_RATIO = 6
_MIN_FEATURE_MAP_SIDE = 2


class DeepRecipe(NetworkRecipe):
    """A recipe that combines the VLAD of a network's local features with its summary."""

    input_area: int  # pixels of the network's input, which keeps the image's aspect ratio
    stride: int  # the input's width and height are multiples of this many pixels
    is_context_dependent = True

    @abstractmethod
    def unpack_outputs(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        """Convert the network's `outputs` to (local feature map, region map, summary).

        The maps are (rows, columns, channels), and the summary is (channels,).
        """

    def _prepare_input(self, pixels: Pixels, scale: float) -> Pixels:
        width, height = get_size(pixels)
        clamped_width = min(width, _MAX_ASPECT_RATIO * height)
        clamped_height = min(height, _MAX_ASPECT_RATIO * width)
        input_width, input_height = scale_size_to_area(
            (clamped_width, clamped_height), self.input_area * scale**2
        )
        size = self._round_to_stride(input_width), self._round_to_stride(input_height)
        return resize_pixels(pixels, size)

    def _round_to_stride(self, length: int) -> int:
        return self.stride * max(_MIN_FEATURE_MAP_SIDE, round(length / self.stride))

    def _build_features(self, feature_maps: list[Floats]) -> Features:
        local_map, region_map, summary = self.unpack_outputs(feature_maps)
        rows, columns, channels = local_map.shape
        descriptors = self.parameters.projections["local"](local_map.reshape(-1, channels))
        return Features(
            descriptors,
            _compute_grid_positions(rows, columns),
            grid_shape=(rows, columns),
            global_descriptor=summary,
            region_map=region_map,
        )

    def compute_base_vectors(self, features: list[Features]) -> Floats:
        vocabulary = self.parameters.vocabulary
        projections = self.parameters.projections
        vlads = np.stack([encode(vocabulary, image.descriptors) for image in features])
        summaries = np.array([image.global_descriptor for image in features])
        vlad_part = projections["vlad"](vlads) * _VLAD_WEIGHT**0.5
        summary_part = projections["summary"](summaries) * (1 - _VLAD_WEIGHT) ** 0.5
        return np.hstack([vlad_part, summary_part])

    def _pool_cells(self, features: Features) -> Floats:
        assert features.region_map is not None
        return self.parameters.projections["cells"](pool_cells(features.region_map))


class FastRecipe(DeepRecipe):
    """MobileNetV3: stages 4 and 5 are the local features, and the last stage is pooled."""

    input_area = 224 * 224
    stride = 32
    template_match_limit = 80

    def unpack_outputs(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        fine_map, coarse_map, last_map = outputs
        upsampled_map = _upsample_by_two(l2_normalise(coarse_map))
        local_map = np.concatenate([l2_normalise(fine_map), upsampled_map], axis=2)
        return local_map, last_map, _apply_signed_square_root(last_map.mean(axis=(0, 1)))


class AccurateRecipe(DeepRecipe):
    """DINOv2: the patch tokens are the local features, and the class token is the summary."""

    input_area = 280 * 280
    stride = 14
    template_match_limit = 30

    def unpack_outputs(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        patch_tokens, class_token = outputs
        return l2_normalise(patch_tokens), patch_tokens, l2_normalise(class_token[0, 0])


def pool_cells(region_map: Floats) -> Floats:
    """Average the (rows, columns, channels) map `regions` over each cell of the 3 x 3 grid.

    The result is (9, channels) unit vectors, after a signed square root.
    """
    rows, columns, channels = region_map.shape
    weights = _compute_cell_weights(rows, columns)
    return _apply_signed_square_root(weights @ region_map.reshape(-1, channels))


def _apply_signed_square_root(vectors: Floats) -> Floats:
    """Compress `vectors` so that a few large channels cannot dominate, then L2-normalise."""
    return l2_normalise(np.sign(vectors) * np.sqrt(np.abs(vectors)))


def _upsample_by_two(coarse: Floats) -> Floats:
    """Double the rows and columns of a (rows, columns, channels) map by linear interpolation.

    Output i of a stride-2 layer is centred on input 2i, so the values go to the even indices.
    The last row and column have only one neighbour, which they repeat.
    """
    rows, columns, channels = coarse.shape
    fine = np.empty((2 * rows, 2 * columns, channels), np.float32)
    fine[::2, ::2] = coarse
    fine[::2, 1:-1:2] = (coarse[:, :-1] + coarse[:, 1:]) / 2
    fine[::2, -1] = coarse[:, -1]
    fine[1:-1:2] = (fine[:-2:2] + fine[2::2]) / 2
    fine[-1] = fine[-2]
    return fine


@cache
def _compute_grid_positions(rows: int, columns: int) -> Floats:
    """Return the (rows * columns, 2) centres of a map's elements, as fractions of its size."""
    y, x = np.mgrid[:rows, :columns].reshape(2, -1) + 0.5
    return np.stack([x / columns, y / rows], axis=1).astype(np.float32)


@cache
def _compute_cell_weights(rows: int, columns: int) -> Floats:
    """Return (9, rows * columns): the fraction of each cell that each map element covers."""
    weights = np.kron(_compute_axis_weights(rows), _compute_axis_weights(columns))
    return weights.reshape(CELL_COUNT, -1).astype(np.float32)


def _compute_axis_weights(element_count: int) -> Floats:
    """Return (3, element_count): the fraction of each third of an axis that each element covers."""
    edges = np.linspace(0, GRID_SIDE, element_count + 1) - np.arange(GRID_SIDE)[:, None]
    return np.diff(edges.clip(0, 1), axis=1)
