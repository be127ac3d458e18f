"""Trains a small CLIP on images and captions, straight from tars in a bucket.

    python examples/captions_from_a_bucket.py s3://BUCKET/tars --cache /scratch/stoker
    python examples/captions_from_a_bucket.py   # on drawn data, from a temporary folder

The tars are as img2dataset writes them, and need no conversion. A pack of them gives the same run.
The bucket's address and keys come from AWS's usual settings.
"""

import argparse
import tempfile
import zlib
from pathlib import Path
from typing import Any

import drawn
import torch
from torch import nn
from torchvision import transforms

import stoker

WORDS, LONGEST_CAPTION, WIDTH = 4096, 16, 32
AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(32, scale=(0.5, 1)),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.25),
    ]
)


def tokens_of(caption: str) -> torch.Tensor:
    """Stands in for a tokenizer. 0 is padding."""
    words = [1 + zlib.crc32(word.encode()) % (WORDS - 1) for word in caption.lower().split()]
    return torch.tensor((words + [0] * LONGEST_CAPTION)[:LONGEST_CAPTION])


def image_and_tokens(sample: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    return AUGMENT(sample["jpg"].convert("RGB")), tokens_of(sample.get("txt", ""))


class Clip(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, WIDTH, 4, stride=4),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(WIDTH, WIDTH),
        )
        self.text = nn.EmbeddingBag(WORDS, WIDTH, padding_idx=0)

    def forward(self, images: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """How well each image fits each caption."""
        unit = nn.functional.normalize
        return 10 * unit(self.image(images)) @ unit(self.text(tokens)).T


def train(data: str, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    dataset = stoker.Records(data, image_and_tokens, fields=["jpg", "txt"], cache=options.cache)
    loader = stoker.DataLoader(
        dataset,
        options.batch_size,
        shuffle=True,
        seed=0,
        drop_last=True,
        num_workers=options.workers,
        on_error="replace",
    )
    model = Clip()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    pairs = torch.arange(options.batch_size)
    for epoch in range(options.epochs):
        found = []
        for images, tokens in loader:
            fit = model(images, tokens)
            loss = sum(nn.functional.cross_entropy(side, pairs) for side in (fit, fit.T))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            found.append((tokens[fit.argmax(1)] == tokens).all(1))
        share, requests = torch.cat(found).float().mean(), loader.stats().requests
        print(f"epoch {epoch}: {share:.3f} of the images find their caption, {requests} requests")
    print(loader.stats())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", help="tars or a pack: a URL, a folder or a pattern")
    parser.add_argument("--cache", help="a local folder, so that later epochs fetch nothing")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train(options.data or str(drawn.captioned_tars(Path(scratch, "tars"))), options)


if __name__ == "__main__":
    main()
