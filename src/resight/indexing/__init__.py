"""Index directories: detect changed files, extract their features in workers, store the results."""
