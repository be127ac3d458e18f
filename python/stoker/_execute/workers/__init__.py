"""Python datasets and steps, in the trainer or in worker processes, with equal results."""

from stoker._execute.workers.manager import WorkerManager

__all__ = ["WorkerManager"]
