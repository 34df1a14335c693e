"""End-to-end tests for the verdicts and change labels of `search` and `compare`."""

import hashlib
import shutil
from datetime import date

import numpy as np
import pytest
from numpy.random import default_rng
from PIL import ExifTags, Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight import compare
from resight.training.augmentations import make_edit, paste_pixels

pytestmark = pytest.mark.usefixtures("single_core")

# Edit name -> change labels that a match must report.
REQUIRED_CHANGES = {
    "reencode": set(),
    "colour": set(),
    "bars": set(),
    "blurred-bars": set(),
    "mirror": {"mirrored"},
    "turn": {"turned"},
    "crop": {"cropped"},
    "caption": {"altered"},
    "stretch": {"stretched"},
    "patch": {"altered"},
    "tilt": {"tilted", "cropped"},
    "inset": {"extended"},
    "screen": {"extended"},
}
# Edit name -> further change labels that an image match may report.
OPTIONAL_CHANGES = {"screen": {"tilted", "stretched"}, "tilt": {"extended"}}
NON_COPY_VERDICTS = ["related", "similar"]
# Hard negatives for which only one of NON_COPY_VERDICTS is correct.
HARD_NEGATIVE_VERDICTS = {"burst": ["related"], "zoom": ["related"], "blank": ["similar"]}

# The `library` fixture contains this video as 2.mp4.
render_reference = make_frame_renderer(2)


def get_copy_filenames(matches):
    return [match.path.name for match in matches if match.verdict == "copy"]


def render_retimed(time):
    return render_reference(2 + 1.5 * time)


def render_with_removal(time):
    return render_reference(time + 2 if time < 4 else time + 7)


def render_with_insertion(time):
    if time < 3:
        return render_reference(time + 2)
    if time < 5:
        return make_frame_renderer(9)(time)
    return render_reference(time)


def make_moving_object_video(get_position):
    """Return a renderer of a static scene with an object at `get_position(time)`, as (x, y)."""

    def render_frame(time):
        x, y = get_position(time)
        return paste_pixels(
            generate_image(40, 320, 180), generate_image(41, 40, 70), int(x), int(y)
        )

    return render_frame


def make_video_with_intro(seed):
    """Return a renderer whose first 3 seconds are the same for every `seed`."""
    return lambda time: make_frame_renderer(5 if time < 3 else seed)(time)


def make_video_with_black_ends(seed):
    """Return a renderer that is black except between 2 and 4 seconds."""

    def render_frame(time):
        pixels = make_frame_renderer(seed)(time)
        return pixels if 2 < time < 4 else np.zeros_like(pixels)

    return render_frame


@pytest.mark.parametrize("edit_name", REQUIRED_CHANGES)
def test_edited_image_is_copy_with_change_labels(library, tmp_path, edit_name):
    apply_edit = make_edit([edit_name], default_rng(1), generate_image(99))
    query = save_image(tmp_path / "q.jpg", apply_edit(generate_image(5)))

    matches = library.search(query)

    assert get_copy_filenames(matches) == ["5.jpg"]
    assert matches[0].score >= 0.8 > matches[1].score
    optional_changes = OPTIONAL_CHANGES.get(edit_name, set())
    assert set(matches[0].changes) - optional_changes == REQUIRED_CHANGES[edit_name]


@pytest.mark.parametrize("edit_name", REQUIRED_CHANGES)
def test_edited_excerpt_is_copy_with_source_times(library, tmp_path, edit_name):
    apply_edit = make_edit([edit_name], default_rng(1), generate_image(99))
    query = save_video(tmp_path / "q.mp4", lambda t: apply_edit(render_reference(t + 7)), 4)

    matches = library.search(query)

    assert get_copy_filenames(matches) == ["2.mp4"]
    assert [segment.match for segment in matches[0].segments] == [pytest.approx((7, 11), abs=0.7)]
    assert set(matches[0].changes) >= REQUIRED_CHANGES[edit_name]


@pytest.mark.parametrize(
    ("expected_change", "render_query"),
    [
        ("retimed", render_retimed),
        ("removed", render_with_removal),
        ("inserted", render_with_insertion),
    ],
)
@pytest.mark.slow
def test_temporal_edit_is_labelled(library, tmp_path, expected_change, render_query):
    match = library.search(save_video(tmp_path / "q.mp4", render_query, 8))[0]

    assert (match.verdict, match.changes) == ("copy", (expected_change,))


def test_two_second_excerpts_of_compilation_are_copies(library, tmp_path):
    def render_compilation(time):
        seed = (3, 9, 1, 2)[int(time // 2)]
        return make_frame_renderer(seed)(time + 4.5)

    matches = library.search(save_video(tmp_path / "q.mp4", render_compilation, 8))

    assert sorted(get_copy_filenames(matches)) == ["1.mp4", "2.mp4", "3.mp4"]


def test_segment_of_captioned_excerpt_includes_trailing_blank_frames(writable_library, tmp_path):
    def render_frame(time):
        if time < 7.6:
            return make_frame_renderer(8, shot_seconds=20)(time)
        return np.full((180, 320, 3), 120, np.uint8)

    add_caption = make_edit(["caption"], default_rng(1))
    writable_library.index(save_video(tmp_path / "a.mp4", render_frame, 12))
    query = save_video(tmp_path / "q.mp4", lambda t: add_caption(render_frame(t + 4)), 5)

    [segment] = writable_library.search(query)[0].segments

    assert segment.match == pytest.approx((4, 9), abs=0.6)


@pytest.mark.slow
def test_copy_inside_long_query_is_localised(library, tmp_path):
    render_unrelated = make_frame_renderer(9, shot_seconds=20)

    def render_query(time):
        return render_reference(time - 50) if 50 <= time < 68 else render_unrelated(time)

    matches = library.search(save_video(tmp_path / "q.mp4", render_query, 80, fps=4))

    [copy_match] = [match for match in matches if match.verdict == "copy"]
    assert [segment.query for segment in copy_match.segments] == [pytest.approx((50, 68), abs=1)]


def test_frame_between_indexed_samples_is_copy(library, tmp_path):
    match = library.search(save_image(tmp_path / "q.png", render_reference(10.5)))[0]

    assert (match.path.name, match.verdict) == ("2.mp4", "copy")


@pytest.mark.slow
def test_original_retrieves_video_that_contains_it_as_inset(writable_library, archive, tmp_path):
    make_inset = make_edit(["inset"], default_rng(1), generate_image(99))
    render_large = make_frame_renderer(2, size=(640, 360))
    inset_video = save_video(tmp_path / "inset.mp4", lambda t: make_inset(render_large(t + 5)), 6)
    writable_library.index(inset_video)

    matches = writable_library.search(archive / "films/2.mp4")

    assert sorted(get_copy_filenames(matches)) == ["2.mp4", "inset.mp4"]


@pytest.mark.parametrize(("duration", "gain"), [(0.4, 1), (4, 0.08)])
def test_very_short_or_dark_video_retrieves_its_copy(writable_library, tmp_path, duration, gain):
    def render_frame(time):
        return (make_frame_renderer(8)(time) * gain).astype(np.uint8)

    writable_library.index(save_video(tmp_path / "a.mp4", render_frame, duration))
    query = save_video(tmp_path / "b.mkv", render_frame, duration, fps=15)

    assert get_copy_filenames(writable_library.search(query)) == ["a.mp4"]


@pytest.mark.parametrize("generator_name", HARD_NEGATIVE_GENERATORS)
def test_hard_negative_images_are_not_copies(empty_library, tmp_path, generator_name):
    render_image = HARD_NEGATIVE_GENERATORS[generator_name](default_rng(3), generate_image(30))
    empty_library.index(save_image(tmp_path / "a.jpg", render_image(generate_image(31))))

    [match] = empty_library.search(save_image(tmp_path / "b.jpg", render_image(generate_image(32))))

    assert match.verdict in HARD_NEGATIVE_VERDICTS.get(generator_name, NON_COPY_VERDICTS)


@pytest.mark.parametrize(
    ("render_first", "render_second", "allowed_verdicts"),
    [
        (
            make_moving_object_video(lambda t: (30 * t, 20)),
            make_moving_object_video(lambda t: (270 - 25 * t, 100)),
            ["related"],
        ),
        (make_video_with_intro(6), make_video_with_intro(7), ["related"]),
        (make_video_with_black_ends(5), make_video_with_black_ends(6), NON_COPY_VERDICTS),
    ],
    ids=["shared static background", "shared intro", "shared black frames"],
)
def test_hard_negative_videos_are_not_copies(
    tmp_path, render_first, render_second, allowed_verdicts
):
    first_video = save_video(tmp_path / "a.mp4", render_first, 8)
    second_video = save_video(tmp_path / "b.mp4", render_second, 8)

    assert compare(first_video, second_video).verdict in allowed_verdicts


def test_excerpt_of_static_scene_is_aligned_by_motion(tmp_path):
    render_frame = make_moving_object_video(lambda t: (13 * t, 20))
    excerpt = save_video(tmp_path / "a.mp4", lambda t: render_frame(t + 9), 5)
    original = save_video(tmp_path / "b.mp4", render_frame, 20)

    result = compare(excerpt, original)

    assert result.verdict == "copy"
    assert result.covered == pytest.approx((1, 0.25), abs=0.05)
    assert result.segments[0].match == pytest.approx((9, 14), abs=0.5)


def test_compare_picture_highlights_altered_region(run_cli, tmp_path):
    save_image(tmp_path / "b.png", generate_image(1))
    save_image(
        tmp_path / "a.png", paste_pixels(generate_image(1), generate_image(2, 70, 70), 380, 20)
    )

    result = run_cli("compare", "a.png", "b.png", "--picture", "d.png")

    assert result.stdout.startswith("copy")
    assert "altered" in result.stdout
    # The difference panel shows a.png at 1.5 times its size. The patch's centre is (415, 55).
    difference_panel = np.asarray(Image.open(tmp_path / "d.png"), int)[636:1176, 32:752]
    scaled_query = Image.open(tmp_path / "a.png").resize((720, 540))
    highlight_mask = np.abs(difference_panel - scaled_query).sum(axis=2) > 120
    rows, columns = np.nonzero(highlight_mask)
    assert (np.median(columns), np.median(rows)) == pytest.approx((415 * 1.5, 55 * 1.5), abs=35)

    overwrite_result = run_cli("compare", "a.png", "b.png", "--picture", "a.png", status=2)
    assert "exists" in overwrite_result.stderr


def test_empty_result_reports_skipped_file_count(run_cli, writable_library, tmp_path):
    (tmp_path / "invalid.jpg").write_text("?")
    writable_library.index(tmp_path / "invalid.jpg")
    gradient = np.indices((200, 300, 3)).sum(axis=0).astype(np.uint8)
    query = save_image(tmp_path / "q.jpg", gradient)

    result = run_cli("search", query, "--library", writable_library.path)

    assert "no match (1 file skipped, 0 partly read)" in result.stdout


def test_score_is_independent_of_library_contents(library, empty_library, archive, tmp_path):
    query = save_image(tmp_path / "q.jpg", generate_image(5)[50:, 80:])
    empty_library.index(archive / "photos/5.jpg")

    assert empty_library.search(query)[0].score == pytest.approx(library.search(query)[0].score)


def test_search_filters_sorts_and_reports_date_and_hash(writable_library, archive, tmp_path):
    directory = tmp_path / "dated"
    capture_dates = {"new.jpg": "2021:04:30 12:00:00", "old.jpg": "2009:01:02 08:00:00"}
    for filename, capture_date in capture_dates.items():
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_date
        save_image(directory / filename, generate_image(5), exif=exif)
    writable_library.index(directory)
    query = archive / "photos/5.jpg"

    def search_filenames(**options):
        return [match.path.name for match in writable_library.search(query, **options)]

    assert search_filenames(top=3, oldest_first=True) == ["old.jpg", "new.jpg", "5.jpg"]
    assert search_filenames(since=date(2021, 4, 30)) == ["new.jpg"]
    assert search_filenames(since=date(2010, 1, 1), box=(0, 0, 200, 200)) == ["new.jpg"]
    assert sorted(search_filenames(kind="video")) == ["1.mp4", "2.mp4", "3.mp4"]
    # "date" is a string prefix of "dated", but not a parent directory.
    assert search_filenames(folder=tmp_path / "date") == []

    [old_match] = writable_library.search(query, folder=directory, until=date(2009, 1, 2))
    assert old_match.captured == "2009-01-02T08:00:00"
    assert old_match.sha256 == hashlib.sha256(old_match.path.read_bytes()).hexdigest()


def test_real_images_differing_in_overlaid_digit_are_copies(
    real_data_directory, empty_library, tmp_path
):
    directory = shutil.copytree(
        real_data_directory / "test/formats/orientation", tmp_path / "orientation"
    )
    empty_library.index(directory)

    matches = empty_library.search(directory / "Landscape_1.jpg")

    assert len(get_copy_filenames(matches)) == 8


def test_long_copy_of_looping_video_has_one_segment(empty_library, tmp_path):
    def render_loop(time):
        return make_frame_renderer(4, size=(160, 90))(time % 6)

    empty_library.index(save_video(tmp_path / "a.mp4", render_loop, 48, fps=6))
    query = save_video(tmp_path / "q.mkv", render_loop, 48, fps=6, options={"crf": "28"})

    [match] = empty_library.search(query)

    assert (match.verdict, match.changes, len(match.segments)) == ("copy", (), 1)


@pytest.mark.parametrize(
    "filename",
    [
        "butterfly.mp4",
        pytest.param(
            "wind-turbine.mp4",
            marks=pytest.mark.xfail(
                strict=True, reason="only the thin blades move, and the recording blurs them"
            ),
        ),
    ],
)
def test_handheld_recording_of_screen_is_copy_for_most_of_its_duration(
    real_data_directory, filename
):
    result = compare(
        real_data_directory / "test/copies/filmed" / filename,
        real_data_directory / "test/hd" / filename,
    )

    assert result.verdict == "copy"
    assert min(result.covered) > 0.6


def test_dark_low_texture_video_is_copy_of_padded_file(real_data_directory, tmp_path):
    original = real_data_directory / "test/hd/wind-turbine.mp4"
    # An empty MP4 `free` box changes the file's hash but not its frames.
    (tmp_path / "q.mp4").write_bytes(original.read_bytes() + b"\0\0\0\x08free")

    assert compare(tmp_path / "q.mp4", original).verdict == "copy"
