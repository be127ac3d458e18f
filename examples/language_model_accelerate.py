"""A small byte-level language model under Accelerate. One import is all that is Stoker's.

accelerate launch examples/language_model_accelerate.py [--text FILE] [--checkpoint FOLDER]
"""

import argparse
from pathlib import Path

import drawn
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn

from stoker import DataLoader

CONTEXT = 32
WIDTH = 64


class Passages(torch.utils.data.Dataset):
    """Any map-style dataset will do. This one is Python, so it runs in worker processes."""

    def __init__(self, text: bytes) -> None:
        self.text = text

    def __len__(self) -> int:
        return (len(self.text) - 1) // CONTEXT

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        tokens = torch.tensor(list(self.text[index * CONTEXT : (index + 1) * CONTEXT + 1]))
        return {"inputs": tokens[:-1], "targets": tokens[1:]}


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The loss of each passage."""
        future = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=inputs.device)
        states = self.tokens(inputs) + self.positions
        for layer in self.layers:
            states = layer(states, future, is_causal=True)
        scores = self.head(states).transpose(1, 2)
        return nn.functional.cross_entropy(scores, targets, reduction="none").mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--text", type=Path, help="any text file (default: made-up sums)")
    add("--epochs", type=int, default=2)
    add("--checkpoint", type=Path, help="written after each epoch, and resumed from if it exists")
    options = parser.parse_args()

    accelerator = Accelerator(gradient_accumulation_steps=2)
    set_seed(42)
    text = options.text.read_bytes() if options.text else drawn.sums()
    cut = len(text) * 9 // 10
    train = DataLoader(Passages(text[:cut]), 16, shuffle=True, num_workers=2, seed=42)
    validation = DataLoader(Passages(text[cut:]), 16)

    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    # Sized before prepare(), because a prepared scheduler steps once for each process.
    updates = options.epochs * len(train) // accelerator.gradient_accumulation_steps
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, updates)
    model, optimizer, schedule, train, validation = accelerator.prepare(
        model, optimizer, schedule, train, validation
    )
    if options.checkpoint and options.checkpoint.exists():
        accelerator.load_state(options.checkpoint)

    for epoch in range(train.state_dict()["epoch"], options.epochs):
        model.train()
        for batch in train:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).mean())
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            losses = torch.cat([accelerator.gather_for_metrics(model(**b)) for b in validation])
        accelerator.print(f"epoch {epoch}: loss {losses.mean():.3f} on {len(losses)} passages")
        if options.checkpoint:
            accelerator.save_state(options.checkpoint)
    accelerator.end_training()


if __name__ == "__main__":
    main()
