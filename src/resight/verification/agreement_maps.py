"""Compute where two pictures that are warped onto one canvas agree, patch by patch.

*Detail* is a band-pass filtered image. A *patch* is the square of `PATCH_SIZE` pixels around a
pixel. The *residual* is the difference in grey level that tone and shading do not explain.
"""

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.verification.canvas import blur_gaussian, compute_local_mean, extract_detail

PATCH_SIZE = 11  # pixels

# An image with a lower standard deviation is amplified, so that the thresholds suit dark images.
_TARGET_DEVIATION_GREY_LEVELS = 40
_MAX_GAIN = 5
_NOISE_GREY_LEVELS = 2.0  # a patch with stronger detail is textured
_STRONG_DETAIL_GREY_LEVELS = 4 * _NOISE_GREY_LEVELS
_MAX_DIFFERENT_CORRELATION = 0.5
_MAX_FLAT_RANGE_GREY_LEVELS = 6  # within 3 x 3 pixels
_MIN_TONE_FIT_PIXELS = 100
_TONE_CURVE_KNOT_COUNT = 12


class AgreementMaps:
    """Per-pixel comparisons of the (height, width) grey images `query` and `target`.

    `mask` marks their overlap. An axis of length 2 holds the query, then the target.

    Attributes:
        images: The two images, amplified if their contrast is low.
        detail_strength: (2, height, width), the root mean square of each patch's detail.
        correlation: (height, width), the normalised cross-correlation of each patch's detail.
        is_textured: (2, height, width), whether the detail is stronger than noise.
        is_different: (height, width), whether either has strong detail that does not correlate.
    """

    def __init__(self, query: Floats, target: Floats, mask: Mask) -> None:
        self._mask = mask
        self.images = [_amplify_contrast(query, mask), _amplify_contrast(target, mask)]
        query_detail, target_detail = (extract_detail(image, 0.9, 9) for image in self.images)
        query_energy = compute_local_mean(query_detail * query_detail, PATCH_SIZE)
        target_energy = compute_local_mean(target_detail * target_detail, PATCH_SIZE)
        cross_energy = compute_local_mean(query_detail * target_detail, PATCH_SIZE)
        self.detail_strength = np.sqrt(np.abs([query_energy, target_energy]))
        self.correlation = cross_energy / (self.detail_strength.prod(axis=0) + 0.2)
        self.is_textured = self.detail_strength > _NOISE_GREY_LEVELS
        has_strong_detail = self.detail_strength.max(axis=0) > _STRONG_DETAIL_GREY_LEVELS
        self.is_different = (self.correlation < _MAX_DIFFERENT_CORRELATION) & has_strong_detail

    def compute_flat_fraction(self) -> Floats:
        """Return the (2, height, width) fraction of nearby pixels that are flat.

        It is high for paper and drawn shapes, and low for photographic texture.
        """
        kernel = np.ones((3, 3), np.uint8)
        fractions = []
        for image in self.images:
            local_range = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, kernel)
            is_flat = local_range < _MAX_FLAT_RANGE_GREY_LEVELS
            fractions.append(compute_local_mean(is_flat.astype(np.float32), 2 * PATCH_SIZE))
        return np.array(fractions)

    def compute_residual(self) -> Floats:
        """Return the absolute (height, width) residual in units of noise; 0 outside the mask."""
        query, target = (blur_gaussian(image, 1.0) for image in self.images)
        is_inlier = self._mask & ~self.is_different
        if np.count_nonzero(is_inlier) < _MIN_TONE_FIT_PIXELS:
            return np.zeros_like(query)
        # The second pass excludes the worst tenth, such as a flat overlay that has no detail.
        for _ in range(2):
            error = _match_tone(query, target, is_inlier) - target
            residual = np.abs(error - _fit_shading(error, target, is_inlier))
            is_inlier &= residual <= np.quantile(residual[is_inlier][::3], 0.9)
        # A slight misregistration causes an error in proportion to the gradient.
        gradient = np.hypot(*np.gradient(target))
        noise = _NOISE_GREY_LEVELS + np.median(residual[self._mask][::3]) + 0.25 * gradient
        return np.asarray(residual / noise, np.float32) * self._mask


def _amplify_contrast(image: Floats, mask: Mask) -> Floats:
    deviation = float(image[mask].std()) if mask.any() else 0
    gain = min(_MAX_GAIN, max(1, _TARGET_DEVIATION_GREY_LEVELS / (deviation + 1e-3)))
    amplified: Floats = image * gain
    return amplified


def _match_tone(query: Floats, target: Floats, is_inlier: Mask) -> Floats:
    """Apply to `query` the tone curve that maps its quantiles to those of `target`.

    Unlike a regression on pixel pairs, matching quantiles is not biased by noise.
    """
    query_levels = np.sort(query[is_inlier][::3])
    target_levels = np.sort(target[is_inlier][::3])
    knots = np.linspace(0, len(query_levels) - 1, _TONE_CURVE_KNOT_COUNT).astype(int)
    return np.asarray(np.interp(query, query_levels[knots], target_levels[knots]))


def _fit_shading(error: Floats, image: Floats, is_inlier: Mask) -> Floats:
    """Return the part of `error` that a vignette or uneven lighting of `image` explains.

    The model is offset + gain(x, y) * image, with a quadratic gain and x and y from -1 to 1.
    """
    height, width = error.shape
    grid_x = np.linspace(-1, 1, width, dtype=np.float32)
    grid_y = np.linspace(-1, 1, height, dtype=np.float32)
    rows, columns = np.divmod(np.flatnonzero(is_inlier)[::23], width)
    x, y = grid_x[columns], grid_y[rows]
    levels = image[rows, columns]
    design_matrix = np.column_stack(
        [np.ones_like(x), levels, x * levels, y * levels, x * x * levels, y * y * levels]
    )
    solution = np.linalg.lstsq(design_matrix, error[rows, columns])[0]
    offset, constant, linear_x, linear_y, quadratic_x, quadratic_y = solution
    column_gain = constant + linear_x * grid_x + quadratic_x * grid_x**2
    row_gain = linear_y * grid_y + quadratic_y * grid_y**2
    return np.asarray(offset + (column_gain + row_gain[:, None]) * image, np.float32)
