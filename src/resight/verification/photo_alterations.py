"""Find where two registered images show different content.

How large a difference compression can cause depends on the local detail, the resolution and the
quality of both files. A small network therefore decides for each cell of `PhotoDifferences` whether
it was altered. `scripts/fit_photo_classifier.py` fits it and writes `models/alterations.npz`.
"""

from functools import cache

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Ints, Mask
from resight.numerics.geometry import compute_bounding_box, get_corners, project_points
from resight.records import IMAGE_SPAN, Alteration, Box, SharedRegion
from resight.verification.canvas import Registration, compute_local_mean
from resight.verification.classifier import MODEL_DIRECTORY
from resight.verification.photo_differences import (
    CELL_PIXELS,
    MIN_TEXTURED_STRENGTH,
    WINDOW_CELLS,
    PhotoDifferences,
)

ALTERATION_NETWORK_PATH = MODEL_DIRECTORY / "alterations.npz"

MIN_ALTERED_PROBABILITY = 0.5
_MIN_CERTAIN_PROBABILITY = 0.9
_MIN_CERTAIN_CELL_COUNT = 4  # of an alteration
_MIN_CERTAIN_FRACTION = 0.001  # of all cells
_MAX_GAP_CELLS = 4  # between parts of one alteration
_CONTEXT_CELLS = 7
_MIN_SHARED_CORRELATION = 0.8
_MIN_SHARED_FRACTION = 0.01  # of the cells in the overlap

type Layer = tuple[Floats, Floats]  # (inputs, outputs) weights and (outputs,) biases


@cache
def load_alteration_network() -> list[Layer]:
    with np.load(ALTERATION_NETWORK_PATH) as arrays:
        layer_indices = range(len(arrays) // 2)
        return [(arrays[f"weights {index}"], arrays[f"biases {index}"]) for index in layer_indices]


def compute_cell_features(differences: PhotoDifferences) -> Floats:
    """Return the network's (features, rows, columns) input."""
    is_valid = differences.is_valid
    strength = differences.strengths.max(axis=0)
    relative_error = differences.error / (strength + MIN_TEXTURED_STRENGTH)
    cell_error = np.sqrt(differences.moments.ee)
    is_textured = is_valid & (strength > MIN_TEXTURED_STRENGTH)
    kernel = np.ones((WINDOW_CELLS, WINDOW_CELLS), np.uint8)
    chroma_contrasts = np.stack([_measure_chroma_contrast(image) for image in differences.colours])

    def fill_with_noise_level(errors: Floats, is_selected: Mask) -> Floats:
        # An alteration may cover half of the image, so the median could lie within it.
        values = np.sort(errors[is_selected][::3])
        return np.full_like(errors, values[len(values) // 3] if len(values) else 0)

    magnitudes = [
        cell_error,
        differences.cell_strength,
        strength,
        differences.strengths.min(axis=0),
        cv2.erode(cell_error, kernel),
        compute_local_mean(strength, _CONTEXT_CELLS),
        cv2.erode(differences.luma_error, kernel),
        cv2.erode(differences.chroma_error, kernel),
        # JPEG stores chroma coarsely, so its noise grows with the contrast of colours nearby.
        chroma_contrasts.min(axis=0),
        chroma_contrasts.max(axis=0),
        fill_with_noise_level(chroma_contrasts.min(axis=0), is_valid),
        np.abs(differences.colours[..., 1]).min(axis=0),
        np.abs(differences.colours[..., 2]).min(axis=0),
    ]
    for errors, is_selected in (
        (differences.error, is_valid),
        (10 * relative_error, is_textured),
        (differences.luma_error, is_valid),
        (differences.chroma_error, is_valid),
    ):
        context = compute_local_mean(errors, _CONTEXT_CELLS)
        magnitudes += [errors, context, fill_with_noise_level(errors, is_selected)]
    luma = differences.colours[..., 0]
    other_features = [
        differences.correlation,
        compute_local_mean(differences.correlation, _CONTEXT_CELLS),
        luma.max(axis=0) / 255,
        luma.min(axis=0) / 255,
        compute_local_mean(np.pad(is_valid, 2).astype(np.float32), 5)[2:-2, 2:-2],
        np.full_like(strength, np.log(is_valid.size) / 4),
        np.full_like(strength, abs(differences.sharpness_difference)),
        np.full_like(strength, np.log(differences.amplification)),
    ]
    log_magnitudes = np.log(np.abs(np.stack(magnitudes)) + np.float32(0.3))
    return np.concatenate([log_magnitudes, other_features], dtype=np.float32)


def _measure_chroma_contrast(colours: Floats) -> Floats:
    """Return the range of the chroma around each cell of (rows, columns, 3) `colours`."""
    _, red, blue = cv2.split(cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((5, 5), "u1")))
    return np.asarray(red + blue, np.float32)


def predict_alteration_probabilities(differences: PhotoDifferences) -> Floats:
    """Return the (rows, columns) probability that each cell was altered; 0 outside the overlap."""
    features = compute_cell_features(differences)
    activations = features.reshape(len(features), -1).T
    for weights, biases in load_alteration_network():
        outputs = activations @ weights + biases
        activations = np.maximum(outputs, 0)
    probabilities: Floats = (1 + np.tanh(outputs.reshape(features.shape[1:]) / 2)) / 2
    return probabilities * differences.is_valid


def locate_alterations(
    probabilities: Floats, differences: PhotoDifferences
) -> tuple[Alteration, ...]:
    """Return an alteration, in the query's frame coordinates, for each group of altered cells.

    A group needs a few cells whose probability is nearly 1, which noise rarely causes.
    """
    is_altered = probabilities > MIN_ALTERED_PROBABILITY
    labels = _label_groups(is_altered)
    certain_counts = np.bincount(labels[probabilities > _MIN_CERTAIN_PROBABILITY])
    min_count = max(_MIN_CERTAIN_CELL_COUNT, _MIN_CERTAIN_FRACTION * probabilities.size)
    canvas_to_query = np.linalg.inv(differences.canvas.target_to_canvas @ differences.canvas.matrix)
    return tuple(
        Alteration(IMAGE_SPAN, _compute_cell_box(is_altered & (labels == label), canvas_to_query))
        for label in np.flatnonzero(certain_counts >= min_count)
    )


def locate_shared_region(pair: Registration) -> SharedRegion | None:
    """Return the largest connected region in which the detail of `pair` agrees, if there is one."""
    differences = PhotoDifferences(pair)
    is_agreeing = differences.is_valid & (differences.correlation > _MIN_SHARED_CORRELATION)
    # Opening removes cells that agree by chance, and dilation bridges flat parts of the region.
    window = np.ones((WINDOW_CELLS, WINDOW_CELLS), np.uint8)
    is_shared = cv2.morphologyEx(is_agreeing.view(np.uint8), cv2.MORPH_OPEN, window) > 0
    labels = _label_groups(is_shared)
    cell_counts = np.bincount(labels[is_shared], minlength=1)
    if cell_counts.max() <= _MIN_SHARED_FRACTION * np.count_nonzero(differences.is_valid):
        return None
    is_shared &= labels == cell_counts.argmax()
    # A window agrees only if it lies wholly inside the region.
    is_shared = cv2.dilate(is_shared.view(np.uint8), window) > 0
    canvas_to_target = np.linalg.inv(differences.canvas.target_to_canvas)
    return SharedRegion(
        _compute_cell_box(is_shared, np.linalg.inv(pair.matrix) @ canvas_to_target),
        _compute_cell_box(is_shared, canvas_to_target),
    )


def _label_groups(is_selected: Mask) -> Ints:
    """Return a map in which selected cells that are close to each other have the same label."""
    kernel = np.ones((_MAX_GAP_CELLS + 1, _MAX_GAP_CELLS + 1), np.uint8)
    _, labels = cv2.connectedComponents(cv2.dilate(is_selected.view(np.uint8), kernel))
    return np.asarray(labels, np.int32)


def _compute_cell_box(is_selected: Mask, canvas_to_frame: Floats) -> Box:
    """Return the bounding box of the selected cells in frame coordinates."""
    rows, columns = np.nonzero(is_selected)
    cell_corners = np.column_stack([columns, rows])[:, None] + get_corners(Box(0, 0, 1, 1))
    # The edge of a pixel is half a pixel before its coordinate.
    canvas_points = cell_corners.reshape(-1, 2).astype(np.float32) * CELL_PIXELS - 0.5
    points = project_points(canvas_to_frame, canvas_points).clip(0)
    return Box(*map(round, compute_bounding_box(points)))
