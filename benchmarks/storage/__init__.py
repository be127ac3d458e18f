"""Loaders on slow storage. docs/storage.md explains the method."""
