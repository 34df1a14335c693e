"""VLAD (vector of locally aggregated descriptors) for any local descriptors, on NumPy arrays.

The methods are those of "All about VLAD" (Arandjelović and Zisserman, 2013).
"""

from resight.numerics.geometry import overlap
from resight.vlad.adaptation import adapted, centre_shift
from resight.vlad.codes import CompactCoder
from resight.vlad.encoding import Normalisation, Residuals, accumulate, encode, normalise
from resight.vlad.localisation import localise
from resight.vlad.projection import Projection
from resight.vlad.tiles import TILES, bounding_box, cell_of, tile_residuals
from resight.vlad.vocabulary import Vocabulary

__all__ = [
    "TILES",
    "CompactCoder",
    "Normalisation",
    "Projection",
    "Residuals",
    "Vocabulary",
    "accumulate",
    "adapted",
    "bounding_box",
    "cell_of",
    "centre_shift",
    "encode",
    "localise",
    "normalise",
    "overlap",
    "tile_residuals",
]
