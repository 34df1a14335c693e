"""Work out from file names which sidecars belong to a media file, and which files form a pair."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from resight.files.file_types import is_media_file

APPLE_DOUBLE_PREFIX = "._"

# Types that only describe another file. A file of any other type may be a sidecar too, but may
# also be a document that owns sidecars, so sharing a stem is not enough to move it.
_SIDECAR_SUFFIXES = frozenset({
    "aae", "ass", "cos", "dop", "idx", "json", "lrf", "lrv", "nfo", "on1", "pp3", "smi", "srt",
    "ssa", "sub", "sup", "thm", "txt", "vtt", "xml", "xmp", "yaml",
})  # fmt: skip
_LIVE_STILL_SUFFIXES = frozenset({"heic", "heif", "jpg", "jpeg"})
_LIVE_VIDEO_SUFFIXES = frozenset({"mov", "mp4"})

# Positions at which an owner's name may end: "a|.xmp", "a|_01.jpg.xmp", "c0001|m01.xml".
_NAME_BOUNDARY = re.compile(r"(?<=.)(?=[\W_])|(?<=\d)(?=[^\W\d])", re.DOTALL)
_NUMBERED_STEM = re.compile(r"(.+)(\(\d+\))", re.DOTALL)
_EDITED_STEM = re.compile(r"(.+)-[^\W\d_]+", re.DOTALL)  # "-edited", in any language
TAKEOUT_STEM_LENGTHS = (46, 47)  # Google Takeout truncates the stem of a JSON file to these


class Sidecar(NamedTuple):
    path: Path
    role: str  # the part of the name that is not the owner's, such as ".en.srt"
    is_exclusive: bool  # no other file can own it, so it moves with its owner


class DirectoryIndex:
    """The sidecars of one directory by owner, built in time linear in the number of entries.

    The constructor raises OSError if the directory cannot be listed.
    """

    def __init__(self, directory: Path) -> None:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
        self._directory = directory
        self.names = {entry.name for entry in entries}
        # A key is the normalised name or stem of a possible owner, or a Takeout JSON name.
        self._media_by_key = defaultdict[str, list[str]](list)
        self._documents_by_key = defaultdict[str, list[str]](list)
        self._sidecars_by_key = defaultdict[str, list[Sidecar]](list)
        self._media_names: set[str] = set()
        self._owner_by_sidecar: dict[str, str] = {}
        candidates = [
            entry
            for entry in entries
            if not entry.name.startswith(APPLE_DOUBLE_PREFIX) and not self._add_owner(entry)
        ]
        for entry in candidates:
            self._add_sidecar(entry)
            if entry.name.startswith(".") and entry.is_dir(follow_symlinks=False):
                self._add_hidden_directory(Path(entry))

    def find_sidecars(self, name: str) -> list[Sidecar]:
        """Return every file that may describe the file `name`, except its AppleDouble file."""
        takeout_roles = _list_takeout_roles(_normalise_name(name))
        sidecars: dict[Path, Sidecar] = {}
        for key, role in takeout_roles.items():
            for sidecar in self._sidecars_by_key.get(_get_takeout_key(key), ()):
                sidecars[sidecar.path] = sidecar._replace(role=role)
        for key in _list_owner_keys(name):
            for sidecar in self._sidecars_by_key.get(key, ()):
                sidecars.setdefault(sidecar.path, sidecar)
        return [sidecars[path] for path in sorted(sidecars) if path.name != name]

    def find_owner(self, name: str) -> str | None:
        """Return the name of a media file of which the file `name` may be a sidecar."""
        return self._owner_by_sidecar.get(name)

    def find_live_photo_partners(self, name: str) -> list[str]:
        """Return the videos with the stem of the still `name`, or the stills of a video."""
        stem, suffix = _split_name(name)
        if suffix not in _LIVE_STILL_SUFFIXES | _LIVE_VIDEO_SUFFIXES:
            return []
        return [other for other in self._media_by_key.get(stem, ()) if is_live_pair(name, other)]

    def _add_owner(self, entry: os.DirEntry[str]) -> bool:
        """Register `entry` as a possible owner of sidecars. Return whether it is a media file."""
        if _split_name(entry.name)[1] in _SIDECAR_SUFFIXES:
            return False
        if not is_media_file(entry):
            for key in _list_owner_keys(entry.name):
                self._documents_by_key[key].append(entry.name)
            return False
        normalised_name = _normalise_name(entry.name)
        self._media_names.add(normalised_name)
        takeout_keys = map(_get_takeout_key, _list_takeout_roles(normalised_name))
        for key in (*_list_owner_keys(entry.name), *takeout_keys):
            self._media_by_key[key].append(entry.name)
        return True

    def _add_sidecar(self, entry: os.DirEntry[str]) -> None:
        """Attach `entry` to each possible owner, down to the longest match with a media file."""
        name = _normalise_name(entry.name)
        stem, suffix = _split_name(name)
        roles: dict[str, str] = {}
        is_certain = True
        if (takeout_key := _get_takeout_key(name)) in self._media_by_key:
            roles[takeout_key] = ".json"
        is_numbered_json = suffix == "json" and _NUMBERED_STEM.fullmatch(stem)
        for prefix in _list_prefixes(name):
            role = name.removeprefix(prefix)
            is_suffix = role.startswith(".") and not (is_numbered_json and prefix != stem)
            if not is_suffix and (takeout_key in roles or entry.is_dir()):
                continue
            if prefix in self._media_by_key or prefix in self._documents_by_key:
                roles[prefix] = role
                is_certain = is_certain and is_suffix
            if prefix in self._media_by_key:
                break
        # Two owners for each key are enough to tell whether there are several.
        media_owners = [owner for key in roles for owner in self._media_by_key.get(key, ())[:2]]
        owners = set(media_owners)
        for key in roles.keys() - self._media_names:
            owners.update(self._documents_by_key.get(key, ())[:2])
        is_exclusive = is_certain and len(owners) == 1
        for key, role in roles.items():
            sidecar = Sidecar(self._directory / entry.name, role, is_exclusive)
            self._sidecars_by_key[key].append(sidecar)
        if media_owners:
            self._owner_by_sidecar[entry.name] = media_owners[0]

    def _add_hidden_directory(self, directory: Path) -> None:
        """Attach sidecars such as ".comments/a.jpg.xml". They never move."""
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                owner_key, suffix = _split_name(entry.name)
                if owner_key in self._media_names and not is_media_file(entry):
                    sidecar = Sidecar(Path(entry), f"{directory.name}/.{suffix}", False)
                    self._sidecars_by_key[owner_key].append(sidecar)


def is_live_pair(first_name: str, second_name: str) -> bool:
    """Return whether two file names in one directory may be the halves of a Live Photo."""
    first_stem, first_suffix = _split_name(first_name)
    second_stem, second_suffix = _split_name(second_name)
    suffixes = {first_suffix, second_suffix}
    has_both_kinds = suffixes & _LIVE_STILL_SUFFIXES and suffixes & _LIVE_VIDEO_SUFFIXES
    return first_stem == second_stem and bool(has_both_kinds)


def get_normalised_stem(name: str) -> str:
    """Return the stem of `name` in the form in which file names are compared."""
    return _split_name(name)[0]


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _split_name(name: str) -> tuple[str, str]:
    """Return the normalised stem and suffix, without the dot."""
    stem, dot, suffix = _normalise_name(name).rpartition(".")
    return (stem, suffix) if stem else (dot + suffix, "")


def _list_owner_keys(name: str) -> list[str]:
    return list(dict.fromkeys((_normalise_name(name), get_normalised_stem(name))))


def _list_prefixes(name: str) -> Iterator[str]:
    """Yield the prefixes of `name` that may be its owner's name or stem, longest first."""
    for boundary in reversed(list(_NAME_BOUNDARY.finditer(name))):
        yield name[: boundary.start()]


def _get_takeout_key(json_name: str) -> str:
    return f"/{json_name}"  # no file name contains a slash


def _list_takeout_roles(name: str) -> dict[str, str]:
    """Return the names that Google Takeout may give the JSON file of `name`, with their roles.

    The JSON file of "a(1).jpg" is "a.jpg(1).json" or "a.jpg.supplemental-metadata(1).json", and
    "a-edited.jpg" shares that of "a.jpg".
    """
    stem, suffix = _split_name(name)
    variants = [(stem, "", ".json")]
    if numbered := _NUMBERED_STEM.fullmatch(stem):
        variants.append((numbered[1], numbered[2], ".json"))
    if edited := _EDITED_STEM.fullmatch(variants[-1][0]):
        variants.append((edited[1], variants[-1][1], ".json of the unedited file"))
    roles: dict[str, str] = {}
    for base, number, role in variants:
        for extension in ("", ".supplemental-metadata"):
            json_stem = f"{base}.{suffix}{extension}"
            for length in (None, *TAKEOUT_STEM_LENGTHS):
                roles.setdefault(f"{json_stem[:length]}{number}.json", role)
    return roles
