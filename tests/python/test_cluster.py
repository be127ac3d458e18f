"""Stoker on real Slurm, sshd, NFS, torch's MPI backend and arm64. See scripts/cluster."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from lab import SCRIPT, executable
from pictures import draw_folder
from test_run_hosts import JOB

TOOLS, HERE = SCRIPT.parent, Path(__file__).parent
PREPARED = Path(os.environ.get("STOKER_CLUSTER", ""))
PYTHON, STOKER = shlex.quote(sys.executable), shlex.quote(executable())
RUN = f"timeout 200 {STOKER} run --report report.json --"
SLURM_JOB = """
import os
os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
os.environ.update(MASTER_ADDR="n1", MASTER_PORT="29500")
"""

pytestmark = pytest.mark.skipif(
    not (os.environ.get("STOKER_CLUSTER") and TOOLS.is_dir()),
    reason="only in `scripts/test cluster`, with ../shared/tools",
)


def on(tool, script, folder):
    command = [TOOLS / tool[0], *tool[1:], "bash", "-c", script]
    how = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 900}
    return subprocess.run(command, cwd=folder, **how)


def under_slurm(script, folder):
    (folder / "job.py").write_text(SLURM_JOB + JOB)
    (folder / "launch").write_text(f'#!/bin/sh\nexec {PYTHON} job.py "$@"\n')
    (folder / "launch").chmod(0o755)
    return on(["slurm_cluster.sh"], script, folder)


@pytest.mark.parametrize(
    "script",
    [
        f"{RUN} srun -n2 -w n1 {PYTHON} job.py ring",
        f"{RUN} srun -luJ python --export=NONE --nodelist n1,n2 --mem-per-cpu 0 -K launch ring",
        f"srun -w n1,n2 {RUN} {PYTHON} job.py ring",
    ],
    ids=["one node", "odd options", "inside"],
)
def test_a_ring_is_named_under_slurm(tmp_path, script):
    done = under_slurm(script, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["culprits"]) == ("deadlock", [0, 1]), done.stderr
    assert done.returncode not in (0, 124)


def test_a_program_that_cannot_start_names_its_host(tmp_path):
    done = under_slurm(f"{RUN} srun -w n2 no-such-program", tmp_path)
    assert "on n2: Cannot start no-such-program" in done.stderr


def test_every_option_of_srun_is_known(tmp_path):
    """Each is followed by a word that could be either its value or the program."""
    options = re.findall(
        r"(?m)^  (?:-\w,|   ) (--\S+)", under_slurm("srun --help", tmp_path).stdout
    )
    assert "--exclusive[=user]" in options
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$2"\n')
    (tmp_path / "srun").chmod(0o755)
    misread = []
    for word in options:
        name = word.partition("=")[0].rstrip("[,")
        # The help leaves out the value of --container.
        if name in ("--bcast", "--multi-prog", "--help", "--usage", "--version", "--container"):
            continue
        command = [executable(), "run", "--coordinator", "127.0.0.1", "--", tmp_path / "srun"]
        second = subprocess.check_output([*command, name, "true", "true"], text=True)
        if (second == "true\n") != word.startswith(f"{name}="):
            misread.append(word)
    assert misread == []


def test_a_changed_host_key_gets_a_fix_that_works(tmp_path):
    check = f"{STOKER} check -H h1,h2,h3 --json --timeout 60"
    cure = "ssh-keygen -R h3 && ssh -o StrictHostKeyChecking=accept-new h3 true"
    on(["ssh_hosts.sh", "changed"], f"{check} >before; {cure}; {check} >after", tmp_path)
    before, after = (json.loads((tmp_path / name).read_text()) for name in ("before", "after"))
    assert "`ssh-keygen -R h3`" in before["problems"][0]["fix"]
    assert after["ok"], after["problems"]
    assert f"{sys.prefix}/bin/python" in after["settings"]["mpirun"]


ON_NFS = """
import os, shutil, subprocess, threading, time, zlib
import numpy as np, stoker
from PIL import Image
from stoker import transforms as T

def native(root, **options):
    dataset = stoker.ImageFolder(root, T.Compose([T.RandomCrop(16), T.PILToTensor()]), **options)
    return stoker.DataLoader(dataset, 2, True, seed=1, output="numpy")

class Files:
    def __init__(self, root):
        self.paths = sorted(f"{top}/{name}" for top, _, names in os.walk(root) for name in names)
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, index):
        return np.array(Image.open(self.paths[index]).convert("RGB")), 0

def own(root, **options):
    return stoker.DataLoader(Files(root), 8, output="numpy", **options)

def digest(batches):
    return zlib.crc32(np.concatenate([images for images, _ in batches]))

shutil.copytree("photos", "/srv/export/photos")
near, far = "/srv/export/photos", "/srv/nfs/photos"
for _ in range(2):
    for make in (native, own):
        assert digest(make(far, cache="/srv/local/cache")) == digest(make(near))
    # Another client rewrites a file.
    path = Files("/srv/nfs2/photos").paths[17]
    Image.open(path).transpose(0).save(path)

link = ["ip", "link", "set", "server"]
loader, batches = native(far), []
subprocess.run("sync; echo 3 >/proc/sys/vm/drop_caches", shell=True)
for batch in loader:
    if not batches:
        subprocess.run([*link, "down"])
        threading.Timer(8, subprocess.run, [[*link, "up"]]).start()
    batches.append(batch)
    time.sleep(0.05)
assert digest(batches) == digest(native(near))
assert loader.stats().limit == "model", loader.stats()
print("all is well")
"""


def test_changes_and_an_outage_on_nfs(tmp_path):
    draw_folder(tmp_path / "photos", 120, size=(64, 48))
    (tmp_path / "job.py").write_text(ON_NFS)
    done = on(["nfs_vm.sh", PREPARED / "kernel"], f"{PYTHON} job.py", tmp_path)
    assert "all is well" in done.stdout, done.stdout + done.stderr


ON_MPI = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("mpi")
rank, size = dist.get_rank(), dist.get_world_size()
values = torch.ones(1 << 20 if sys.argv[1] == "ring" else 3)
dist.send(values, (rank + 1) % size)
dist.recv(values, (rank - 1) % size)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
for _ in range(3):
    net(values).backward()
dist.all_reduce(values)
# With or without Stoker, this backend may abort an exit that follows a collective at once.
time.sleep(1)
"""


def test_torchs_mpi_backend(tmp_path):
    (tmp_path / "job.py").write_text(ON_MPI)
    job = "mpirun --mca mpi_yield_when_idle 1 -np 2 python job.py"
    script = f"""
        timeout 200 stoker run --report report.json -- {job} ring
        timeout 200 stoker run -- {job} healthy
    """
    done = on(["torch_mpi.sh", PREPARED / "trixie"], script, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["culprits"], done.returncode) == ("deadlock", [0, 1], 0), (
        done.stderr
    )


def test_the_golden_batches_on_arm64():
    package = PREPARED.parent / "arm64-module" / "site"
    python = [TOOLS / "arm64_python.sh", PREPARED / "arm64"]
    how = {"env": os.environ | {"PYTHONPATH": str(package)}, "text": True, "timeout": 900}
    probe = "import platform, stoker; print(platform.machine(), stoker.__file__)"
    assert subprocess.check_output([*python, "-c", probe], **how).startswith(f"aarch64 {package}")
    subprocess.run([*python, "-m", "pytest", "-q", HERE / "test_golden.py"], check=True, **how)
