"""Python datasets and steps, in the trainer or in worker processes, with equal results."""

from stoker._workers.crew import Crew

__all__ = ["Crew"]
