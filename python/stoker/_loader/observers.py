"""Those who are told of every batch that a loader hands out, such as the ledger and the profile."""

from stoker._base.types import Batch, Indices


class Observer:
    """Its methods run in the thread that calls `next`, on an iterator of Stoker's or of torch's.

    It must raise nothing, and keep neither the batch nor the iterator.
    """

    def starting(self, iterator: object) -> None:
        """An iterator of torch's is about to begin its pass, for which it draws a seed."""

    def before(self, iterator: object) -> None:
        """One call of `after` or `failed` follows."""

    def after(self, iterator: object, batch: Batch, indices: Indices | None) -> None:
        """`indices` is what the sampler gave for this batch, or None if that is unknown."""

    def failed(self, iterator: object, error: BaseException) -> None:
        """At the end of a pass, `error` is a StopIteration."""


observers: list[Observer] = []


def tell(event: str, *details: object) -> None:
    """Calls the method of that name on every observer."""
    for observer in observers:
        getattr(observer, event)(*details)
