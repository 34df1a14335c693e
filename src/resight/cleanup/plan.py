"""Plan the moves of `clean`: each spare file, its sidecars and its target."""

from dataclasses import replace
from pathlib import Path

from resight.cleanup.journal import Journal
from resight.cleanup.metadata_check import group_inseparable_moves
from resight.files.external_metadata import ExternalMetadataReader, find_pair_blocker
from resight.records import CleanReport, Duplicates, Move, Problem


def select_spare_files(duplicates: Duplicates, paths: set[Path]) -> Duplicates:
    """Return `duplicates` with every keeper, and only the spare files that are in `paths`."""
    groups = []
    for group in duplicates.groups:
        keeper, *spare_files = group.members
        selected_files = [file for file in spare_files if file.path in paths]
        groups.append(replace(group, members=(keeper, *selected_files)))
    return replace(duplicates, groups=groups)


def explain_retained_files(duplicates: Duplicates, paths: set[Path]) -> list[Problem]:
    """Return a problem for each of `paths` that is not a spare file in `duplicates`."""
    spare_paths = {path for group in duplicates.groups for path in group.files[1:]}
    causes = {group.keep: "it is now the file to keep" for group in duplicates.groups}
    for family in duplicates.unchecked:
        causes |= dict.fromkeys(family.files, "it or one of its copies cannot be reached")
    causes |= {problem.path: problem.cause for problem in duplicates.skipped}
    return [
        Problem(path, causes.get(path, "it is not spare")) for path in sorted(paths - spare_paths)
    ]


def plan_moves(duplicates: Duplicates, journal: Journal) -> CleanReport:
    """Return a move for each spare file in `duplicates`, or a problem if it cannot move."""
    report = CleanReport(done=False)
    reader = ExternalMetadataReader()
    metadata_by_path = {}
    moves = []
    for group in duplicates.groups:
        for file in group.members[1:]:
            if file.path.is_relative_to(journal.destination):
                continue
            metadata_by_path[file.path] = reader.read_metadata(file.path)
            sidecars = metadata_by_path[file.path].movable_sidecars
            if conflict := journal.find_target_conflict([file.path, *sidecars]):
                report.left.append(Problem(file.path, conflict))
            else:
                moves.append(Move(file, group.keep, journal.get_target(file.path), sidecars))
    for batch in group_inseparable_moves(moves):
        keeper_by_spare = {move.file.path: move.keep for move in batch}
        blockers = (
            find_pair_blocker(path, metadata_by_path[path], keeper_by_spare)
            for path in keeper_by_spare
        )
        if blocker := next(filter(None, blockers), None):
            report.left += (Problem(path, blocker) for path in keeper_by_spare)
        else:
            report.moves += batch
    report.freed = sum(move.file.bytes for move in report.moves)
    return report
