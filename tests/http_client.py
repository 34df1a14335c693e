"""An HTTP client for the link that `resight serve` prints."""

import time

import httpx


def create_client(link, timeout=60):
    """Return a client that sends the token of `link` as a bearer token."""
    url = httpx.URL(link)
    return httpx.Client(
        base_url=url.copy_with(query=None),
        headers={"authorization": f"Bearer {url.params['token']}"},
        timeout=timeout,
        trust_env=False,
    )


def wait_for_job(client):
    """Return the server's latest job, once it has ended."""
    while (job := client.get("/api/status").json()["job"])["state"] in ("running", "stopping"):
        time.sleep(0.05)
    return job
