"""Every element of an image's container retains the file, except those that are harmless."""

import random
import shutil
import struct
import subprocess
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from image_samples import (
    P3_PRIMARIES,
    SRGB_PRIMARIES,
    build_box,
    build_icc_profile,
    build_jpeg_segment,
    build_png_chunk,
    build_xmp,
    create_image,
    find_exclusive_names,
    is_spare,
    save_sample,
)
from PIL import ExifTags, Image, ImageCms

from resight.redundancy.image_metadata import read_image_metadata
from resight.redundancy.iso_boxes import MALFORMED, iter_boxes
from resight.redundancy.source_file import read_source_file

pytestmark = pytest.mark.usefixtures("single_core")

TAG = ExifTags.Base
SUFFIXES = [
    "jpg",
    "png",
    "gif",
    "bmp",
    "dib",
    "webp",
    "tif",
    "avif",
    "heic",
    "jp2",
    "j2k",
    "ppm",
    "tga",
    "pcx",
    "qoi",
]
PNG_HEADER_END = 33


def insert_bytes(path, offset, inserted):
    data = path.read_bytes()
    path.write_bytes(data[:offset] + inserted + data[offset:])
    return path


def find_names_over_plain(path):
    return find_exclusive_names(path, save_sample(path.with_stem("plain")))


def build_exif(tags=(), exif_tags=(), gps_tags=(), byte_order="<"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update(tags)
    exif.get_ifd(ExifTags.IFD.Exif).update(exif_tags)
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps_tags)
    return exif.tobytes()


def create_type_code(generator):
    return b"z" + bytes(generator.choices(b"abcdefgh", k=1)) + b"Z" + generator.choice([b"y", b"z"])


def insert_jpeg_segment(data, generator, payload):
    offset = generator.choice([2, data.index(b"\xff\xdb"), data.index(b"\xff\xda"), len(data) - 2])
    prefix = generator.choice([b"", b"Ducky", b"JFXX\0", b"Adobe\0d\0\0\0\0\1", b"AVI1"])
    segment = build_jpeg_segment(generator.randrange(0xE0, 0xF0), prefix + payload)
    return data[:offset] + segment + data[offset:]


def insert_png_chunk(data, generator, payload):
    offset = generator.choice([PNG_HEADER_END, len(data) - 12, len(data)])
    chunk_type = generator.choice([create_type_code(generator), b"sTER", b"sPLT"])
    return data[:offset] + build_png_chunk(chunk_type, payload) + data[offset:]


def insert_gif_extension(data, generator, payload):
    label = generator.choice([b"\x01", b"\xfe", b"\xff\x0bUNKNOWN 1.0", b"\x42"])
    return data[:-1] + b"!" + label + bytes([len(payload)]) + payload + b"\0;"


def insert_webp_chunk(data, generator, payload):
    chunk = create_type_code(generator) + struct.pack("<I", len(payload)) + payload
    body = data[8:] + chunk + bytes(len(payload) % 2)
    return b"RIFF" + struct.pack("<I", len(body)) + body


def append_box(data, generator, payload):
    box_type = generator.choice([create_type_code(generator), b"free", b"skip", b"mdat", b"uuid"])
    return data + build_box(box_type, generator.randbytes(16) + payload)


def insert_tiff_tag(data, generator, payload):
    """Append `payload` and a new first directory with one more entry, and erase the old one."""
    (offset,) = struct.unpack_from("<I", data, 4)
    (entry_count,) = struct.unpack_from("<H", data, offset)
    end = offset + 6 + 12 * entry_count
    entry = struct.pack("<HHII", generator.randrange(60000, 65000), 7, len(payload), len(data))
    directory = struct.pack("<H", entry_count + 1) + data[offset + 2 : end - 4] + entry + bytes(4)
    header = data[:4] + struct.pack("<I", len(data) + len(payload))
    return header + data[8:offset] + bytes(end - offset) + data[end:] + payload + directory


def append_trailer(data, generator, payload):
    return data + payload


@pytest.mark.parametrize(
    ("suffix", "insert_element"),
    [
        ("jpg", insert_jpeg_segment),
        ("png", insert_png_chunk),
        ("gif", insert_gif_extension),
        ("webp", insert_webp_chunk),
        ("tif", insert_tiff_tag),
        *((suffix, append_box) for suffix in ("avif", "heic", "jp2", "jxl")),
        *((suffix, append_trailer) for suffix in SUFFIXES if suffix not in ("avif", "heic")),
    ],
)
def test_unknown_element_retains_the_file(tmp_path, suffix, insert_element):
    generator, plain_path = random.Random(suffix), save_sample(tmp_path / f"plain.{suffix}")
    assert is_spare(shutil.copyfile(plain_path, tmp_path / f"control.{suffix}"), plain_path)
    previous_path = plain_path
    for index in range(3 if insert_element is append_trailer else 12):
        payload, path = (
            generator.randbytes(generator.randrange(5, 200)),
            tmp_path / f"{index}.{suffix}",
        )
        path.write_bytes(insert_element(plain_path.read_bytes(), generator, payload))
        assert find_exclusive_names(path, plain_path), index
        assert find_exclusive_names(path, previous_path), index
        previous_path = path
    assert not is_spare(previous_path, plain_path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrupt_container_raises_nothing(tmp_path, suffix):
    options = {"exif": build_exif({TAG.Artist: "A name"}), "xmp": build_xmp("<a:b>c</a:b>")}
    path, generator = save_sample(tmp_path / f"a.{suffix}", **options), random.Random(suffix)
    data, corrupt_path = path.read_bytes(), tmp_path / f"corrupt.{suffix}"
    with Image.open(path) as image:
        for _ in range(40):
            corrupt_data = bytearray(data)
            for _ in range(3):
                corrupt_data[generator.randrange(500)] = generator.choice([0, 1, 8, 128, 255])
            corrupt_path.write_bytes(corrupt_data)
            read_image_metadata(corrupt_path, image)
        corrupt_path.write_bytes(data[:30])
        assert read_image_metadata(corrupt_path, image).values


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_plain_pillow_files_have_no_metadata(tmp_path, mode):
    image = create_image().resize((127, 53)).convert(mode)
    unsupported = {("RGBA", "jpg"), ("RGBA", "pcx"), ("L", "qoi")}
    values = {}
    for suffix in SUFFIXES:
        if (mode, suffix) not in unsupported:
            image.save(path := tmp_path / f"a.{suffix}")
            values |= {(suffix, name): True for name in read_source_file(path).metadata.values}
    assert list(values) == []


@pytest.mark.parametrize("encoder", ["opencv", "ffmpeg", "imagemagick"])
def test_plain_conversions_by_other_encoders_add_no_metadata(tmp_path, encoder):
    # Other programs are named `convert` too, so ImageMagick is detected by `mogrify`.
    programs = {"ffmpeg": "ffmpeg", "imagemagick": "mogrify"}
    if encoder in programs and not shutil.which(programs[encoder]):
        pytest.skip(f"{encoder} is not installed")
    source_path, names = save_sample(tmp_path / "source.jpg"), {}
    suffixes = ["jpg", "png", "bmp", "webp", "tif", "ppm", "jp2", "gif"]
    for suffix in suffixes if encoder == "opencv" else [*suffixes, "tga", "pcx"]:
        path = tmp_path / f"copy.{suffix}"
        if encoder == "opencv":
            assert cv2.imwrite(path, cv2.imread(source_path))
        elif encoder == "ffmpeg":
            subprocess.run(["ffmpeg", "-v", "error", "-i", source_path, path], check=True)
        else:
            subprocess.run(["convert", source_path, path], check=True)
        names |= dict.fromkeys(find_exclusive_names(path, source_path), suffix)
    assert names == {}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_equal_metadata_is_equal_in_every_format_and_byte_order(tmp_path, suffix):
    tags = {TAG.Make: "A maker"}, {TAG.FNumber: 2.8, TAG.ISOSpeedRatings: 200}, {6: 12.5}
    options = {"icc_profile": build_icc_profile("P3", P3_PRIMARIES), "dpi": (300, 300)}
    source_path = save_sample(tmp_path / "source.jpg", exif=build_exif(*tags, ">"), **options)
    path = save_sample(tmp_path / f"copy.{suffix}", exif=build_exif(*tags, "<"), **options)
    assert find_exclusive_names(path, source_path) == []
    assert set(find_exclusive_names(source_path, path)) <= {"print resolution"}


def build_sequence(*items):
    return f"<a:s><rdf:Seq>{''.join(f'<rdf:li>{item}</rdf:li>' for item in items)}</rdf:Seq></a:s>"


@pytest.mark.parametrize(
    ("properties", "other_properties", "expected"),
    [
        (
            "<xmp:Rating>5</xmp:Rating>",
            "<xmp:Rating>1</xmp:Rating><a:x>5</a:x>",
            "captions or keywords",
        ),
        ("<xmp:Rating>0</xmp:Rating>", "", "captions or keywords"),
        ("<a:x>1</a:x><a:y>2</a:y>", "<a:x>2</a:x><a:y>1</a:y>", "XMP properties (x, y)"),
        ("<a:x>1</a:x>", "<b:x>1</b:x>", "XMP properties (x)"),
        ("<a:x><a:y>1</a:y></a:x>", "<a:x><a:z>1</a:z></a:x>", "XMP properties (x)"),
        (build_sequence(1, 2), build_sequence(2, 1), "XMP properties (s)"),
        ("<a:x>" * 500 + "</a:x>" * 500, "", "unparsed data (XMP)"),
        ("<!-- a note -->", "", "unparsed data (XMP)"),
        ("<a:x>", "", "unparsed data (XMP)"),
    ],
    ids=range(9),
)
def test_xmp_is_compared_by_path_and_value(tmp_path, properties, other_properties, expected):
    path = save_sample(tmp_path / "a.jpg", xmp=build_xmp(properties))
    other_path = save_sample(tmp_path / "b.jpg", xmp=build_xmp(other_properties))
    assert find_exclusive_names(path, other_path) == [expected]


def test_xmp_attribute_equals_element(tmp_path):
    path = save_sample(tmp_path / "a.jpg", xmp=build_xmp("<a:x>1</a:x>"))
    other_path = save_sample(tmp_path / "b.webp", xmp=build_xmp(attributes='a:x="1"'))
    assert find_exclusive_names(path, other_path) == find_exclusive_names(other_path, path) == []


def test_hundred_tags_give_one_short_name(tmp_path):
    packet = build_xmp("".join(f"<a:p{index:02}>1</a:p{index:02}>" for index in range(100)))
    path = save_sample(tmp_path / "a.jpg", xmp=packet)
    assert find_names_over_plain(path) == ["XMP properties (p00, p01, p02 and 97 more)"]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"tags": {TAG.DocumentName: "Deed"}}, "EXIF tags (DocumentName)"),
        ({"tags": {0xFDE8: 0}}, "EXIF tags (0xFDE8)"),
        ({"exif_tags": {TAG.BodySerialNumber: "123"}}, "camera data"),
        ({"exif_tags": {TAG.OffsetTimeOriginal: "+02:00"}}, "capture date"),
        ({"gps_tags": {ExifTags.GPS.GPSAltitude: 12.5}}, "capture place"),
    ],
)
def test_any_exif_tag_is_named(tmp_path, tags, expected):
    path = save_sample(tmp_path / "a.jpg", exif=build_exif(**tags))
    assert find_names_over_plain(path) == [expected]


def test_cyclic_exif_is_compared_by_digest(tmp_path):
    block = b"Exif\0\0II*\0" + struct.pack("<IHI", 8, 0, 8)
    path = insert_bytes(save_sample(tmp_path / "a.jpg"), 2, build_jpeg_segment(0xE1, block))
    assert find_names_over_plain(path) == ["unparsed data (EXIF)"]


@pytest.mark.parametrize("suffix", ["gif", "jp2", "j2k", "jpg"])
def test_comment_retains_the_file_unless_the_keeper_has_it(tmp_path, suffix):
    path = save_sample(tmp_path / f"a.{suffix}", comment=b"Lavc1 is not the whole comment")
    assert find_names_over_plain(path) == ["captions or keywords"]
    kept_path = insert_bytes(
        save_sample(tmp_path / "b.ppm"), 3, b"# Lavc1 is not the whole comment\n"
    )
    assert find_exclusive_names(path, kept_path) == []


def test_photoshop_resources_and_iptc_datasets_are_named(tmp_path):
    resources = b"8BIM\x07\xd0\0\0\0\0\0\4path" + b"8BIM\4\4\0\0\0\0\0\x08\x1c\2\x5a\0\3Ely"
    segment = build_jpeg_segment(0xED, b"Photoshop 3.0\0" + resources)
    path = insert_bytes(save_sample(tmp_path / "a.jpg"), 2, segment)
    assert find_names_over_plain(path) == ["Photoshop resources (0x07D0)", "IPTC fields (2:90)"]


@pytest.mark.parametrize("is_big_tiff", [False, True])
def test_fourth_tiff_band_retains_the_file(tmp_path, is_big_tiff):
    pixels, paths = np.asarray(create_image()), [tmp_path / "a.tif", tmp_path / "b.tif"]
    for band_index, path in enumerate(paths):
        bands = np.dstack([pixels, pixels[..., band_index]])
        tifffile.imwrite(path, bands, photometric="rgb", extrasamples=[0], bigtiff=is_big_tiff)
    assert find_names_over_plain(paths[0]) == find_exclusive_names(*paths) == ["extra bands"]
    assert not is_spare(*paths)


def test_colours_under_transparent_pixels_retain_the_file(tmp_path):
    pixels = np.array(create_image().convert("RGBA"))
    pixels[:20, :, 3] = 0
    Image.fromarray(pixels).save(masked_path := tmp_path / "masked.png")
    pixels[:20] = 0
    Image.fromarray(pixels).save(erased_path := tmp_path / "erased.png")
    assert find_exclusive_names(masked_path, erased_path) == ["colours under transparent pixels"]
    assert find_exclusive_names(erased_path, masked_path) == []


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("webp", {"exact": True}),
        ("webp", {"exact": True, "lossless": True}),
        ("avif", {}),
        ("heic", {}),
    ],
    ids=str,
)
def test_hidden_picture_is_told_from_an_erased_one(tmp_path, suffix, options):
    pixels = np.array(create_image().convert("RGBA"))
    pixels[:51, :, 3] = 0
    Image.fromarray(pixels).save(masked_path := tmp_path / f"masked.{suffix}", **options)
    pixels[:51] = 0
    Image.fromarray(pixels).save(erased_path := tmp_path / f"erased.{suffix}", **options)
    assert "colours under transparent pixels" in read_source_file(masked_path).metadata.values
    assert "colours under transparent pixels" not in read_source_file(erased_path).metadata.values


def save_mask(path, labels, palette):
    mask = Image.fromarray(labels.astype(np.uint8))
    mask.putpalette(np.ravel(palette).tolist())
    mask.save(path)
    return path


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "gif"])
def test_label_mask_is_retained_beside_its_rendering(tmp_path, suffix):
    labels = np.asarray(create_image().convert("L")) // 64
    palette = [(10, 0, 0), (0, 200, 0), (0, 0, 200), (200, 200, 0)]
    path = save_mask(tmp_path / f"mask.{suffix}", labels, palette)
    renumbered_path = save_mask(tmp_path / "renumbered.png", 3 - labels, palette[::-1])
    with Image.open(path) as mask:
        mask.convert("RGB").save(rendering_path := tmp_path / "rendering.png")
    assert not is_spare(path, rendering_path)
    assert not is_spare(path, renumbered_path)
    assert is_spare(rendering_path, path)


def test_unused_palette_entry_retains_the_file(tmp_path):
    labels = np.asarray(create_image().convert("L")) // 128
    palette = [(10, 0, 0), (0, 200, 0)]
    path = save_mask(tmp_path / "a.png", labels, [*palette, (1, 2, 3)])
    other_path = save_mask(tmp_path / "b.bmp", labels, palette)
    assert find_exclusive_names(path, other_path) == ["palette entries"]
    assert find_exclusive_names(other_path, path) == []


@pytest.mark.parametrize("progressive", [False, True])
def test_bytes_after_the_last_jpeg_block_retain_the_file(tmp_path, progressive):
    path = save_sample(tmp_path / "a.jpg", progressive=progressive)
    assert find_names_over_plain(path) == []
    insert_bytes(path, -2, b"a note after the last coded block")
    assert find_names_over_plain(path) == ["embedded data"]


def test_bytes_after_the_last_png_row_retain_the_file(tmp_path):
    header = save_sample(path := tmp_path / "a.png").read_bytes()[:PNG_HEADER_END]
    rows = b"".join(b"\0" + row.tobytes() for row in np.asarray(create_image()))
    for note, expected in ((b"", []), (b"a note", ["embedded data"])):
        pixel_chunk = build_png_chunk(b"IDAT", zlib.compress(rows + note))
        path.write_bytes(header + pixel_chunk + build_png_chunk(b"IEND", b""))
        assert find_names_over_plain(path) == expected


def test_sei_message_in_the_hevc_configuration_retains_the_file(tmp_path):
    data = save_sample(path := tmp_path / "a.heic").read_bytes()
    with Image.open(path) as image:
        # Turn the video parameter set, which follows an array header, into an SEI message.
        unit_offset = data.index(b"hvcC") + 4 + 23 + 5
        path.write_bytes(data[:unit_offset] + b"\x4e" + data[unit_offset + 1 :])
        metadata = read_image_metadata(path, image)
    assert [value.label for value in metadata.values["bitstream data"]] == ["NAL type 39"]


def test_second_heif_image_and_thumbnail_retain_the_file(tmp_path):
    heif_file = pillow_heif.from_pillow(create_image())
    heif_file.add_from_pillow(create_image().rotate(180))
    heif_file.save(path := tmp_path / "two.heic")
    assert find_names_over_plain(path) == ["embedded data"]
    path = save_sample(tmp_path / "thumbnail.heic", thumbnails=[64])
    assert find_names_over_plain(path) == ["an embedded thumbnail"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_icc_profiles_are_compared_by_transform(tmp_path, suffix):
    profiles = {
        "p3": build_icc_profile("Display P3", P3_PRIMARIES),
        "p3_named_srgb": build_icc_profile("P3 with the sRGB curve", P3_PRIMARIES),
        "linear_srgb": build_icc_profile("sRGB", SRGB_PRIMARIES, gamma=1),
        "srgb": build_icc_profile("A monitor", SRGB_PRIMARIES),
        "other_srgb": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
    }
    paths = {
        name: save_sample(tmp_path / f"{name}.{suffix}", icc_profile=profile)
        for name, profile in profiles.items()
    }
    retained = [name for name, path in paths.items() if find_names_over_plain(path)]
    assert retained == ["p3", "p3_named_srgb", "linear_srgb"]
    assert find_exclusive_names(paths["p3_named_srgb"], paths["p3"]) == []
    assert find_exclusive_names(paths["linear_srgb"], paths["p3"]) == ["colour profile"]
    assert find_exclusive_names(paths["srgb"], paths["p3"]) == ["colour profile"]


@pytest.mark.parametrize(
    ("chunk_type", "payload", "expected"),
    [
        (b"gAMA", (100_000).to_bytes(4), ["colour profile"]),
        (b"gAMA", (45_455).to_bytes(4), []),
        (
            b"cHRM",
            struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
            ["colour profile"],
        ),
        (b"cICP", bytes([9, 16, 0, 1]), ["colour profile"]),
        (b"cICP", bytes([1, 13, 0, 1]), []),
        (b"sRGB", b"\0", []),
        (b"cLLI", bytes(range(8)), ["PNG chunks (cLLI)"]),
        (b"IDAT", b"bytes after the zlib stream", ["embedded data"]),
    ],
)
def test_png_chunks_are_compared_by_meaning(tmp_path, chunk_type, payload, expected):
    offset = -12 if chunk_type == b"IDAT" else PNG_HEADER_END
    path = insert_bytes(
        save_sample(tmp_path / "a.png"), offset, build_png_chunk(chunk_type, payload)
    )
    assert find_names_over_plain(path) == expected


def test_nclx_code_points_retain_the_file(tmp_path):
    path = save_sample(tmp_path / "a.heic", color_primaries=9, transfer_characteristics=16)
    assert find_names_over_plain(path) == ["colour profile"]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_only_a_finite_loop_count_retains_an_animation(tmp_path, suffix):
    options = {"save_all": True, "append_images": [create_image().rotate(180)], "duration": 100}
    for loop, expected in ((0, []), (3, ["a loop count"])):
        path = save_sample(tmp_path / f"{loop}.{suffix}", loop=loop, **options)
        assert find_names_over_plain(path) == expected


@pytest.mark.parametrize(
    ("suffix", "unit", "expected"),
    [
        ("heic", b"\0\0\0\x16\x50\x01\x05\x11" + b"a" * 17 + b"\x80", "NAL type 40"),
        ("avif", b"\x2a\x06\x06note\x80", "OBU type 5"),
    ],
    ids=["heic", "avif"],
)
def test_metadata_inside_the_bitstream_is_named(tmp_path, suffix, unit, expected):
    data = save_sample(path := tmp_path / f"a.{suffix}").read_bytes()
    *_, media_box = iter_boxes(data)
    item = data[media_box.payload_start :]
    old_length, new_length = len(item).to_bytes(4), (len(item) + len(unit)).to_bytes(4)
    header = data[: media_box.start].replace(old_length, new_length)
    path.write_bytes(header + build_box(b"mdat", item + unit))
    assert find_names_over_plain(path) == [f"bitstream data ({expected})"]


def test_boxes_cover_every_byte():
    large_box = b"\0\0\0\1mdat" + (18).to_bytes(8) + b"ab"
    data = build_box(b"ftyp", b"heic") + large_box + b"\0\0\1\0moov"
    expected = [(b"ftyp", 0, 8, 12), (b"mdat", 12, 28, 30), (MALFORMED, 30, 30, 38)]
    assert list(iter_boxes(data)) == expected
