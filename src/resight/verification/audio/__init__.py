"""Compare the audio of a video copy with that of its source: the offset, and the edited spans.

Samples -> `alignment` -> `features` -> `edits` -> `comparison`, which reads the files. Fingerprints
find a recording, but they are too sparse to show that nothing was mixed into it, and tones have
none. This package therefore compares whole spectrograms, along the segments of the pictures.
"""
