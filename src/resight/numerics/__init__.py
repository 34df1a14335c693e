"""Array operations, geometry and small data structures that every layer shares."""
