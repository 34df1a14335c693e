"""Enumerate the elements of video containers, streams and bitstreams."""
