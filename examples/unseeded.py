"""A script that sets every global seed and still does not repeat. With --seeded it does.

stoker repro -- python examples/unseeded.py --output {run} [--seeded]
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Noisy(torch.utils.data.Dataset):
    def __init__(self, seed: int | None) -> None:
        self.points = torch.randn(32, 4)
        self.noise = np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        point = self.points[index]
        return point + self.noise.normal(0, 0.1), int(point.sum() > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeded", action="store_true", help="seed the dataset's generator too")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for model.pt")
    options = parser.parse_args()

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    dataset = Noisy(0 if options.seeded else None)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for points, labels in torch.utils.data.DataLoader(dataset, batch_size=8, shuffle=True):
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model.state_dict(), options.output / "model.pt")


if __name__ == "__main__":
    main()
