"""Every screen is accessible, and works by mouse and keyboard, on a phone and in Firefox."""

import shutil

import pytest
from firefox_page import open_firefox_page
from page_checks import (
    PHONE,
    has_horizontal_overflow,
    list_accessibility_violations,
    list_small_touch_targets,
)
from PIL import Image
from playwright.sync_api import expect
from synthetic import generate_image, make_frame_renderer, save_image, save_video

pytestmark = [pytest.mark.usefixtures("single_core"), pytest.mark.slow]


@pytest.fixture
def server_url(start_server, empty_library, tmp_path):
    """Serve an album and its backup, which has a re-encode, an identical file and one more."""
    album, backup = tmp_path / "media/Album", tmp_path / "media/Backup"
    original = save_image(album / "a.jpg", generate_image(4), quality=95)
    save_image(backup / "only.jpg", generate_image(5))
    Image.open(original).save(backup / "a.jpg", quality=50)
    shutil.copy(save_image(album / "b.jpg", generate_image(6, 160, 120)), backup)
    save_video(album / "film.mp4", make_frame_renderer(1), 5)
    empty_library.index(tmp_path / "media")
    return start_server(empty_library, "--clean-to", tmp_path / "spare")


def visit_screens(page, activate, query_path):
    """Open each screen by calling `activate` on its controls, and yield the screen's name."""
    expect(page.locator("#recent-files .card")).to_have_count(6)
    yield "start"
    page.set_input_files("#file-input", query_path)
    activate(page.get_by_text("Filters", exact=True))
    expect(page.locator("#query-sources")).to_contain_text("film.mp4")
    yield "results"
    activate(page.locator("#copy-matches .card"))
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    yield "viewer"
    activate(page.get_by_role("button", name="Close"))
    activate(page.get_by_role("link", name="Library"))
    expect(page.locator("#library-grid .card").first).to_contain_text(" KB")
    yield "library"
    activate(page.get_by_role("button", name="Browse…"))
    expect(page.get_by_role("button", name="Backup 3 files")).to_be_visible()
    yield "directory picker"
    activate(page.get_by_role("button", name="Cancel"))
    activate(page.get_by_role("link", name="Clusters"))
    expect(page.locator("#cluster-overview .card")).to_contain_text(["2 files", "2 files"])
    yield "scenes"
    activate(page.get_by_role("link", name="Bursts"))
    expect(page.locator("#cluster-overview h2")).to_contain_text("1 burst")
    activate(page.locator("#cluster-overview .card").first)
    expect(page.locator("#cluster-files .card").first).to_contain_text("sharpest")
    yield "burst"
    activate(page.get_by_role("link", name="Topics"))
    expect(page.locator("#clusters-offer")).to_contain_text("Add semantic vectors")
    yield "topics"
    activate(page.get_by_role("link", name="Duplicates"))
    activate(page.get_by_role("button", name="Find duplicates"))
    expect(page.locator("#review-content")).to_contain_text("2 of 3 files are also in Album.")
    expect(page.get_by_role("button", name="Undo last move")).to_be_hidden()
    yield "directory summary"
    activate(page.get_by_role("link", name="Duplicate groups"))
    expect(page.locator("#group-panel")).to_contain_text("cannot replace it")
    yield "group"
    activate(page.get_by_role("button", name="Compare"))
    captions = page.locator("#match-viewer figcaption")
    expect(captions).to_have_text(["Backup/a.jpg", "Album/a.jpg"])
    yield "comparison"
    activate(page.locator("#match-viewer").get_by_role("button", name="Keep both"))
    expect(page.locator("#review-summary")).to_contain_text("1 spare file")
    page.wait_for_timeout(750)  # the double-click interval
    activate(page.get_by_role("link", name="Decisions", exact=True))
    expect(page.locator(".decision img")).to_have_count(2)
    yield "decisions"
    activate(page.get_by_role("link", name="API"))
    activate(page.get_by_role("button", name="GET /api/info"))
    expect(page.get_by_role("heading", name="GET /api/info")).to_be_in_viewport()
    yield "api"


@pytest.fixture
def query_path(tmp_path):
    return save_video(tmp_path / "q.mp4", lambda time: make_frame_renderer(1)(time + 1), 3)


@pytest.mark.parametrize(
    ("activate", "color_scheme"),
    [(lambda control: control.press("Enter"), "light"), (lambda control: control.click(), "dark")],
    ids=["keyboard", "mouse"],
)
def test_every_screen_works_on_a_desktop_and_is_accessible(
    open_page, server_url, query_path, activate, color_scheme
):
    page = open_page(server_url, color_scheme=color_scheme)

    for screen in visit_screens(page, activate, query_path):
        assert list_accessibility_violations(page) == [], screen


def test_every_screen_works_by_touch_on_a_phone(open_page, server_url, query_path):
    page = open_page(server_url, **PHONE)

    for screen in visit_screens(page, lambda control: control.tap(), query_path):
        assert list_small_touch_targets(page) == [], screen
        assert not has_horizontal_overflow(page), screen
        if screen in ("group", "comparison"):
            container = page.locator("#group-panel" if screen == "group" else "#match-viewer")
            decision = container.get_by_role("button", name="Not a duplicate")
            for element in (*container.locator(".viewport").all(), decision):
                expect(element).to_be_in_viewport(ratio=0.99)
        assert list_accessibility_violations(page) == [], screen


def test_every_screen_works_in_firefox(server_url, query_path):
    with open_firefox_page(server_url) as page:
        page.wait_for("#recent-files img")
        page.choose_file("#file-input", query_path)
        page.wait_for("#query-sources", "film.mp4")
        page.click("#copy-matches .card")
        page.click("#match-viewer button", "Play")
        page.wait_for("#match-viewer figcaption", "Match at 0:03")
        page.click("#match-viewer button", "Close")

        page.click("#library-link")
        page.wait_for("#library-grid img")
        page.click("#library-directory-button")
        page.click("#directory-picker button", "Backup")
        page.wait_for("#directory-picker h2", "Backup")
        page.click("#directory-picker button", "Choose this directory")
        page.wait_for("#library-status", "3 files")

        page.click("#clusters-link")
        page.wait_for(".mosaic img")
        page.click("#cluster-tabs a", "Bursts")
        page.wait_for("#cluster-overview h2", "1 burst")
        page.click("#cluster-overview .card")
        page.wait_for("#cluster-files .card", "sharpest")
        page.click("#cluster-tabs a", "Topics")
        page.wait_for("#clusters-offer", "Add semantic vectors")

        page.click("#duplicates-link")
        page.click("#find-button")
        page.wait_for("#review-content", "2 of 3 files are also in Album.")
        page.click("#review-tabs a", "Duplicate groups")
        page.click("#group-panel button", "Compare")
        page.wait_for("#match-viewer .viewport img")
        page.click("#match-viewer button", "Keep both")
        page.wait_for("#review-summary", "1 spare file")
        page.click("#review-tabs a", "Decisions")
        page.wait_for(".decision img")
        page.click("#clean-button")
        page.click("#confirm-dialog button", "Move files")
        page.wait_for("#job-status", "Moved 1 file.")

        page.click("#api-link")
        page.wait_for("#api-page button", "/api/info")


def test_kept_directory_becomes_the_keeper_and_caps_lock_has_no_effect(open_page, server_url):
    page = open_page(server_url + "#duplicates")
    page.get_by_role("button", name="Find duplicates").click()
    page.get_by_text("1 file only in Backup").click()
    expect(page.get_by_text("only.jpg")).to_be_visible()

    page.get_by_role("button", name="Keep the files in Backup").click()

    expect(page.locator("#review-summary")).to_contain_text("1 spare file")
    page.get_by_role("link", name="Duplicate groups").click()
    expect(page.locator(".member-card").first).to_contain_text("Backup")
    page.keyboard.press("B")
    expect(page.locator("#review-summary")).to_contain_text("0 spare files")
