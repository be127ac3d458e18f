"""What the contenders share: torchvision's transform objects, the model and its step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torchvision import models
from torchvision import transforms as T

from benchmarks.harness.steady import Stream
from benchmarks.jobs.training import MEAN, SIZE, STD

TRANSFORM = T.Compose(
    [
        T.RandomResizedCrop(SIZE),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD, inplace=True),
    ]
)


def trained_on(stream: Stream, classes: int) -> Stream:
    """Passes each batch on after an update of the model."""
    torch.manual_seed(0)
    model = models.shufflenet_v2_x0_5(num_classes=classes).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def steps() -> Iterator[Any]:
        for images, labels in stream.batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            yield images, labels

    # The first step is slow, and lets the loader run ahead. The warm-up must use that stock up.
    return replace(stream, batches=steps(), warm_up_bursts=max(4, stream.warm_up_bursts))
