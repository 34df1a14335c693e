"""The interface that every recipe implements.

A recipe is a method of describing an image. It extracts `Features` from the pixels, and derives
two things from them:

- The base vector, one unit vector for the whole image. Libraries store base vectors, so the
  output of a released recipe must never change.
- The cells, VLAD statistics on a 3 x 3 grid, which object search uses.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from resight.features.cells import Cells
from resight.features.parameters import RecipeParameters
from resight.media.source import WORKING_AREA
from resight.networks.backends import Network
from resight.numerics.arrays import Floats, Pixels
from resight.records import Box
from resight.vlad.encoding import accumulate
from resight.vlad.tiles import CELL_COUNT, UNIT_SQUARE, cell_of
from resight.vlad.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Features:
    """The features of one image. Coordinates are fractions of its width and height."""

    descriptors: Floats  # (count, dims) local descriptors
    positions: Floats  # (count, 2) x and y of each descriptor
    extent: Box = UNIT_SQUARE  # the area that the cell grid covers
    grid_shape: tuple[int, int] = (
        0,
        0,
    )  # (rows, columns), if the descriptors are a dense feature map
    global_descriptor: Floats | None = None  # (channels,) the network's global descriptor
    region_map: Floats | None = None  # (rows, columns, channels) the map that is pooled per cell


class Recipe(ABC):
    """A method that converts an image to a base vector and to cells."""

    # The area in pixels to which frames are decoded.
    working_area = WORKING_AREA
    # Whether the recipe provides local descriptors, and therefore cells.
    supports_object_search = True
    # The `scale` values at which a query box is described.
    box_scales: tuple[float, ...] = (1.0, 0.7, 0.45)
    # Whether a local descriptor depends on pixels outside its own region.
    is_context_dependent = False
    # The maximum number of candidates whose feature maps a box query recomputes.
    template_match_limit = 0
    # Whether whole-image queries are also ranked by the adapted VLAD.
    ranks_by_adapted_vlad = False

    def __init__(self, parameters: RecipeParameters) -> None:
        self.parameters = parameters

    @abstractmethod
    def extract_features(self, pixels: Pixels, scale: float = 1.0) -> Features:
        """Extract the features of a (height, width, 3) RGB image.

        `scale` multiplies the width and height at which the recipe normally processes an image.
        """

    def extract_batch_features(self, images: list[Pixels], scale: float = 1.0) -> list[Features]:
        """Extract the features of each of `images`. See `extract_features` for `scale`."""
        return [self.extract_features(pixels, scale) for pixels in images]

    @abstractmethod
    def compute_base_vectors(self, features: list[Features]) -> Floats:
        """Return (len(features), dims) unit vectors."""

    def embed_image(self, pixels: Pixels) -> Floats:
        """Return the (dims,) base vector of one RGB image."""
        vector: Floats = self.compute_base_vectors([self.extract_features(pixels)])[0]
        return vector

    def compute_cells(self, features: Features, vocabulary: Vocabulary) -> Cells:
        """Accumulate the local descriptors of each grid cell against `vocabulary`."""
        cell_indices = cell_of(features.positions, features.extent)
        residuals = accumulate(vocabulary, features.descriptors, cell_indices, CELL_COUNT)
        return Cells(features.extent, residuals, self._pool_cells(features))

    def _pool_cells(self, features: Features) -> Floats:
        """Return the (9, dims) pooled network features. Without a network, dims is 0."""
        return np.zeros((CELL_COUNT, 0), np.float32)


class NetworkRecipe(Recipe):
    """A recipe whose features come from a backbone network, which accepts batches of images."""

    def __init__(self, parameters: RecipeParameters, network: Network) -> None:
        super().__init__(parameters)
        self._network = network

    @abstractmethod
    def _prepare_input(self, pixels: Pixels, scale: float) -> Pixels:
        """Crop or resize `pixels` to the network's input size."""

    @abstractmethod
    def _build_features(self, feature_maps: list[Floats]) -> Features:
        """Convert the network's outputs for one image to `Features`."""

    def compute_feature_maps(self, images: list[Pixels], scale: float = 1.0) -> list[list[Floats]]:
        """Return, for each of `images`, the network's (rows, columns, channels) outputs."""
        inputs = [np.ascontiguousarray(self._prepare_input(pixels, scale)) for pixels in images]
        return self._network(inputs)

    def extract_features(self, pixels: Pixels, scale: float = 1.0) -> Features:
        return self._build_features(self.compute_feature_maps([pixels], scale)[0])

    def extract_batch_features(self, images: list[Pixels], scale: float = 1.0) -> list[Features]:
        return [self._build_features(maps) for maps in self.compute_feature_maps(images, scale)]
