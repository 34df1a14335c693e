"""Compact codes: the VLADs of several vocabularies, concatenated and reduced by whitening PCA.

A vocabulary is a set of k-means centroids. An image's VLAD (vector of locally aggregated
descriptors) sums, for each centroid, the residuals of the local descriptors nearest to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resight.arguments import PositiveInteger, validate_arguments
from resight.numerics.arrays import Floats
from resight.vlad.encoding import Normalisation, encode
from resight.vlad.projection import Projection
from resight.vlad.vocabulary import Vocabulary


@dataclass(frozen=True)
class CompactCoder:
    """A callable that converts the local descriptors of an image to a compact code.

    Each vocabulary has different quantisation errors, and the joint PCA removes their redundancy.
    """

    vocabularies: Sequence[Vocabulary]
    projection: Projection
    method: Normalisation = "intra"

    @classmethod
    @validate_arguments
    def fit(
        cls,
        vocabularies: Sequence[Vocabulary],
        pictures: Sequence[Floats],
        dims: PositiveInteger = 128,
        method: Normalisation = "intra",
    ) -> CompactCoder:
        """Fit a coder whose codes have `dims` dimensions.

        `pictures` holds the (count, descriptor dims) local descriptors of each training image,
        and must have more than `dims` elements. `method` selects the normalisation of each VLAD:
        see `resight.vlad.encoding.normalise`.
        """
        vlads = np.stack(
            [_concatenate_vlads(vocabularies, descriptors, method) for descriptors in pictures]
        )
        return cls(vocabularies, Projection.fit(vlads, dims), method)

    def __call__(self, descriptors: Floats) -> Floats:
        """Return the unit-length code of one image's (count, descriptor dims) `descriptors`."""
        return self.projection(_concatenate_vlads(self.vocabularies, descriptors, self.method))


def _concatenate_vlads(
    vocabularies: Sequence[Vocabulary], descriptors: Floats, method: Normalisation
) -> Floats:
    return np.concatenate([encode(vocabulary, descriptors, method) for vocabulary in vocabularies])
