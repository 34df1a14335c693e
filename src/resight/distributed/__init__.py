"""Index and search on the nodes of a Ray cluster."""

import os

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")  # must precede the import of Ray
