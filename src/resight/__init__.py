"""Search directories of images and videos for the same footage, scene or object."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resight.api.functions import compare, evaluate
    from resight.api.library import Library
    from resight.api.shards import Shards
    from resight.errors import (
        DamageError,
        LibraryBusyError,
        LibraryError,
        MediaError,
        ModelError,
        ResightError,
        UsageError,
        WriteError,
    )
    from resight.records import (
        Adaptation,
        Alteration,
        Answer,
        AudioEdit,
        Box,
        CheckReport,
        CleanReport,
        Cluster,
        Clustering,
        Comparison,
        Decided,
        Decision,
        DirectoryOverlap,
        Duplicates,
        Evaluation,
        Family,
        File,
        Group,
        Hit,
        IndexReport,
        LibraryInfo,
        Match,
        Matches,
        Member,
        MergeReport,
        Move,
        Origin,
        Overlay,
        Page,
        Pair,
        PartialCopy,
        Problem,
        Progress,
        Provenance,
        QueryResult,
        Scores,
        Segment,
        SharedRegion,
        Span,
        TrainingReport,
        UndoReport,
        Unread,
    )
    from resight.reports.rows import rows
    from resight.training.settings import Training

__all__ = [
    "Adaptation",
    "Alteration",
    "Answer",
    "AudioEdit",
    "Box",
    "CheckReport",
    "CleanReport",
    "Cluster",
    "Clustering",
    "Comparison",
    "DamageError",
    "Decided",
    "Decision",
    "DirectoryOverlap",
    "Duplicates",
    "Evaluation",
    "Family",
    "File",
    "Group",
    "Hit",
    "IndexReport",
    "Library",
    "LibraryBusyError",
    "LibraryError",
    "LibraryInfo",
    "Match",
    "Matches",
    "MediaError",
    "Member",
    "MergeReport",
    "ModelError",
    "Move",
    "Origin",
    "Overlay",
    "Page",
    "Pair",
    "PartialCopy",
    "Problem",
    "Progress",
    "Provenance",
    "QueryResult",
    "ResightError",
    "Scores",
    "Segment",
    "Shards",
    "SharedRegion",
    "Span",
    "Training",
    "TrainingReport",
    "UndoReport",
    "Unread",
    "UsageError",
    "WriteError",
    "compare",
    "evaluate",
    "rows",
]
# The modules that define the names in `__all__`, with the fastest to import first.
_EXPORTING_MODULES = (
    "errors",
    "records",
    "training.settings",
    "api.library",
    "api.shards",
    "api.functions",
    "reports.rows",
)

# The exports are imported on first use, so that worker processes start quickly and the command
# can install its signal handling before any slow import.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for module_name in _EXPORTING_MODULES:
                module = import_module(f"resight.{module_name}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module 'resight' has no attribute {name!r}")

    def __dir__():
        return __all__
