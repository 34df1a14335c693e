"""Seeded training exports that were sharpened, denoised, blurred or given grain.

Pillow and OpenCV apply the filters. The benchmark uses FFmpeg's filters instead.
"""

from pathlib import Path

import av
import cv2
import numpy as np
from generations import PILLOW_KERNELS, decode_frames, encode_video, save_image
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter


def sharpen_image(image: Image.Image, rng: Generator) -> Image.Image:
    if rng.random() < 0.25:
        return ImageEnhance.Sharpness(image).enhance(rng.uniform(1.3, 3))
    radius, percent = rng.uniform(0.6, 2.5), int(20 * 7 ** rng.random())
    return image.filter(ImageFilter.UnsharpMask(radius, percent, int(rng.choice([0, 0, 3]))))


def denoise_image(image: Image.Image, rng: Generator) -> Image.Image:
    pixels, strength = np.asarray(image), 2 * 5 ** rng.random()
    match rng.choice(["bilateral", "non-local means", "wiener", "shrinkage", "median"]):
        case "bilateral":
            denoised = cv2.bilateralFilter(pixels, int(rng.choice([5, 7])), 5 * strength, 3)
        case "non-local means":
            denoised = cv2.fastNlMeansDenoising(pixels, None, strength, 3, 7)
        case "wiener":
            denoised = apply_wiener_filter(pixels.astype(np.float32), strength)
        case "shrinkage":
            denoised = shrink_pyramid(pixels.astype(np.float32), strength / 2, level_count=2)
        case _:
            weight = rng.uniform(0.4, 1)
            denoised = weight * cv2.medianBlur(pixels, 3) + (1 - weight) * pixels
    return convert_to_image(denoised)


def apply_wiener_filter(pixels: np.ndarray, noise_sigma: float) -> np.ndarray:
    mean = cv2.blur(pixels, (5, 5))
    variance = cv2.blur(np.square(pixels - mean), (5, 5))
    return mean + (pixels - mean) * variance / (variance + noise_sigma**2)


def shrink_pyramid(pixels: np.ndarray, threshold: float, level_count: int) -> np.ndarray:
    """Soft-threshold the first `level_count` levels of an undecimated Laplacian pyramid."""
    result = np.zeros_like(pixels)
    for level in range(level_count):
        low_pass = cv2.GaussianBlur(pixels, (0, 0), 2**level)
        detail, limit = pixels - low_pass, threshold / 3**level
        result += detail - detail.clip(-limit, limit)
        pixels = low_pass
    return result + pixels


def blur_image(image: Image.Image, rng: Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 1.5)))


def add_grain(image: Image.Image, rng: Generator) -> Image.Image:
    grain = rng.normal(0, rng.uniform(1.5, 8), (image.height, image.width, 1))
    return convert_to_image(np.asarray(image) + grain)


def convert_to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def filter_image(image: Image.Image, rng: Generator) -> Image.Image:
    """Apply random filters to `image`, before or after an optional resize."""
    pipelines = [
        [sharpen_image],
        [denoise_image],
        [denoise_image, sharpen_image],
        [blur_image],
        [add_grain],
    ]
    steps = list(pipelines[rng.choice(len(pipelines), p=[0.27, 0.4, 0.23, 0.04, 0.06])])
    scale = rng.choice([1, rng.uniform(0.4, 0.95), rng.uniform(1.1, 2), 2], p=[0.4, 0.3, 0.2, 0.1])
    size = [round(length * scale) for length in image.size]
    resize_index = rng.integers(len(steps) + 1)
    for step in steps[:resize_index]:
        image = step(image, rng)
    image = image.resize(size, PILLOW_KERNELS[rng.integers(1, len(PILLOW_KERNELS))])
    for step in steps[resize_index:]:
        image = step(image, rng)
    return image


def write_filtered_image(original: Path, stem: Path, rng: Generator) -> None:
    image = filter_image(Image.open(original).convert("RGB"), rng)
    save_image(image, stem, rng, [30, 5, 4, 0, 1, 0], min_quality=70)


def write_filtered_video(original: Path, path: Path, rng: Generator) -> None:
    seed = rng.integers(2**32)  # selects the same filters for every frame
    images = (
        filter_image(frame.to_image(), np.random.default_rng(seed))
        for frame in decode_frames(original)
    )
    encode_video(map(av.VideoFrame.from_image, images), path, 1, rng, max_loss=0.5)
