"""Accelerate's own names, which take stoker.DataLoader, and the class of a prepared loader."""

from accelerate import Accelerator

from stoker._frameworks.accelerate import skip_first_batches
from stoker._frameworks.accelerate_loader import PreparedLoader

__all__ = ["Accelerator", "PreparedLoader", "skip_first_batches"]
