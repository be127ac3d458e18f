"""scribe.py MODE [ARGUMENT]: writes a ledger as a job of four steps would, without torch."""

import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

sys.path.insert(0, os.environ["CORE_FOLDER"])
from _core import LedgerEnding, LedgerKind, LedgerWriter, host_facts

mode, argument = [*sys.argv[1:], ""][:2]
print('{"identical": "noise on stdout"')
writer = LedgerWriter()
rank = int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
writer.open(os.fsencode(os.environ["STOKER_RECORD"]), rank, 2 if mode == "sharded" else 1)
facts = {"torch.threads": "1", "python.hash": str(hash("x")), "torch.version": mode}
writer.set_facts({key: value.encode() for key, value in facts.items()})
if mode == "command":
    words = [b"python", b"train.py", *map(os.fsencode, sys.argv[2:])]
    writer.set_facts({"command": host_facts(words, b"")["command"]})

weights = int(argument) if mode == "seeded" else 1 + rank
if mode == "resumes" and Path(argument, "checkpoint").exists():
    weights = int(Path(argument, "checkpoint").read_text())
writer.add(LedgerKind.INITIAL, ["w"], [weights])
limit = int(os.environ.get("STOKER_RECORD_STEPS", 0))
for step in range(4):
    label = zlib.crc32(repr(list(set("abcdefghijkl"))).encode()) if mode == "set" else 7
    label += mode == "strays" and step == 2
    writer.add_batch(0, False, [step], [("labels", "int64", [1], [label])])
    weights += label
    writer.add(LedgerKind.PARAMETERS, ["w"], [weights])
    writer.finish_step(0, True)
    if step + 1 == limit:
        writer.finish(LedgerEnding.STOPPED, f"{weights:064x}", b"")
        sys.exit(0)

if mode in ("strays", "stays", "litters"):
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    print("lingering")
    time.sleep(0 if mode == "litters" else 1000)
if mode == "killed":
    os._exit(0)
if mode == "resumes":
    Path(argument, "checkpoint").write_text(str(weights))
writer.finish(LedgerEnding.EXITED, f"{weights + (mode == 'averages'):064x}", b"")
print("score 0\rscore", weights)
sys.exit(3 if mode == "fails" else 0)
