"""Code that tests, scripts and benchmarks share. It is not part of the wheel."""
