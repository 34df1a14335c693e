"""The `merge` workflow: open the source libraries, check their recipes, and copy their contents."""

from contextlib import ExitStack, closing
from pathlib import Path

from resight.maintenance.merge import INHERITED_SETTINGS, LibraryMerger
from resight.records import MergeReport, ProgressCallback
from resight.store.database import Database
from resight.store.semantic_vectors import is_semantic_library
from resight.store.settings import get_recipe_name


def merge_libraries(
    target: Database,
    source_paths: list[Path],
    requested_recipe: str | None,
    progress: ProgressCallback,
) -> MergeReport:
    """Merge the libraries at `source_paths` into `target`. All must have the same recipe.

    If `target` does not exist, it is created with the settings of the first source.
    """
    sources = [Database(path) for path in source_paths]
    recipe = get_recipe_name(target, requested_recipe) if target.exists() else requested_recipe
    with ExitStack() as stack:
        for source in sources:
            stack.enter_context(closing(source))
            stack.enter_context(source.open_snapshot())
            recipe = get_recipe_name(source, recipe)  # raises if the recipes differ
            is_semantic_library(source)  # raises if its vectors are those of another model
        inherited_settings = {name: sources[0].get_setting(name) for name in INHERITED_SETTINGS}
        initial_settings = {name: value for name, value in inherited_settings.items() if value}
        with target.open_writer(create=initial_settings):
            return LibraryMerger(target, progress).merge_sources(sources)
