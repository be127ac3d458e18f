"""Stoker against its rivals; see docs/benchmarks.md."""
