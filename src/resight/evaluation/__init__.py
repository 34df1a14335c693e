"""Load the ground truth of retrieval benchmarks, and score rankings against it."""
