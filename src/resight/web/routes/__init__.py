"""The routes of the HTTP API. Their docstrings are the descriptions in the OpenAPI document.

The parameter `media` is the ID of a library file or of an upload.
"""
