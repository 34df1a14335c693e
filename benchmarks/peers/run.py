"""Run a peer (another copy detector) as a command, in the peers' environment, without resight.

    run.py PEER index DIRECTORY INDEX_FILE        store the descriptors of all files
    run.py PEER search QUERY INDEX_FILE           print the name of the best match
    run.py PEER score QUERY_DIRECTORY INDEX_FILE  print all similarities as JSON
    run.py PEER duplicates DIRECTORY ""           print the duplicate pairs as JSON

The module `peer_PEER` defines `describe_file`, `describe_directory` and `compute_similarity`, and
optionally `find_duplicates` and `SIMILARITY_FUNCTIONS`.
"""

import importlib
import json
import pickle
import sys
from pathlib import Path
from types import ModuleType


def score_queries(peer: ModuleType, queries: dict, stored: dict) -> list[dict]:
    """Return one table per similarity function, indexed by query name and then by file name."""
    return [
        {
            name: {file: compute_similarity(query, stored[file]) for file in stored}
            for name, query in queries.items()
        }
        for compute_similarity in getattr(peer, "SIMILARITY_FUNCTIONS", [peer.compute_similarity])
    ]


def main() -> None:
    peer_name, action, path, index_file = sys.argv[1:]
    peer = importlib.import_module(f"peer_{peer_name}")
    if action == "index":
        Path(index_file).write_bytes(pickle.dumps(peer.describe_directory(Path(path))))
    elif action == "duplicates":
        print(json.dumps(peer.find_duplicates(peer.describe_directory(Path(path)))))
    elif action == "score":
        stored = pickle.loads(Path(index_file).read_bytes())
        print(json.dumps(score_queries(peer, peer.describe_directory(Path(path)), stored)))
    else:
        stored = pickle.loads(Path(index_file).read_bytes())
        query = peer.describe_file(Path(path))
        print(max(stored, key=lambda file: peer.compute_similarity(query, stored[file])))


if __name__ == "__main__":
    main()
