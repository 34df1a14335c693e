"""Extract the strings that may name media files from a markup, JSON or plain text document.

A named file is not spare: the document may hold its only caption, or break if the file moves.
Each function takes the document as consecutive `blocks` of text, so that its size is not limited.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from html.parser import HTMLParser

from resight.files.file_types import MEDIA_SUFFIXES

_MAX_PATH_CHARACTERS = 4096
_MEDIA_SUFFIX = re.compile(rf"\.({'|'.join(sorted(MEDIA_SUFFIXES))})(?![^\W_])", re.IGNORECASE)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<closing_quote>")?', re.DOTALL)
_LISTED_NAME = re.compile(
    rf'\n[\["]?(?P<name>(?!\s)[^\n/\\]{{1,255}}?{_MEDIA_SUFFIX.pattern})', re.IGNORECASE
)
_ABSOLUTE_PATH = re.compile(r"[/\\]|\w+:")


class MarkupStrings(HTMLParser):
    """Collects the strings of an HTML or XML document that contain a media suffix."""

    def __init__(self) -> None:
        super().__init__()
        self.links = set[str]()  # attribute values of <a> elements
        self.values = set[str]()  # attribute values of other elements
        self.text_nodes = set[str]()  # including the attributes that are displayed as text
        self._text = ""  # of the current node, which a block boundary can split

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._text = ""
        for name, value in attrs:
            if name in ("alt", "title"):
                _add_candidate(self.text_nodes, value or "")
            else:
                _add_candidate(self.links if tag == "a" else self.values, value or "")

    def handle_endtag(self, tag: str) -> None:
        self._text = ""

    def handle_data(self, data: str) -> None:
        self._text = (self._text + data)[-_MAX_PATH_CHARACTERS:]
        _add_candidate(self.text_nodes, self._text.strip())

    def unknown_decl(self, data: str) -> None:
        _add_candidate(self.text_nodes, data.removeprefix("CDATA[").strip())


def parse_markup(blocks: Iterable[str]) -> MarkupStrings:
    markup = MarkupStrings()
    with suppress(ValueError):  # a character reference with thousands of digits
        for block in blocks:
            markup.feed(block)
        markup.close()
    return markup


def extract_json_names(blocks: Iterable[str]) -> set[str]:
    """Return the JSON strings that contain a media suffix, except absolute paths."""
    literals = set[str]()
    open_literal = ""
    for block in blocks:
        text, open_literal = open_literal + block, ""
        for match in _JSON_STRING.finditer(text):
            if match["closing_quote"]:
                _add_candidate(literals, match[0])
            else:  # it continues in the next block, possibly within an escape sequence
                start = match[0] if len(match[0]) <= _MAX_PATH_CHARACTERS else '"'
                open_literal = start + text[match.end() :]
    strings = set[str]()
    for literal in literals:
        with suppress(ValueError):
            strings.add(json.loads(literal))
    return _remove_absolute_paths(strings)


def extract_text_names(blocks: Iterable[str]) -> set[str]:
    """Return the file names without a directory that start a line or an INI section.

    Names elsewhere in a line do not count, because logs and resight's own output contain them.
    """
    names = set[str]()
    text = "\n"
    for block in blocks:
        text = text[-_MAX_PATH_CHARACTERS:] + block
        names.update(match["name"] for match in _LISTED_NAME.finditer(text))
    return names


def _add_candidate(candidates: set[str], string: str) -> None:
    if len(string) <= _MAX_PATH_CHARACTERS and _MEDIA_SUFFIX.search(string):
        candidates.add(string)


def _remove_absolute_paths(strings: set[str]) -> set[str]:
    """Remove absolute paths, because reports such as resight's own contain them."""
    return {string for string in strings if not _ABSOLUTE_PATH.match(string)}
