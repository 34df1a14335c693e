"""Parsers that add every element of an image file to a `MetadataSet`, except harmless ones."""
