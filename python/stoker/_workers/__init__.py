"""Python datasets and steps, in the trainer or in worker processes, with equal results."""

from stoker._workers.crew import Crew, Stream

__all__ = ["Crew", "Stream"]
