"""Among copies of one picture or of the same seconds, the closest to the source is credited."""

import os
import shutil

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import Library, Provenance, rows

pytestmark = pytest.mark.usefixtures("single_core")

ORIGINAL = generate_image(21)


def add_logo(pixels):
    marked = pixels.copy()
    cv2.rectangle(marked, (20, 16), (90, 46), (255, 255, 255), cv2.FILLED)
    return cv2.putText(marked, "TV 7", (24, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)


def crop_and_add_logo(pixels):
    height, width, _ = pixels.shape
    return add_logo(pixels[height // 10 :, width // 10 :])


def upscale_image(pixels):
    return cv2.resize(pixels, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def downscale_image(pixels):
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def add_side_panel(pixels):
    return np.hstack([pixels, generate_image(22)[:, :120]])


def backdate_file(path):
    os.utime(path, (1e9, 1e9))
    return path


@pytest.mark.parametrize(
    ("edit", "advantage", "disadvantage"),
    [
        (crop_and_add_logo, "more of the picture", "less of the picture"),
        (add_logo, "fewer overlays", "more overlays"),
        (upscale_image, "better quality", "worse quality"),
        (downscale_image, "better quality", "worse quality"),
        (lambda pixels: add_logo(add_side_panel(pixels)), "fewer overlays", "more overlays"),
        (
            lambda pixels: np.pad(pixels, ((64, 64), (0, 0), (0, 0))),
            "fewer borders",
            "more borders",
        ),
    ],
    ids=["cropped", "logo", "upscaled", "downscaled", "panel", "letterbox"],
)
def test_original_photo_outranks_the_repost_that_the_query_was_made_from(
    empty_library, tmp_path, edit, advantage, disadvantage
):
    original = save_image(tmp_path / "m/original.jpg", ORIGINAL, quality=92)
    repost = backdate_file(save_image(tmp_path / "m/repost.jpg", edit(ORIGINAL), quality=85))
    empty_library.index(tmp_path / "m")

    matches = empty_library.search(save_image(tmp_path / "q.jpg", edit(ORIGINAL)[6:], quality=70))

    assert [(match.path, match.provenance) for match in matches] == [
        (original, Provenance(1, (advantage,))),
        (repost, Provenance(2, (disadvantage,))),
    ]


def test_sources_of_a_collage_are_not_ranked_against_each_other(library, tmp_path):
    collage = generate_image(5).copy()
    collage[180:, 240:] = generate_image(7)[:180, :240]

    first, second = library.search(save_image(tmp_path / "q.jpg", collage), top=2)

    assert (first.path.name, second.path.name) == ("5.jpg", "7.jpg")
    assert (first.provenance, second.provenance) == (None, None)
    assert second.overlay.in_query[0] == pytest.approx((240, 180), abs=3)


def test_capture_date_decides_between_equal_photos(empty_library, tmp_path):
    for year, pixels in ((2019, ORIGINAL[:, ::-1]), (2021, ORIGINAL)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{year}:01:01 00:00:00"
        save_image(tmp_path / f"m/{year}.jpg", pixels, exif=exif)
    backdate_file(tmp_path / "m/2021.jpg")
    empty_library.index(tmp_path / "m")

    best_match = empty_library.search(save_image(tmp_path / "q.jpg", ORIGINAL[10:]))[0]

    assert best_match.path.name == "2019.jpg"
    assert best_match.provenance == Provenance(1, ("earlier date",))


def test_original_is_first_whatever_top_and_the_order_of_indexing(tmp_path):
    repost = crop_and_add_logo(ORIGINAL)
    paths = [save_image(tmp_path / "m/original.jpg", ORIGINAL, quality=92)]
    paths += [
        save_image(tmp_path / f"m/{quality}.jpg", repost, quality=quality)
        for quality in range(60, 73)
    ]
    query = save_image(tmp_path / "q.png", repost[4:])

    for name, ordered_paths in (("forwards", paths), ("backwards", paths[::-1])):
        with Library(tmp_path / name) as library:
            library.index(ordered_paths)
            matches = library.search(query, top=1)
        assert [match.path for match in matches] == paths[:1]
        assert matches.more_copies


def test_unavailable_photos_are_ranked_by_their_thumbnails(empty_library, tmp_path):
    original = save_image(tmp_path / "m/original.jpg", ORIGINAL)
    save_image(tmp_path / "m/repost.jpg", crop_and_add_logo(ORIGINAL))
    empty_library.index(tmp_path / "m")
    shutil.rmtree(tmp_path / "m")

    matches = empty_library.search(save_image(tmp_path / "q.png", crop_and_add_logo(ORIGINAL)[4:]))

    assert (matches[0].path, matches[0].provenance.rank) == (original, 1)


def test_every_output_credits_the_original_of_a_chain_of_video_reposts(
    empty_library, run_cli, tmp_path
):
    render_frame = make_frame_renderer(4)

    def render_mirrored_frame(time):
        return crop_and_add_logo(render_frame(time))[:, ::-1]

    original = save_video(tmp_path / "m/original.mp4", render_frame, 3)
    save_video(tmp_path / "m/cropped.mp4", lambda time: crop_and_add_logo(render_frame(time)), 3)
    backdate_file(save_video(tmp_path / "m/mirrored.mp4", render_mirrored_frame, 3))
    query = save_video(tmp_path / "q.mp4", lambda time: render_mirrored_frame(time + 0.5), 2)
    empty_library.index(tmp_path / "m")

    matches = empty_library.search(query, top=1)
    output = run_cli("search", query, "--library", empty_library.path, "--html", "r.html").stdout

    [match], [origin], [row] = matches, matches.timeline, rows(matches)
    assert (match.path, match.provenance) == (original, Provenance(1, ("more of the picture",)))
    assert (origin.path, origin.reasons) == (original, ("more of the picture",))
    assert (row["source_rank"], row["source_reasons"]) == (1, "more of the picture")
    for text in (output, (tmp_path / "r.html").read_text()):
        assert text.count("closest to the source: more of the picture") == 2
        assert text.count("further from the source") == 2


def test_timeline_credits_the_shots_of_a_compilation_not_its_longer_repost(empty_library, tmp_path):
    def render_compilation_frame(time):
        return crop_and_add_logo(make_frame_renderer(5 if time < 2 else 6)(time % 2 + 0.5))

    sources = [
        save_video(tmp_path / f"m/{seed}.mp4", make_frame_renderer(seed), 3) for seed in (5, 6)
    ]
    save_video(tmp_path / "m/compilation.mp4", render_compilation_frame, 4)
    query = save_video(tmp_path / "q.mp4", render_compilation_frame, 4, options={"crf": "28"})
    empty_library.index(tmp_path / "m")

    assert [origin.path for origin in empty_library.search(query, top=1).timeline] == sources
