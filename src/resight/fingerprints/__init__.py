"""Audio fingerprints: find the same recording in two sound tracks.

samples -> spectrogram -> peaks -> hashes -> votes -> alignments
"""
