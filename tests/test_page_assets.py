"""How the server delivers the page's scripts and style sheets."""

import mimetypes
import re
import shutil

from fastapi import FastAPI
from fastapi.testclient import TestClient

from resight.web.routes import page


def create_client():
    app = FastAPI()
    app.include_router(page.create_router())
    return TestClient(app)


def list_asset_urls(client):
    return set(re.findall(r'"(/static/[^"]+)"', client.get("/").text))


def test_assets_are_cacheable_and_their_types_ignore_a_simulated_windows_registry():
    mimetypes.add_type("text/plain", ".js")
    client = create_client()

    responses = [client.get(url) for url in list_asset_urls(client)]

    mimetypes.add_type("text/javascript", ".js")
    media_types = {response.headers["content-type"].split(";")[0] for response in responses}
    assert media_types == {"text/javascript", "text/css"}
    assert all("immutable" in response.headers["cache-control"] for response in responses)


def test_change_to_one_script_changes_every_asset_url(tmp_path, monkeypatch):
    old_urls = list_asset_urls(create_client())
    directory = shutil.copytree(page._STATIC_DIRECTORY, tmp_path / "static")
    monkeypatch.setattr(page, "_STATIC_DIRECTORY", directory)
    assert list_asset_urls(create_client()) == old_urls

    (directory / "dom.js").write_text("export {};")

    assert not list_asset_urls(create_client()) & old_urls
