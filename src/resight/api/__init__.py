"""The public Python interface: `Library`, `Shards`, `compare` and `evaluate`."""
