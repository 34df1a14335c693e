"""Any metadata that the keeper lacks retains a video, unless it is on the harmless list."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from av.stream import Disposition
from hypothesis import given
from hypothesis import strategies as st
from synthetic import generate_audio, remux_video, save_video

from resight.redundancy.source_file import read_source_file


def write_video(path, **options):
    pixels = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    return save_video(path, lambda time: np.roll(pixels, round(time * 12), 1), 2, **options)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "video.mp4")


def find_extras(path, keeper):
    """Return the names that retain `path`. With any name, it is not spare."""
    return read_source_file(path).metadata.find_exclusive_names(read_source_file(keeper).metadata)


def copy_video(source, path, configure=None, edit_packet=None):
    with av.open(source) as container, av.open(path, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        if configure:
            configure(output, stream)
        for index, packet in enumerate(container.demux(video=0)):
            if packet.size:
                edited = edit_packet(index, packet) if edit_packet else packet
                edited.stream = stream
                output.mux(edited)
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "ts", "flv", "avi"])
def test_equal_or_stripped_metadata_is_harmless(video, tmp_path, suffix):
    tags = {"title": "Harbour"}
    keeper = remux_video(video, tmp_path / "keeper.mkv", [generate_audio(1, 2)], tags=tags)
    source = write_video(tmp_path / "mpeg4.avi", codec="mpeg4") if suffix == "avi" else video
    for copy_tags in (tags, {}):
        copy = remux_video(
            source, tmp_path / f"copy.{suffix}", [generate_audio(1, 2)], tags=copy_tags
        )
        assert find_extras(copy, keeper) == []


def list_writable_tags(group):
    listing = subprocess.run(
        ["exiftool", "-s", "-listx", f"-{group}:all"], capture_output=True, check=True
    ).stdout
    tags = {}
    for table in ElementTree.fromstring(listing):
        for tag in table.iterfind("tag[@writable='true']"):
            if tag.get("type") in ("string", "lang-alt", "?") and tag.find("values") is None:
                tags.setdefault(tag.get("g1", table.get("g1")), []).append(tag.get("name"))
    return tags


@pytest.fixture(scope="module")
def assignments():
    """Return ExifTool arguments that each write one tag, for every writable group."""
    if not shutil.which("exiftool"):
        pytest.skip("requires exiftool")
    tags = list_writable_tags("QuickTime") | list_writable_tags("XMP")
    tags["Microsoft"] = ["Category"]  # stored in the `Xtra` box, but listed under another family
    text_tags = [
        f"-{group}:{name}=7"
        for group, names in tags.items()
        for name in names[: 1 if group.startswith("XMP") else 6]
    ]
    dates = ("Create", "Modify", "TrackModify", "MediaModify")
    return text_tags + [f"-QuickTime:{name}Date=2020:01:02 03:04:05" for name in dates]


@pytest.mark.parametrize("suffix", ["mp4", "mov", "m4v", "3gp", "3g2", "f4v"])
def test_tag_from_every_exiftool_group_retains_the_file(video, tmp_path, assignments, suffix):
    plain = copy_video(video, tmp_path / f"plain.{suffix}")
    paths = [tmp_path / f"{index}.{suffix}" for index in range(len(assignments))]
    cases = list(zip(assignments, paths, strict=True))
    commands = "".join(f"{tag}\n-o\n{path}\n{plain}\n-execute\n" for tag, path in cases)
    subprocess.run(["exiftool", "-@", "-"], input=commands.encode(), capture_output=True)
    written_groups = set()
    for assignment, tagged in cases:
        is_header_field = "Date=2020" in assignment  # it is overwritten, and adds no bytes
        if tagged.exists() and (is_header_field or tagged.stat().st_size > plain.stat().st_size):
            written_groups.add(assignment[1:].partition(":")[0])
            assert find_extras(tagged, plain), assignment
    assert written_groups >= {"ItemList", "Keys", "UserData", "QuickTime", "Microsoft", "XMP-dc"}
    assert len(written_groups) > 40


@pytest.mark.parametrize("suffix", ["mkv", "avi", "flv", "ts", "asf", "nut"])
def test_tag_written_by_ffmpeg_retains_the_file(tmp_path, suffix):
    source = write_video(tmp_path / f"source.{suffix}", codec="flv" if suffix == "flv" else "mpeg4")
    plain, written_count = copy_video(source, tmp_path / f"plain.{suffix}"), 0
    for key in ("title", "comment", "workflow", "service_provider", "encoded_by"):
        tagged = remux_video(source, tmp_path / f"tagged.{suffix}", tags={key: "Harbour"})
        if tagged.stat().st_size > plain.stat().st_size or b"Harbour" in tagged.read_bytes():
            written_count += 1
            assert find_extras(tagged, plain), key
    assert written_count >= 2


@pytest.mark.parametrize(
    ("configure", "expected"),
    [
        (lambda output, stream: output.metadata.update(workflow="{}"), "tag 'workflow'"),
        (lambda output, stream: stream.metadata.update(title="Take 2"), "captions or keywords"),
        (lambda output, stream: stream.metadata.update(language="fra"), "a track language"),
        (
            lambda output, stream: setattr(stream, "disposition", Disposition.forced),
            "track flag 'forced'",
        ),
    ],
)
def test_container_and_stream_tags_are_named(video, tmp_path, configure, expected):
    assert find_extras(copy_video(video, tmp_path / "tagged.mkv", configure), video) == [expected]


def test_tags_are_compared_by_name(video, tmp_path):
    first = remux_video(video, tmp_path / "first.mp4", tags={"title": "A", "comment": "B"})
    second = remux_video(video, tmp_path / "second.mp4", tags={"title": "B", "comment": "A"})
    assert find_extras(first, second) == ["captions or keywords"]


def test_chapter_times_are_compared(video, tmp_path):
    def write_chapters(name, boundary):
        chapters = [
            {"id": index + 1, "start": start, "end": end, "time_base": av.AVRational(1, 1000),
             "metadata": {"title": f"Part {index}"}}
            for index, (start, end) in enumerate([(0, boundary), (boundary, 2000)])
        ]  # fmt: skip
        return copy_video(video, tmp_path / name, lambda output, _: output.set_chapters(chapters))

    keeper = write_chapters("keeper.mkv", 1000)
    assert find_extras(write_chapters("same.mp4", 1000), keeper) == []
    assert find_extras(write_chapters("moved.mkv", 1500), keeper) == ["chapters"]


def test_subtitle_times_are_compared(video, tmp_path):
    keeper = remux_video(video, tmp_path / "keeper.mkv", subtitles=["Hello"])
    for shift, expected in ((0, []), (200, ["subtitles"])):
        path = tmp_path / "copy.mkv"
        with av.open(keeper) as container, av.open(path, "w") as output:
            streams = [output.add_stream_from_template(stream) for stream in container.streams]
            for packet in container.demux():
                if packet.size:
                    if packet.stream.type == "subtitle":
                        packet.pts = packet.dts = packet.pts + shift
                    packet.stream = streams[packet.stream_index]
                    output.mux(packet)
        assert find_extras(path, keeper) == expected


def test_side_data_after_the_first_frame_retains_the_file(video, tmp_path):
    captions = b"\xb5\0\x31GA94\3\x41\xff\xfcHi\xff"
    unit = bytes([6, 4, len(captions)]) + captions + b"\x80"

    def insert_captions(index, packet):
        if index != 15:
            return packet
        edited = av.Packet(len(unit).to_bytes(4) + unit + bytes(packet))
        edited.pts, edited.dts, edited.time_base = packet.pts, packet.dts, packet.time_base
        return edited

    captioned = copy_video(video, tmp_path / "captioned.mp4", edit_packet=insert_captions)
    assert find_extras(captioned, video) == ["subtitles"]
    assert find_extras(copy_video(captioned, tmp_path / "copy.mkv"), captioned) == []


def test_only_non_zero_padding_retains_the_file(video, tmp_path):
    path = tmp_path / "padded.mp4"
    for payload, expected in ((bytes(8), []), (b"a remark", ["data in padding"])):
        path.write_bytes(video.read_bytes() + b"\0\0\0\x10free" + payload)
        assert find_extras(path, video) == expected


def insert_box(data, ancestors, box):
    """Append `box` to the last of the nested `ancestors`, in a file that ends with `moov`."""
    data, start, end = bytearray(data), data.rindex(b"moov") - 4, len(data)
    for box_type in ancestors:
        start = data.index(box_type, start) - 4
        size = int.from_bytes(data[start : start + 4])
        data[start : start + 4], end = (size + len(box)).to_bytes(4), start + size
    return data[:end] + box + data[end:]


BOX_PATHS = [b"moov trak mdia minf stbl stsd avc1".split(), b"moov udta meta ilst".split()]
UNKNOWN_IDS = st.from_regex(rb"\Az[A-Z]{3}\Z")
PAYLOADS = st.binary(min_size=1, max_size=40)


@given(st.sampled_from(BOX_PATHS), st.integers(0, 7), UNKNOWN_IDS, PAYLOADS)
def test_unknown_box_retains_the_file(video, ancestors, depth, box_type, payload):
    box, path = (8 + len(payload)).to_bytes(4) + box_type + payload, video.with_name("box.mp4")
    path.write_bytes(insert_box(video.read_bytes(), ancestors[:depth], box))
    assert find_extras(path, video)


@pytest.fixture(scope="module")
def containers(video):
    paths = {suffix: video.with_suffix(f".{suffix}") for suffix in ("mkv", "flv", "ts")}
    avi = write_video(video.with_suffix(".avi"), codec="mpeg4")
    return {"mp4": video, "avi": avi} | {key: copy_video(video, paths[key]) for key in paths}


@given(st.integers(0x7F00, 0x7FFE), PAYLOADS)
def test_unknown_matroska_element_retains_the_file(containers, element_id, payload):
    data, path = containers["mkv"].read_bytes(), containers["mkv"].with_name("element.mkv")
    void = re.search(rb"\xec\x01\0{6}(.)", data, re.DOTALL)  # reserved for the seek index
    remainder = void[1][0] - len(payload) - 3
    element = element_id.to_bytes(2) + bytes([0x80 | len(payload)]) + payload
    replacement = element + void[0][:-1] + bytes([remainder])
    path.write_bytes(data[: void.start()] + replacement + data[void.start() + len(replacement) :])
    assert find_extras(path, containers["mkv"]) == ["embedded data"]


@given(UNKNOWN_IDS, st.integers(0, 2))
def test_unknown_riff_chunk_retains_the_file(containers, chunk_id, index):
    data, path = containers["avi"].read_bytes(), containers["avi"].with_name("chunk.avi")
    start = [match.start() for match in re.finditer(b"JUNK", data)][index]
    path.write_bytes(data[:start] + chunk_id + data[start + 4 :])
    assert find_extras(path, containers["avi"]) == ["embedded data"]


@given(st.sampled_from(["mp4", "mkv", "avi", "flv", "ts"]), PAYLOADS)
def test_trailer_retains_the_file(containers, suffix, payload):
    path = containers[suffix].with_name(f"trailer.{suffix}")
    path.write_bytes(containers[suffix].read_bytes() + b"note\xff" + payload)
    assert find_extras(path, containers[suffix])
