"""Loaders on slow storage. docs/benchmarks/storage.md explains the method."""
