"""Threads, worker processes, and the limits of the operating system."""
