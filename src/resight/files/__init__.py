"""Paths, directory scanning, exclusion rules, file hashes and sidecars."""
