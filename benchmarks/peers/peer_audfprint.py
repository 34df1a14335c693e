"""Run audfprint (Dan Ellis; the PyPI package audfprint2) with its command's default settings.

    peer_audfprint.py TRACK_DIRECTORY QUERY...

Prints JSON: each query's best match as [file name, offset in seconds], and the CPU seconds of
indexing and querying as [in audfprint, in its FFmpeg subprocesses].
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from audfprint2.cli import setup_analyzer, setup_matcher
from audfprint2.core.hash_table import HashTable


def read_cpu_seconds() -> np.ndarray:
    times = os.times()
    return np.array([times.user + times.system, times.children_user + times.children_system])


def create_analyzer(is_match: bool):
    return setup_analyzer(20.0, is_match, 5, 3, 30.0, 0, 11025, True, None)


def main() -> None:
    track_directory, *query_paths = map(Path, sys.argv[1:])
    start_seconds = read_cpu_seconds()
    table, analyzer = HashTable(), create_analyzer(is_match=False)
    for path in sorted(track_directory.iterdir()):
        analyzer.ingest(table, str(path))
    indexed_seconds = read_cpu_seconds()

    analyzer = create_analyzer(is_match=True)
    matcher = setup_matcher(2, 100, 5, 1, False, False, 0.05, False, False, False)
    matches = {}
    for path in query_paths:
        rows, _, _ = matcher.match_file(analyzer, table, str(path))
        matches[path.name] = [
            [Path(table.names[row[0]]).name, float(row[2] * analyzer.n_hop / analyzer.target_sr)]
            for row in rows
        ]
    result = {
        "matches": matches,
        "index_seconds": (indexed_seconds - start_seconds).tolist(),
        "query_seconds": (read_cpu_seconds() - indexed_seconds).tolist(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
