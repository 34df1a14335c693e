"""Partition a library into clusters of one scene or one topic, each with a representative."""
