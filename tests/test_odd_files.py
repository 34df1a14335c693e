"""Tests for uncommon media formats and layouts that are easily skipped or misidentified."""

import av
import numpy as np
import pillow_jxl  # noqa: F401 (the import registers the Pillow plugin)
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from synthetic import (
    compute_mean_difference,
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    save_image,
    save_video,
)

from resight import MediaError
from resight.media import jpeg_xl
from resight.media.frame_access import read_frame
from resight.media.opening import open_media

pytestmark = pytest.mark.usefixtures("single_core")

render_source = make_frame_renderer(1, size=(160, 90))


def decode_frames(path):
    with open_media(path) as source:
        return list(source.iter_frames())


def test_every_media_file_is_indexed_or_reported_as_skipped(empty_library, tmp_path):
    directory = tmp_path / "media"
    m2ts_path = save_video(directory / "camera.m2ts", render_source, 2)
    m2ts_path.rename(directory / "192-byte packets.ts")
    unaligned_path = save_video(directory / "unaligned.ts", render_source, 2, options={"g": "6"})
    unaligned_path.write_bytes(unaligned_path.read_bytes()[100:])
    vp8_encoding = {"codec": "libvpx", "options": {"deadline": "realtime"}}
    save_video(directory / "a.ogm", render_source, 2, container="ogg", **vp8_encoding)
    save_video(directory / "a.ivf", render_source, 2, **vp8_encoding)
    save_video(directory / "a.m1v", render_source, 2, codec="mpeg1video", fps=25)
    save_video(directory / "a.wtv", render_source, 2, codec="mpeg2video", fps=25)
    save_image(directory / "a.jxl", generate_image(1))
    save_image(directory / "jxl without a suffix", generate_image(2), format="JXL")
    supported_paths = set(directory.iterdir())
    (directory / "layers.xcf").write_bytes(b"gimp xcf v011\0")
    # "G" is the MPEG-TS sync byte, but this file is text.
    (directory / "script.ts").write_text("G" * 2000)

    report = empty_library.index(directory)

    assert {file.path for file in empty_library.files().files} == supported_paths
    assert [(file.path.name, file.cause) for file in report.skipped] == [
        ("layers.xcf", "resight does not read the XCF format")
    ]


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, 1)])
def test_jpeg_xl_transcoded_from_jpeg_is_decoded_upright(tmp_path, orientation, quarter_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    jpeg_path = save_image(
        tmp_path / "a.jpg", np.rot90(generate_image(1), quarter_turns), exif=exif
    )
    with Image.open(jpeg_path) as jpeg:
        jpeg.save(tmp_path / "a.jxl", lossless_jpeg=True)

    [frame] = decode_frames(tmp_path / "a.jxl")

    assert frame.size == (480, 360)
    assert compute_mean_difference(frame.pixels, generate_image(1)) < 3


@pytest.mark.parametrize("use_container", [False, True])
@pytest.mark.parametrize("size", [(64, 64), (40, 24), (480, 360), (701, 33), (9000, 5)])
def test_jpeg_xl_size_is_read_from_header(tmp_path, size, use_container):
    path = tmp_path / "a.jxl"
    Image.new("L", size).save(path, use_container=use_container, effort=1)

    assert jpeg_xl.read_header_size(path.read_bytes()) == size


def test_jpeg_xl_reports_capture_date_and_truncation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2019:04:30 10:20:30"}
    path = save_image(tmp_path / "a.jxl", generate_image(1), exif=exif.tobytes())

    with open_media(path) as source:
        list(source.iter_frames())
        assert source.captured == "2019-04-30T10:20:30"

    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(MediaError, match="damaged image"):
        decode_frames(path)


def test_png_with_large_text_chunk_is_decoded(tmp_path):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("history", "edit " * 600_000, zip=True)

    [frame] = decode_frames(save_image(tmp_path / "a.png", generate_image(1), pnginfo=png_info))

    assert compute_mean_difference(frame.pixels, generate_image(1)) < 1


@pytest.mark.parametrize("colour_matrix", ["YCgCo", "ICtCp"])
def test_video_tagged_with_uncommon_colour_matrix_is_decoded(tmp_path, colour_matrix):
    options = {"x264-params": f"colormatrix={colour_matrix}"}
    path = save_video(tmp_path / "a.mp4", render_source, 1, options=options)
    with av.open(path) as container:
        assert next(container.decode()).colorspace in (8, 14)  # YCgCo, ICtCp

    [frame] = decode_frames(path)

    assert compute_mean_difference(frame.pixels, render_source(frame.time)) < 10


def test_motion_photo_is_decoded_from_multi_frame_stream(tmp_path):
    still_path = save_video(tmp_path / "still.mp4", lambda _: generate_image(5), 1, fps=1)
    motion_path = save_video(tmp_path / "motion.mp4", render_source, 3)
    combined_path = tmp_path / "combined.mp4"
    with (
        av.open(still_path) as still_input,
        av.open(motion_path) as motion_input,
        av.open(combined_path, "w") as output,
    ):
        inputs = still_input, motion_input
        streams = [output.add_stream_from_template(container.streams[0]) for container in inputs]
        for container, stream in zip(inputs, streams, strict=True):
            for packet in container.demux():
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)

    frames = decode_frames(combined_path)

    assert [frame.size for frame in frames] == [(160, 90)] * 3


def test_time_between_sparse_frames_resolves_to_preceding_frame(empty_library, tmp_path):
    slides_by_time = {
        0: generate_image(1),
        1: generate_image(2),
        10: generate_image(3),
        11: generate_image(4),
    }
    video = save_video(tmp_path / "slides.mp4", slides_by_time.get, 12, times=slides_by_time)

    frame = read_frame(video, 5, 480 * 360)
    assert compute_mean_difference(frame.pixels, generate_image(2)) < 5

    empty_library.index(
        [save_image(tmp_path / f"{seed}.jpg", generate_image(seed)) for seed in (2, 3)]
    )
    for options in ({"end": 7}, {"box": (100, 80, 220, 180)}):
        best_match = empty_library.search(video, start=5, **options)[0]
        assert best_match.path.name == "2.jpg"


def test_raw_mjpeg_stream_is_a_video(empty_library, tmp_path):
    path = tmp_path / "camera.MJPG"
    with path.open("wb") as file:
        for index in range(75):  # FFmpeg assumes 25 frames a second
            Image.fromarray(render_source(index / 25)).save(file, "JPEG")

    empty_library.index(path)

    [file] = empty_library.files().files
    assert (file.kind, file.duration) == ("video", pytest.approx(3))
    pixels = decode_frames(path)[2].pixels
    differences = [compute_mean_difference(pixels, render_source(time)) for time in (1.8, 2, 2.2)]
    assert np.argmin(differences) == 1


def test_query_with_too_many_pages_is_refused(library, tmp_path):
    path = tmp_path / "book.tif"
    page = Image.new("L", (32, 32))
    page.save(path, save_all=True, append_images=[page] * 100)

    with pytest.raises(MediaError, match="at most 100 pages"):
        library.search(path)


def test_audio_track_without_a_decoder_is_retained_and_is_not_damage(empty_library, tmp_path):
    silent_video = save_video(tmp_path / "silent.mkv", render_source, 3)
    directory = tmp_path / "media"
    directory.mkdir()
    tracks = [generate_audio(1, 3), generate_audio(2, 3)]
    remux_video(silent_video, directory / "a.mkv", tracks[:1])
    spatial_path = remux_video(silent_video, directory / "spatial.mkv", tracks)
    head, _, tail = spatial_path.read_bytes().rpartition(b"A_AAC")
    spatial_path.write_bytes(head + b"A_XYZ" + tail)
    empty_library.index(directory)

    duplicates = empty_library.duplicates()

    assert duplicates.skipped == []
    [group] = duplicates.groups
    assert [member.path for member in group.members] == [spatial_path, directory / "a.mkv"]
