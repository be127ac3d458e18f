"""reader.py PAGE BLOCKS: runs a page's code blocks in order, in the current folder.

BLOCKS is their list in JSON. Python blocks share their names, and start with the reader's own.
"""

import json
import os
import re
import subprocess
import sys

import torch
from PIL import Image

import stoker
from stoker import transforms as T


def own_names():
    transform = T.Compose([T.Resize((8, 8)), T.ToTensor()])
    dataset = stoker.ImageFolder("data/train", transform)
    layers = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)]
    model = torch.nn.Sequential(*layers)
    return {
        "stoker": stoker,
        "torch": torch,
        "transform": transform,
        "dataset": dataset,
        "loader": stoker.DataLoader(dataset, 4, shuffle=True, seed=1),
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
        "epochs": 2,
        "should_stop": lambda: True,
    }


def run_python(code, line):
    before = dict(names)
    exec(compile("\n" * (line - 1) + code, page, "exec"), names)
    # What a block has only built must work too.
    if names["transform"] is not before["transform"]:
        names["transform"](Image.new("RGB", (40, 30)))
    if names["dataset"] is not before["dataset"]:
        names["dataset"][0]
    if names["loader"] is not before["loader"]:
        next(iter(names["loader"]))


def run_diff(code, line):
    run_python("\n".join(re.findall(r"^[+ ] (.*)", code, re.MULTILINE)), line)


def shell(command):
    # This process is a rank, for the blocks that need a group. A reader's shell is none.
    variables = {name: value for name, value in os.environ.items() if not OF_A_RANK.match(name)}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-ec", command], env=variables, text=True, **streams)


def run_sh(code, line):
    result = shell(code)
    assert result.returncode == 0, f"{page}:{line} failed:\n{result.stdout}"


def run_console(code, line):
    """The output must hold what is printed, where "..." is anything and lines may wrap."""
    command, printed = code.removeprefix("$ ").split("\n", 1)
    pattern = ".*".join(map(re.escape, " ".join(printed.split()).split("...")))
    output = shell(command).stdout
    assert re.search(pattern, " ".join(output.split())), f"{page}:{line} printed:\n{output}"


RUNNERS = {"python": run_python, "diff": run_diff, "sh": run_sh, "console": run_console}
OF_A_RANK = re.compile(r"(LOCAL_)?(RANK|WORLD_SIZE)$|MASTER_|TORCHELASTIC_")

page, names = sys.argv[1], own_names()
for block in json.loads(sys.argv[2]):
    RUNNERS[block["language"]](block["code"], block["line"])
os._exit(0)  # Unloading torch takes longer than most pages do.
