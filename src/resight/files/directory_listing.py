"""List a directory for evidence that another program manages the media in or below it."""

import gzip
import io
import os
import re
import unicodedata
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from resight.files.document_names import (
    MarkupStrings,
    extract_json_names,
    extract_text_names,
    parse_markup,
)
from resight.files.file_types import MEDIA_SUFFIXES
from resight.files.sidecars import TAKEOUT_STEM_LENGTHS
from resight.runtime.system import is_cloud_placeholder

_BLOCK_CHARACTERS = 1 << 20
_HEADER_BYTES = 64
_DATABASE_SIGNATURES = b"SQLite format 3\0", b"\0\1\0\0Standard Jet", b"\0\1\0\0Standard ACE"
_GZIP_SIGNATURE = b"\x1f\x8b"
_HTML_SUFFIXES = ".htm", ".html", ".shtml", ".xhtml"
# Databases, manifests and binary project files. Text projects are recognised by their references.
_CATALOG_NAME = re.compile(
    r""".*\.(db3?|sqlite3?|mdb|realm|plist|\w*proj(ect)?|\w*catalog\w*|lrcat|manifest
        |aep|blend|drp|indd|veg|wlmp|ifo|bdmv?)
    | (.*[._-])?manifest(\.(json|xml|ya?ml|toml))?""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# Thumbnail caches, AppleDouble files and resight's own databases do not depend on any file.
_HARMLESS_NAME = re.compile(
    r"\w*thumbs\w*\.db|\._.*|(library|damaged|comparisons|decisions)\.sqlite",
    re.IGNORECASE | re.DOTALL,
)
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*([\[{"]|$))')  # not an INI section


@dataclass(slots=True)
class DirectoryListing:
    """The evidence in one directory. Keys are paths in the form that `normalize_path` returns."""

    catalog_name: str | None = None  # a database, manifest or project file
    page_by_directory: dict[str, str] = field(default_factory=dict)
    document_by_file: dict[str, str] = field(default_factory=dict)

    def has_references(self) -> bool:
        return bool(self.page_by_directory or self.document_by_file)


def normalize_path(path: str | Path) -> str:
    """Return `path` in a form that is independent of letter case and Unicode composition."""
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()


def list_directory(directory: Path) -> DirectoryListing:
    """Return the catalog in `directory`, and the paths that its documents refer to."""
    listing = DirectoryListing()
    files, subdirectories = list[Path](), list[Path]()
    has_media = False
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if Path(entry.name).suffix[1:].lower() in MEDIA_SUFFIXES:
                has_media = True
            else:
                with suppress(OSError):
                    if entry.is_dir():
                        subdirectories.append(Path(entry))
                    elif entry.is_file() and not _HARMLESS_NAME.fullmatch(entry.name):
                        files.append(Path(entry))
    for path in sorted(files):
        if _CATALOG_NAME.fullmatch(path.name):
            listing.catalog_name = listing.catalog_name or path.name
        with suppress(OSError, EOFError, zlib.error):
            _inspect_file(path, has_media, listing)
    # Browsers save the assets of NAME.html in NAME_files, with the last word localised.
    pages = {path.stem: path.name for path in files if path.suffix.lower() in _HTML_SUFFIXES}
    for subdirectory in subdirectories:
        if page_name := pages.get(re.sub(r"[_.-][^\W_]+$", "", subdirectory.name)):
            listing.page_by_directory[normalize_path(subdirectory)] = page_name
    return listing


def _inspect_file(path: Path, has_media_siblings: bool, listing: DirectoryListing) -> None:
    """Add to `listing` what the contents of `path` show: a database, or references."""
    if is_cloud_placeholder(path.stat()):
        return
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_SIGNATURE) else file
        header = stream.read(_HEADER_BYTES)
        if header.startswith(_DATABASE_SIGNATURES):
            if not path.name.startswith("."):
                listing.catalog_name = listing.catalog_name or path.name
            return
        stream.seek(0)
        text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        blocks = iter(lambda: text.read(_BLOCK_CHARACTERS), "")
        first_character = header.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]
        suffix = path.suffix.lower()
        if suffix in _HTML_SUFFIXES:
            _add_page_references(path, parse_markup(blocks), listing)
        elif first_character == b"<":
            markup = parse_markup(blocks)
            _add_references(path, markup.links | markup.values | markup.text_nodes, listing)
        elif _JSON_START.match(header):
            _add_references(path, extract_json_names(blocks), listing)
        elif b"\0" not in header and has_media_siblings:
            _add_references(path, extract_text_names(blocks), listing)


def _resolve_media_paths(document: Path, strings: set[str]) -> set[str]:
    """Return the normalised paths of the `strings` that name media, as paths or as URLs."""
    return {
        normalize_path(document.parent / variant.removeprefix("file://").replace("\\", "/"))
        for string in strings
        for variant in (string, unquote(string.partition("?")[0]))
        if variant.rpartition(".")[2].lower() in MEDIA_SUFFIXES
    }


def _add_references(document: Path, strings: set[str], listing: DirectoryListing) -> None:
    """Add the media that `strings` name, except those of which `document` is a sidecar."""
    if document.suffix.lower() == ".xmp":
        return
    document_path = Path(normalize_path(document))
    for path in _resolve_media_paths(document, strings):
        if not _is_named_after(document_path, Path(path)):
            listing.document_by_file[path] = document.name


def _is_named_after(document: Path, media_path: Path) -> bool:
    """Return whether `document` has the name of a sidecar of `media_path`, truncated or not."""
    if document.parent != media_path.parent:
        return False
    if len(document.stem) in TAKEOUT_STEM_LENGTHS and media_path.name.startswith(document.stem):
        return True
    return document.name.startswith(f"{media_path.stem}.")


def _add_page_references(page: Path, markup: MarkupStrings, listing: DirectoryListing) -> None:
    """Add the media that `page` links to or embeds, and the subdirectories of embedded media.

    A path in the text of a page, as in resight's reports, is not a reference.
    """
    embedded_paths = _resolve_media_paths(page, markup.values)
    for path in embedded_paths | _resolve_media_paths(page, markup.links):
        listing.document_by_file[path] = page.name
    page_directory = Path(normalize_path(page.parent))
    for directory in {Path(path).parent for path in embedded_paths}:
        if page_directory in directory.parents:
            listing.page_by_directory[str(directory)] = page.name
