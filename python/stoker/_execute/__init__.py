"""Turns requests into batches: natively, in the trainer, or in worker processes."""
