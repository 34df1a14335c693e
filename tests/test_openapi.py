"""Requests that Schemathesis generates from the OpenAPI document cause no server error."""

import re
import subprocess
import sys

import httpx
import pytest

pytestmark = [pytest.mark.usefixtures("single_core"), pytest.mark.slow]


def test_generated_requests_cause_no_server_error(start_server, writable_library, tmp_path):
    url = httpx.URL(start_server(writable_library, "--clean-to", tmp_path / "spare"))
    options = {
        "--header": f"Authorization: Bearer {url.params['token']}",
        "--checks": "not_a_server_error",
        "--phases": "coverage,fuzzing",
        "--max-examples": "15",
        "--seed": "1",
        "--generation-database": "none",
        "--request-timeout": "120",
        "--suppress-health-check": "all",
        # These start jobs, which would move the shared media or download a model. Other tests
        # cover them, and their only parameter is an integer.
        "--exclude-path-regex": "^/api/(clean|semantic)",
    }
    schema_url = str(url.copy_with(path="/openapi.json", query=None))
    arguments = [f"{name}={value}" for name, value in options.items()]

    result = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", schema_url, *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )

    assert result.returncode == 0, result.stdout
    generated_count = int(re.search(r"(\d+) generated", result.stdout)[1])
    assert generated_count > 300
