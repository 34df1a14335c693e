"""Measure how two registered images differ, after removing what a mere copy can change.

A copy may have another tone curve, colour balance, vignette and sharpness, and its registration is
slightly inexact. Each of these is fitted to the parts that agree, and subtracted. What remains is
compression noise in a copy, plus the edit in a retouched copy. In a second shot, small movements
and changes of light remain everywhere.

*Detail* is a band-pass filtered image, and its *error* is the remaining difference between the two
images' detail. Maps are (rows, columns) arrays with one value per *cell* of `CELL_PIXELS` squared
canvas pixels. A *window* is the 3 x 3 cells around a cell. Levels are 8-bit grey levels.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats, Mask
from resight.verification.canvas import (
    Canvas,
    Registration,
    blur_gaussian,
    compute_local_mean,
    warp_picture,
)

CELL_PIXELS = 4
WINDOW_CELLS = 3
MIN_TEXTURED_STRENGTH = 2.0  # in levels

_CANVAS_AREA_PIXELS = 384 * 288  # that of a stored thumbnail
_DETAIL_SIGMA_PIXELS = 0.9
_DETAIL_WINDOW_PIXELS = 9
# A pair with a lower standard deviation is amplified, so that the thresholds suit dark images.
_TARGET_DEVIATION_LEVELS = 40
_MAX_AMPLIFICATION = 4
_MIN_AGREEING_CORRELATION = 0.7


class MotionMoments(NamedTuple):
    """Maps of mean products of the detail's gradient (x, y) and its error (e).

    They are the normal equations of Lucas-Kanade optical flow.
    """

    xx: Floats
    xy: Floats
    yy: Floats
    xe: Floats
    ye: Floats
    ee: Floats

    def subtract_shift(self, shift_x: Floats, shift_y: Floats) -> MotionMoments:
        """Return the moments after moving one image by the given maps of pixels, to first order."""
        xe = self.xe - self.xx * shift_x - self.xy * shift_y
        ye = self.ye - self.xy * shift_x - self.yy * shift_y
        ee = self.ee - shift_x * (self.xe + xe) - shift_y * (self.ye + ye)
        return self._replace(xe=xe, ye=ye, ee=np.maximum(ee, 0))

    def average_cells(self, side: int, weights: Floats | float = 1.0) -> MotionMoments:
        """Return the means of the moments times `weights` over squares of `side` cells."""
        return MotionMoments(*(compute_local_mean(moment * weights, side) for moment in self))

    def solve_shift(self) -> tuple[Floats, Floats, Floats]:
        """Return maps of the best x and y shift in pixels, and the error fraction it explains."""
        damping = 0.03 * (self.xx + self.yy) + 0.02 * self.ee + 1e-4
        xx, yy = self.xx + damping, self.yy + damping
        determinant = xx * yy - self.xy**2
        shift_x = (yy * self.xe - self.xy * self.ye) / determinant
        shift_y = (xx * self.ye - self.xy * self.xe) / determinant
        return shift_x, shift_y, (shift_x * self.xe + shift_y * self.ye) / (self.ee + 1e-4)


class PhotoDifferences:
    """Maps that compare the two images of `pair`, whose `outline` must not be None.

    An axis of length 2 holds the query, then the target. Strengths and errors are root mean squares
    in levels, after amplification.

    Attributes:
        canvas: The pixel grid that the cells divide.
        is_valid: Whether most of the cell is in the overlap.
        amplification: The factor by which dark or hazy images were amplified.
        gain: The ratio of the query's detail to the target's, where they agree.
        sharpness_difference: The weight of the Laplacian that equalised their sharpness.
        correction: The 8 parameters, in pixels, of the homography that corrected the registration.
        moments: The `MotionMoments` of each cell, after that correction.
        cell_strength: The strength of the two images' mean detail in each cell.
        strengths: (2, rows, columns), the strength of the detail in each window.
        error: The error in each window.
        correlation: The normalised cross-correlation of the detail in each window.
        colours: (2, rows, columns, 3), the mean luma and the two centred chroma values.
        luma_error: The difference in mean luma that no global colour change explains.
        chroma_error: The same for chroma.
    """

    def __init__(self, pair: Registration) -> None:
        self.canvas = canvas = Canvas(pair, _CANVAS_AREA_PIXELS)
        mask = canvas.mask.astype(np.float32)
        coverage = average_cells(mask)
        self.is_valid: Mask = coverage > 0.45
        images = [image * mask for image in canvas.warp_pair(pair)]
        self.colours = _compute_cell_colours(pair, canvas, images, coverage)
        deviation = max(
            cv2.meanStdDev(colours, mask=self.is_valid.view(np.uint8))[1][0, 0]
            for colours in self.colours
        )
        self.amplification = float(
            np.clip(_TARGET_DEVIATION_LEVELS / (deviation + 1e-3), 1, _MAX_AMPLIFICATION)
        )

        query, target = _extract_masked_details(images, mask, self.amplification)
        query_energy, target_energy, cross_energy = (
            _average_windows(product) for product in (query**2, target**2, query * target)
        )
        correlation = cross_energy / np.sqrt(query_energy * target_energy + 1)
        is_agreeing = (correlation > _MIN_AGREEING_CORRELATION) & self.is_valid
        energy_ratios = query_energy[is_agreeing] / target_energy[is_agreeing]
        self.gain = float(np.median(energy_ratios)) ** 0.5 if is_agreeing.any() else 1.0
        query, target = query / self.gain**0.5, target * self.gain**0.5
        detail = (query + target) / 2
        error, self.sharpness_difference = _equalise_sharpness(query - target, detail, is_agreeing)

        detail_energy = average_cells(detail**2)
        self.cell_strength = np.sqrt(detail_energy)
        self.moments, self.correction = _correct_registration(
            _compute_moments(detail, error), is_agreeing
        )
        self._compare_windows(detail_energy, _average_windows(detail * error))

        is_flat = self.strengths.max(axis=0) < 2 * MIN_TEXTURED_STRENGTH
        self.luma_error, self.chroma_error = _compute_colour_errors(
            self.colours, is_agreeing | (is_flat & self.is_valid), self.is_valid
        )

    def _compare_windows(self, cell_energy: Floats, imbalance: Floats) -> None:
        """Derive each image's energy from those of their mean detail and of their error.

        `imbalance` is the mean product of the mean detail and the error in each window.
        """
        detail_energy = compute_local_mean(cell_energy, WINDOW_CELLS)
        error_energy = np.abs(compute_local_mean(self.moments.ee, WINDOW_CELLS))
        mean_energy = detail_energy + error_energy / 4
        self.strengths = np.sqrt(np.abs([mean_energy + imbalance, mean_energy - imbalance]))
        self.error = np.sqrt(error_energy)
        cross_energy = detail_energy - error_energy / 4
        self.correlation = (cross_energy / (self.strengths.prod(axis=0) + 0.2)).clip(-1, 1)


def average_cells(image: Floats, cell_pixels: int = CELL_PIXELS) -> Floats:
    """Return the mean of each cell of a (height, width) `image`. Incomplete cells are dropped."""
    rows, columns = image.shape[0] // cell_pixels, image.shape[1] // cell_pixels
    trimmed = image[: rows * cell_pixels, : columns * cell_pixels]
    # OpenCV's area filter is fastest at a factor of 2.
    while trimmed.shape[0] > rows:
        halved = cv2.resize(trimmed, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        trimmed = np.asarray(halved, np.float32)
    return trimmed


def _average_windows(image: Floats) -> Floats:
    return compute_local_mean(average_cells(image), WINDOW_CELLS)


def _extract_masked_details(images: list[Floats], mask: Floats, gain: float) -> list[Floats]:
    """Band-pass filter `images`, which are 0 outside `mask`, as if they continued beyond it."""
    fine_weights = gain * mask / (blur_gaussian(mask, _DETAIL_SIGMA_PIXELS) + 1e-6)
    coarse_weights = gain * mask / (compute_local_mean(mask, _DETAIL_WINDOW_PIXELS) + 1e-6)
    return [
        fine_weights * blur_gaussian(image, _DETAIL_SIGMA_PIXELS)
        - coarse_weights * compute_local_mean(image, _DETAIL_WINDOW_PIXELS)
        for image in images
    ]


def _equalise_sharpness(error: Floats, detail: Floats, is_agreeing: Mask) -> tuple[Floats, float]:
    """Remove from `error` what blurring or sharpening explains; return it and the filter weight."""
    laplacian = cv2.Laplacian(detail, cv2.CV_32F)
    rows, columns = np.nonzero(is_agreeing)
    centres = rows * CELL_PIXELS + CELL_PIXELS // 2, columns * CELL_PIXELS + CELL_PIXELS // 2
    terms = np.stack([detail[centres], laplacian[centres]])
    normal_matrix = terms @ terms.T + 10 * np.eye(2)
    gain, weight = np.linalg.solve(normal_matrix, terms @ error[centres]).tolist()
    explained = np.asarray(cv2.addWeighted(detail, gain, laplacian, weight, 0), np.float32)
    return error - explained, weight


def _compute_moments(detail: Floats, error: Floats) -> MotionMoments:
    x = np.asarray(cv2.Sobel(detail, cv2.CV_32F, 1, 0, scale=1 / 8), np.float32)
    y = np.asarray(cv2.Sobel(detail, cv2.CV_32F, 0, 1, scale=1 / 8), np.float32)
    factors = (x, x), (x, y), (y, y), (x, error), (y, error), (error, error)
    return MotionMoments(*(average_cells(first * second) for first, second in factors))


def _build_cell_coordinates(shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return maps of x and y, each from -1 to 1."""
    rows, columns = (np.linspace(-1, 1, length, dtype=np.float32) for length in shape)
    x, y = np.meshgrid(columns, rows)
    return x, y


def _correct_registration(
    moments: MotionMoments, is_agreeing: Mask
) -> tuple[MotionMoments, Floats]:
    """Fit a small homography by reweighted least squares; return new moments and its parameters.

    The parameters are the x shift and its two slopes, the same for y, and two of perspective.
    """
    x, y = _build_cell_coordinates(is_agreeing.shape)
    one, zero = np.ones_like(x), np.zeros_like(x)
    x_terms = np.stack([one, x, y, zero, zero, zero, x * x, x * y]).reshape(8, -1)
    y_terms = np.stack([zero, zero, zero, one, x, y, x * y, y * y]).reshape(8, -1)
    # An odd stride does not lock onto the columns of the grid.
    indices = np.flatnonzero(is_agreeing)[:: 1 + 2 * (np.count_nonzero(is_agreeing) // 2000)]
    sampled_x, sampled_y = x_terms[:, indices], y_terms[:, indices]
    corrected = moments
    for _ in range(2):
        error_energy = compute_local_mean(corrected.ee, WINDOW_CELLS).ravel()[indices]
        xx, xy, yy, xe, ye, _ = (moment.ravel()[indices] / (error_energy + 1) for moment in moments)
        normal_matrix = (sampled_x * xx + sampled_y * xy) @ sampled_x.T
        normal_matrix += (sampled_x * xy + sampled_y * yy) @ sampled_y.T + np.eye(8)
        parameters: Floats = np.linalg.solve(normal_matrix, sampled_x @ xe + sampled_y @ ye)
        shift_x, shift_y = ((parameters @ terms).reshape(x.shape) for terms in (x_terms, y_terms))
        corrected = moments.subtract_shift(shift_x, shift_y)
    return corrected, parameters


def _compute_cell_colours(
    pair: Registration, canvas: Canvas, masked_images: list[Floats], coverage: Floats
) -> Floats:
    """Return (2, rows, columns, 3) luma and chroma. `coverage` is each cell's unmasked fraction."""
    rows, columns = coverage.shape
    # Chroma is warped at half of the canvas's resolution, as JPEG stores it.
    canvas_to_half = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
    target_to_half = canvas_to_half @ canvas.target_to_canvas
    half_size = columns * CELL_PIXELS // 2, rows * CELL_PIXELS // 2

    def warp_chroma(picture: Picture, frame_to_half: Floats) -> list[Floats]:
        if picture.pixels.ndim == 2:
            return [np.zeros_like(coverage)] * 2
        _, *planes = cv2.split(cv2.cvtColor(picture.pixels, cv2.COLOR_RGB2YCrCb))
        pictures = (replace(picture, pixels=np.asarray(plane)) for plane in planes)
        warped_planes = (warp_picture(plane, frame_to_half, half_size) for plane in pictures)
        return [average_cells(plane, CELL_PIXELS // 2) - 128 for plane in warped_planes]

    query_luma, target_luma = (average_cells(image) / (coverage + 1e-6) for image in masked_images)
    query_colours = np.dstack([query_luma, *warp_chroma(pair.query, target_to_half @ pair.matrix)])
    target_colours = np.dstack([target_luma, *warp_chroma(pair.target, target_to_half)])
    return np.stack([query_colours, target_colours])


def _compute_colour_errors(
    colours: Floats, is_trusted: Mask, is_valid: Mask
) -> tuple[Floats, Floats]:
    """Return maps of the luma and the chroma error.

    Desaturation and clipping cannot be inverted, so each image is predicted from the other, and
    the smaller error counts.
    """
    luma_errors, chroma_errors = [], []
    for source, predicted in (colours, colours[::-1]):
        errors = _fit_colour_change(source, predicted, is_trusted) * is_valid[..., None]
        luma, red, blue = cv2.split(blur_gaussian(errors, 0.7))
        luma_errors.append(np.abs(luma))
        chroma_errors.append(np.sqrt(red * red + blue * blue))
    return np.minimum(*luma_errors), np.minimum(*chroma_errors)


def _fit_colour_change(source: Floats, predicted: Floats, is_trusted: Mask) -> Floats:
    """Return the (rows, columns, 3) errors of a robust polynomial from `source` to `predicted`."""
    x, y = _build_cell_coordinates(is_trusted.shape)
    luma, red, blue = (plane / 128 for plane in cv2.split(source))
    centred = luma - 1
    squared = centred * centred
    tone_terms = np.ones_like(x), centred, squared, squared * centred, squared * squared
    colour_terms = red, blue, red * centred, blue * centred, red * red, blue * blue, red * blue
    vignette_terms = luma * x, luma * y, luma * x * x, luma * y * y
    terms = np.stack([*tone_terms, *colour_terms, *vignette_terms]).reshape(16, -1)
    changes = (predicted - source).reshape(-1, 3)
    indices = np.flatnonzero(is_trusted)[:: 1 + 2 * (np.count_nonzero(is_trusted) // 1500)]
    sampled_terms, sampled_changes = terms[:, indices].astype(np.float64), changes[indices]
    weights = np.ones(len(indices))
    for _ in range(3):
        weighted_terms = sampled_terms * weights
        normal_matrix = weighted_terms @ sampled_terms.T + 1e-3 * np.eye(len(terms))
        solution = np.linalg.solve(normal_matrix, weighted_terms @ sampled_changes)
        energies = np.square(sampled_changes - sampled_terms.T @ solution) @ np.ones(3)
        scale = 3 * np.median(energies) + 1 if len(energies) else 1
        weights = (scale / (scale + energies)) ** 2
    errors: Floats = changes - terms.T @ solution.astype(np.float32)
    return errors.reshape(source.shape)
