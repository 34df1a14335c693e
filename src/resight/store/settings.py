"""A library's configuration: its recipe, its temporal encoder's origin and its exclusions.

The recipe's *fingerprint* identifies the weights that made the stored vectors. An *exclusion* is
a pattern of `index --exclude`, stored with the directory that it was given for.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from resight.errors import LibraryError, UsageError
from resight.features.registry import RECIPES, compute_fingerprint, read_default_encoder
from resight.store.database import Database
from resight.store.semantic_vectors import is_semantic_library


def build_initial_settings(recipe_name: str) -> dict[str, object]:
    """Return the settings of a new library."""
    settings: dict[str, object] = {
        "recipe": recipe_name,
        "fingerprint": compute_fingerprint(recipe_name),
    }
    if encoder := read_default_encoder(recipe_name):
        settings |= {"encoder": encoder, "encoder version": 1, "previous encoder": b""}
    return settings


def get_encoder_origin(database: Database) -> str:
    """Return "none", "shipped" or "trained" for the temporal encoder that ranks the matches."""
    if is_semantic_library(database):
        return "trained" if database.has_setting("semantic encoder") else "none"
    if not database.has_setting("encoder"):
        return "none"
    shipped_encoder = read_default_encoder(database.get_setting("recipe"))
    if shipped_encoder and shipped_encoder == database.get_setting("encoder"):
        return "shipped"
    return "trained"


def get_recipe_name(database: Database, expected_name: str | None = None) -> str:
    """Return the name of the library's recipe.

    Raises `UsageError` if it is not `expected_name`, and `LibraryError` if this version of resight
    cannot compute the same vectors.
    """
    with database.open_snapshot():
        name: str = database.get_setting("recipe")
        fingerprint = database.get_setting("fingerprint")
    if expected_name not in (None, name):
        raise UsageError(
            f"{database.directory} was indexed with the recipe {name!r}, not {expected_name!r}. "
            "The vectors of two recipes cannot be compared, so use one recipe or a new library."
        )
    if name not in RECIPES or fingerprint != compute_fingerprint(name):
        raise LibraryError(
            f"{database.directory} was indexed with a version of the recipe {name!r} that this "
            "version of resight does not have. Use the version of resight that created it, or "
            "index into a new library."
        )
    return name


def read_exclusions(database: Database) -> dict[Path, list[str]]:
    """Return each directory's patterns in the order given. Parents precede their descendants."""
    if not database.has_table("exclusions"):
        return {}
    exclusions: dict[Path, list[str]] = {}
    query = "SELECT folder, pattern FROM exclusions ORDER BY folder, id"
    for directory, pattern in database.execute(query):
        exclusions.setdefault(Path(os.fsdecode(directory)), []).append(os.fsdecode(pattern))
    return exclusions


def add_exclusions(database: Database, directory: Path, patterns: Iterable[str]) -> None:
    """Append `patterns`. A repeated pattern moves to the end, because the last match decides."""
    query = "INSERT OR REPLACE INTO exclusions VALUES (NULL, ?, ?)"
    for pattern in patterns:
        database.execute(query, os.fsencode(directory), os.fsencode(pattern))
