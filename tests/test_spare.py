"""The redundancy check on two files: which re-encodes are spare, and what retains a file."""

import shutil

import av
import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from camera_raw import save_dng
from PIL import ExifTags, Image, ImageCms, ImageEnhance, ImageFilter, PngImagePlugin
from synthetic import (
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    render_form,
    save_image,
    save_video,
)

from resight import MediaError
from resight.redundancy import residuals
from resight.redundancy.check import check_redundancy
from resight.redundancy.frame_pairs import TimedFrame
from resight.redundancy.generation import sample_blocks
from resight.redundancy.source_file import read_source_file

pytestmark = pytest.mark.usefixtures("single_core")

pillow_heif.register_heif_opener()
TAG = ExifTags.Base


def check_paths(first, second):
    return check_redundancy(read_source_file(first), read_source_file(second))


def find_spare_paths(first, second):
    """Return the spare paths, and assert that the argument order does not affect the result."""
    result = check_paths(first, second)
    assert check_paths(second, first).swap_sides()[1:] == result[1:]
    return [path for side, path in enumerate((first, second)) if result.is_spare(side)]


def write_image(image, path, **options):
    image.save(path, **options)
    return path


def create_exif(tags=(), gps=()):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(tags)
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps)
    return exif


@pytest.fixture
def photo(tmp_path):
    return save_image(tmp_path / "photo.jpg", generate_image(1), quality=85)


@pytest.fixture
def image(photo):
    return Image.open(photo).convert("RGB")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return save_video(
        tmp_path_factory.mktemp("video") / "video.mp4", make_frame_renderer(1), 3, fps=24
    )


def transcode_video(video, path, edit=lambda pixels, time: pixels, seconds=3, fps=24, crf=30):
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]

    def render_frame(time):
        return edit(frames[min(round(time * 24), len(frames) - 1)].copy(), time)

    return save_video(path, render_frame, seconds, fps=fps, options={"crf": str(crf)})


@pytest.mark.parametrize(
    ("name", "scale", "quality"),
    [
        ("a.jpg", 1, 40),
        ("a.jpg", 1, 98),
        ("a.jpg", 0.25, 90),
        ("a.jpg", 2, 90),
        ("a.png", 1, 0),
        ("a.png", 0.6, 0),
        ("a.webp", 1, 80),
        ("a.avif", 1, 60),
    ],
)
def test_re_encode_is_spare_at_any_size(photo, image, tmp_path, name, scale, quality):
    resized = image.resize([round(side * scale) for side in image.size], Image.LANCZOS)
    copy = write_image(resized, tmp_path / name, quality=quality)
    assert find_spare_paths(photo, copy) == [copy]


def test_jpeg_export_of_heic_is_spare_and_raw_is_retained(tmp_path):
    heic = save_image(tmp_path / "a.heic", generate_image(2), quality=60)
    export = write_image(Image.open(heic), tmp_path / "a.jpg", quality=92)
    assert find_spare_paths(heic, export) == [export]
    raw = save_dng(tmp_path / "a.dng", generate_image(2))
    tiff = save_image(tmp_path / "a.tiff", generate_image(2))
    assert "RAW data" in check_paths(raw, tiff).extras[0] and raw not in find_spare_paths(raw, tiff)


def test_block_grid_follows_exif_orientation(tmp_path):
    for orientation in range(1, 9):
        tags = Image.Exif()
        tags[TAG.Orientation] = orientation
        path = save_image(
            tmp_path / "a.jpg", generate_image(1)[:355, :477] // 2 + 60, quality=30, exif=tags
        )
        original = read_source_file(path)
        with original.open() as source:
            frame = next(source.iter_frames(area=10**9))
        timed_frame = TimedFrame(0, 0.0, frame)
        steps = (
            sample_blocks([timed_frame] * 2, [], original.grid, 200).luma[0]
            / original.grid.steps.ravel()
        )
        assert np.abs(steps - steps.round()).mean() < 0.02


def add_watermark(image, opacity):
    marked = cv2.putText(np.array(image), "stock", (200, 200), 0, 1, (255, 255, 255), 2)
    return Image.blend(image, Image.fromarray(marked), opacity)


def blur_region(image):
    box = 200, 150, 260, 210
    result = image.copy()
    result.paste(image.filter(ImageFilter.GaussianBlur(5)).crop(box), box)
    return result


@pytest.mark.parametrize(
    ("edit", "expected_difference"),
    [
        (lambda image: add_watermark(image, 0.2), "altered"),
        (blur_region, "altered"),
        (lambda image: image.crop((2, 2, 480, 360)).resize((960, 720)), "cropped"),
        (lambda image: image.resize((480, 335)), "another shape"),
        (lambda image: image.convert("L"), "recoloured"),
        (lambda image: ImageEnhance.Brightness(image).enhance(1.06), "recoloured"),
        (lambda image: image.filter(ImageFilter.UnsharpMask()), "sharpened or softened"),
    ],
)
def test_edit_retains_both_files_and_is_named(photo, image, tmp_path, edit, expected_difference):
    result = check_paths(photo, write_image(edit(image), tmp_path / "edit.jpg", quality=92))
    assert (result.differences, result.is_spare(0), result.is_spare(1)) == (
        [expected_difference],
        False,
        False,
    )


def test_changed_digit_is_detected_in_large_and_dark_images(tmp_path):
    pages = [
        save_image(tmp_path / f"{n}.jpg", render_form(f"Total {n}.00", 3000)) for n in (1308, 1303)
    ]
    assert check_paths(*pages).differences == ["altered"]
    dark_images = [
        save_image(
            tmp_path / f"{n}.jpg",
            cv2.putText(generate_image(1) // 12, f"23:5{n}", (40, 60), 0, 0.6, (140, 10, 10), 1),
            quality=90,
        )
        for n in (8, 9)
    ]
    assert check_paths(*dark_images).differences == ["altered"]


def test_all_pages_are_compared(tmp_path):
    def write_document(name, *totals, **options):
        first, *rest = (Image.fromarray(render_form(f"Total {total}", 600)) for total in totals)
        return write_image(first, tmp_path / name, save_all=True, append_images=rest, **options)

    complete = write_document("a.tiff", 1, 2, 3)
    assert (
        len(find_spare_paths(complete, write_document("b.tiff", 1, 2, 3, compression="tiff_lzw")))
        == 2
    )
    assert find_spare_paths(complete, write_document("c.tiff", 1, 2, 8)) == []
    assert check_paths(complete, write_document("d.tiff", 1, 2)).extras == [["more pages"], []]


XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><RDF xmlns:xmp="http://ns.adobe.com/xap/1.0/">
    <Description xmp:CreatorTool="An editor" %s/></RDF></x:xmpmeta>"""


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"exif": create_exif({TAG.DateTimeOriginal: "2019:05:04 03:02:01"})}, "capture date"),
        (
            {"exif": create_exif(gps={1: "N", 2: (51, 30, 0), 3: "W", 4: (0, 7, 0)})},
            "capture place",
        ),
        ({"xmp": XMP % b'xmp:Rating="5"'}, "captions or keywords"),
        ({"comment": "Gran, second from left"}, "captions or keywords"),
        (
            {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()},
            "colour profile",
        ),
        ({"xmp": XMP % b"", "comment": "Lavc61.3.100"}, None),
    ],
)
def test_exclusive_tag_retains_a_re_encode(photo, image, tmp_path, options, extra):
    re_encode = write_image(image, tmp_path / "poor.jpg", quality=50, **options)
    assert check_paths(photo, re_encode).extras == [[], [extra] if extra else []]
    assert find_spare_paths(photo, re_encode) == ([] if extra else [re_encode])
    tagged = save_image(tmp_path / "tagged.jpg", generate_image(1), quality=85, **options)
    assert find_spare_paths(tagged, re_encode) == [re_encode]


def test_data_beyond_8_bit_rgb_retains_a_file(photo, image, video, tmp_path):
    pixels = np.asarray(image)
    text = PngImagePlugin.PngInfo()
    text.add_text("parameters", "a prompt")
    tifffile.imwrite(tmp_path / "deep.tiff", pixels.astype(np.uint16) * 256 + 77, metadata=None)
    cv2.imwrite(tmp_path / "deep.png", pixels[..., ::-1].astype(np.uint16) * 256 + 77)
    (tmp_path / "motion.jpg").write_bytes(photo.read_bytes() + video.read_bytes())
    (tmp_path / "zip.jpg").write_bytes(photo.read_bytes() + b"PK\x03\x04 an archive")
    alpha = np.pad(np.full((359, 480), 255, np.uint8), ((1, 0), (0, 0)), constant_values=254)
    files = {
        tmp_path / "deep.tiff": "more bit depth",
        tmp_path / "deep.png": "more bit depth",
        tmp_path / "motion.jpg": "an embedded video",
        tmp_path / "zip.jpg": "embedded data",
        save_image(tmp_path / "clear.png", np.dstack([pixels, alpha])): "transparency",
        write_image(image, tmp_path / "text.png", pnginfo=text): "captions or keywords",
        write_image(
            image, tmp_path / "3d.mpo", save_all=True, append_images=[image]
        ): "embedded data",
    }
    assert {path: check_paths(photo, path).extras[1] for path in files} == {
        path: [extra] for path, extra in files.items()
    }


@pytest.mark.parametrize("options", [{}, {"crf": 15}, {"fps": 12}], ids=str)
def test_re_encoded_video_is_spare(video, tmp_path, options):
    copy = transcode_video(video, tmp_path / "copy.mkv", **options)
    assert find_spare_paths(video, copy) == [copy]


def test_repeated_frames_are_not_extra_frames(video, tmp_path):
    result = check_paths(video, transcode_video(video, tmp_path / "copy.mkv", fps=30))
    assert (result.differences, result.extras, result.is_spare(0)) == ([], [[], []], False)


def create_region_edit(start, end, edit_region):
    def edit_frame(pixels, time):
        if start <= time < end:
            pixels[60:100, 140:180] = edit_region(pixels[60:100, 140:180])
        return pixels

    return edit_frame


@pytest.mark.parametrize(
    "options",
    [
        {"edit": create_region_edit(2.5, 2.54, lambda region: 255 - region)},
        {"edit": create_region_edit(0, 3, lambda region: cv2.blur(region, (11, 11)))},
        {"edit": create_region_edit(0, 3, lambda region: region * 0.9 + 25)},
        {
            "seconds": 3.8,
            "edit": lambda pixels, time: cv2.resize(make_frame_renderer(1)(time), (256, 144)),
        },
    ],
    ids=["one frame", "a blurred patch", "a faint logo", "smaller but longer"],
)
def test_exclusive_video_content_retains_both_files(video, tmp_path, options):
    assert (
        find_spare_paths(video, transcode_video(video, tmp_path / "copy.mp4", crf=20, **options))
        == []
    )


def test_higher_frame_rate_retains_a_lower_quality_video(video, tmp_path):
    sharper = save_video(
        tmp_path / "a.mp4", make_frame_renderer(1), 3, fps=12, options={"crf": "10"}
    )
    assert check_paths(video, sharper).extras[0] == ["more frames"]


def test_audio_subtitles_and_tags_are_compared(video, tmp_path):
    music, speech = generate_audio(1, 3), generate_audio(2, 3)
    dubbed = music + speech * (np.arange(music.shape[1]) // 16_000 == 3)
    original = remux_video(video, tmp_path / "original.mkv", [music])
    others = {
        "muted": ({}, ["sound"], []),
        "silent": ({"audio_tracks": [0 * music]}, ["sound"], []),
        "dull": ({"audio_tracks": [music], "sample_rate": 8000}, ["fuller sound"], []),
        "stereo": (
            {"audio_tracks": [np.vstack([music + speech, music - speech])]},
            [],
            ["more sound"],
        ),
        "two": ({"audio_tracks": [speech, music]}, [], ["more sound"]),
        "titled": ({"audio_tracks": [music], "subtitles": ["Hello"]}, [], ["subtitles"]),
        "placed": (
            {"audio_tracks": [music], "tags": {"location": "+51.5-0.1/"}},
            [],
            ["capture place"],
        ),
    }
    for name, (options, lost, added) in others.items():
        other = remux_video(video, tmp_path / f"{name}.mkv", **options)
        assert check_paths(original, other).extras == [lost, added], name
        assert find_spare_paths(original, other) == [other if lost else original], name
    assert find_spare_paths(original, remux_video(video, tmp_path / "dub.mkv", [dubbed])) == []
    assert check_paths(original, remux_video(video, tmp_path / "b.mkv", [speech])).differences == [
        "other sound"
    ]
    re_encode = transcode_video(video, tmp_path / "poorer.mp4")
    copy = remux_video(re_encode, tmp_path / "copy.mkv", [music])
    assert find_spare_paths(original, copy) == [copy]
    # An independent encode at a similar bit rate may hold detail that the original lacks.
    opus_copy = remux_video(
        re_encode, tmp_path / "opus.mkv", [music], codec="libopus", sample_rate=48_000
    )
    assert find_spare_paths(original, opus_copy) == []
    assert (
        find_spare_paths(original, remux_video(re_encode, tmp_path / "re_encode-dub.mkv", [dubbed]))
        == []
    )


def test_vendor_boxes_retain_a_video(video, tmp_path):
    data = video.read_bytes()
    re_encode = transcode_video(video, tmp_path / "poorer.mp4")
    assert find_spare_paths(video, re_encode) == [re_encode]
    re_encode.write_bytes(re_encode.read_bytes() + b"\0\0\0\x20uuid" + b"a camera's lens and gyro")
    assert find_spare_paths(video, re_encode) == []
    offset = data.rindex(b"udta") + 8
    (tmp_path / "gopro.mp4").write_bytes(data[:offset] + b"GPMF" + data[offset + 4 :])
    assert check_paths(video, tmp_path / "gopro.mp4").extras == [[], ["embedded data"]]


def test_maker_note_retains_a_photo(photo, image, tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0x927C: b"Nikon\0\2\x10 shutter count"}
    re_encode = write_image(image, tmp_path / "poor.jpg", quality=50, exif=exif)
    assert (check_paths(photo, re_encode).extras, find_spare_paths(photo, re_encode)) == (
        [[], ["camera data"]],
        [],
    )


def test_higher_bit_depth_retains_a_video(video, tmp_path):
    deep = save_video(
        tmp_path / "deep.mkv", make_frame_renderer(1), 3, fps=24, pix_fmt="yuv420p10le"
    )
    assert check_paths(video, deep).extras == [[], ["more bit depth"]]


def test_truncated_video_raises_media_error(video, tmp_path):
    damaged = shutil.copyfile(remux_video(video, tmp_path / "a.mkv"), tmp_path / "damaged.mkv")
    damaged.write_bytes(damaged.read_bytes()[: damaged.stat().st_size // 5])
    with pytest.raises(MediaError, match="cut off"):
        check_paths(damaged, shutil.copyfile(damaged, tmp_path / "twin.mkv"))


@pytest.mark.parametrize("pixels", [0.0, 0.5, 1.0])
def test_shift_is_measured_in_pixels(pixels):
    smooth = cv2.GaussianBlur(generate_image(1), (0, 0), 1)
    moved = cv2.warpAffine(
        smooth, np.float32([[1, 0, pixels], [0, 1, 0]]), (480, 360), borderMode=cv2.BORDER_REFLECT
    )
    lumas = (residuals.compute_planes(image, (480, 360)).luma for image in (smooth, moved))
    assert residuals.measure_shift(*lumas) == pytest.approx(pixels, abs=0.2)
