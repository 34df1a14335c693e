"""Whether a file can go with nothing lost, given another. Decided on the originals."""
