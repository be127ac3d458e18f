"""A ResNet on ImageNet under torchrun, with exact validation and a resume from any step.

torchrun --standalone --nproc-per-node 8 examples/imagenet_torchrun.py --data FOLDER \
    --model resnet50 --size 224 --batch-size 128 --epochs 90 --checkpoint last.pt
"""

import argparse
import os
import tempfile
from pathlib import Path

import drawn
import torch
import torch.distributed as dist
from torch import nn
from torchvision import datasets, models
from torchvision import transforms as T

from stoker import DataLoader

TO_FLOAT = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
BICUBIC = T.InterpolationMode.BICUBIC


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="holds train and val, with a folder a class (default: drawn)")
    add("--model", default="resnet18")
    add("--size", type=int, default=32)
    add("--batch-size", type=int, default=16, help="for each rank")
    add("--epochs", type=int, default=2)
    add("--checkpoint", type=Path, help="written as training goes, and resumed from if it exists")
    add("--save-every", type=int, default=1000, metavar="STEPS")
    return parser.parse_args()


def make_loaders(data: Path, size: int, batch_size: int, device: torch.device):
    augment = [T.RandomResizedCrop(size, interpolation=BICUBIC), T.RandomHorizontalFlip()]
    augment += [T.RandAugment(interpolation=BICUBIC), *TO_FLOAT, T.RandomErasing(0.25)]
    centre = [T.Resize(size * 8 // 7, interpolation=BICUBIC), T.CenterCrop(size), *TO_FLOAT]
    train = datasets.ImageFolder(data / "train", T.Compose(augment))
    validation = datasets.ImageFolder(data / "val", T.Compose(centre))
    common = {"distributed": True, "device": device, "channels_last": True}
    return (
        DataLoader(train, batch_size, shuffle=True, drop_last=True, seed=42, **common),
        DataLoader(validation, batch_size, **common),
    )


@torch.no_grad()
def evaluate(model: nn.Module, loader: DataLoader, device: torch.device) -> list[int]:
    """The right answers and the samples, each counted once on any number of ranks."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for (images, labels), info in loader.with_info():
        valid = info.valid.to(device)
        counts += torch.stack([((model(images).argmax(1) == labels) & valid).sum(), valid.sum()])
    dist.all_reduce(counts)
    return counts.tolist()


def train(data: Path, options: argparse.Namespace, device: torch.device) -> None:
    loader, validation = make_loaders(data, options.size, options.batch_size, device)
    torch.manual_seed(42)
    model = models.get_model(options.model, num_classes=len(loader.dataset.classes))
    model = nn.parallel.DistributedDataParallel(model.to(device, memory_format=torch.channels_last))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(loader))

    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    if options.checkpoint and options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    def save() -> None:
        if options.checkpoint and dist.get_rank() == 0:
            unfinished = options.checkpoint.with_suffix(".part")
            torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
            unfinished.replace(options.checkpoint)

    for epoch in range(loader.state_dict()["epoch"], options.epochs):
        loader.set_epoch(epoch)
        model.train()
        for images, labels in loader:
            nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if schedule.last_epoch % options.save_every == 0:
                save()
        save()
        right, samples = evaluate(model, validation, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {right / samples:.3f} on {samples} images")


def main() -> None:
    options = parse_options()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    with tempfile.TemporaryDirectory() as scratch:
        train(options.data or drawn.image_folders(Path(scratch)), options, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
