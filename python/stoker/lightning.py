"""Makes Lightning's Trainer treat stoker.DataLoader as it treats torch's.

Lightning finds the callback through an entry point, so no script imports this module. It serves
both `lightning.pytorch` and `pytorch_lightning`, and imports only the one that calls it.
"""

import functools
import importlib
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stoker._frameworks.lightning_loaders import (
    EvaluationLoader,
    LightningLoader,
    PredictionLoader,
    Track,
    TrainingLoader,
    is_entry,
)
from stoker._loader.loader import DataLoader

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

__all__ = ["lightning_callback", "pytorch_lightning_callback"]


def lightning_callback() -> Any:
    return _new_callback("lightning.pytorch")


def pytorch_lightning_callback() -> Any:
    return _new_callback("pytorch_lightning")


def _new_callback(package: str) -> Any:
    return _callback_class(package)()


@functools.cache
def _callback_class(package: str) -> type:
    bases = (_Hooks, importlib.import_module(package).Callback)
    return type("StokerCallback", bases, {"package": package, "__module__": __name__})


class _Hooks:
    """Holds no state, because Lightning adds it to the user's list, which Trainers may share."""

    package: str

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return _new_callback, (self.package,)

    def setup(self, trainer: Any, pl_module: object, stage: str) -> None:
        trainer.stoker_tracks = defaultdict(Track)
        loops = (
            (trainer.fit_loop, TrainingLoader),
            (trainer.fit_loop.epoch_loop.val_loop, EvaluationLoader),
            (trainer.validate_loop, EvaluationLoader),
            (trainer.test_loop, EvaluationLoader),
            (trainer.predict_loop, PredictionLoader),
        )
        # No hook sees the loaders before Lightning has measured them.
        for loop, kind in loops:
            source = loop._data_source  # noqa: SLF001
            source.dataloader = functools.partial(_request, self.package, trainer, source, kind)

    def on_load_checkpoint(
        self, trainer: Any, pl_module: object, checkpoint: dict[str, Any]
    ) -> None:
        """Lightning itself often leaves the states that it has saved unused."""
        saved = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
        tracks = trainer.stoker_tracks
        for track in tracks.values():
            track.saved = None
        for slot, entry in enumerate(filter(is_entry, saved.get("combined_loader", []))):
            tracks[slot].saved = entry

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        loop = trainer.fit_loop
        everything = loop._combined_loader.flattened  # noqa: SLF001
        loaders = [loader for loader in everything if isinstance(loader, TrainingLoader)]
        for loader in loaders:
            loader.start_training(alone=len(everything) == 1)
        # Where the length is unknown, Lightning has read a batch before restoring anything.
        read_ahead = getattr(loop._data_fetcher, "batches", ())  # noqa: SLF001
        if loaders and read_ahead and trainer.ckpt_path is not None:
            iter(loop._data_fetcher)  # noqa: SLF001


def _request(package: str, trainer: "Trainer", source: Any, kind: type[LightningLoader]) -> Any:
    """The user's loaders in their own structure, with this rank's share for each of Stoker's."""
    given = type(source).dataloader(source)
    combined_type = importlib.import_module(f"{package}.utilities").CombinedLoader
    combined = given if isinstance(given, combined_type) else combined_type(given)
    loaders = [x.loader if isinstance(x, LightningLoader) else x for x in combined.flattened]
    if not any(isinstance(loader, DataLoader) for loader in loaders):
        return given
    slots = itertools.count()
    combined.flattened = [
        kind(loader, trainer, package, next(slots)) if isinstance(loader, DataLoader) else loader
        for loader in loaders
    ]
    return combined if combined is given else combined.iterables
