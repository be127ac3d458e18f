"""The installed package as a user meets it: the command, the libraries beside it, the types.

cibuildwheel runs this on each wheel, so it needs nothing that is built from the checkout.
"""

import ast
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import stoker

COMMAND = Path(sysconfig.get_path("scripts"), "stoker")
PACKAGE = Path(stoker._core.__file__).parent


@pytest.fixture
def run(tmp_path):
    def run(*command, status=0, **variables):
        path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            list(map(str, command)),
            cwd=tmp_path,
            env=os.environ | {"PATH": path} | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_pack_verify_and_bench(run, folder, tmp_path):
    run(COMMAND, "pack", folder, "pack")
    assert len(stoker.Shards(tmp_path / "pack")) == 50
    assert "50 images" in run(COMMAND, "verify", "pack")
    assert json.loads(run(COMMAND, "bench", "pack", "--json", "--seconds", 0.5))["advice"]


def test_run_puts_its_agent_into_the_job(run, tmp_path):
    script = (
        "import threading; threading.Thread(target=threading.Event().wait, name='held').start()"
    )
    run(COMMAND, "run", "--report", "r", "--exit-timeout", 1, "--", sys.executable, "-c", script)
    assert 'thread "held"' in json.loads((tmp_path / "r").read_text())["message"]


def test_check_starts_its_agent(run):
    report = json.loads(run(COMMAND, "check", "-H", "localhost", "--json", "--timeout", 240))
    assert report["ok"]
    assert stoker.__version__ in json.dumps(report["hosts"])


def test_repro(run):
    options = "--json", "--seeds", 3, "--metric", r"score (\d+)"
    report = json.loads(run(COMMAND, "repro", *options, "--", "echo", "score 1{seed}"))
    assert report["values"] == [10, 11, 12]


# Each library brings its own libjpeg, libpng and libwebp, and Python its own libcrypto.
TRAINS_BESIDE_THE_OTHERS = """
import os, sys
for name in os.environ["IMPORTS"].split():
    __import__(name)
import cv2, numpy, PIL.Image, stoker, torch, torchvision

whole = stoker.ImageFolder(sys.argv[1], stoker.transforms.PILToTensor())
for index, (path, _) in enumerate(whole.samples[:6]):
    for pixels in (
        numpy.asarray(PIL.Image.open(path).convert("RGB")),
        cv2.imread(path)[..., ::-1],
        torchvision.io.read_image(path, torchvision.io.ImageReadMode.RGB).permute(1, 2, 0),
    ):
        assert numpy.array_equal(whole[index][0].permute(1, 2, 0), pixels), path

T = torchvision.transforms
dataset = torchvision.datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomCrop(8), T.ToTensor()]))
torch.manual_seed(0)
model = torch.nn.Linear(192, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for images, labels in stoker.DataLoader(dataset, 10, shuffle=True, seed=0):
    torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
    optimizer.step()
"""


def test_training_is_the_same_whichever_library_is_imported_first(run, folder):
    others = "ssl PIL.Image PIL._webp cv2 torchvision"
    for name, imports in (("a", f"stoker {others}"), ("b", f"{others} stoker")):
        job = sys.executable, "-c", TRAINS_BESIDE_THE_OTHERS, folder
        run(COMMAND, "run", "--record", name, "--", *job, IMPORTS=imports)
    report = json.loads(run(COMMAND, "diff", "a", "b", "--json"))
    assert (report["identical"], report["equal_steps"]) == (True, 5)


def test_a_users_mypy_sees_the_types(run, tmp_path):
    lines = "import stoker", "stoker.DataLoader(stoker.Shards(7))", "stoker.__version__ + 1"
    (tmp_path / "user.py").write_text("\n".join(lines))
    # Reading torch's own types would take a minute.
    skipped = "torch.*,torchvision.*,PIL.*,numpy.*,lightning.*,pytorch_lightning.*,accelerate.*"
    settings = f"[mypy]\n[mypy-{skipped}]\nfollow_imports=skip\nfollow_imports_for_stubs=True\n"
    (tmp_path / "mypy.ini").write_text(settings)
    output = run(sys.executable, "-m", "mypy", "user.py", status=1)
    errors = re.findall(r"^user\.py:(\d): error.*\[(.+)\]$", output, re.MULTILINE)
    assert errors == [("2", "arg-type"), ("3", "operator")], output


def declared_in(node):
    for child in node.body:
        match child:
            case ast.ClassDef(name) | ast.FunctionDef(name):
                yield name, child
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
                yield name, child


def test_the_stub_has_the_modules_names():
    # mypy's stubtest takes nanobind's classes and functions for mismatches.
    def compare(node, value):
        declared = dict(declared_in(node))
        assert {name for name in declared if not name.startswith("_")} == {
            name for name in vars(value) if not name.startswith("_")
        }, value
        for name, child in declared.items():
            if isinstance(child, ast.ClassDef) and not name.startswith("_"):
                compare(child, getattr(value, name))

    compare(ast.parse((Path(stoker.__file__).parent / "_core.pyi").read_text()), stoker._core)


@pytest.mark.skipif(not (PACKAGE.parent / "stoker.libs").exists(), reason="needs a repaired wheel")
def test_a_repaired_wheel_has_its_libraries_and_their_licences(run):
    for program in (stoker._core.__file__, PACKAGE / "bin" / "stoker"):
        found = dict(re.findall(r"lib([a-z_+]+)\S* => (.+)", run("ldd", program)))
        outside = {name for name, path in found.items() if "/stoker.libs/" not in path}
        assert {"jpeg", "curl"} < set(found)
        # manylinux promises these of every system.
        assert outside <= {
            "c",
            "dl",
            "expat",
            "gcc_s",
            "m",
            "pthread",
            "resolv",
            "rt",
            "stdc++",
            "z",
        }
    files = importlib.metadata.files("stoker")
    texts = "".join(path.read_text("utf-8") for path in files if "bundled" in path.parts)
    for holder in ("Independent JPEG Group", "OpenSSL", "Yann Collet", "Wenzel Jakob"):
        assert holder in texts
    # libcurl's, and that of a library which only libcurl needs.
    assert "Daniel Stenberg" in texts
    assert "Tatsuhiro Tsujikawa" in texts
