"""Training scripts that know nothing of Stoker, each with a loader of torch's."""

import importlib
import itertools
import os
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils import data
from torchvision import transforms as V

BATCH, EPOCHS = 4, 2
TRANSFORM = V.Compose(
    [
        V.RandomResizedCrop(80),
        V.RandomHorizontalFlip(),
        V.ColorJitter(0.3, 0.3, 0.3, 0.1),
        V.ToTensor(),
        V.Normalize([0.5] * 3, [0.25] * 3),
    ]
)


class Photos(data.Dataset):
    def __init__(self, folder, as_dict=False):
        self.paths, self.as_dict = sorted(Path(folder).glob("*/*")), as_dict

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = TRANSFORM(Image.open(self.paths[index]).convert("RGB"))
        label = (index + random.randrange(2) + np.random.randint(2)) % 3
        return {"images": image, "labels": label} if self.as_dict else (image, label)


class PhotoStream(data.IterableDataset):
    def __init__(self, folder):
        self.photos = Photos(folder)

    def __iter__(self):
        worker = data.get_worker_info()
        return map(self.photos.__getitem__, range(worker.id, len(self.photos), worker.num_workers))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        ending = [nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        self.layers = nn.Sequential(nn.Conv2d(3, 3, 5, 5), *ending)

    def forward(self, images, labels):
        return {"loss": nn.functional.cross_entropy(self.layers(images.float()), labels)}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, 0.9)


def train(loader, model=None, optimizer=None, epochs=range(EPOCHS), steps=None, backward=None):
    model = model or Classifier()
    optimizer = optimizer or sgd(model)
    for epoch in epochs:
        if hasattr(getattr(loader, "sampler", None), "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for images, labels in itertools.islice(loader, steps):
            optimizer.zero_grad()
            (backward or torch.Tensor.backward)(model(images, labels)["loss"])
            optimizer.step()


def shuffled(folder, **options):
    return data.DataLoader(Photos(folder), BATCH, True, **{"num_workers": 1} | options)


def plain(folder, scratch):
    for workers, persistent in ((0, False), (1, False), (1, True), (3, False), (3, True)):
        train(shuffled(folder, num_workers=workers, persistent_workers=persistent))
    weighted = data.WeightedRandomSampler(range(24), 16)
    train(data.DataLoader(Photos(folder), BATCH, sampler=weighted, num_workers=1))
    train(data.DataLoader(PhotoStream(folder), 5, num_workers=3))
    for persistent in (False, True):
        train(shuffled(folder, num_workers=2, persistent_workers=persistent), steps=2)


def spawned(folder, scratch):
    train(shuffled(folder, multiprocessing_context="spawn", persistent_workers=True))


def distributed(folder, scratch):
    torch.distributed.init_process_group("gloo")
    sampler = data.DistributedSampler(photos := Photos(folder))
    model = nn.parallel.DistributedDataParallel(Classifier())
    train(data.DataLoader(photos, BATCH, sampler=sampler, num_workers=1), model)
    torch.distributed.destroy_process_group()


def lightning(folder, scratch):
    L = importlib.import_module("lightning")

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Classifier()

        def training_step(self, batch):
            return self.model(*batch)["loss"]

        validation_step = training_step

        def configure_optimizers(self):
            return sgd(self)

    quietly = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    for epochs, checkpoint in ((1, None), (2, scratch / "last.ckpt")):
        trainer = L.Trainer(accelerator="cpu", max_epochs=epochs, limit_val_batches=2, **quietly)
        validation = data.DataLoader(Photos(folder), BATCH, num_workers=1)
        training = shuffled(folder, persistent_workers=True)
        trainer.fit(Module(), training, validation, ckpt_path=checkpoint)
        trainer.save_checkpoint(scratch / "last.ckpt")


def fabric(folder, scratch):
    fabric = importlib.import_module("lightning").Fabric(accelerator="cpu")
    for epoch in range(2):
        model, optimizer = fabric.setup(model := Classifier(), sgd(model))
        state = {"model": model, "optimizer": optimizer}
        if epoch > 0:
            fabric.load(scratch / "last.ckpt", state)
        loader = fabric.setup_dataloaders(shuffled(folder))
        train(loader, model, optimizer, [epoch], backward=fabric.backward)
        fabric.save(scratch / "last.ckpt", state)


def accelerate(folder, scratch):
    for is_resumed in (False, True):
        accelerator = importlib.import_module("accelerate").Accelerator(cpu=True)
        model, optimizer, loader = accelerator.prepare(
            model := Classifier(), sgd(model), shuffled(folder)
        )
        if is_resumed:
            accelerator.load_state(scratch)
            loader = accelerator.skip_first_batches(loader, 3)
        train(loader, model, optimizer, [0], None if is_resumed else 3, accelerator.backward)
        accelerator.save_state(scratch)


def trainer(folder, scratch):
    transformers = importlib.import_module("transformers")
    settings = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_steps": 8}
    settings |= {"per_device_train_batch_size": BATCH, "num_train_epochs": EPOCHS}
    arguments = transformers.TrainingArguments(str(scratch), dataloader_num_workers=1, **settings)
    for checkpoint in (None, str(scratch / "checkpoint-8")):
        trainer = transformers.Trainer(Classifier(), arguments, train_dataset=Photos(folder, True))
        trainer.train(resume_from_checkpoint=checkpoint)


def timm(folder, scratch):
    library = importlib.import_module("timm.data")
    options = {"is_training": True, "auto_augment": "rand-m9-mstd0.5", "re_prob": 0.5}
    options |= {"device": torch.device("cpu"), "num_workers": 2, "use_multi_epochs_loader": True}
    for prefetches in (True, False):
        dataset = library.ImageDataset(str(folder))
        train(library.create_loader(dataset, 80, BATCH, use_prefetcher=prefetches, **options))


def webdataset(folder, scratch):
    wds = importlib.import_module("webdataset")
    with wds.ShardWriter(os.fspath(scratch / "%d.tar"), maxcount=12, verbose=0) as shards:
        for number, path in enumerate(sorted(folder.glob("*/*"))):
            shards.write({"__key__": str(number), "jpg": path.read_bytes(), "cls": number % 3})
    samples = wds.WebDataset(os.fspath(scratch / "{0..1}.tar"), shardshuffle=False)
    samples = samples.shuffle(6, rng=random.Random(1)).decode("pil").to_tuple("jpg", "cls")
    train(wds.WebLoader(samples.map_tuple(TRANSFORM, int), batch_size=BATCH, num_workers=2))


if __name__ == "__main__":
    import sys

    torch.manual_seed(0)
    globals()[sys.argv[1]](Path(sys.argv[2]), None)
