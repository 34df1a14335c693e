"""Colour spaces, compared by their transform. sRGB is the default of an untagged image."""

import hashlib
import io
import itertools
import struct
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from resight.redundancy.metadata import COLOUR, MetadataSet

MAX_SRGB_ERROR = 1  # in 8-bit CIELAB levels: the rounding error of the transform
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_GRID_SIZES = {"RGB": 16, "L": 256, "CMYK": 8}
_INTENTS = (
    ImageCms.Intent.PERCEPTUAL,
    ImageCms.Intent.RELATIVE_COLORIMETRIC,
    ImageCms.Intent.SATURATION,
)
_SRGB_GAMMA = 1 / 2.2
_SRGB_CHROMATICITIES = 0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06
_MAX_PARAMETER_ERROR = 0.001
_BT709_PRIMARIES, _SRGB_TRANSFER, _UNSPECIFIED = 1, 13, 2  # code points of ITU-T H.273


def add_icc_profile(profile: bytes, metadata: MetadataSet) -> None:
    """Add the transform of `profile` to CIELAB, or its digest if LittleCMS cannot apply it."""
    try:
        mode = _MODES[profile[16:20]]
        colours = _convert_to_lab(ImageCms.ImageCmsProfile(io.BytesIO(profile)), mode, mode)
        _add_profile_code_points(profile, metadata)
    except KeyError, OSError, ValueError, struct.error, ImageCms.PyCMSError:
        metadata.add_digest(COLOUR, profile)
        return
    if mode != "CMYK" and np.abs(colours - _get_srgb_colours(mode)).max() <= MAX_SRGB_ERROR:
        metadata.add_default(COLOUR)
    else:
        metadata.add(COLOUR, (mode, hashlib.sha256(colours.tobytes()).digest()))


def add_code_points(primaries: int, transfer: int, metadata: MetadataSet) -> None:
    """Add the ITU-T H.273 code points of an `nclx` box or a `cICP` chunk."""
    if primaries == transfer == _UNSPECIFIED:
        return
    if primaries in (_BT709_PRIMARIES, _UNSPECIFIED) and transfer in (_SRGB_TRANSFER, _UNSPECIFIED):
        metadata.add_default(COLOUR)
    else:
        metadata.add(COLOUR, ("code points", primaries, transfer))


def add_gamma(gamma: float, metadata: MetadataSet) -> None:
    """Add the encoding exponent `gamma`, which is 1 / 2.2 for sRGB."""
    if abs(gamma - _SRGB_GAMMA) > _MAX_PARAMETER_ERROR:
        metadata.add(COLOUR, ("gamma", gamma))


def add_chromaticities(coordinates: Sequence[float], metadata: MetadataSet) -> None:
    """Add the CIE x and y `coordinates` of white, red, green and blue, in that order."""
    if not np.allclose(coordinates, _SRGB_CHROMATICITIES, rtol=0, atol=_MAX_PARAMETER_ERROR):
        metadata.add(COLOUR, ("chromaticities", *coordinates))


def _add_profile_code_points(profile: bytes, metadata: MetadataSet) -> None:
    """Add the `cicp` tag, which HDR displays prefer to the transform that LittleCMS applies."""
    tag_count = int.from_bytes(profile[128:132])
    for signature, offset, _ in struct.iter_unpack(">4sII", profile[132 : 132 + 12 * tag_count]):
        if signature == b"cicp":
            primaries, transfer = profile[offset + 8 : offset + 10]
            add_code_points(primaries, transfer, metadata)


@cache
def _get_srgb_colours(probe_mode: str) -> NDArray[np.int16]:
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    return _convert_to_lab(profile, "RGB", probe_mode)


def _convert_to_lab(
    profile: ImageCms.ImageCmsProfile, profile_mode: str, probe_mode: str
) -> NDArray[np.int16]:
    """Return the CIELAB colours of the probe, with shape (intents, probe colours, 3)."""
    probe, lab_profile = (
        _build_probe(probe_mode).convert(profile_mode),
        ImageCms.createProfile("LAB"),
    )
    results = []
    for intent in _INTENTS:
        transform = ImageCms.buildTransform(
            profile, lab_profile, profile_mode, "LAB", intent, ImageCms.Flags.NOOPTIMIZE
        )
        results.append(np.dstack([np.asarray(band) for band in transform.apply(probe).split()])[0])
    return np.array(results, np.int16)


@cache
def _build_probe(mode: str) -> Image.Image:
    """Build a one-row image with a grid of colours, and every level of each band and of grey."""
    band_count = Image.getmodebands(mode)
    levels = np.linspace(0, 255, _GRID_SIZES[mode]).round()
    grid = np.array(list(itertools.product(levels, repeat=band_count)))
    ramps = [np.outer(np.arange(256), axis) for axis in (*np.eye(band_count), np.ones(band_count))]
    colours = np.vstack([grid, *ramps]).astype(np.uint8)
    return Image.frombytes(mode, (len(colours), 1), colours.tobytes())
