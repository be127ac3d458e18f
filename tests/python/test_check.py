"""`stoker check`, on loopback with a stand-in for ssh, and on three hosts with one fault each."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from lab import executable, in_lab

# What the agent learns of a Python, without the time that one takes to start.
PYTHON = (
    '#!/bin/sh\necho python 3.11.9; echo torch "${TORCH:-2.9.0}"; echo package ${PACKAGE-present}\n'
)
SSH = r"""#!/bin/sh
printf '%s\n' "$*" >>"$0.log"
while [ $# -gt 2 ]; do shift; done
echo "Welcome! A login script prints this."
case $1 in
  127.0.1.1) echo "me@$1: Permission denied (publickey)." >&2; exit 255 ;;
  127.0.1.2) exec /bin/sh -c "$(printf %s "$2" | sed "s|[^ ]*$|/not/there|")" ;;
  127.0.1.3) echo $$ >"$0.pid"; exec sleep 600 ;;
  127.0.1.6) export PACKAGE= ;;
  127.0.1.7) printf '%s\n' "Host key for $1 has changed and you have requested strict checking." \
    "Host key verification failed." >&2; exit 255 ;;
  127.0.1.4) export TORCH=2.8.0 ;;
  127.0.1.5) printf 'stoker-check:{"protocol": 99, "stoker": "9.0\\u001b[2J"}\n'; exec cat ;;
esac
exec /bin/sh -c "$2"
"""


class Loopback:
    """Every 127.x address is a host. The stand-in for ssh gives some of them a fault."""

    def __init__(self, folder):
        self.folder = folder
        for name, text in (("ssh", SSH), ("python", PYTHON)):
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        for name in ("sh", "sed", "sleep", "cat"):
            (folder / name).symlink_to(shutil.which(name))
        self.options = {"env": os.environ | {"PATH": str(folder)}, "text": True}

    def run(self, *arguments):
        command = [executable(), "check", *arguments]
        return subprocess.run(command, capture_output=True, timeout=300, **self.options)

    def report(self, *arguments):
        done = self.run("--json", "--timeout", "240", *arguments)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        return report

    def logins(self):
        log = self.folder / "ssh.log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def loopback(tmp_path):
    return Loopback(tmp_path)


def problems_in(report):
    assert all(problem["fix"] and problem["message"] for problem in report["problems"])
    return [(problem["kind"], problem["hosts"]) for problem in report["problems"]]


def test_dozens_of_healthy_hosts_pass_in_every_ordered_pair(loopback):
    hosts = [f"127.0.0.{number}" for number in range(1, 25)]
    report = loopback.report("-H", ",".join(hosts))
    assert (report["ok"], report["problems"]) == (True, [])
    passed = {(pair["from"], pair["to"]) for pair in report["pairs"] if pair["result"] == "ok"}
    assert passed == {(a, b) for a in hosts for b in hosts if a != b}
    # This host needs no login, and no login may prompt.
    assert len(loopback.logins()) == 23
    assert all(login.startswith("-o BatchMode=yes ") for login in loopback.logins())


def test_each_failed_host_gets_its_own_cause(loopback):
    report = loopback.report("-H", "127.0.0.1,127.0.0.2,127.0.1.1,127.0.1.2,127.0.1.4,127.0.1.5")
    by_host = {problem["hosts"][0]: problem for problem in report["problems"]}
    assert sorted(problems_in(report)) == [
        ("unreachable", ["127.0.1.1"]),
        ("version_mismatch", ["127.0.1.2"]),
        ("version_mismatch", ["127.0.1.4"]),
        ("version_mismatch", ["127.0.1.5"]),
    ]
    assert "ssh-copy-id 127.0.1.1" in by_host["127.0.1.1"]["fix"]
    assert "not installed" in by_host["127.0.1.2"]["message"]
    assert "Install torch 2.9.0 on 127.0.1.4" in by_host["127.0.1.4"]["fix"]
    assert "Stoker 9.0\\x1b[2J" in by_host["127.0.1.5"]["message"]


def test_a_python_without_stoker_and_a_changed_key_get_their_fixes(loopback):
    report = loopback.report("-H", "127.0.0.1,127.0.1.6,127.0.1.7")
    fixes = {problem["hosts"][0]: problem["fix"] for problem in report["problems"]}
    assert fixes.keys() == {"127.0.1.6", "127.0.1.7"}
    assert f"for {loopback.folder}/python on 127.0.1.6" in fixes["127.0.1.6"]
    assert "`ssh-keygen -R 127.0.1.7`" in fixes["127.0.1.7"]


def test_a_login_that_hangs_is_given_up(loopback):
    done = loopback.run("-H", "127.0.1.3", "--json", "--timeout", "1")
    assert problems_in(json.loads(done.stdout)) == [("unreachable", ["127.0.1.3"])]


def test_an_interruption_ends_the_logins(loopback):
    os.mkfifo(loopback.folder / "ssh.pid")
    command = [executable(), "check", "-H", "127.0.1.3", "--timeout", "600"]
    with subprocess.Popen(command, **loopback.options) as check:
        login = int((loopback.folder / "ssh.pid").read_text())
        check.send_signal(signal.SIGTERM)
        assert check.wait(60) == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.kill(login, 0)


def test_the_real_python_and_torch_are_reported(loopback):
    from importlib.metadata import version

    versions = loopback.report("-H", "127.0.0.1", "--python", sys.executable)["hosts"][0][
        "versions"
    ]
    assert versions["python"] == sys.version.split()[0]
    assert versions["torch"].split("+")[0] == version("torch").split("+")[0]
    assert versions["mpi"] is None


def test_people_get_the_matrix_and_one_line_for_one_host(loopback):
    hosts = loopback.folder / "hosts"
    hosts.write_text("# mine\nme@127.0.0.2 slots=2\n127.0.0.1\n")
    done = loopback.run("--hostfile", hosts, "--timeout", "240")
    assert done.returncode == 0
    assert re.search(r"127\.0\.0\.2 +- +ok\n +127\.0\.0\.1 +ok +-\n", done.stdout)
    assert "on 127.0.0.1 only" in done.stdout
    (line,) = re.findall(r"^  mpirun .*", done.stdout, re.MULTILINE)
    assert "-np 3 -H 127.0.0.1,me@127.0.0.2:2 " in line


@pytest.mark.parametrize("host", ["-oProxyCommand=x", "a;b", "$(a)", "a'b", "-l@a", "a\x1b[2J", ""])
def test_what_is_no_host_name_reaches_no_command(loopback, host):
    done = loopback.run(f"--host=,{host}")
    assert (done.returncode, loopback.logins()) == (2, [])
    assert "\x1b" not in done.stderr


def test_a_missing_file_or_ssh_is_named(loopback):
    for arguments in (["--hostfile", "absent"], ["-H", "127.0.0.2", "--rsh", "absent -x"]):
        done = loopback.run(*arguments)
        assert done.returncode == 2
        assert "absent" in done.stderr


ALL = ["h1", "h2", "h3"]
EXCHANGE = r"""
#include <mpi.h>
#include <stdio.h>
static char out[3 << 17], in[3 << 17];
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Alltoall(out, 1 << 17, MPI_BYTE, in, 1 << 17, MPI_BYTE, MPI_COMM_WORLD);
  puts("exchanged");
  return MPI_Finalize();
}
"""
# Does what the report says, on the hosts that it names, and then types its line.
FOLLOW = r"""
import json, os, re, subprocess, sys
report = json.load(open("before.json"))
for problem in report["problems"]:
    commands = re.findall(r"`sudo ((?:ip link|nft insert) [^`]*)`", problem["fix"])
    for host in problem["hosts"] if commands else []:
        command = commands[0].replace("FAMILY TABLE CHAIN", "inet f i")
        subprocess.run([os.environ["RSH"], host, command], check=True)
os.execlp("sh", "sh", "-c", re.sub(r"\S+ train.py", sys.argv[1], report["settings"]["mpirun"]))
"""
GLOO = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo", rank=int(os.environ["OMPI_COMM_WORLD_RANK"]), world_size=3)
ones = torch.ones(1 << 17)
dist.all_reduce(ones)
print("summed" if ones[-1] == 3 else "wrong", flush=True)
os._exit(dist.barrier() or 0)
"""


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("none", []),
        ("firewall", [("firewall", ["h3"])]),
        ("ports", [("firewall", ALL)]),
        ("mtu", [("mtu", ["h2", "h3"])]),
        ("docker", [("duplicate_subnet", ALL)]),
        ("hostname", [("loopback_hostname", ALL)]),
    ],
)
def test_a_fault_is_named_and_its_fix_cures_it(tmp_path, fault, expected):
    if not shutil.which("mpicc"):
        pytest.skip("mpicc is missing")
    (tmp_path / "exchange.c").write_text(EXCHANGE)
    (tmp_path / "follow.py").write_text(FOLLOW)
    (tmp_path / "gloo.py").write_text(GLOO)
    python = shlex.quote(sys.executable)
    # Only gloo minds the host's name.
    job, word = (f"{python} gloo.py", "summed") if fault == "hostname" else ("./a.out", "exchanged")
    script = f"""
        PATH={shlex.quote(os.path.dirname(executable()))}:$PATH
        stoker check -H h1,h2,h3 --rsh $RSH --timeout 40 --json >before.json
        mpicc exchange.c && timeout 240 {python} follow.py {shlex.quote(job)}
    """
    done = in_lab(fault, script, tmp_path)
    report = json.loads((tmp_path / "before.json").read_text())
    assert problems_in(report) == expected
    assert report["ok"] == (fault == "none")
    assert (done.returncode, done.stdout.count(word)) == (0, 3), done.stderr
