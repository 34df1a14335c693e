"""The `tca` recipe: the frame features of "Temporal Context Aggregation" (Shao et al., 2021).

The outputs of ResNet-50's four stages are max-pooled and concatenated to 3,840 dimensions. The
paper has two pooling methods, iMAC and L3-iRMAC; the recipe uses L3-iRMAC.
"""

import numpy as np

from resight.features.base import Features, NetworkRecipe
from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Pixels, l2_normalise

_SHORT_SIDE_PIXELS = 256
_CROP_SIDE_PIXELS = 224
# Per stage, the (side, stride) of the 3 x 3 pooling windows, in feature map elements.
_POOLING_WINDOWS = ((24, 16), (12, 8), (6, 4), (3, 2))


def compute_imac(stages: list[Floats]) -> Floats:
    """Pool the (rows, columns, channels) `stages` by each channel's global maximum.

    The result is one unit vector with the channels of all stages.
    """
    pooled_stages = [l2_normalise(l2_normalise(stage).max(axis=(0, 1))) for stage in stages]
    return l2_normalise(np.concatenate(pooled_stages))


def compute_l3_irmac(stages: list[Floats]) -> Floats:
    """Pool `stages` like `compute_imac`, but sum the maxima of nine overlapping windows."""
    pooled_stages = []
    for stage, (side, stride) in zip(stages, _POOLING_WINDOWS, strict=True):
        normalised = l2_normalise(stage)
        starts = range(0, 3 * stride, stride)
        band_maxima = [normalised[y : y + side].max(axis=0) for y in starts]
        window_maxima = [band[x : x + side].max(axis=0) for band in band_maxima for x in starts]
        pooled_stages.append(l2_normalise(l2_normalise(np.array(window_maxima)).sum(axis=0)))
    return l2_normalise(np.concatenate(pooled_stages))


class TcaRecipe(NetworkRecipe):
    """Whitened L3-iRMAC features. There are no local descriptors."""

    supports_object_search = False

    def _prepare_input(self, pixels: Pixels, scale: float) -> Pixels:
        """Return the central 224 x 224 pixels of the image, as if its short side were 256."""
        width, height = get_size(pixels)
        side = max(1, round(min(width, height) * _CROP_SIDE_PIXELS / _SHORT_SIDE_PIXELS))
        top = (height - side) // 2
        left = (width - side) // 2
        crop = pixels[top : top + side, left : left + side]
        return resize_pixels(crop, (_CROP_SIDE_PIXELS, _CROP_SIDE_PIXELS))

    def _build_features(self, feature_maps: list[Floats]) -> Features:
        empty = np.zeros((0, 2), np.float32)
        return Features(
            descriptors=empty, positions=empty, global_descriptor=compute_l3_irmac(feature_maps)
        )

    def compute_base_vectors(self, features: list[Features]) -> Floats:
        summaries = np.array([image.global_descriptor for image in features])
        return self.parameters.projections["summary"](summaries)
