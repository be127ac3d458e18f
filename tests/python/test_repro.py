"""`stoker repro`, on a stand-in that writes ledgers and on real training."""

import hashlib
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from launch import OFFLINE, TIMEOUT
from watched import STOKER, RankServer, wait_until

import stoker

HERE = Path(__file__).parent / "reruns"


def scribe(*arguments):
    return [sys.executable, HERE / "scribe.py", *arguments]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Desk:
    """A folder to run the command in. No process may outlive a call."""

    def __init__(self, folder):
        self.folder, self.mark = folder, uuid.uuid4().hex
        self.log = folder / "stderr"
        own = {"JOB_MARK": self.mark, "CORE_FOLDER": str(Path(stoker._core.__file__).parent)}
        self.variables = os.environ | OFFLINE | own
        self.variables.pop("PYTHONHASHSEED", None)

    def start(self, *arguments, **how):
        with open(self.log, "w") as log:
            return subprocess.Popen(
                [STOKER, *map(str, arguments)],
                cwd=self.folder,
                env=self.variables,
                stdout=subprocess.PIPE,
                text=True,
                **{"stdin": subprocess.DEVNULL, "stderr": log, "start_new_session": True} | how,
            )

    def finish(self, process, status):
        output = process.communicate(timeout=TIMEOUT)[0]
        assert process.returncode == status, output + self.said()
        wait_until(lambda: not self.survivors(), self.survivors)
        return output

    def text(self, status, command, *options):
        return self.finish(self.start("repro", *options, "--", *command), status)

    def json(self, status, command, *options):
        return json.loads(self.text(status, command, "--json", *options))

    def record(self, command):
        self.finish(self.start("run", "--record", "original", "--", *command), 0)
        return self.folder / "original"

    def said(self):
        return self.log.read_text()

    def survivors(self):
        processes = psutil.process_iter(["environ"])
        return [
            one for one in processes if (one.info["environ"] or {}).get("JOB_MARK") == self.mark
        ]


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    for process in desk.survivors():
        process.kill()


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    server = RankServer(tmp_path_factory.mktemp("server"))

    def command(*words, ranks=1, script=HERE / "trainer.py"):
        return server.command(ranks, "script", script, *words)

    yield command
    server.close()


def test_each_run_has_a_new_folder(desk):
    for _ in range(2):
        report = desk.json(0, scribe("resumes", "{run}"))
        assert (report["identical"], report["equal_steps"], report["operator"]) == (True, 4, None)
    assert len([*desk.folder.glob("stoker-repro/run-*/files/checkpoint")]) == 4
    assert "noise on stdout" in desk.said()
    assert "{run}" not in desk.said()


def test_without_a_folder_it_warns_first_and_sees_a_resumed_run(desk):
    assert desk.json(1, scribe("resumes", "."))["kind"] == "resumed"
    assert "no {run}" in desk.said().splitlines()[0]


def test_steps_end_the_runs_before_they_save(desk):
    assert "identical in 2 steps" in desk.text(0, scribe("resumes", "."), "--steps", 2)
    assert not (desk.folder / "checkpoint").exists()


@pytest.mark.parametrize(
    ("command", "kind"),
    [(scribe("fails"), "failed"), (["false"], "failed"), (["true"], "no_steps")],
)
def test_a_failure_or_no_step_is_never_identical(desk, command, kind):
    report = desk.json(2, command)
    assert (report["identical"], report["kind"], len(report["runs"])) == (False, kind, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--steps", "-1"], "from 1 up"),
        (["--seeds", "3"], "--metric"),
        (["--seeds", "3", "--metric", "x"], "no {seed}"),
        (["--seeds", "3", "--metric", "(("], "no regular expression"),
        (["--against", "missing"], "Cannot list missing"),
        (["--against", "."], "no recorded step"),
        (["--folder", "stderr/runs"], "--folder"),
    ],
)
def test_wrong_usage_runs_nothing(desk, options, words):
    desk.text(2, ["touch", "ran"], *options)
    assert words in desk.said()
    assert not (desk.folder / "ran").exists()


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_leaves_no_process(desk, send):
    process = desk.start(
        "repro",
        "--",
        *scribe("stays"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: "lingering" in desk.said(), desk.said)
    send(process.pid, signal.SIGINT)
    assert desk.finish(process, -signal.SIGINT) == ""
    assert "Run 2" not in desk.said()


def test_what_a_run_leaves_behind_is_ended(desk):
    assert desk.json(0, scribe("litters"))["identical"]


def test_vary_finds_the_hash_seed(desk):
    report = desk.json(1, scribe("set"), "--vary")
    assert (report["kind"], report["certain"], report["first"]) == ("hash_seed", True, "batch")
    assert report["depends_on"] == ["hash_seed"]
    assert [one["took_effect"] for one in report["variations"]] == [False, True]
    assert "not tested" in desk.text(0, scribe("plain"), "--vary")


def test_seeds_give_the_spread_or_fail(desk):
    options = "--seeds", 3, "--metric", r"score (\d+)"
    report = desk.json(0, scribe("seeded", "{seed}"), *options)
    assert (report["values"], report["mean"], report["std"]) == ([28, 29, 30], 29, 1)
    assert "changed nothing" in desk.text(1, scribe("plain", "{seed}"), *options)
    assert "mean 11," in desk.text(0, ["echo", "score 1{seed}"], *options)
    assert desk.json(1, ["echo", "score 1 {seed}"], *options)["seed_matters"] is False
    assert desk.json(2, ["echo", "{seed}"], *options)["kind"] == "no_metric"
    assert desk.json(2, scribe("fails", "{seed}"), *options)["kind"] == "failed"


def test_an_audit_certifies_and_changes_no_ledger(desk):
    ledger = desk.record(scribe("plain")) / "rank-0.ledger"
    before = ledger.read_bytes()
    options = "--against", "original", "--certificate"
    desk.text(2, scribe("plain", "{run}"), *options, ledger)
    assert "does not prove" in desk.text(0, scribe("plain", "{run}"), *options, "proof.json")
    certificate = json.loads((desk.folder / "proof.json").read_text())
    assert (certificate["version"], certificate["steps"]) == (1, 4)
    assert certificate["weights_sha256"] == f"{29:064x}"
    assert certificate["ledger_sha256"] == sha256(before)
    assert certificate["batches_sha256"] == sha256(struct.pack("<4Q", 7, 7, 7, 7))
    assert [path.read_bytes() for path in ledger.parent.iterdir()] == [before]
    assert "covers the whole model" not in str(certificate["does_not_prove"])


def test_an_audit_without_proof_has_no_certificate(desk):
    desk.record(scribe("plain"))
    options = "--against", "original", "--yes"
    report = desk.json(1, scribe("strays"), *options)  # which would never end by itself
    assert (report["step"], report["first"], report["certificate"]) == (2, "batch", None)
    assert "torch.version was plain and is strays" in desk.said()
    assert desk.json(1, scribe("averages"), *options)["kind"] == "final_weights"
    assert desk.json(2, scribe("fails"), *options)["identical"] is False
    desk.text(1, scribe("killed"), *options)
    desk.text(0, scribe("plain"), *options, "--steps", 2)
    assert not [*desk.folder.rglob("certificate.json")]


def test_a_certificate_says_when_the_ranks_hold_shards(desk):
    ranks = ["sh", "-c", 'RANK=0 "$@" && RANK=1 "$@"', "-", *scribe("sharded", "{run}")]
    desk.record(ranks)
    assert "covers the whole model" in desk.text(0, ranks, "--against", "original")


def test_an_original_without_final_weights_is_refused(desk):
    desk.record(scribe("killed"))
    desk.text(2, scribe("plain", "{run}"), "--against", "original")
    assert "--steps 4" in desk.said()


def test_an_audit_asks_only_on_a_terminal(desk):
    desk.record(scribe("plain"))
    arguments = "repro", "--against", "original", "--", *scribe("plain")
    silent, kept_open = os.pipe()
    desk.finish(desk.start(*arguments, stdin=silent), 2)
    assert "--yes" in desk.said()
    keyboard, terminal = pty.openpty()
    for answer, status in ((b"\n", 2), (b"y\n", 0)):
        assert not (desk.folder / "stoker-repro").exists()
        os.write(keyboard, answer)
        desk.finish(desk.start(*arguments, stdin=terminal, stderr=terminal), status)
    for descriptor in (silent, kept_open, keyboard, terminal):
        os.close(descriptor)


@pytest.mark.parametrize(("ranks", "step"), [(1, 0), (2, 1)])
def test_the_operator_its_module_and_its_line_are_named(desk, trainer, ranks, step):
    report = desk.json(1, trainer("race", step, "{run}", ranks=ranks))
    assert (report["step"], report["first"], report["kind"]) == (step, "gradient", "operator")
    assert "command" not in [fact["key"] for fact in report["setup"]]
    operator = report["operator"]
    assert (operator["name"], operator["backward"]) == ("trainer.wobble.default", True)
    assert (operator["module"], operator["module_class"]) == ("0.2", "Gate")
    assert operator["rank"] == ranks - 1
    line = Path(operator["file"]).read_text().splitlines()[operator["line"] - 1]
    assert "wobble(gradient)" in operator["source"] == line.strip()


@pytest.mark.parametrize(("harness", "step"), [("lightning", 1), ("compile", 0)])
def test_the_operator_is_named_under_a_harness(desk, trainer, harness, step):
    report = desk.json(1, trainer(f"race+{harness}", step, "{run}"))
    assert (report["step"], report["kind"]) == (step, "operator"), report
    operator = report["operator"]
    assert (operator["name"], operator["backward"]) == ("trainer.wobble.default", True)
    if harness == "lightning":
        assert (operator["module"], report["tensor"]) == ("net.0.2", "net.0.0.bias")
        assert "wobble(gradient)" in operator["source"]
    else:
        assert "compiled graph" in report["notes"][-1]


def test_vary_finds_the_thread_count_and_its_operator(desk, trainer):
    report = desk.json(1, trainer("threads"), "--vary", "--steps", 2)
    assert (report["depends_on"], report["certain"]) == (["threads"], True)
    assert report["operator"]["name"] == "trainer.wobble.default"


@pytest.mark.parametrize(
    ("mode", "options", "words", "source", "fix"),
    [
        ("generator", [], "random numbers from aten.rand", "generator=noise", "manual_seed(0)"),
        ("number", ["--deterministic"], "A Python number differs", "own.beta", "default_rng(0)"),
        ("array", [], "came from NumPy", "own.random", "default_rng(0)"),
    ],
)
def test_the_trace_replaces_a_verdict_on_a_kernel(desk, trainer, mode, options, words, source, fix):
    report = desk.json(1, trainer(mode), *options)
    assert (report["kind"], report["operator"], report["notes"]) == ("generator", None, []), report
    assert words in report["cause"]
    assert source in report["origin"]["source"]
    assert fix in report["fix"]
    assert "stoker repro" not in report["fix"] and "deterministic" not in report["fix"]
    desk.json(0, trainer(mode, "cured"), *options)


def test_a_draw_before_the_seed_is_told_to_seed_first(desk, trainer):
    report = desk.json(1, trainer("early"))
    assert (report["kind"], "before the seed is set" in report["cause"]) == ("rng", True), report
    assert report["fix"].startswith("Seed first")
    assert report["origin"]["source"].startswith("teacher =")
    desk.json(0, trainer("early", "cured"))


def test_a_setting_that_the_ledgers_blame_outlasts_the_trace(desk, trainer):
    report = desk.json(1, trainer("rate"))
    assert "optimizer0.lr" in report["cause"]
    assert "optimizer0.lr" in [fact["key"] for fact in report["setup"] if fact["can_explain"]]
    assert (report["origin"] is None, report["proof"]) == (False, None)


@pytest.mark.parametrize("steps", [0, 2])
def test_runs_whose_recording_stopped_could_not_be_compared(desk, trainer, steps):
    command = trainer("unrecorded", steps)
    text = desk.text(2, command)
    assert text.startswith("The runs could not be compared.")
    assert "'fields_of'" in text
    desk.text(2, command, "--against", "stoker-repro/run-1", "--yes")
    assert f"after {steps} steps" in desk.said()
    assert "'fields_of'" in desk.said()


@pytest.mark.parametrize(
    ("generator", "words"), [("torch", "aten.randint"), ("random", "the line")]
)
def test_the_line_of_an_extra_draw_is_named(desk, trainer, generator, words):
    report = desk.json(1, trainer(generator))
    assert report["draws"] == {"generator": generator, "phase": "loop", "run": "B", "step": 2}
    assert f"those draws from {words}" in report["cause"]
    assert report["origin"]["source"].startswith("print(torch.randint")
    assert "stoker.set_rng_state(state)" in report["fix"]
    desk.json(0, trainer(generator, "cured"))


def test_an_audit_on_another_number_of_ranks_certifies_the_average_too(desk, trainer):
    script = HERE / "any_ranks.py"
    desk.record(trainer(script=script, ranks=3))
    report = desk.json(0, trainer("{run}", script=script, ranks=2), "--against", "original")
    certificate = json.loads((desk.folder / report["certificate"]).read_text())
    assert (certificate["original"]["ranks"], certificate["rerun"]["ranks"]) == (3, 2)
    assert "another number of ranks" in certificate["proves"]
    average = certificate["untrained_sha256"]["AveragedModel"]
    assert f"weights {certificate['weights_sha256']} average {average}" in desk.said()
    assert "covers the whole model" not in str(certificate["does_not_prove"])

    report = desk.json(1, trainer("{run}", "strays", script=script), "--against", "original")
    assert (report["step"], report["kind"], report["certificate"]) == (2, "untrained", None)


def test_the_certificate_has_the_real_weights_and_the_pack(desk, trainer, pack):
    desk.record(trainer("pack", pack))
    report = desk.json(0, trainer("pack", pack), "--against", "original", "--yes")
    certificate = json.loads((desk.folder / report["certificate"]).read_text())
    assert f"weights {certificate['weights_sha256']}" in desk.said()
    manifest = (pack / "manifest.json").read_bytes()
    assert certificate["packs"] == [
        {"path": str(pack), "manifest_sha256": sha256(manifest), "manifest": json.loads(manifest)}
    ]
