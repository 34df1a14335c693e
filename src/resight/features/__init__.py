"""Feature extraction: the recipes that convert an image to vectors."""
