"""Render images of matches, comparisons and attention weights."""
