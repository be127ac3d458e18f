"""An ordinary training script with a Dataset of its own. It knows nothing of Stoker.

    python examples/own_dataset.py FOLDER
    stoker run --feed -- python examples/own_dataset.py FOLDER   # faster, to the same weights

The model is tiny, as a stand-in for a GPU that is quicker than its loader.
"""

import argparse
import hashlib
import time
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torchvision import transforms


class Photos(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds only images, at any depth")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    dataset = Photos(options.folder)
    loader = torch.utils.data.DataLoader(
        dataset, options.batch_size, shuffle=True, num_workers=options.workers
    )
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 14 * 14, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    started = time.perf_counter()
    for _ in range(options.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[:, :, ::16, ::16]), labels).backward()
            optimizer.step()
    rate = options.epochs * len(dataset) / (time.perf_counter() - started)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"{rate:.0f} images/s, weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
