"""The `vlad` and `vlad-128` recipes, from "All about VLAD" (Arandjelović and Zisserman, 2013).

Both describe Hessian-Affine regions with RootSIFT, and aggregate the descriptors to an
intra-normalised VLAD of 256 visual words. Neither uses a network.
"""

from functools import cached_property

import numpy as np

from resight.features.base import Features, Recipe
from resight.features.rootsift import describe_regions
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area, to_grayscale
from resight.numerics.arrays import Floats, Pixels
from resight.vlad.codes import CompactCoder
from resight.vlad.encoding import encode
from resight.vlad.tiles import bounding_box
from resight.vlad.vocabulary import Vocabulary

VOCABULARY_SIZE = 256
# A small image yields few regions, so its area is enlarged by up to this factor.
_MAX_AREA_UPSCALE = 4


class VladRecipe(Recipe):
    """The full-size VLAD, of 32,768 dimensions."""

    working_area = 1024 * 768
    box_scales = (1.0,)  # the region detector is scale-invariant
    ranks_by_adapted_vlad = True

    def extract_features(self, pixels: Pixels, scale: float = 1.0) -> Features:
        width, height = get_size(pixels)
        area = min(self.working_area * scale**2, _MAX_AREA_UPSCALE * width * height)
        size = scale_size_to_area((width, height), area)
        positions, descriptors = describe_regions(resize_pixels(to_grayscale(pixels), size))
        positions /= size
        return Features(descriptors, positions, bounding_box(positions))

    def compute_base_vectors(self, features: list[Features]) -> Floats:
        vocabulary = self.parameters.vocabulary
        return np.stack([encode(vocabulary, image.descriptors) for image in features])


class CompactVladRecipe(VladRecipe):
    """The 128-dimensional code. The fitted centres are several vocabularies, concatenated."""

    supports_object_search = False
    ranks_by_adapted_vlad = False

    def compute_base_vectors(self, features: list[Features]) -> Floats:
        return np.stack([self._coder(image.descriptors) for image in features])

    @cached_property
    def _coder(self) -> CompactCoder:
        all_centres = self.parameters.vocabulary.centres
        vocabulary_count = len(all_centres) // VOCABULARY_SIZE
        vocabularies = [Vocabulary(centres) for centres in np.split(all_centres, vocabulary_count)]
        return CompactCoder(vocabularies, self.parameters.projections["code"])
