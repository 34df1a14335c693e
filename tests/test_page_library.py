"""The library and duplicates pages of the web interface, in a browser."""

import json
import shutil
import time

import pytest
from PIL import Image
from playwright.sync_api import expect
from synthetic import generate_image, save_image

pytestmark = pytest.mark.usefixtures("single_core")


@pytest.mark.slow
def test_the_grid_updates_while_a_directory_is_watched(
    open_page, start_server, empty_library, tmp_path
):
    directory = tmp_path / "inbox"
    directory.mkdir()
    page = open_page(start_server(empty_library, directory) + "#library")
    expect(page.locator("#library-status")).to_contain_text(f"Add images or videos to {directory}")
    names = page.locator("#library-grid .file-name")
    save_image(directory / "m.jpg", generate_image(1))
    expect(names).to_have_text(["m.jpg"])
    save_image(directory / "Trip [1]/a.png", generate_image(2))
    save_image(directory / "Été.jpg", generate_image(3)[:99])
    (directory / "bad.jpg").write_text("?")
    expect(names).to_have_text(["a.png", "m.jpg", "Été.jpg"])
    page.get_by_label("Name").fill("éTÉ")
    expect(names).to_have_text(["Été.jpg"])
    page.get_by_label("Name").fill("")
    page.locator("#library-filters").get_by_label("Directory").fill("trip [1]")
    page.reload()
    expect(names).to_have_text(["a.png"])
    (directory / "m.jpg").unlink()
    page.get_by_text("Files with problems: 1 skipped, 1 missing").click()
    expect(page.locator("#library-problems")).to_contain_text("bad.jpg not an image or a video")


@pytest.mark.slow
def test_files_are_sorted_and_a_missing_file_is_marked(
    open_page, start_server, empty_library, photo_directory
):
    save_image(photo_directory / "large.png", generate_image(9))
    empty_library.index(photo_directory)
    (photo_directory / "1.jpg").unlink()
    page = open_page(start_server(empty_library) + "#library")
    page.get_by_label("Sort by").select_option("bytes")
    expect(page.locator("#library-grid .file-name").first).to_have_text("large.png")
    expect(page.locator("#library-grid .card", has_text="1.jpg")).to_contain_text("missing")


@pytest.fixture
def media_directory(empty_library, tmp_path):
    """Index a photo with an identical copy, three re-encodes and a crop, and an identical pair."""
    directory = tmp_path / "media"
    shutil.copyfile(
        save_image(directory / "a.jpg", generate_image(4), quality=95), directory / "a-copy.jpg"
    )
    for quality in (70, 50, 40):
        Image.open(directory / "a.jpg").save(directory / f"{quality}.jpg", quality=quality)
    shutil.copyfile(
        save_image(directory / "0.jpg", generate_image(5)[:99, :99]), directory / "0-copy.jpg"
    )
    save_image(directory / "crop.jpg", generate_image(4)[60:])
    empty_library.index(directory)
    return directory


def get_member_card(page, name):
    return page.get_by_role("group", name=name, exact=True)


@pytest.mark.slow
def test_keyboard_decisions_persist_across_a_server_restart(
    open_page, start_server, empty_library, media_directory
):
    page = open_page(start_server(empty_library) + "#duplicates")
    page.get_by_role("button", name="Find duplicates").press("Enter")
    expect(page.locator("#review-summary")).to_contain_text("5 spare files")
    for expected_text in (str(media_directory), "480 × 360", " KB", "Modified", "spare: re-encode"):  # noqa: RUF001
        expect(get_member_card(page, "70.jpg")).to_contain_text(expected_text)
    expect(get_member_card(page, "a-copy.jpg").get_by_text("Not a duplicate")).to_have_count(0)
    for name, key in {"a-copy.jpg": "s", "70.jpg": "b", "50.jpg": "n", "40.jpg": "n"}.items():
        while not get_member_card(page, name).evaluate("card => card === document.activeElement"):
            page.keyboard.press("ArrowRight")
        page.keyboard.press(key)
        expect(get_member_card(page, name).get_by_role("button", name="Undo")).to_be_visible()
    page.keyboard.press("u")
    expect(get_member_card(page, "40.jpg")).to_contain_text("spare")
    page.keyboard.press("c")
    expect(page.locator("#match-viewer figcaption")).to_have_text(["40.jpg", "a-copy.jpg"])
    page.keyboard.press("Escape")
    expect(page.locator("#match-viewer")).to_be_hidden()
    page.keyboard.press("j")
    expect(get_member_card(page, "0-copy.jpg")).to_be_visible()
    assert {file.path.name for file in empty_library.decisions()[2].files} == {
        "a-copy.jpg",
        "50.jpg",
    }

    page = open_page(start_server(empty_library) + "#duplicates")
    expect(page.locator(".member-card").first).to_contain_text("a-copy.jpgkeep")
    with page.expect_download() as download:
        page.get_by_text("Export decisions").click()
    exported = json.loads(download.value.path().read_text())
    assert exported["groups"] == [
        {
            "keep": str(media_directory / "a-copy.jpg"),
            "copies": [str(media_directory / "a.jpg"), str(media_directory / "40.jpg")],
            "also_kept": [str(media_directory / "70.jpg")],
            "not_duplicates": [str(media_directory / "50.jpg")],
        }
    ]
    assert [group["keep"] for group in exported["unreviewed"]] == [str(media_directory / "0.jpg")]
    expect(page.get_by_text("Move spare files")).to_be_hidden()
    page.get_by_role("link", name="Versions").click()
    expect(get_member_card(page, "crop.jpg")).to_contain_text("cropped")
    page.get_by_role("link", name="Decisions", exact=True).click()
    page.locator("li", has_text="not a duplicate").get_by_text("Undo").click()
    expect(page.locator("#review-content li")).to_have_count(2)


def test_only_the_confirmed_files_are_moved_and_undo_restores_them(
    open_page, start_server, empty_library, media_directory, tmp_path
):
    page = open_page(start_server(empty_library, "--clean-to", tmp_path / "spare") + "#duplicates")
    page.get_by_text("Find duplicates", exact=True).click()
    get_member_card(page, "70.jpg").get_by_text("Keep both").click()
    expect(page.locator("#review-summary")).to_contain_text("4 spare files")
    empty_library.index(
        shutil.copyfile(media_directory / "0.jpg", media_directory / "0-unreviewed.jpg")
    )
    initial_paths = set(media_directory.iterdir())
    page.get_by_text("Move spare files").click()
    expect(page.locator("#confirm-dialog")).to_contain_text("Move 4 spare files")
    assert set(media_directory.iterdir()) == initial_paths
    page.get_by_text("Move files").click()
    expect(page.locator("#job-status")).to_contain_text("Moved 4 files")
    moved = {path.name for path in initial_paths - set(media_directory.iterdir())}
    assert moved == {"a-copy.jpg", "50.jpg", "40.jpg", "0-copy.jpg"}
    expect(page.locator("#review-summary")).to_contain_text("0 spare files")
    page.get_by_text("Undo last move").click()
    page.get_by_text("Restore files").click()
    expect(page.locator("#job-status")).to_contain_text("Restored 4 files")
    assert set(media_directory.iterdir()) == initial_paths


@pytest.mark.slow
def test_finding_shows_progress_and_can_be_cancelled(
    open_page, start_server, empty_library, tmp_path
):
    for offset in range(60):
        save_image(tmp_path / f"m/{offset}.jpg", generate_image(30)[offset:, 2 * offset :])
    empty_library.index(tmp_path / "m")
    page = open_page(start_server(empty_library) + "#duplicates")
    page.get_by_text("Find duplicates", exact=True).click()
    expect(page.locator("#job-status")).to_contain_text("pairs")
    page.get_by_text("Cancel").click()
    expect(page.locator("#job-status")).to_contain_text("Cancelled")
    expect(page.locator("#review-summary")).to_be_empty()


@pytest.fixture
def review_page(open_page, start_server, empty_library, media_directory):
    page = open_page(start_server(empty_library) + "#duplicates")
    page.get_by_role("button", name="Find duplicates").click()
    expect(page.locator("#review-summary")).to_contain_text("5 spare files")
    return page


def record_decision_requests(page):
    """Return a list that receives the method of each request that changes a decision."""
    methods = []

    def record_request(request):
        if request.method != "GET":
            methods.append(request.method)

    page.on("request", record_request)
    return methods


def double_click(page, button, second_click):
    """Click twice at one position, the second time before or after the panel is redrawn."""
    button.hover(position={"x": 12, "y": 12})
    if second_click == "fast":
        button.dblclick(position={"x": 12, "y": 12})
    else:
        element = button.element_handle()
        page.mouse.down()
        page.mouse.up()
        element.wait_for_element_state("hidden")
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    page.wait_for_timeout(300)  # time for an erroneous second request


@pytest.mark.parametrize("second_click", ["fast", "slow"])
def test_a_double_click_makes_one_decision(review_page, empty_library, second_click):
    page = review_page
    request_methods = record_decision_requests(page)
    for name, label, expected_kind in [
        ("70.jpg", "Keep both", "keep both"),
        ("50.jpg", "Not a duplicate", "not a duplicate"),
        ("a-copy.jpg", "Keep this one", "keep"),
    ]:
        request_methods.clear()
        double_click(
            page, get_member_card(page, name).get_by_role("button", name=label), second_click
        )
        undo_button = get_member_card(page, name).get_by_role("button", name="Undo")
        expect(undo_button).to_be_visible()
        [decision] = empty_library.decisions()
        assert decision.kind == expected_kind
        assert name in {file.path.name for file in decision.files}
        page.wait_for_timeout(750)  # the double-click interval
        double_click(page, undo_button, second_click)
        expect(undo_button).to_have_count(0)
        assert request_methods == ["POST", "DELETE"]
        assert empty_library.decisions() == []
        expect(page.locator("dialog[open]")).to_have_count(0)


def test_a_double_tap_without_a_click_count_makes_one_decision(review_page, empty_library):
    request_methods = record_decision_requests(review_page)
    button = get_member_card(review_page, "70.jpg").get_by_role("button", name="Keep both")
    button.hover(position={"x": 12, "y": 12})
    devtools = review_page.context.new_cdp_session(review_page)
    box = button.bounding_box()
    click = {"x": box["x"] + 12, "y": box["y"] + 12, "button": "left", "clickCount": 1}
    start_time = time.time()
    # Explicit timestamps keep the clicks 0.4 s apart, however long the redraw takes.
    for timestamp in (start_time, start_time + 0.4):
        for event_type in ("mousePressed", "mouseReleased"):
            event = click | {"type": event_type, "timestamp": timestamp}
            devtools.send("Input.dispatchMouseEvent", event)
        expect(
            get_member_card(review_page, "70.jpg").get_by_role("button", name="Undo")
        ).to_be_visible()
    review_page.wait_for_timeout(300)
    assert request_methods == ["POST"]
    assert len(empty_library.decisions()) == 1


def test_a_held_key_makes_one_decision(review_page, empty_library):
    page = review_page
    request_methods = record_decision_requests(page)

    def hold_key(key):
        for _ in range(6):
            page.keyboard.down(key)  # every call after the first is an auto-repeat
            page.wait_for_timeout(60)
        page.keyboard.up(key)

    get_member_card(page, "70.jpg").get_by_role("button", name="Keep both").focus()
    hold_key("Enter")
    expect(page.locator("#review-summary")).to_contain_text("4 spare files")
    get_member_card(page, "50.jpg").focus()
    hold_key("n")
    expect(page.locator("#review-summary")).to_contain_text("3 spare files")
    hold_key("u")
    expect(page.locator("#review-summary")).to_contain_text("4 spare files")
    assert request_methods == ["POST", "POST", "DELETE"]
    assert [decision.kind for decision in empty_library.decisions()] == ["keep both"]
