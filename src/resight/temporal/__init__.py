"""Encode, compare and align sequences of frame vectors. Nothing here reads files or media."""
