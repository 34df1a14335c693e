"""Measure the HTTP server: search overhead, concurrent load, and the page with 100,000 images.

    python benchmarks/serving.py DATA [--only searches browsing]

`browsing` needs Chromium.
"""

import shutil
import sqlite3
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import astuple
from functools import partial
from itertools import batched, cycle
from pathlib import Path
from urllib.parse import unquote

import corpora
import httpx
import psutil
from common import RESIGHT, Rows, measure_seconds, parse_arguments, print_report
from playwright.sync_api import sync_playwright

from resight import Duplicates, Group, Library, Member
from resight.records import to_json_value
from resight.web.stored_results import save_result

_BROWSED_FILE_COUNT = 100_000
_REPEAT_ROWS = (
    """INSERT INTO contents (id, sha256, kind, width, height, duration)
    SELECT id + :offset, randomblob(32), kind, width, height, duration
    FROM contents WHERE id <= :count""",
    """INSERT INTO files (path, size, stamp, inode, content)
    SELECT CAST('/archive/' || :offset || '/' || (id + :offset) || '.jpg' AS BLOB),
        size, stamp, inode, content + :offset
    FROM files WHERE id <= :count""",
    """INSERT INTO frames SELECT id + :offset, content + :offset, time, vector
    FROM frames WHERE id <= :count""",
    """INSERT INTO pieces SELECT content + :offset, minute, first + :offset, frames
    FROM pieces WHERE content <= :count""",
    """INSERT INTO thumbnails SELECT id + :offset, x, y, width, height, jpeg
    FROM thumbnails WHERE id <= :count""",
)
_IS_NEW_ELEMENT_VISIBLE = """selector => [...document.querySelectorAll(selector)].some(element => {
    const {top} = element.getBoundingClientRect();
    return !element.isOld && element.naturalWidth !== 0 && top > 0 && top < innerHeight; })"""
_MARK_ELEMENTS_OLD = """selector => document.querySelectorAll(selector)
    .forEach(element => element.isOld = true)"""


@contextmanager
def run_server(library_path: Path) -> Iterator[tuple[httpx.Client, psutil.Process, str]]:
    """Run `resight serve`. Yield an authenticated client, the process and its login URL."""
    command = [RESIGHT, "serve", "--port", "0", "--library", library_path]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            login_url = server.stdout.readline().split()[-1]
            base_url, _, token = login_url.partition("?token=")
            headers = {"authorization": f"Bearer {unquote(token)}"}
            with httpx.Client(
                base_url=base_url, headers=headers, timeout=120, trust_env=False
            ) as client:
                yield client, server, login_url
        finally:
            server.terminate()


def post_search(client: httpx.Client, query: Path) -> int:
    """Upload `query` to the search route, and return the HTTP status code."""
    return client.post("/api/search", files={"file": query.read_bytes()}).status_code


def measure_searches(options: Namespace) -> Rows:
    """Compare search time over HTTP and in Python, then search concurrently during indexing."""
    library_path = options.work / "served"
    shutil.rmtree(library_path, ignore_errors=True)
    photos, clips = (sorted(options.data.glob(f"test/{name}/*")) for name in ("holidays", "cctv/*"))
    with Library(library_path) as library:
        library.index([options.data / "test/photos", options.data / "test/clips"])
        with run_server(library_path) as (client, server, _):
            for name, queries in {"image": photos[:31], "video": clips[::12]}.items():
                times = [
                    (
                        measure_seconds(partial(library.search, query)),
                        measure_seconds(partial(post_search, client, query)),
                    )
                    for query in queries
                ]
                python_seconds, http_seconds = map(statistics.median, zip(*times, strict=True))
                ratio = http_seconds / python_seconds
                summary = f"{python_seconds:.3f} s, {http_seconds:.3f} s ({ratio:.2f}x)"
                yield f"{name.title()} query: Python, HTTP", summary

            def search_and_read_memory(query: Path) -> tuple[int, int]:
                return post_search(client, query), server.memory_info().rss

            with ThreadPoolExecutor(17) as pool:
                directory = corpora.get_ten_thousand_files(options.data, options.work)
                indexing = psutil.Popen(
                    [RESIGHT, "index", directory, "--library", library_path],
                    stderr=subprocess.DEVNULL,
                )
                statuses, rss_bytes = zip(
                    *pool.map(search_and_read_memory, photos[:48]), strict=True
                )
                assert indexing.poll() is None, "indexing ended before the searches did"
                indexing.kill()
            failure_count = sum(status != 200 for status in statuses)
            peaks = ", ".join(
                f"{max(rss_bytes[start : start + 12]) / 1e6:.0f}" for start in range(0, 48, 12)
            )
            yield (
                "16 clients during indexing",
                f"{failure_count} of 48 failed; peak MB per quarter: {peaks}",
            )


def build_browsing_library(options: Namespace) -> Path:
    """Index 250 photos, and repeat their rows under other hashes and paths, to 100,000 images.

    The page lists and shows stored data, so its speed does not depend on what the images show.
    """
    library_path = options.work / "browsing"
    if library_path.exists():
        return library_path
    with Library(library_path) as library:
        library.index(options.data / "test/photos")
    with closing(sqlite3.connect(library_path / "library.sqlite")) as connection, connection:
        [count] = connection.execute("SELECT max(id) FROM frames").fetchone()
        for offset in range(count, _BROWSED_FILE_COUNT, count):
            for statement in _REPEAT_ROWS:
                connection.execute(statement, {"offset": offset, "count": count})
    return library_path


def store_synthetic_results(library: Library, group_count: int) -> None:
    """Store a review and clusters of arbitrary sets of three files."""
    members = [
        Member(*astuple(file)[:7], "2020-01-01T00:00:00", file.bytes, file.sha256, role)
        for file, role in zip(
            library.files(limit=3 * group_count).files, cycle(("keep", "re-encode", "re-encode"))
        )
    ]
    groups = []
    for triple in batched(members, 3, strict=True):
        keeper, *spares = triple
        spare_bytes = sum(member.bytes for member in spares)
        groups.append(Group(triple, keeper.path, "it is the first", spare_bytes))
    review = to_json_value(Duplicates(groups, [], [], [], [], 0))
    context = {"found": "2020-01-01T00:00:00", "files_digest": "", "decision_ids": []}
    save_result(library.path, "duplicates", review | context)
    clusters = [list(group.ids) for group in groups]
    save_result(library.path, "scene", context | {"clusters": clusters, "bursts": clusters})


def measure_browsing(options: Namespace) -> Rows:
    """Time page interactions in Chromium, with 100,000 images and 5,000 duplicate groups."""
    library_path = build_browsing_library(options)
    with Library(library_path) as library:
        store_synthetic_results(library, 5000)
        for decision in library.decisions():
            library.undo_decision(decision.id)
    with run_server(library_path) as (client, _, login_url), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(bypass_csp=True).new_page()
        page.goto(f"{login_url}#api")
        page.get_by_text("100,000 images").wait_for()

        def time_until_visible(action: Callable[[], object], selector: str) -> float:
            """Return the seconds from `action` until a new `selector` element is visible.

            An image must also have loaded.
            """
            page.evaluate(_MARK_ELEMENTS_OLD, selector)
            start_time = time.perf_counter()
            action()
            page.wait_for_function(_IS_NEW_ELEMENT_VISIBLE, arg=selector, polling="raf")
            elapsed = time.perf_counter() - start_time
            page.wait_for_timeout(1200)
            return elapsed

        def time_page_load(fragment: str, selector: str) -> float:
            page.goto("about:blank")
            load = partial(page.goto, f"{client.base_url}#{fragment}", wait_until="commit")
            return time_until_visible(load, selector)

        def time_page_switch(fragment: str, selector: str) -> float:
            """Like `time_page_load`, but in a page that is already loaded."""
            time_page_load("api", "#api-page button")
            return time_until_visible(
                partial(page.evaluate, f"location.hash = '{fragment}'"), selector
            )

        def scroll_page(fraction: float) -> None:
            page.evaluate(f"scrollTo(0, document.body.scrollHeight * {fraction})")

        screens = {
            "the first screen": ("search", "#recent-files img"),
            "a query": ("search?media=1", "#query-viewport img"),
            "the library": ("library", "#library-grid img"),
            "the clusters": ("clusters?at=2400", ".mosaic img"),
            "group 2,500": ("duplicates?at=2500", ".member-card img"),
        }
        library_actions = {
            "Jump to the middle": partial(scroll_page, 0.5),
            "Jump to the end": partial(scroll_page, 1),
            "Sort by size": partial(page.select_option, "[name=sort]", "bytes"),
            "Filter by name": partial(page.fill, "[name=name]", "77"),
        }
        review_keys = {
            "Go to the next group": ("j", ".member-card img"),
            "Save a decision": ("b", ".member-card"),  # its images are reused
            "Undo it": ("u", ".member-card"),
        }

        def time_all_actions() -> Iterator[tuple[str, float]]:
            for name, screen in screens.items():
                yield f"Load {name}", time_page_load(*screen)
            for name, screen in screens.items():
                yield f"Switch to {name}", time_page_switch(*screen)
            for name, (key, selector) in review_keys.items():
                yield name, time_until_visible(partial(page.keyboard.press, key), selector)
            time_page_load(*screens["the library"])
            for name, action in library_actions.items():
                yield name, time_until_visible(action, "#library-grid img")

        rounds = [dict(time_all_actions()) for _ in range(options.repeats)]
        for name in rounds[0]:
            times = [seconds_by_action[name] for seconds_by_action in rounds]
            yield name, f"{statistics.median(times):.2f} s", f"{max(times):.2f} s"


PARTS = {
    "searches": (measure_searches, ("", "Result")),
    "browsing": (measure_browsing, ("Action, until images are visible", "Median", "Slowest")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
