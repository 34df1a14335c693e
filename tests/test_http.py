"""The HTTP API and its access control, directory watching, and standalone HTML reports."""

import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from http_client import create_client, wait_for_job
from PIL import Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight.records import to_json_value


@pytest.fixture
def client(start_server, writable_library):
    with create_client(start_server(writable_library, "--upload-mb", "1")) as authenticated_client:
        yield authenticated_client


def create_anonymous_client(login_url):
    base_url = login_url.partition("?")[0]
    return httpx.Client(base_url=base_url, follow_redirects=True, trust_env=False, timeout=20)


def upload_file(client, path):
    """Upload the bytes of `path`, and return the media id."""
    return client.post("/api/uploads", files={"file": path.read_bytes()}).json()["id"]


def test_api_results_equal_command_and_library_results(
    client, run_cli, writable_library, archive, tmp_path
):
    query = shutil.copyfile(archive / "films/2.mp4", tmp_path / "q.mp4")
    options = "--from", "0:03", "--to", "8", "--top", "3"
    [expected] = run_cli(
        "search", "q.mp4", *options, "--json", "--library", writable_library.path
    ).json
    parameters = {"from": "0:03", "to": 8, "top": 3}

    files = {"file": ("q.mp4", query.read_bytes())}
    assert client.post("/api/search", params=parameters, files=files).json() == expected
    media_id = expected["matches"][0]["id"]
    response = client.post("/api/search", params=parameters | {"media": media_id})
    assert response.json()["matches"] == expected["matches"]

    writable_library.remove(archive / "films")
    writable_library.index(save_image(tmp_path / "crop.jpg", generate_image(4)[60:]))
    duplicates = writable_library.duplicates()
    assert client.get("/api/duplicates").json() == to_json_value(duplicates)
    assert "/api/search" in client.get("/openapi.json").json()["paths"]

    first_member, second_member = duplicates.versions[0].members
    member_ids = {"first": first_member.id, "second": second_member.id}
    decision = client.post("/api/duplicates/keep", params=member_ids).json()
    assert client.get("/api/decisions").json() == [decision]
    assert to_json_value(writable_library.decisions()) == [decision]
    decision_url = f"/api/decisions/{decision['id']}"
    assert client.delete(decision_url).status_code == 204
    assert client.delete(decision_url).status_code == 404


def test_invalid_requests_return_a_status_code_and_a_cause(client):
    for response, expected_status, expected_cause in [
        (client.post("/api/search", files={"file": ("a.jpg", b"words")}), 422, "not an image"),
        (client.post("/api/uploads", files={"file": ("a.jpg", b"")}), 422, "empty file"),
        (client.post("/api/search?media=1&box=1,2"), 400, "not a box"),
        (client.post("/api/search"), 400, "Send a form"),
        (client.get(f"/api/media/{10**30}/file"), 404, "no file"),
        (client.post("/api/search", files={"file": ("a.jpg", bytes(2_000_000))}), 413, "1 MB"),
    ]:
        assert response.status_code == expected_status
        assert expected_cause in response.json()["detail"]


def test_size_limit_applies_to_an_upload_without_content_length(client):
    def generate_chunks():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        for _ in range(12):
            yield bytes(100_000)

    headers = {"content-type": "multipart/form-data; boundary=x"}
    response = client.post("/api/uploads", content=generate_chunks(), headers=headers)
    assert response.status_code == 413
    assert "1 MB" in response.json()["detail"]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_cross_origin_reads_and_writes_are_forbidden(client, headers):
    assert client.get("/api/files", headers=headers).status_code == 403
    response = client.post("/api/duplicates/distinct?first=1&second=2", headers=headers)
    assert response.status_code == 403


def test_every_route_requires_the_printed_token_on_loopback(start_server, library):
    login_url = start_server(library)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", login_url)
    with create_client(login_url) as client, create_anonymous_client(login_url) as anonymous_client:
        routes = client.get("/openapi.json").json()["paths"]
        assert {"/api/clean", "/api/media/{media}/file"} <= set(routes)
        asset_url = re.search(r"/static/[^\"]+", client.get("/").text)[0]
        routes |= {"/": ["get"], asset_url: ["get"]}
        for route, methods in routes.items():
            for method in methods:
                response = anonymous_client.request(method, re.sub(r"{\w+}", "1", route))
                assert response.status_code == 401, (method, route)
        for invalid_token in ("", "incorrect", "é"):
            assert anonymous_client.get("/", params={"token": invalid_token}).status_code == 401
        assert client.get("/api/info", headers={"authorization": "Bearer x"}).status_code == 401
        assert client.get("/api/media/1/file").status_code == 200


def test_environment_variable_sets_the_token(start_server, library, monkeypatch):
    monkeypatch.setenv("RESIGHT_TOKEN", "a secret")
    with create_anonymous_client(start_server(library)) as client:
        assert client.get("/api/info").status_code == 401
        assert client.get("/api/info", headers={"authorization": "Bearer a secret"}).is_success


def test_token_option_sets_the_token_and_warns_about_the_process_list(start_server, library, capfd):
    with create_anonymous_client(start_server(library, "--token", "a secret")) as client:
        assert client.get("/api/info", headers={"authorization": "Bearer a secret"}).is_success
    assert "Set RESIGHT_TOKEN instead" in capfd.readouterr().err


def test_neither_the_cookie_nor_the_session_key_alone_grants_api_access(start_server, library):
    # A browser sends the cookie to every port of the host, and image URLs contain the key.
    login_url = start_server(library)
    with create_anonymous_client(login_url) as client:
        session_key = client.get(login_url).raise_for_status().url.params["session"]
        [cookie] = client.cookies.values()
        assert client.get("/api/info", params={"session": session_key}).status_code == 200
        assert client.get("/api/info").status_code == 401
        assert client.get("/api/info", params={"session": cookie}).status_code == 401
        assert "session" not in client.get("/").url.params

        client.cookies.clear()
        assert client.get("/api/info", params={"session": session_key}).status_code == 401
        for secret in (cookie, session_key):
            assert client.get("/", params={"token": secret}).status_code == 401


def find_non_loopback_address():
    """Return an IPv4 address of this machine outside 127.0.0.0/8, or skip the test."""
    for interface_addresses in psutil.net_if_addrs().values():
        for entry in interface_addresses:
            if entry.family == socket.AF_INET and not entry.address.startswith("127."):
                return entry.address
    pytest.skip("needs a network interface other than loopback")


def test_non_loopback_address_requires_the_printed_token(start_server, library):
    host = find_non_loopback_address()
    login_url = start_server(library, "--host", host)
    with create_anonymous_client(login_url) as client:
        response = client.get("/", headers={"accept": "text/html"})
        assert response.status_code == 401
        assert response.text.startswith("<!doctype html>")
        assert client.get("/api/files/1/thumbnail").status_code == 401

        # Logging in to a second server must not replace the cookie of the first.
        session_parameters = client.get(login_url).raise_for_status().url.params
        assert client.get(start_server(library, "--host", host)).is_success
        assert client.get("/api/files/1/thumbnail", params=session_parameters).is_success


def test_uploads_without_a_signature_are_accepted_and_errors_omit_the_temporary_path(
    client, tmp_path
):
    for name in ("a.TGA", "a.pcx", "a.ico"):
        content = save_image(tmp_path / name, generate_image(1)).read_bytes()
        upload = client.post("/api/uploads", files={"file": (name, content)}).json()
        assert upload["path"] == name

    response = client.post("/api/search", params={"media": upload["id"], "box": "999,999,9,9"})
    assert response.status_code == 400
    assert response.json()["detail"].startswith("the box must")


@pytest.mark.slow
def test_search_is_cancelled_by_a_disconnect_or_a_shutdown(start_server, library, tmp_path):
    short_video = save_video(
        tmp_path / "q.mp4", make_frame_renderer(7, shot_seconds=1, size=(96, 54)), 6, fps=4
    )
    long_video = tmp_path / "long.mkv"
    save_video(
        long_video, lambda seconds: make_frame_renderer(7, 1, (64, 36))(seconds % 6), 2400, fps=1
    )
    with create_client(start_server(library), timeout=30) as client:
        server_process = psutil.Process(start_server.process.pid)
        parameters = {"media": upload_file(client, long_video)}

        def search_until_timeout(timeout_seconds):
            with pytest.raises(httpx.ReadTimeout):
                client.post("/api/search", params=parameters, timeout=timeout_seconds)

        with ThreadPoolExecutor(20) as pool:
            list(pool.map(search_until_timeout, [1] * 20))
        assert client.get("/api/media/1/frame").is_success
        assert client.post("/api/search", files={"file": short_video.read_bytes()}).is_success
        assert server_process.cpu_percent(0.5) < 20

        with ThreadPoolExecutor(1) as pool:
            pending_search = pool.submit(client.post, "/api/search", params=parameters)
            time.sleep(0.5)
            server_process.send_signal(signal.SIGINT)
            assert pending_search.result().status_code == 503
        start_server.process.wait(15)


def test_decisions_are_accepted_during_indexing_and_a_killed_run_has_no_progress(
    client, writable_library, long_video
):
    command = [sys.executable, "-m", "resight", "index", long_video]
    command += ["--library", writable_library.path, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as index_process:
        while not client.get("/api/progress").json():
            assert index_process.poll() is None
        workers = psutil.Process(index_process.pid).children()
        for worker in workers:
            worker.suspend()

        assert client.post("/api/duplicates/distinct?first=1&second=2").status_code == 204
        assert client.get("/api/progress").json()

        for process in (index_process, *workers):
            process.kill()
    assert client.get("/api/progress").json() is None
    assert len(writable_library.decisions()) == 1


def test_frames_include_an_earlier_frame_that_is_still_displayed_at_start(client, tmp_path):
    video_path = save_video(tmp_path / "q.mkv", make_frame_renderer(1), 0, times=[0, 0.5, 9])
    media_id = upload_file(client, video_path)
    frames = client.get(f"/api/media/{media_id}/frames", params={"start": 6}).json()
    assert [frame["time"] for frame in frames] == [0.5]


@pytest.mark.parametrize("has_identical_copy", [False, True])
def test_review_agrees_with_duplicates_after_two_spare_files_are_marked_distinct(
    start_server, empty_library, tmp_path, has_identical_copy
):
    original = save_image(tmp_path / "media/original.jpg", generate_image(4), quality=95)
    for quality in (70, 50):
        reencoded = original.with_name(f"{quality}.jpg")
        Image.open(original).save(reencoded, quality=quality)
        if has_identical_copy:
            shutil.copyfile(reencoded, reencoded.with_name(f"{quality}-copy.jpg"))
    empty_library.index(original.parent)

    with create_client(start_server(empty_library)) as client:
        client.post("/api/review").raise_for_status()
        wait_for_job(client)
        initial_count = client.get("/api/review").json()["spare"]
        assert initial_count == (4 if has_identical_copy else 2)
        empty_library.mark_distinct(original.with_name("50.jpg"), original.with_name("70.jpg"))
        review_groups = client.get("/api/review").json()["families"]

    actual = {group["members"][0]["path"]: group["spare"] for group in review_groups}
    expected = {
        str(group.keep): list(map(str, group.files[1:]))
        for group in empty_library.duplicates().groups
    }
    assert actual == expected
    assert sum(map(len, actual.values())) == initial_count - 1


def test_clean_is_forbidden_without_the_clean_to_option(client):
    assert client.post("/api/clean?count=0").status_code == 403
    assert client.post("/api/clean/undo").status_code == 403


def test_only_indexed_and_unmodified_files_are_served(client, writable_library, tmp_path):
    path = save_image(tmp_path / os.fsdecode(b"z\xff.jpg"), generate_image(1))
    writable_library.index(path)
    files = client.get("/api/files").json()["files"]
    [file_id] = [file["id"] for file in files if file["path"] == str(path)]
    file_url = f"/api/media/{file_id}/file"
    assert client.get(file_url, headers={"range": "bytes=2-9"}).content == path.read_bytes()[2:10]
    assert client.get("/api/media/library.sqlite/file").status_code == 404

    path.unlink()
    path.symlink_to(writable_library.path / "library.sqlite")
    assert client.get(file_url).status_code == 410
    assert client.get(f"/api/files/{file_id}/thumbnail").content.startswith(b"\xff\xd8")


@pytest.mark.slow
def test_concurrent_searches_succeed_while_another_process_indexes(
    client, writable_library, archive, tmp_path
):
    new_directory = tmp_path / "more"
    for offset in range(150):
        save_image(new_directory / f"{offset}.jpg", generate_image(90)[offset:, offset:])
    queries = [archive / f"photos/{index % 12}.jpg" for index in range(32)]
    progress_responses = []

    def record_progress(_):
        progress_responses.append(client.get("/api/progress").json())

    def search_photos(query):
        parameters = {"folder": str(archive / "photos")}
        return client.post("/api/search", params=parameters, files={"file": query.read_bytes()})

    with ThreadPoolExecutor(17) as pool:
        index_future = pool.submit(writable_library.index, new_directory, progress=record_progress)
        responses = pool.map(search_photos, queries)
        best_paths = [response.json()["matches"][0]["path"] for response in responses]

    assert best_paths == list(map(str, queries))
    assert index_future.result().added == progress_responses[-1]["total"] == 150
    assert client.get("/api/progress").json() is None


def test_watch_indexes_a_new_file(empty_library, tmp_path):
    save_image(tmp_path / "inbox/a.jpg", generate_image(1))
    stop_event = threading.Event()
    timeout_timer = threading.Timer(30, stop_event.set)
    timeout_timer.start()
    reports = empty_library.watch(tmp_path / "inbox", stop=stop_event)
    assert next(reports).added == 1

    new_path = save_image(tmp_path / "inbox/nested/b.jpg", generate_image(2))
    assert any(report.added for report in reports)
    timeout_timer.cancel()
    assert empty_library.search(new_path)[0].path == new_path


@pytest.mark.parametrize("command", ["search", "compare", "duplicates"])
@pytest.mark.slow
def test_html_report_is_self_contained_with_hashes_and_versions(run_cli, tmp_path, command):
    markup_name = "<img src=x onerror=a()>.jpg"
    markup_path = save_image(tmp_path / "m" / markup_name, generate_image(1))
    save_image(tmp_path / "m/b.png", generate_image(1))
    run_cli("index", "m")
    arguments_by_command = {
        "search": ["m/b.png"],
        "compare": ["m/b.png", f"m/{markup_name}"],
        "duplicates": [],
    }

    for _ in range(2):  # the second run overwrites the first report
        run_cli(command, *arguments_by_command[command], "--html", "r.html")

    html = (tmp_path / "r.html").read_text()
    assert markup_name not in html
    assert "&lt;img src=x" in html
    assert hashlib.sha256(markup_path.read_bytes()).hexdigest() in html
    assert "resight 0." in html
    assert "onnxruntime" in html
    assert set(re.findall(r'(?:src|href)="(.{5})', html)) == {"data:"}
