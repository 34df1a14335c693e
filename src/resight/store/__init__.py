"""Storage of a library: a SQLite database, and FAISS vector indexes that are derived from it.

All SQL on a library is in this package. It uses these terms:

- A *content* is the bytes of an image or a video, identified by their SHA-256.
- A *file* is a path at which a content was seen. Identical files share one content.
- A *frame* is one sampled picture of a content, stored as a vector and a thumbnail.
- A *key frame* also has *cells*: sums of local descriptors on a grid, for object search.
- A *shard* is one library among several that are searched together.
"""
