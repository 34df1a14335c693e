"""Tests for video decoding: codecs, containers, timestamps, display geometry and damage."""

import re
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from synthetic import (
    compute_mean_difference,
    generate_image,
    make_frame_renderer,
    save_image,
    save_video,
)

from resight import MediaError, Span, UsageError
from resight.media.opening import open_media

pytestmark = pytest.mark.usefixtures("single_core")

DEFAULT_FPS = 12
TS_PACKET_BYTES = 188
X265_PARAMS = "log-level=none:keyint=18:pools=1"
# File name -> keyword arguments of `save_video`.
ENCODINGS = {
    "h264.mp4": {"options": {"g": "30"}},
    "open-gop.mp4": {"options": {"x264-params": "open-gop=1:keyint=17:scenecut=0:b-adapt=0"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=20"}},
    "all-intra.mp4": {"options": {"g": "1"}},
    "late-start.mkv": {"start_time": 10},
    "late-start.ts": {"start_time": 100},
    "ten-bit.mkv": {"pix_fmt": "yuv420p10le"},
    "h264.flv": {},
    "b-frames.avi": {},
    "raw.h264": {"fps": 25},
    "hevc.mov": {
        "codec": "libx265",
        "options": {"x265-params": X265_PARAMS, "preset": "ultrafast"},
    },
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"deadline": "realtime", "g": "30"}},
    "av1.mkv": {"codec": "libsvtav1", "options": {"preset": "10", "g": "30"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "fps": 25},
    "mpeg2.mxf": {"codec": "mpeg2video", "fps": 25},
    "prores.mov": {"codec": "prores_ks", "pix_fmt": "yuv422p10le"},
    "ffv1.mkv": {"codec": "ffv1"},
    "ffv1.avi": {"codec": "ffv1", "options": {"g": "1"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg2.ts": {"codec": "mpeg2video", "fps": 25, "options": {"bf": "2"}},
    "wmv.wmv": {"codec": "wmv2"},
}

render_source = make_frame_renderer(1, size=(160, 90))


def decode_media(path, *sampling_arguments):
    """Return the closed media source and the frames of `iter_frames(*sampling_arguments)`."""
    with open_media(path) as source:
        return source, list(source.iter_frames(*sampling_arguments))


def assert_frames_match_timestamps(
    frames, render_frame=render_source, fps=DEFAULT_FPS, max_frame_offset=0
):
    """Assert that each frame shows what `render_frame` draws at the frame's timestamp.

    Of the nine source frames around the timestamp, the most similar one must be at most
    `max_frame_offset` frames away from it.
    """
    for frame in frames:
        frame_index = round(frame.time * fps)
        errors = {}
        for offset in range(-4, 5):
            time = max(0, frame_index + offset) / fps
            errors[offset] = compute_mean_difference(frame.pixels, render_frame(time))
        allowed_offsets = range(-max_frame_offset, max_frame_offset + 1)
        best_allowed_error = min(errors[offset] for offset in allowed_offsets)
        assert best_allowed_error == min(errors.values()), frame.time
        assert best_allowed_error < 15, frame.time


@pytest.mark.parametrize("filename", ENCODINGS)
def test_sampled_frames_match_presentation_timestamps(tmp_path, filename):
    encoding = ENCODINGS[filename]
    fps = encoding.get("fps", DEFAULT_FPS)
    # AVI stores no presentation timestamps, so the B-frame delay shifts the frames.
    max_frame_offset = 2 if filename == "b-frames.avi" else 0
    path = save_video(tmp_path / filename, render_source, 8, **encoding)

    source, frames = decode_media(path)
    assert [int(frame.time + 1e-3) for frame in frames[:8]] == list(range(8))
    assert_frames_match_timestamps(frames, fps=fps, max_frame_offset=max_frame_offset)
    assert source.decoded_end == pytest.approx(8, abs=0.2)
    assert source.damage is None

    _, span_frames = decode_media(path, Span(5, 7))
    assert [int(frame.time + 1e-3) for frame in span_frames] == [5, 6]
    assert_frames_match_timestamps(span_frames, fps=fps, max_frame_offset=max_frame_offset)


@pytest.mark.parametrize(
    "filename", ["h264.mp4", "open-gop.mp4", "hevc.mov", "vp9.webm", "ffv1.mkv"]
)
@pytest.mark.parametrize("sample_rate", [1, 5])
def test_packet_skipping_gives_same_pixels_as_full_decode(tmp_path, filename, sample_rate):
    path = save_video(tmp_path / filename, render_source, 8, **ENCODINGS[filename])
    with av.open(str(path)) as container:
        frames_by_index = {
            round(frame.time * DEFAULT_FPS): frame.to_rgb() for frame in container.decode(video=0)
        }

    _, frames = decode_media(path, Span(0, 99), sample_rate)

    assert len(frames) == 8 * sample_rate
    for frame in frames:
        expected = frames_by_index[round(frame.time * DEFAULT_FPS)].to_ndarray()
        assert np.array_equal(frame.pixels, expected)


def test_every_frame_of_one_fps_video_is_sampled(tmp_path):
    options = {"x264-params": "b-adapt=0:scenecut=0:open-gop=1:keyint=7"}
    path = save_video(tmp_path / "a.mp4", render_source, 20, fps=1, options=options)

    _, frames = decode_media(path)

    assert [frame.time for frame in frames] == list(range(20))
    assert_frames_match_timestamps(frames)


def test_variable_frame_rate_preserves_timestamps(tmp_path):
    path = save_video(tmp_path / "a.mkv", render_source, 0, times=[0, 0.25, 7, 7.5, 20])

    _, frames = decode_media(path)

    assert [frame.time for frame in frames] in ([0, 7, 20], [0, 7.5, 20])


def test_frames_excluded_by_edit_list_are_not_sampled(tmp_path):
    full_path = save_video(tmp_path / "full.mp4", render_source, 8, options={"sc_threshold": "0"})
    trimmed_path = tmp_path / "trimmed.mp4"
    trim_seconds = 2.5
    # Negative timestamps make the MP4 muxer write an edit list.
    with av.open(str(full_path)) as container, av.open(str(trimmed_path), "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for packet in container.demux():
            if packet.size:
                timestamp_shift = int(trim_seconds / packet.time_base)
                packet.pts -= timestamp_shift
                packet.dts -= timestamp_shift
                packet.stream = stream
                output.mux(packet)

    _, frames = decode_media(trimmed_path)

    assert [int(frame.time) for frame in frames] == list(range(6))
    assert_frames_match_timestamps(frames, lambda time: render_source(time + trim_seconds))


def test_span_of_real_video_with_edit_list_starts_at_requested_time(real_data_directory):
    _, frames = decode_media(real_data_directory / "test/copies/trimmed/v2s.mov", Span(0.1, 3))

    assert [int(frame.time) for frame in frames] == [0, 1, 2]


def test_concatenated_streams_of_different_sizes_have_continuous_timestamps(tmp_path):
    first_path = save_video(tmp_path / "1.ts", render_source, 3, start_time=50)
    second_path = save_video(tmp_path / "2.ts", make_frame_renderer(2), 3)
    concatenated_path = tmp_path / "concatenated.ts"
    concatenated_path.write_bytes(first_path.read_bytes() + second_path.read_bytes())

    _, frames = decode_media(concatenated_path)

    assert [round(frame.time) for frame in frames] == list(range(6))
    assert [frame.size for frame in frames] == [(160, 90)] * 3 + [(320, 180)] * 3


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    def set_display_matrix(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    path = save_video(tmp_path / "a.mp4", render_source, 0.5, configure_stream=set_display_matrix)
    expected = np.rot90(render_source(0), quarter_turns)
    if is_mirrored:
        expected = np.fliplr(expected)
    expected_height, expected_width = expected.shape[:2]

    _, [frame] = decode_media(path)

    assert frame.size == (expected_width, expected_height)
    assert compute_mean_difference(frame.pixels, expected) < 7


def test_sample_aspect_ratio_is_applied(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = save_video(tmp_path / "a.mp4", render_source, 0.5, configure_stream=set_aspect_ratio)

    _, [frame] = decode_media(path)

    assert frame.size == (320, 90)
    assert frame.pixels.shape[:2] == (90, 320)


def test_interlaced_video_is_deinterlaced(tmp_path):
    interlaced_pixels = generate_image(1).copy()
    interlaced_pixels[1::2] = generate_image(2)[1::2]
    options = {"x264-params": "tff=1:qp=5"}
    path = save_video(tmp_path / "a.mp4", lambda _: interlaced_pixels, 0.5, options=options)

    _, [frame] = decode_media(path)

    top_field = frame.pixels[::2].astype(int)
    bottom_field = frame.pixels[1::2]
    assert np.abs(top_field - bottom_field).mean() < 8


def test_hdr_tone_mapping_restores_saturation(tmp_path):
    def set_hdr_tags(stream):
        stream.codec_context.color_trc = 16  # PQ
        stream.codec_context.color_primaries = 9  # BT.2020

    pixels = np.full((64, 64, 3), (135, 110, 95), np.uint8)
    path = save_video(
        tmp_path / "a.mp4",
        lambda _: pixels,
        0.2,
        pix_fmt="yuv420p10le",
        configure_stream=set_hdr_tags,
    )

    _, frames = decode_media(path)

    red, _, blue = frames[0].pixels[32, 32].astype(int)
    assert red - blue > 70


def test_decoding_resumes_after_corrupt_packets(tmp_path):
    path = save_video(tmp_path / "a.mp4", render_source, 12, options={"g": "12"})
    content = bytearray(path.read_bytes())
    midpoint = len(content) // 2
    content[midpoint : midpoint + 3000] = b"\xff" * 3000
    path.write_bytes(content)

    source, frames = decode_media(path)

    assert "damaged" in source.damage
    assert len(frames) >= 10
    assert frames[-1].time >= 11
    assert_frames_match_timestamps([frames[-1]])


@pytest.mark.parametrize("filename", ["12:30.mp4", "p%d.mp4"])
def test_filename_is_not_parsed_as_protocol_or_pattern(tmp_path, filename, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = save_video(tmp_path / "a.mp4", render_source, 2).rename(tmp_path / filename)

    _, frames = decode_media(path.relative_to(tmp_path))

    assert len(frames) == 2


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
        "plain words\n" * 200,
    ],
    ids=["concat script", "HLS playlist", "plain text"],
)
def test_playlist_or_text_file_is_rejected(tmp_path, text):
    save_video(tmp_path / "other.ts", render_source, 2)
    (tmp_path / "a.mp4").write_text(text)

    with pytest.raises(MediaError, match="not an image or a video"):
        decode_media(tmp_path / "a.mp4")


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        stream = output.add_stream("aac", 8000)
        audio_frame = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), "fltp")
        audio_frame.sample_rate = 8000
        output.mux(stream.encode(audio_frame))
        output.mux(stream.encode())

    with pytest.raises(MediaError, match="audio only"):
        decode_media(tmp_path / "a.mp4")


def test_video_with_non_utf8_tag_is_decoded(tmp_path):
    def set_title(stream):
        stream.metadata.update(title="cafe")

    path = save_video(tmp_path / "a.mkv", render_source, 2, configure_stream=set_title)
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))

    _, frames = decode_media(path)

    assert len(frames) == 2


@pytest.mark.parametrize("filename", ["a.dv", "a.avi"])
def test_dv_video_is_decoded(tmp_path, filename):
    render_pal_frame = make_frame_renderer(1, size=(720, 576))
    path = save_video(tmp_path / filename, render_pal_frame, 2, fps=25, codec="dvvideo")

    _, frames = decode_media(path)

    assert [frame.time for frame in frames] == [0, 1]
    assert_frames_match_timestamps(frames, render_pal_frame, fps=25)


def test_transport_stream_starting_between_keyframes_is_not_damaged(tmp_path):
    content = save_video(tmp_path / "a.ts", render_source, 8, **ENCODINGS["mpeg2.ts"]).read_bytes()
    dropped_packet_count = len(content) // TS_PACKET_BYTES // 3
    (tmp_path / "b.ts").write_bytes(content[dropped_packet_count * TS_PACKET_BYTES :])

    source, frames = decode_media(tmp_path / "b.ts")

    assert len(frames) >= 4
    assert source.damage is None
    dropped_seconds = 8 - source.decoded_end
    assert_frames_match_timestamps(
        frames, lambda time: render_source(time + dropped_seconds), fps=25, max_frame_offset=1
    )


def test_cover_art_stream_is_ignored(tmp_path):
    def encode_images(output, stream, images):
        for pixels in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())

    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        cover_stream = output.add_stream("mjpeg")
        cover_stream.disposition = Disposition.attached_pic
        cover_stream.codec_context.pix_fmt = "yuvj420p"
        video_stream = output.add_stream("libx264", 12)
        video_stream.codec_context.width = 160
        video_stream.codec_context.height = 90
        encode_images(output, cover_stream, [generate_image(9)])
        encode_images(output, video_stream, [render_source(index / 12) for index in range(24)])

    _, frames = decode_media(tmp_path / "a.mp4")

    assert [frame.size for frame in frames] == [(160, 90)] * 2


def test_truncated_video_reports_decoded_duration(tmp_path):
    path = save_video(tmp_path / "a.mkv", render_source, 12, options={"g": "12"})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])

    source, _ = decode_media(path)

    assert re.fullmatch(r"cut off after [4-7] of 12 s", source.damage)


def test_ten_hour_video_is_indexed_with_timestamps_but_rejected_as_query(tmp_path, empty_library):
    def render_slide(time):
        return generate_image(int(time), 160, 96)

    times = np.arange(0, 36_001, 600)
    video = save_video(tmp_path / "a.mkv", render_slide, 0, fps=1, times=times)
    empty_library.index(video)

    match = empty_library.search(save_image(tmp_path / "q.png", render_slide(35_400)))[0]

    assert match.verdict == "copy"
    assert match.segments[0].match.start == pytest.approx(35_400, abs=1)
    with pytest.raises(UsageError, match="4 hours"):
        empty_library.search(video)


@pytest.mark.parametrize("duration", [2 / 12, 1])
def test_very_short_excerpt_matches_source_in_both_directions(
    tmp_path, writable_library, archive, duration
):
    render_reference = make_frame_renderer(2)
    excerpt = save_video(tmp_path / "excerpt.mp4", lambda t: render_reference(t + 7), duration)

    match = writable_library.search(excerpt)[0]
    assert (match.path.name, match.verdict) == ("2.mp4", "copy")
    assert match.segments[0].match == pytest.approx((7, 7 + duration), abs=0.3)

    writable_library.index(excerpt)
    reverse_match = writable_library.search(archive / "films/2.mp4", folder=excerpt)[0]
    assert reverse_match.verdict == "copy"


def test_one_second_video_with_fade_in_matches_its_copy(tmp_path, empty_library):
    def render_fade_in(time):
        return (generate_image(3) * min(1, 3 * time)).astype(np.uint8)

    empty_library.index(save_video(tmp_path / "a.mp4", render_fade_in, 1))

    match = empty_library.search(save_video(tmp_path / "q.mkv", render_fade_in, 1))[0]

    assert match.verdict == "copy"
