"""Convert a loaded Pillow image of any mode to the upright 8-bit RGB that a viewer shows."""

import math
import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from resight.media.scaling import resize_to_working_size
from resight.media.source import Frame
from resight.numerics.arrays import Pixels

# The exceptions that Pillow raises for damaged data.
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error)

UPRIGHT_ORIENTATION = 1  # in EXIF
_MIN_AXIS_SWAPPING_ORIENTATION = 5
_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO = 0  # a value of TIFF's PhotometricInterpretation tag
_WHITE_LEVELS = (1, 255, 1023, 4095, 65535)  # of floats and of 8, 10, 12 and 16 bits
_MIN_VISIBLE_ALPHA = 128
_MAX_LEVEL_VISIBLE_ON_WHITE = 235


def make_upright_frame(
    time: float,
    image: Image.Image,
    stored_size: tuple[int, int],
    area: int,
    background_colour: str | None = None,
) -> Frame:
    """Return `image` as a frame of about `area` pixels, with its EXIF orientation applied.

    `stored_size` is the (width, height) in the file; `image` may have been decoded at a lower
    resolution. `background_colour` fills transparent regions, and is chosen if it is None.
    """
    pixels = resize_to_working_size(_convert_to_rgb(image, area, background_colour), area)
    width, height = stored_size
    orientation = UPRIGHT_ORIENTATION
    with suppress(*PILLOW_ERRORS):  # the pixels are usable even if the metadata is damaged
        orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT_ORIENTATION)
    if orientation in _TRANSPOSES_BY_ORIENTATION:
        transpose = _TRANSPOSES_BY_ORIENTATION[orientation]
        pixels = np.asarray(Image.fromarray(pixels).transpose(transpose))
        if orientation >= _MIN_AXIS_SWAPPING_ORIENTATION:
            width, height = height, width
    return Frame(time, pixels, (width, height))


def convert_to_uint8(values: Pixels) -> Pixels:
    """Scale integer or float `values` to 0..255 from the smallest usual range that holds them."""
    samples = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    if values.dtype.kind == "i":
        samples -= min(0.0, float(samples.min()))
    peak = float(samples.max())
    if values.dtype.kind == "f" and peak < 2:  # highlights can overshoot a white level of 1
        peak = 1
    white_level = next((level for level in _WHITE_LEVELS if peak <= level), peak)
    samples *= 255 / white_level
    samples.clip(0, 255, out=samples)
    return np.rint(samples, out=samples).astype(np.uint8)


def _convert_to_rgb(image: Image.Image, area: int, background_colour: str | None) -> Pixels:
    """Return 8-bit RGB pixels, reduced by an integer factor if `image` is far above `area`."""
    reduction_factor = max(1, int(math.sqrt(image.width * image.height / area) / 2))
    if image.mode.startswith(("I", "F")):
        image = _reduce_bit_depth(image)
    if image.has_transparency_data:
        if image.mode != "RGBA":
            image = image.convert("RGBA")
        return _composite_on_background(image.reduce(reduction_factor), background_colour)
    if image.mode not in ("RGB", "L"):
        image = image.convert("RGB")
    if reduction_factor > 1:
        image = image.reduce(reduction_factor)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _reduce_bit_depth(image: Image.Image) -> Image.Image:
    # Pillow inverts a white-is-zero TIFF only at bit depths of up to 8.
    tiff_tags = getattr(image, "tag_v2", {})
    is_inverted = tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    grayscale = convert_to_uint8(np.asarray(image))
    return Image.fromarray(~grayscale if is_inverted else grayscale)


def _composite_on_background(rgba_image: Image.Image, background_colour: str | None) -> Pixels:
    background_colour = background_colour or _choose_background_colour(rgba_image)
    background = Image.new("RGBA", rgba_image.size, background_colour)
    return np.asarray(Image.alpha_composite(background, rgba_image).convert("RGB"))


def _choose_background_colour(rgba_image: Image.Image) -> str:
    """Return white, as viewers use, unless that would hide the content, such as a white logo."""
    rgba = np.asarray(rgba_image)
    visible_colours = rgba[rgba[..., 3] >= _MIN_VISIBLE_ALPHA, :3]
    if visible_colours.size and visible_colours.mean() > _MAX_LEVEL_VISIBLE_ON_WHITE:
        return "black"
    return "white"
