"""Load the semantic vectors of a directory of classes as training examples."""

from contextlib import closing
from pathlib import Path

from resight import Library
from resight.store.database import Database
from resight.training.examples import TrainingExamples
from resight.training.sources import ExampleBuilder


def load_semantic_examples(class_directory: Path, library_path: Path) -> TrainingExamples:
    """Index `class_directory` into the library at `library_path`, and return its clips."""
    with Library(library_path) as library:
        library.index(class_directory, semantic=True, audio=False)
    with closing(Database(library.path)) as database, database.open_snapshot():
        return ExampleBuilder(database).build_from_events(class_directory.resolve())
