"""Text, audio, combined and several queries on the search page, in a browser."""

import io
import shutil
import threading
import wave
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from page_checks import PHONE, drag_finger
from playwright.sync_api import expect
from synthetic import (
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    save_image,
    save_video,
)

from resight import Library
from resight.networks.weights import MOBILENET, SIGLIP_IMAGE, get_graph_path

pytestmark = [pytest.mark.usefixtures("single_core"), pytest.mark.slow]

RECORD_PLAYED_AUDIO = """() => {
    window.playedPeaks = [];
    const { start } = AudioBufferSourceNode.prototype;
    AudioBufferSourceNode.prototype.start = function (...values) {
        playedPeaks.push(this.buffer.getChannelData(0).reduce((a, b) => Math.max(a, b)));
        start.apply(this, values);
    };
}"""


@pytest.fixture
def page(open_page, start_server, library):
    return open_page(start_server(library))


def get_result_names(page):
    return page.locator(".result .file-name")


def test_results_can_replace_or_extend_the_query(page):
    page.locator("#recent-files .card", has_text="5.jpg").click()
    page.get_by_text("Similar files that do not match").click()
    first_name = get_result_names(page).first.inner_text()

    page.get_by_role("button", name="Add to query").first.click()

    chips = page.locator("#query-examples .chip")
    expect(chips).to_contain_text(["5.jpg", first_name])
    expect(page.locator("#ranking .card")).to_have_count(13)
    second_name = get_result_names(page).first.inner_text()
    page.get_by_role("button", name="Use as query").first.click()
    expect(chips).to_contain_text([second_name])
    chips.click()
    expect(page.locator("#recent-files")).to_be_visible()


def test_several_queries_keep_their_list_and_filters(page, tmp_path):
    paths = [save_image(tmp_path / f"q{seed}.jpg", generate_image(seed)) for seed in (5, 6)]
    paths[1].write_bytes(paths[1].read_bytes()[:-2000])
    page.set_input_files("#file-input", paths)
    expect(get_result_names(page).first).to_have_text("5.jpg")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Media type").first.select_option("image")
    expect(page.locator("#active-filters")).to_contain_text("Only images hides 3 files")

    page.reload()
    page.get_by_role("link", name="q6.jpg").click()

    expect(get_result_names(page).first).to_have_text("6.jpg")
    expect(page.locator("#active-filters")).to_contain_text("Only images")
    expect(page.locator("#query-warning")).to_have_text("This file is damaged: cut off.")


def test_directory_filter_is_picked_from_the_library(page, archive):
    page.get_by_text("Filters", exact=True).click()
    page.get_by_role("button", name="Browse…").click()
    page.get_by_role("button", name="films 3 files").click()
    expect(page.locator("#directory-picker h2")).to_have_text(str(archive / "films"))
    page.get_by_role("button", name="Choose this directory").click()

    expect(page.locator("#active-filters")).to_contain_text(f"{archive / 'films'} hides 12 files")
    page.locator("#active-filters .chip").click()
    expect(page.get_by_label("Directory").first).to_have_value("")


def test_search_is_repeated_when_indexing_ends(open_page, start_server, writable_library, tmp_path):
    for seed in range(100, 140):
        query = save_image(tmp_path / f"new/{seed}.jpg", generate_image(seed, 160, 120))
    page = open_page(start_server(writable_library) + "#search?verdict=copy")
    observer = Library(writable_library.path)  # sees only what the writer has committed
    is_searched = False

    def search_during_indexing(_):
        nonlocal is_searched
        if not is_searched and observer.progress():
            is_searched = True
            expect(page.locator("#indexing-notice")).to_contain_text("Still to index")
            page.set_input_files("#file-input", query)
            expect(page.locator("#search-results")).to_contain_text("No match so far.")

    writable_library.index(tmp_path / "new", progress=search_during_indexing)

    assert is_searched
    expect(page.locator("#copy-matches .file-name")).to_have_text(["139.jpg"])
    expect(page.locator("#indexing-notice")).to_be_hidden()


def test_timeline_row_opens_its_own_segment_with_labelled_sides(page, tmp_path):
    def render_frame(time):
        return make_frame_renderer(1)(time + 9 if time < 2 else time - 2)

    page.set_input_files("#file-input", save_video(tmp_path / "q.mp4", render_frame, 4))
    page.locator("#query-sources li button").last.click()

    viewer = page.locator("#match-viewer")
    expect(viewer.locator("figcaption")).to_contain_text(["Query at 0:02", "Match at 0:00"])
    expect(viewer.get_by_text("SHA-256")).to_be_hidden()
    viewer.get_by_role("button", name="Wipe").click()
    query_box, match_box = (label.bounding_box() for label in viewer.locator(".side-label").all())
    assert query_box["x"] < match_box["x"]
    viewer.get_by_text("Details").click()
    expect(viewer.get_by_alt_text("Similarity matrix")).to_be_visible()


def test_audio_query_finds_its_video_and_plays(open_page, start_server, empty_library, tmp_path):
    samples = generate_audio(1, 10)
    silent_video = save_video(tmp_path / "silent.mkv", make_frame_renderer(1), 10)
    empty_library.index(remux_video(silent_video, tmp_path / "song.mkv", [samples], codec="ac3"))
    stream = io.BytesIO()
    with wave.open(stream, "wb") as writer:
        writer.setparams((1, 2, 32_000, 0, "NONE", ""))
        writer.writeframes((samples[0, 4 * 32_000 :] * 32_767).astype(np.int16).tobytes())
    page = open_page(start_server(empty_library))
    page.evaluate(RECORD_PLAYED_AUDIO)

    upload = {"name": "q.wav", "mimeType": "audio/wav", "buffer": stream.getvalue()}
    page.set_input_files("#file-input", upload)

    expect(page.locator("#copy-matches")).to_contain_text("Has the same audio at 0:04")
    page.locator("#audio-sources li button").click()
    expect(page.locator("#match-viewer .track")).to_have_text(["Audio", "Audio"])
    page.get_by_label("Sound").select_option("Match")
    page.get_by_role("button", name="Play").click()
    page.wait_for_function("() => playedPeaks.some((peak) => peak > 0.2)")


def test_semantic_vectors_are_offered_added_and_searched(
    open_page, start_server, empty_library, semantic_model, tmp_path
):
    for name, colour in {"a": (200, 20, 20), "b": (20, 20, 200)}.items():
        save_image(tmp_path / f"m/{name}.png", np.full((90, 120, 3), colour, np.uint8))
    empty_library.index(tmp_path / "m")
    page = open_page(start_server(empty_library))
    offer = page.locator("#search-page .semantic-offer")
    expect(offer).to_contain_text("downloads a model of 1.5 GB")
    page.get_by_label("Description").fill("the colour blue <b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("--semantic")

    offer.get_by_role("button").click()

    expect(get_result_names(page)).to_have_text(["b.png", "a.png"], timeout=120_000)
    expect(offer).to_be_hidden()
    get_result_names(page).first.click()
    expect(page.locator("#match-viewer figure")).to_have_count(1)


def test_model_download_shows_its_progress_and_can_be_cancelled(
    open_page, start_server, writable_library, tmp_path, monkeypatch
):
    resume_download = threading.Event()

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", SIGLIP_IMAGE.revision)
            self.send_header("ETag", SIGLIP_IMAGE.sha256)
            self.send_header("Content-Length", SIGLIP_IMAGE.download_bytes)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bytes(20 << 20))
            resume_download.wait(60)
            with suppress(ConnectionError):
                self.wfile.write(bytes(20 << 20))

    (tmp_path / "cache/graphs").mkdir(parents=True)
    shutil.copy(get_graph_path(MOBILENET), tmp_path / "cache/graphs")
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("RESIGHT_CACHE", str(tmp_path / "cache"))
        offer = open_page(start_server(writable_library)).locator("#search-page .semantic-offer")

        offer.get_by_role("button", name="Add semantic vectors").click()
        expect(offer).to_contain_text("21 of 1,501 MB downloaded")
        offer.get_by_role("button", name="Cancel").click()
        expect(offer).to_contain_text("Stopping")
        resume_download.set()

        expect(offer.get_by_role("button")).to_have_text("Add semantic vectors")
        expect(offer.get_by_role("alert")).to_have_count(0)
        hub.shutdown()
    assert not writable_library.info().semantic


def test_finger_scrolls_over_the_query_unless_drawing_is_on(open_page, start_server, library):
    page = open_page(start_server(library), **PHONE)
    page.locator("#recent-files .card", has_text="2.mp4").tap()
    expect(page.locator("#search-results > *:not(:has(progress))").first).to_be_in_viewport()
    page.get_by_text("Search for a part of the query").tap()
    page.get_by_label("To", exact=True).fill("9")
    viewport = page.locator("#query-viewport .viewport")

    def drag_over_query():
        viewport.scroll_into_view_if_needed()
        box = viewport.bounding_box()
        drag_finger(page, (box["x"] + 200, box["y"] + 150), (box["x"] + 150, box["y"] + 20))

    drag_over_query()
    expect(page.get_by_label("Box")).to_have_value("")
    page.get_by_role("button", name="Draw a box").tap()
    drag_over_query()
    page.wait_for_url("**box=*")
    expect(page.get_by_label("To", exact=True)).to_have_value("9")
