"""Adapters for Lightning, Fabric and Accelerate."""
