"""CIFAR-10 under Lightning. The import of DataLoader is all that is Stoker's.

python examples/cifar10_lightning.py [--data FOLDER] [--devices 2]
"""

import argparse
from pathlib import Path

import drawn
import lightning as L
import numpy as np
import torch
from torch import nn
from torchvision import datasets
from torchvision import transforms as T

from stoker import DataLoader, ImageArray

PLAIN = T.Compose([T.ToTensor(), T.Normalize((0.491, 0.482, 0.447), (0.247, 0.243, 0.262))])
AUGMENTED = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), *PLAIN.transforms])


def cifar10(folder: Path | None, train: bool):
    transform = AUGMENTED if train else PLAIN
    if folder is None:
        return ImageArray(*drawn.stripes(1024 if train else 256, 32, seed=train), transform)
    files = sorted(folder.glob("data_batch_*.bin" if train else "test_batch.bin"))
    if not files:
        return datasets.CIFAR10(folder, train, transform)
    # The binary version: a label, then planes of red, green and blue.
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return ImageArray(images, records[:, 0].astype(np.int64), transform)


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())


class Classifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            block(3, 16), block(16, 32), block(32, 64), nn.Flatten(), nn.Linear(64 * 4 * 4, 10)
        )

    def training_step(self, batch, batch_idx):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.net(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        accuracy = (self.net(images).argmax(1) == labels).float().mean()
        self.log("accuracy", accuracy, prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="holds cifar-10-batches-py, or the .bin files (default: drawn)")
    add("--epochs", type=int, default=2)
    add("--devices", type=int, default=1)
    add("--accelerator", default="auto")
    add("--output", default=".", help="for logs and checkpoints")
    add("--resume", metavar="CHECKPOINT")
    options = parser.parse_args()

    L.seed_everything(42)
    # Every step here is native, so the loaders start threads and none of the 14 processes.
    settings = {"batch_size": 64, "num_workers": 14, "persistent_workers": True}
    train = DataLoader(cifar10(options.data, train=True), shuffle=True, **settings)
    validation = DataLoader(cifar10(options.data, train=False), **settings)

    trainer = L.Trainer(
        max_epochs=options.epochs,
        accelerator=options.accelerator,
        devices=options.devices,
        default_root_dir=options.output,
        log_every_n_steps=8,
    )
    trainer.fit(Classifier(), train, validation, ckpt_path=options.resume)
    if trainer.is_global_zero and "accuracy" in trainer.callback_metrics:
        print(f"accuracy {trainer.callback_metrics['accuracy']:.3f}")


if __name__ == "__main__":
    main()
