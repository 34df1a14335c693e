"""Seeded lineages from encoders and scalers that Pillow does not have.

Many JPEG encoders round small coefficients towards zero, by a dead zone or by trellis search.
Without such pairs, the filtering classifier takes that for denoising.
"""

from pathlib import Path

import cv2
import numpy as np
from filtered_exports import convert_to_image, filter_image
from generations import choose_scale, crop_image, load_resized_image, save_image, simulate_camera
from numpy.random import Generator
from PIL import Image

from resight.redundancy.generation import DCT_BASIS, FREQUENCIES


def save_dead_zone_jpeg(image: Image.Image, stem: Path, rng: Generator, max_step: float) -> Path:
    """Quantise the luma with a rounding offset below 0.5, and save it with the same table."""
    base_step = 2 * (max_step / 2) ** rng.random()
    steps = np.rint(base_step * (1 + FREQUENCIES / rng.uniform(2, 8)))
    steps[0] = rng.choice([steps[0], 8])
    offsets = np.where(FREQUENCIES > 0, rng.uniform(0.28, 0.44), 0.5)
    luma, *chroma = image.convert("YCbCr").split()
    padded = np.pad(luma, ((0, -image.height % 8), (0, -image.width % 8)), "edge") - 128.0
    blocks = padded.reshape(len(padded) // 8, 8, -1, 8).swapaxes(1, 2)
    coefficients = blocks.reshape(-1, 64) @ DCT_BASIS
    quantised = np.sign(coefficients) * np.floor(np.abs(coefficients) / steps + offsets) * steps
    restored = (quantised @ DCT_BASIS.T).reshape(blocks.shape).swapaxes(1, 2).reshape(padded.shape)
    luma = convert_to_image(restored[: image.height, : image.width] + 128)
    path = stem.with_suffix(".jpg")
    Image.merge("YCbCr", [luma, *chroma]).save(path, qtables=[steps.astype(int).tolist()] * 2)
    return path


def write_other_encoder_lineage(fit_directory: Path, directory: Path, seed: int) -> None:
    rng = np.random.default_rng([seed, 3])
    image = Image.open(rng.choice(sorted((fit_directory / "photos").iterdir()))).convert("RGB")
    image = crop_image(simulate_camera(image, rng) if rng.random() < 0.6 else image, rng)
    if rng.random() < 0.25:
        original = save_dead_zone_jpeg(image, directory / "original", rng, max_step=8)
    else:
        original = save_image(
            image, directory / "original", rng, [9, 1, 0, 0, 0, 0], min_quality=70
        )
    decoded_original = Image.open(original).convert("RGB")
    exports = {"filtered-1": filter_image(decoded_original, rng)}
    for name in ("first", "second"):
        scale = min(choose_scale(rng), 1.6)
        exports[name] = load_resized_image(original, scale, rng)
        if scale < 1 and rng.random() < 0.4:
            size, method = exports[name].size, cv2.INTER_AREA
            pixels = cv2.resize(np.asarray(decoded_original), size, interpolation=method)
            exports[name] = Image.fromarray(pixels)
    for name, export in exports.items():
        if rng.random() < 0.65:
            save_dead_zone_jpeg(export, directory / name, rng, max_step=16)
        else:
            save_image(export, directory / name, rng, [1, 6, 1, 0, 1, 0], min_quality=50)
