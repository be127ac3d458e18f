"""Small samples from a Python dataset, where the loader's own cost for each sample shows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness.job import Contender, Job, Prepared

ROWS, LENGTH, VOCABULARY = 100_000, 128, 50_000
# The variable that tells a script whose loader to use.
LOADER = "BENCHMARK_LOADER"


def prepare(_: Path, scratch: Path, kind: str) -> Prepared:
    path = scratch / "tokens.npy"
    np.save(path, np.random.default_rng(0).integers(VOCABULARY, size=(ROWS, LENGTH)))
    description = (
        f"{ROWS:,} sequences from {kind}, each a dict of {LENGTH} random token ids, "
        "an attention mask and a label."
    )
    return Prepared({"folder": path}, description, {"rows": ROWS})


def job(name: str, title: str, kind: str, script: str, needs: str) -> Job:
    torch = Contender("torch", "torch DataLoader", f"{__name__}.{script}", needs=needs)
    stoker = replace(
        torch, name="stoker", label="Stoker", rival=False, environment={LOADER: "stoker"}
    )
    fed = replace(torch, name="fed", label="torch with --feed", environment={LOADER: "fed"})
    # Such samples can be quicker to make than to send, though the trainer then waits for them.
    alone = [
        replace(one, name=f"{one.name}-alone", label=f"{one.label}, no workers", workers=0)
        for one in (torch, fed, stoker)
    ]
    return Job(
        name=name,
        title=title,
        source=None,
        prepare=partial(prepare, kind=kind),
        batch_size=64,
        sample_shape=(LENGTH,),
        dtype="int64",
        unit="sequence",
        contenders=(torch, fed, stoker, *alone),
    )


JOBS = (
    job("tokens", "Tokens from a Python dataset", "a plain Python dataset", "plain", "torch"),
    job("tokens-hf", "Tokens from Hugging Face", "a Hugging Face dataset", "hf", "datasets"),
)
