"""The web page and its HTTP API, which is a thin layer over `Library`."""

MAX_UPLOAD_MB = 4000
