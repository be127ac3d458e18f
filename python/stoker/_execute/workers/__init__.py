"""Python datasets and steps, in the trainer or in worker processes, with equal results."""
