"""`stoker.feed()`: torch's own loaders, with Stoker's workers and deferred images."""

import importlib


def feed() -> None:
    """From now on, torch's DataLoader and its subclasses load faster in this process.

    Their batches stay exactly as they were. docs/reference/feed.md has the details.
    """
    importlib.import_module(f"{__name__}.iterators").install()


def start() -> None:
    """`stoker run --feed` calls this in each process, once torch is imported."""
    importlib.import_module(f"{__name__}.accounts").accounts.report_to_supervisor()
    feed()
