"""Represent the colour of a frame apart from its grey levels.

*Chroma* is a (height, width, 2) uint8 array of Cb and Cr, in which 128 is neutral. It has a lower
resolution than the frame, because it is only compared over areas.
"""

import cv2

from resight.media.scaling import shrink_to_area
from resight.numerics.arrays import Pixels

CHROMA_AREA_PIXELS = 96 * 54


def extract_chroma(rgb_pixels: Pixels) -> Pixels:
    """Return the chroma of the (height, width, 3) `rgb_pixels`."""
    converted = cv2.cvtColor(shrink_to_area(rgb_pixels, CHROMA_AREA_PIXELS), cv2.COLOR_RGB2YCrCb)
    chroma: Pixels = converted[..., [2, 1]]
    return chroma
