"""Runs Stoker beside torch's DataLoader. scripts/demo builds Stoker and then starts this."""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torchvision
from demo_images import draw_photos, sample_images
from torchvision import transforms

import stoker
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream, measure
from benchmarks.harness.torch_stream import torch_stream

SCRIPT = Path(__file__).resolve().parents[1] / "examples" / "own_dataset.py"
BATCH_SIZE = 64
SAMPLE_BYTES = 3 * 224 * 224 * 4
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DRAWN_IMAGES = 512
# Keeps the demo near a minute whatever the images' size.
PIXEL_LIMIT = 400_000_000


def training_transform(t: Any) -> Any:
    steps = [t.RandomResizedCrop(224), t.RandomHorizontalFlip()]
    return t.Compose([*steps, t.ToTensor(), t.Normalize(MEAN, STD)])


def validation_transform(t: Any) -> Any:
    return t.Compose([t.Resize(256), t.CenterCrop(224), t.ToTensor(), t.Normalize(MEAN, STD)])


def choose_images(folder: Path | None, scratch: Path, limit: int) -> dict[Path, int]:
    if folder is None:
        count = min(limit, DRAWN_IMAGES)
        print(f"Drawing {count} JPEGs with ImageNet's sizes and bytes a pixel")
        folder = scratch / "drawn"
        draw_photos(folder, count)
    areas, unreadable = sample_images(folder, limit, PIXEL_LIMIT)
    if unreadable:
        print(f"Left out {len(unreadable)} unusable file(s), such as {str(unreadable[0])!r}")
    if not areas:
        print(f"{folder} holds no JPEG, PNG or WebP image. Name another folder.", file=sys.stderr)
        sys.exit(2)
    size, pixels = sum(path.stat().st_size for path in areas), sum(areas.values())
    print(
        f"{len(areas)} images: on average {pixels / len(areas) / 1e6:.2f} megapixels, "
        f"{size / len(areas) / 1e3:.0f} kB, {size / pixels:.2f} bytes a pixel"
    )
    return areas


def link_images(areas: dict[Path, int], folder: Path, limit: int) -> None:
    """Makes a class folder of links, which go round a small sample again to fill an epoch."""
    affordable = PIXEL_LIMIT * len(areas) // sum(areas.values())
    count = max(len(areas), BATCH_SIZE, min(limit, affordable))
    (folder / "all").mkdir(parents=True)
    for number, path in zip(range(count), itertools.cycle(areas)):
        (folder / "all" / f"{number:06}{path.suffix}").symlink_to(path)


def write_pack(folder: Path, pack: Path) -> None:
    command = [sys.executable, "-m", "stoker", "pack", str(folder), str(pack)]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    if status != 0:
        sys.exit(status)
    pack_size = sum(path.stat().st_size for path in pack.iterdir())
    source_size = sum(path.stat().st_size for path in folder.glob("*/*"))
    print(f"Their pack is {pack_size / source_size:.2f}× the size of the files")


def torch_workers() -> int:
    """One a core, unless their batches would overflow /dev/shm, as in a default container."""
    workers = usable_cores()
    if Path("/dev/shm").is_dir():
        room = shutil.disk_usage("/dev/shm").free // (BATCH_SIZE * SAMPLE_BYTES)
        if room < 2 * workers + 2:
            workers = max(0, room // 2 - 1)
            print(
                f"/dev/shm has room for only {workers} of torch's workers, which slows torch down"
            )
    return workers


def stoker_datasets(folder: Path, pack: Path, transform: Any) -> dict[str, Any]:
    return {
        "Stoker, the files in place": stoker.ImageFolder(folder, transform),
        "Stoker, from a pack": stoker.Shards(pack, transform),
    }


def run_script(folder: Path, workers: int, before: list[str]) -> tuple[float, str]:
    """Its images a second, and the hash of its weights."""
    options = [f"--batch-size={BATCH_SIZE}", f"--workers={workers}"]
    command = [*before, sys.executable, str(SCRIPT), str(folder), *options]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    rate, *_, weights = done.stdout.split()
    return float(rate), weights


def compare_training(folder: Path, workers: int) -> None:
    print(f"\nAn unedited script with its own Dataset (examples/{SCRIPT.name}), {workers} workers")
    baseline, wanted = run_script(folder, workers, [])
    print(f"  {'python':30}{baseline:8,.0f} images/s{'':7} weights {wanted}")
    feeding = [sys.executable, "-m", "stoker", "run", "--feed", "--"]
    rate, weights = run_script(folder, workers, feeding)
    label = "stoker run --feed -- python"
    print(f"  {label:30}{rate:8,.0f} images/s {rate / baseline:5.1f}× weights {weights}")
    if weights != wanted:
        sys.exit("  THE WEIGHTS DIFFER. This is a bug in Stoker: please report it.")
    print("  The weights are equal, bit for bit")


def compare_speed(folder: Path, pack: Path, workers: int, seconds: float) -> None:
    print(f"\nRandomResizedCrop(224), flip, normalize; batch {BATCH_SIZE}; {usable_cores()} cores")
    dataset = torchvision.datasets.ImageFolder(folder, training_transform(transforms))
    baseline = measure(torch_stream(dataset, BATCH_SIZE, workers), seconds).rate
    print(f"  {f'torch DataLoader, {workers} workers':30}{baseline:8,.0f} images/s")
    datasets = stoker_datasets(folder, pack, training_transform(stoker.transforms))
    for name, dataset in datasets.items():
        loader = stoker.DataLoader(dataset, BATCH_SIZE, shuffle=True, drop_last=True, seed=0)
        rate = measure(Stream.of_epochs(loader), seconds).rate
        print(f"  {name:30}{rate:8,.0f} images/s {rate / baseline:5.1f}×")


def first_difference(expected: Iterable[Any], others: dict[str, Any]) -> tuple[str, int] | None:
    """The first of `others` to give a sample whose bits are not as expected, and its position."""
    streams = {name: iter(batches) for name, batches in others.items()}
    position = 0
    for images, _ in expected:
        for name, stream in streams.items():
            actual, _ = next(stream)
            for row, image in enumerate(images):
                if not torch.equal(image.view(torch.int32), actual[row].view(torch.int32)):
                    return name, position + row
        position += len(images)
    return None


def compare_pixels(folder: Path, pack: Path, workers: int, paths: list[Path]) -> None:
    print("\nResize(256), CenterCrop(224), normalize; against Pillow and torchvision")
    dataset = torchvision.datasets.ImageFolder(folder, validation_transform(transforms))
    distinct = torch.utils.data.Subset(dataset, range(len(paths)))
    expected = torch.utils.data.DataLoader(distinct, BATCH_SIZE, num_workers=workers)
    datasets = stoker_datasets(folder, pack, validation_transform(stoker.transforms))
    loaders = {name: stoker.DataLoader(dataset, BATCH_SIZE) for name, dataset in datasets.items()}
    if difference := first_difference(expected, loaders):
        name, position = difference
        sys.exit(
            f"  THE PIXELS DIFFER for {str(paths[position])!r} ({name}).\n"
            "  This is a bug in Stoker: please report it, with that file."
        )
    print(f"  The pixels are equal, bit for bit, in all {len(paths)} images, in place and packed")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=2048, help="the most images to use")
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each loader")
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory(prefix="stoker-demo-") as name:
        scratch = Path(name)
        folder, pack = scratch / "links", scratch / "pack"
        areas = choose_images(options.folder, scratch, options.images)
        link_images(areas, folder, options.images)
        write_pack(folder, pack)
        workers = torch_workers()
        compare_training(folder, workers)
        compare_speed(folder, pack, workers, options.seconds)
        compare_pixels(folder, pack, workers, list(areas))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
