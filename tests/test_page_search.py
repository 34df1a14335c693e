"""The search page and the match viewer of the web interface, in a browser."""

import io
import re

import cv2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from synthetic import (
    compute_mean_difference,
    generate_image,
    make_frame_renderer,
    save_image,
    save_video,
)

from resight.training.augmentations import paste_pixels

pytestmark = pytest.mark.usefixtures("single_core")


@pytest.fixture
def page(open_page, start_server, writable_library):
    return open_page(start_server(writable_library))


def get_first_result(page):
    return page.locator(".result .card").first


def capture_viewport(page, side):
    """Return the RGB pixels of one side of the viewer, after both sides have loaded."""
    viewport = page.locator(f"#match-viewer .{side} .viewport")
    expect(viewport).to_be_visible()
    expect(page.locator("#match-viewer [aria-busy=true]")).to_have_count(0)
    page.wait_for_load_state("networkidle")
    return np.asarray(Image.open(io.BytesIO(viewport.screenshot())).convert("RGB"))


def estimate_frame_time(video, pixels):
    return min(
        np.arange(0, 18, 1 / 12), key=lambda time: compute_mean_difference(video(time), pixels)
    )


def drag_box(page, start, end):
    viewport = page.locator("#query-viewport .viewport").bounding_box()
    for move, (x, y) in zip((page.mouse.down, page.mouse.up), (start, end), strict=True):
        page.mouse.move(
            viewport["x"] + x * viewport["width"], viewport["y"] + y * viewport["height"], steps=2
        )
        move()


@pytest.mark.slow
def test_the_url_stores_the_search_state(page, open_page, writable_library, tmp_path):
    page.set_input_files("#file-input", save_image(tmp_path / "a.jpg", generate_image(5)[:, ::-1]))
    expect(page.locator("#copy-matches .card")).to_contain_text(["5.jpgcopy"])
    expect(get_first_result(page)).to_contain_text("mirrored")
    expect(page.locator("#similar-files .card").first).to_be_hidden()
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Oldest first").check()
    expect(get_first_result(page)).to_contain_text("5.jpgcopy")
    page.get_by_label("Media type").first.select_option("video")
    expect(get_first_result(page)).to_contain_text(".mp4")
    page.go_back()
    get_first_result(page).click()
    expect(open_page(page.url).locator("#match-viewer")).to_contain_text("5.jpg")
    page.go_back()
    expect(page.locator("#match-viewer")).to_be_hidden()
    page.reload()
    expect(get_first_result(page)).to_contain_text("5.jpgcopy")
    expect(page.get_by_label("Oldest first")).to_be_checked()


@pytest.mark.slow
def test_each_dropped_file_is_searched_or_reported_with_its_error(page, tmp_path):
    valid_paths = [save_image(tmp_path / f"{seed}-q.jpg", generate_image(seed)) for seed in (5, 6)]
    invalid_path = tmp_path / "bad.jpg"
    invalid_path.write_text("words")
    devtools = page.context.new_cdp_session(page)

    def drop_files(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": step, "x": 99, "y": 99, "data": data})

    drop_files(*valid_paths)
    expect(get_first_result(page)).to_contain_text("5.jpgcopy")
    page.get_by_role("link", name="6-q.jpg").click()
    expect(get_first_result(page)).to_contain_text("6.jpgcopy")
    drop_files(invalid_path)
    expect(page.get_by_role("alert")).to_contain_text("bad.jpg: not an image or a video")
    expect(page.locator("#query-editor")).to_be_hidden()
    drop_files(tmp_path)
    expect(page.get_by_role("alert")).to_contain_text("A directory cannot be uploaded")


@pytest.mark.slow
def test_a_drawn_box_finds_the_object_and_a_click_does_not_change_it(page, tmp_path):
    collage = paste_pixels(generate_image(5), generate_image(7)[:180, :240], 240, 180)
    page.set_input_files("#file-input", save_image(tmp_path / "q.jpg", collage))
    expect(get_first_result(page)).to_contain_text("5.jpg")
    drag_box(page, (0.5, 0.5), (1.02, 1.02))
    expect(get_first_result(page)).to_contain_text("7.jpg")
    drag_box(page, (0.2, 0.2), (0.2, 0.2))
    box = list(map(int, page.get_by_label("Box").input_value().split(",")))
    assert box == pytest.approx([240, 180, 240, 180], abs=2)
    expect(get_first_result(page).locator("polygon")).to_be_visible()
    expect(page.locator("#similar-files .card.similar").first.locator("polygon")).to_have_count(1)


@pytest.mark.slow
def test_a_typed_time_seeks_the_query_and_the_query_is_not_a_result(page):
    page.get_by_role("link", name="Library").click()
    page.locator("#library-grid .card", has_text="2.mp4").click()
    expect(page.locator("#search-results")).to_contain_text("Similar files that do not match")
    expect(page.locator("#search-results .card", has_text="2.mp4")).to_have_count(0)
    page.get_by_label("From", exact=True).fill("0m7.5s")
    expect(page.locator("#seek-slider")).to_have_value("7.52")
    viewport = page.locator("#query-viewport .viewport")
    expect(viewport).to_have_attribute("aria-busy", "false")
    pixels = np.asarray(Image.open(io.BytesIO(viewport.screenshot())).convert("RGB"))
    assert estimate_frame_time(make_frame_renderer(2), pixels) == pytest.approx(7.5, abs=0.1)


@pytest.mark.slow
def test_a_montage_shows_its_sources(page, tmp_path):
    clip = save_video(
        tmp_path / "q.mp4", lambda t: make_frame_renderer(1 if t < 2 else 60)(t + 3), 4
    )
    page.set_input_files("#file-input", clip)
    expect(page.locator("#query-sources li")).to_contain_text(["1.mp4 0:03.0", "no source found"])


PLAYBACK_CASES = {
    "plain.mp4": (lambda t: 6 + t, {}),
    "late.mp4": (lambda t: 6 + 2 * t, {"start_time": 10}),
    "reversed.webm": (lambda t: 11 - t, {"codec": "libvpx", "container": "webm"}),
    "animated.gif": (lambda t: 6 + t, {"codec": "gif", "pix_fmt": "rgb8", "fps": 10}),
}


@pytest.mark.parametrize(
    "name",
    [
        name if name == "late.mp4" else pytest.param(name, marks=pytest.mark.slow)
        for name in PLAYBACK_CASES
    ],
)
def test_the_viewer_synchronizes_playback(page, tmp_path, name):
    source_time, options = PLAYBACK_CASES[name]
    clip = save_video(
        tmp_path / name, lambda t: make_frame_renderer(2)(source_time(t)), 4, **options
    )
    if name.endswith("webm"):  # as a browser records it, with no duration
        data = clip.read_bytes()
        offset = data.index(b"\x44\x89\x88")
        clip.write_bytes(data[:offset] + b"\xec\x89" + bytes(9) + data[offset + 11 :])
    page.set_input_files("#file-input", clip)
    get_first_result(page).click()
    page.locator("#match-viewer .timeline button").first.click()
    frame_times = [
        [
            estimate_frame_time(make_frame_renderer(2), capture_viewport(page, side))
            for side in ("query", "match")
        ]
    ]
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#match-viewer figcaption").first).to_contain_text("Query at 0:02")
    # Capture both sides in one screenshot, because they are playing.
    screenshot = np.asarray(
        Image.open(io.BytesIO(page.locator("#match-viewer .comparison").screenshot()))
    )
    halves = np.array_split(screenshot[:-22, :, :3], 2, axis=1)
    frame_times.append(
        [
            estimate_frame_time(make_frame_renderer(2), half)
            for half in (halves[0][:, :-6], halves[1][:, 6:])
        ]
    )
    assert frame_times[0] == pytest.approx([source_time(0)] * 2, abs=0.25)
    assert frame_times[1][0] == pytest.approx(frame_times[1][1], abs=0.4)
    assert abs(frame_times[1][0] - frame_times[0][0]) > 1.5


@pytest.mark.slow
def test_an_unsupported_format_shows_a_loading_state(page, writable_library, tmp_path):
    writable_library.index(
        save_video(tmp_path / "<b>old.wmv", make_frame_renderer(8), 6, codec="wmv2")
    )
    page.set_input_files("#file-input", save_image(tmp_path / "q.png", make_frame_renderer(8)(4)))
    expect(get_first_result(page)).to_contain_text("<b>old.wmv")
    pending_routes = []
    page.route("**/frames*", lambda route: pending_routes.append(route))
    get_first_result(page).click()
    expect(page.locator("#match-viewer [aria-busy=true]")).to_have_count(1)
    page.unroute("**/frames*")
    frame_time = estimate_frame_time(make_frame_renderer(8), capture_viewport(page, "match"))
    assert frame_time == pytest.approx(4, abs=0.2)


@pytest.mark.slow
def test_a_later_page_is_shown_and_wipe_overlays_the_query(page, writable_library, tmp_path):
    pages = [Image.fromarray(generate_image(seed)) for seed in (40, 41)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    writable_library.index(tmp_path / "scan.tif")
    edited = paste_pixels(generate_image(41), np.zeros((80, 80, 3), np.uint8), 100, 140)[40:, 60:][
        :, ::-1
    ]
    page.set_input_files("#file-input", save_image(tmp_path / "q.png", edited))
    get_first_result(page).click()
    assert compute_mean_difference(capture_viewport(page, "match"), generate_image(41)) < 6
    page.get_by_role("button", name="Wipe").click()
    page.get_by_role("slider", name="Wipe").fill("100")
    overlay_pixels = cv2.resize(
        capture_viewport(page, "match"), (480, 360), interpolation=cv2.INTER_AREA
    )
    assert overlay_pixels[155:205, 115:165].max() < 20
    assert (
        compute_mean_difference(
            overlay_pixels[60:340, 220:460], generate_image(41)[60:340, 220:460]
        )
        < 4
    )
    expect(page.locator("#match-viewer .overlay-layer polygon.altered")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator("#match-viewer")).to_be_hidden()


def test_the_api_page_lists_formats_and_fields(page):
    page.get_by_role("link", name="API").click()
    reference = page.locator("#api-page")
    for expected_text in ("POST /api/search", "2021-04-30", "alterations list of Alteration"):
        expect(reference).to_contain_text(expected_text)
    expect(reference).not_to_contain_text("`")


def test_filters_say_how_many_files_they_hide(page, tmp_path):
    page.set_input_files("#file-input", save_image(tmp_path / "q.jpg", generate_image(5)))
    expect(get_first_result(page)).to_contain_text("5.jpgcopy")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Directory").first.fill(str(tmp_path))
    page.get_by_label("Captured since").fill("2021")
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator("#active-filters .chip")).to_contain_text(
        [f"In {tmp_path} hides 15 files", "Captured since 2021 hides 15 files"]
    )
    expect(page.locator("#search-results")).to_have_text("The filters hide every file.")


def test_the_login_link_leaves_no_credential_in_the_url_and_new_tabs_work(page):
    expect(page.locator("#server-status")).to_have_text("12 images, 3 videos")
    assert "?" not in page.url
    new_tab = page.context.new_page()
    new_tab.goto(f"{page.url}#library")
    thumbnail = new_tab.locator("#library-grid img").first
    assert thumbnail.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


@pytest.mark.slow
def test_the_viewer_shows_the_changes_and_the_outline_of_the_current_segment(page, tmp_path):
    def render_frame(time):
        if time < 2:
            return make_frame_renderer(1)(time)
        return cv2.resize(make_frame_renderer(1)(time + 7)[36:, 64:][:, ::-1], (320, 180))

    page.set_input_files("#file-input", save_video(tmp_path / "q.mp4", render_frame, 4))
    expect(get_first_result(page)).to_contain_text("[unedited]")
    get_first_result(page).click()
    viewer = page.locator("#match-viewer")
    for time, changes, outline_count in (("1", "none", 0), ("3", "mirrored, cropped", 1)):
        viewer.get_by_label("Playback position").fill(time)
        expect(viewer).to_contain_text(f"Changes in this segment of the query: {changes}.")
        expect(viewer.locator(".match polygon.matched")).to_have_count(outline_count)
    viewer.get_by_role("button", name="Wipe").click()
    overlaid_layer = viewer.locator(".overlay-layer .media-layer")
    expect(overlaid_layer).to_have_attribute("style", re.compile(r"matrix3d\(-0\.[78]"))
    viewer.get_by_label("Playback position").fill("1")
    expect(overlaid_layer).to_have_attribute("style", re.compile(r"matrix3d\((1|0\.9)"))


@pytest.mark.slow
def test_the_first_card_is_the_original_and_says_why(page, writable_library, tmp_path):
    writable_library.index(save_image(tmp_path / "repost.jpg", generate_image(5)[40:, 50:]))
    query = save_image(tmp_path / "q.jpg", generate_image(5)[44:, 50:])
    page.set_input_files("#file-input", query)
    expect(get_first_result(page)).to_contain_text("5.jpgcopy")
    expect(get_first_result(page)).to_contain_text("closest to the source: more of the picture")


@pytest.mark.slow
def test_identical_files_that_are_both_kept_are_not_said_to_differ(
    open_page, start_server, empty_library, tmp_path
):
    paths = [save_image(tmp_path / "m" / name, generate_image(1)) for name in ("a.jpg", "b.jpg")]
    empty_library.index(paths)
    empty_library.keep_both(*paths)
    page = open_page(start_server(empty_library) + "#duplicates")
    page.get_by_role("button", name="Find duplicates").click()
    page.get_by_role("link", name="Versions").click()
    expect(page.locator("#review-content")).to_contain_text("identical")
    expect(page.locator("#review-content")).not_to_contain_text("files differ")
