"""Terminal text for the result of indexing: a summary, and a line for each problem."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from resight.cli.output import format_path, print_status
from resight.records import IndexReport, Problem
from resight.text import format_count


def format_index_summary(report: IndexReport) -> str:
    counts_by_label = {
        "unchanged": report.unchanged,
        "moved": report.moved,
        "vanished": len(report.vanished),
        "skipped": len(report.skipped),
        "partly read": len(report.partly_read),
        "excluded": len(report.passed_over),
    }
    parts = [f"{format_count(report.added, 'file')} added"]
    parts += [f"{count:,} {label}" for label, count in counts_by_label.items() if count]
    if report.semantic_frames:
        parts.append(f"{format_count(report.semantic_frames, 'semantic vector')} computed")
    return ", ".join(parts)


def print_index_problems(report: IndexReport) -> None:
    for line in format_index_problems(report):
        print_status(line)


def format_index_problems(report: IndexReport) -> list[str]:
    """Return a line for each problem file, and one for each cause of exclusion."""
    lines = format_file_problems(report.vanished, report.skipped, report.partly_read)
    lines += [
        f"{format_path(problem.path)}: {problem.cause}; audio skipped"
        for problem in report.audio_skipped
    ]
    # Exclusions are grouped because a NAS has a thumbnail directory in every directory.
    paths_by_cause: defaultdict[str, list[Path]] = defaultdict(list)
    for problem in report.passed_over:
        paths_by_cause[problem.cause].append(problem.path)
    for cause, paths in paths_by_cause.items():
        suffix = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        lines.append(f"{format_path(paths[0])}{suffix}: {cause}; excluded")
    return lines


def format_file_problems(
    vanished: Iterable[Path] = (),
    skipped: Iterable[Problem] = (),
    partly_read: Iterable[Problem] = (),
) -> list[str]:
    lines = [f"{format_path(path)}: vanished" for path in vanished]
    for problems, outcome in ((skipped, "skipped"), (partly_read, "partly read")):
        lines += [
            f"{format_path(problem.path)}: {problem.cause}; {outcome}" for problem in problems
        ]
    return lines
