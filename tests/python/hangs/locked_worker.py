"""locked_worker.py LOADER METHOD: a lock is held while the workers start, or they are slow."""

import sys
import threading
import time

import torch

import stoker

lock = threading.Lock()


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        deadline = time.monotonic() + (5 if sys.argv[2] == "slow" and index == 4 else 0)
        while time.monotonic() < deadline:
            pass
        if index >= 4:
            with lock:
                return index
        return index


def report(held):
    with lock:
        held.set()
        time.sleep(600)


def main(kind, method):
    if method != "slow":
        threading.Thread(target=report, args=(held := threading.Event(),), daemon=True).start()
        held.wait()
    if kind == "fed":
        stoker.feed()
    make = stoker.DataLoader if kind == "stoker" else torch.utils.data.DataLoader
    context = "spawn" if method == "spawn" else "fork"
    loader = make(Rows(), 4, num_workers=2, multiprocessing_context=context)
    assert torch.cat(list(loader)).tolist() == list(range(8))


if __name__ == "__main__":
    main(*sys.argv[1:])
