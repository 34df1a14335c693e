"""Decode images and videos into upright RGB frames with timestamps."""
