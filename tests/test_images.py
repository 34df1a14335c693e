"""Tests for image decoding: formats, orientation, bit depth, pages, damage and letterboxing."""

import struct
import zlib

import numpy as np
import pillow_jxl  # noqa: F401 (the import registers the Pillow plugin)
import pytest
import tifffile
from camera_raw import save_dng
from numpy.random import default_rng
from PIL import ExifTags, Image, ImageOps
from synthetic import compute_mean_difference, generate_image, make_frame_renderer, save_image

from resight import MediaError, compare
from resight.media.letterbox import remove_letterbox
from resight.media.opening import open_media
from resight.media.source import Frame
from resight.media.thumbnails import decode_thumbnail, encode_thumbnail
from resight.training.augmentations import make_edit

pytestmark = pytest.mark.usefixtures("single_core")

PIXELS_16_BIT = generate_image(1).astype(np.uint16) * 257
# Variant name -> (samples, keyword arguments of `tifffile.imwrite`).
TIFF_VARIANTS = {
    "planar": (
        PIXELS_16_BIT.transpose(2, 0, 1),
        {"photometric": "rgb", "planarconfig": "separate"},
    ),
    "floating point": (PIXELS_16_BIT / np.float32(65535), {"photometric": "rgb"}),
    "white is zero": (~PIXELS_16_BIT[..., 1], {"photometric": "miniswhite"}),
    "signed": ((PIXELS_16_BIT[..., 1] ^ 0x8000).view(np.int16), {}),
}


def decode_media(path):
    """Return the closed media source and the list of its sampled frames."""
    with open_media(path) as source:
        return source, list(source.iter_frames())


def decode_first_frame(path):
    _, frames = decode_media(path)
    return frames[0]


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "gif", "tiff", "bmp", "heic", "avif", "jp2", "jxl"]
)
def test_image_format_is_decoded_regardless_of_file_suffix(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", generate_image(1)).rename(tmp_path / "a.MP4")

    source, [frame] = decode_media(path)

    assert (source.kind, frame.size) == ("image", (480, 360))
    assert compute_mean_difference(frame.pixels, generate_image(1)) < 3


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "png", "webp", "heic", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    stored_image = Image.fromarray(generate_image(1, 160, 96))
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation
    stored_image.save(path, exif=stored_image.getexif().tobytes())
    expected = ImageOps.exif_transpose(stored_image)

    _, [frame] = decode_media(path)

    assert frame.size == expected.size
    assert compute_mean_difference(frame.pixels, np.asarray(expected)) < 8


def test_large_jpeg_is_decoded_downscaled_and_reports_original_size(tmp_path):
    Image.fromarray(generate_image(1)).resize((4000, 3000)).save(tmp_path / "a.jpg")

    _, [frame] = decode_media(tmp_path / "a.jpg")

    assert frame.size == (4000, 3000)
    assert frame.pixels.shape[1] <= 500


def test_cmyk_is_converted_to_rgb(tmp_path):
    Image.fromarray(generate_image(1)).convert("CMYK").save(tmp_path / "a.jpg", quality=95)

    frame = decode_first_frame(tmp_path / "a.jpg")

    assert compute_mean_difference(frame.pixels, generate_image(1)) < 3


@pytest.mark.parametrize(
    ("filename", "dtype", "white_level"),
    [("a.png", np.uint16, 65535), ("a.tiff", np.uint16, 4095), ("a.tiff", np.float32, 1)],
)
def test_high_bit_depth_grayscale_is_rescaled(tmp_path, filename, dtype, white_level):
    grayscale = generate_image(1)[..., 1]
    path = save_image(tmp_path / filename, (grayscale / 255 * white_level).astype(dtype))

    _, [frame] = decode_media(path)

    assert compute_mean_difference(frame.pixels[..., 0], grayscale) < 1


@pytest.mark.parametrize("foreground_level", [0, 255])
def test_transparent_background_contrasts_with_foreground(tmp_path, foreground_level):
    rgba = np.full((100, 100, 4), foreground_level, np.uint8)
    rgba[..., 3] = 0
    rgba[30:60, 30:60, 3] = 255

    _, [frame] = decode_media(save_image(tmp_path / "a.png", rgba))

    assert frame.pixels[45, 45, 0] == foreground_level
    assert frame.pixels[5, 5, 0] == 255 - foreground_level


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif"])
def test_animated_image_is_decoded_as_video(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    render_frame = make_frame_renderer(1, size=(96, 54))
    images = [Image.fromarray(render_frame(index / 4)) for index in range(12)]
    images[0].save(path, save_all=True, append_images=images[1:], duration=250)

    source, frames = decode_media(path)

    assert (source.kind, source.decoded_end) == ("video", 3)
    assert [frame.time for frame in frames] == [0, 1, 2]


def test_multipage_tiff_is_indexed_per_page(tmp_path, empty_library):
    extra_pages = [Image.fromarray(generate_image(seed)) for seed in (2, 3)]
    path = save_image(
        tmp_path / "a.tiff", generate_image(1), save_all=True, append_images=extra_pages
    )
    empty_library.index(path)

    [match] = empty_library.search(save_image(tmp_path / "q.jpg", generate_image(3)))

    assert (match.kind, match.page) == ("image", 3)


def test_multipage_query_is_searched_per_page(tmp_path, library, archive):
    extra_pages = [
        Image.fromarray(generate_image(71)),
        Image.fromarray(generate_image(3)[40:, 50:]),
    ]
    query = save_image(
        tmp_path / "a.tiff", generate_image(1), save_all=True, append_images=extra_pages
    )

    matches = library.search(query, verdict="copy")
    comparison = compare(query, archive / "photos/3.jpg")

    assert {match.path.name: match.query_page for match in matches} == {"1.jpg": None, "3.jpg": 3}
    assert (comparison.verdict, comparison.changes) == ("copy", ("cropped",))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_truncated_image_is_partly_decoded_and_reports_damage(tmp_path, suffix):
    path = save_image(tmp_path / f"a.{suffix}", generate_image(1))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4])

    source, [frame] = decode_media(path)

    assert source.damage == "cut off"
    assert compute_mean_difference(frame.pixels[:150], generate_image(1)[:150]) < 3


@pytest.mark.parametrize("variant", TIFF_VARIANTS)
def test_tiff_sample_format_is_decoded(tmp_path, variant):
    samples, options = TIFF_VARIANTS[variant]
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)

    frame = decode_first_frame(tmp_path / "a.tif")

    assert compute_mean_difference(frame.pixels[..., 1], generate_image(1)[..., 1]) < 1


@pytest.mark.parametrize("filename", ["a.DNG", "a.jpg"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_camera_raw_preview_is_oriented_and_reports_sensor_size(tmp_path, filename, orientation):
    sensor_image = Image.fromarray(generate_image(1, 1200, 800))
    path = save_dng(tmp_path / filename, np.asarray(sensor_image), orientation, preview_scale=0.5)
    sensor_image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = ImageOps.exif_transpose(sensor_image)

    source, [frame] = decode_media(path)

    assert (frame.size, source.captured) == (expected.size, "2019-05-04T03:02:01")
    assert compute_mean_difference(frame.pixels, np.asarray(expected)) < 2


def test_camera_raw_without_usable_preview_is_demosaiced(tmp_path, empty_library):
    empty_library.index(
        save_dng(tmp_path / "a.dng", generate_image(1, 960, 720), preview_scale=0.02)
    )

    [match] = empty_library.search(save_image(tmp_path / "q.jpg", generate_image(1, 960, 720)))

    assert match.verdict == "copy"


def test_every_format_and_colour_mode_is_unchanged_copy_of_rgb_png(tmp_path, empty_library):
    directory = tmp_path / "variants"
    rgb_image = Image.fromarray(generate_image(1))
    for suffix in ("jpg", "webp", "gif", "tiff", "bmp", "heic", "avif", "jp2"):
        save_image(directory / f"a.{suffix}", generate_image(1))
    for mode, suffix in (("CMYK", "jpg"), ("P", "png"), ("LA", "png"), ("LAB", "tif")):
        rgb_image.convert(mode).save(directory / f"{mode}.{suffix}")
    tifffile.imwrite(directory / "16-bit.tif", PIXELS_16_BIT)
    save_dng(directory / "a.dng", np.rot90(generate_image(1)), orientation=6)

    report = empty_library.index(directory)
    matches = empty_library.search(save_image(tmp_path / "rgb.png", generate_image(1)), top=20)

    assert report.added == 14
    assert [(match.verdict, match.changes) for match in matches] == [("copy", ())] * 14


def test_textureless_image_matches_only_identical_pixels(tmp_path, empty_library):
    directory = tmp_path / "media"
    diagonal_ramp = np.add.outer(np.arange(32), np.arange(32))
    gradient = np.dstack([diagonal_ramp * slope for slope in (1, 2, 4)])
    pixels_by_filename = {"a.png": gradient, "a.bmp": gradient, "other.png": abs(gradient - 60)}
    for filename, pixels in pixels_by_filename.items():
        save_image(directory / filename, pixels.astype(np.uint8))
    empty_library.index(directory)

    matches = empty_library.search(directory / "a.png")

    verdicts = {match.path.name: match.verdict for match in matches}
    assert verdicts["a.bmp"] == "copy"
    assert verdicts["other.png"] != "copy"
    assert [len(group.files) for group in empty_library.duplicates().groups] == [2]


def test_real_interlaced_pngs_are_copies_of_non_interlaced_versions(
    real_data_directory, empty_library
):
    directory = real_data_directory / "test/formats/png"
    empty_library.index(directory)
    # PngSuite names interlaced files basi* and their non-interlaced versions basn*.
    interlaced_paths = list(directory.glob("basi*"))
    assert interlaced_paths

    for interlaced_path in interlaced_paths:
        query = interlaced_path.with_name("basn" + interlaced_path.name.removeprefix("basi"))
        [match] = empty_library.search(query, folder=interlaced_path)
        assert match.verdict == "copy", interlaced_path.name


def test_real_images_with_exif_orientation_are_decoded_upright(real_data_directory):
    paths = sorted(real_data_directory.glob("test/formats/orientation/*"))

    reference, *oriented_frames = [decode_first_frame(path) for path in paths]

    assert len(oriented_frames) == 7
    for frame in oriented_frames:
        assert compute_mean_difference(frame.pixels, reference.pixels) < 3


def test_image_above_pixel_limit_is_rejected_from_header(tmp_path):
    path = save_image(tmp_path / "a.png", generate_image(1))
    content = bytearray(path.read_bytes())
    # Overwrite the width and height in the IHDR chunk, then update its CRC.
    content[16:24] = struct.pack(">II", 40_000, 40_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)

    with pytest.raises(MediaError, match="limit of 300 megapixels"):
        decode_media(path)


def test_postscript_is_rejected(tmp_path):
    path = save_image(tmp_path / "a.eps", generate_image(1)).rename(tmp_path / "a.jpg")

    with pytest.raises(MediaError, match="not an image or a video"):
        decode_media(path)


@pytest.mark.parametrize("edit_name", ["bars", "blurred-bars"])
@pytest.mark.parametrize("seed", range(4))
def test_letterbox_is_removed(edit_name, seed):
    add_letterbox = make_edit([edit_name], default_rng(seed))
    pixels = add_letterbox(generate_image(seed))
    height, width = pixels.shape[:2]

    region = remove_letterbox(Frame(0, pixels, (width, height))).region

    assert region == pytest.approx((0, (height - 360) / 2, 480, 360), abs=10)


@pytest.mark.parametrize(
    "pixels", [generate_image(1), np.zeros((90, 160, 3), np.uint8), generate_image(1)[:2, :2]]
)
def test_image_without_letterbox_is_not_cropped(pixels):
    picture = remove_letterbox(Frame(0, pixels, (16, 9)))

    assert picture.pixels.shape == pixels.shape


def test_thumbnail_of_noise_respects_byte_limit():
    noise = default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    max_bytes = 5000

    thumbnail = encode_thumbnail(noise, 120_000, max_bytes)

    assert len(thumbnail) <= max_bytes
    assert decode_thumbnail(thumbnail).shape[1] > 100
