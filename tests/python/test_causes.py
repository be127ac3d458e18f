"""Each kind of mistake gets its own advice, and following that advice cures it."""

import pytest
from watched import HERE, RankServer, run

SCRIPT = HERE / "mistakes.py"
# Words that only the advice for one kind has.
ADVICE = {
    "stop": ("leave a loop together", "must stop together"),
    "unequal": ("as many batches",),
    "skip": ("skipped a step",),
    "unused": ("without a gradient",),
    "no_sync": ("under no_sync()",),
    "forward": ("broadcasts the model's buffers",),
    "some ranks": ("communicates with all ranks",),
    "keys": ("pairs logged values by their order",),
    "order": ("hash seed",),
}
MISTAKES = [
    ("plain stop", "stop", "dist.all_reduce(stop"),
    ("plain break", "stop", "Rank 1 stopped in the middle of an epoch"),
    ("plain unequal", "unequal", "has 3 batches on ranks 0 and 2, and at least 4"),
    ("plain skip", "skip", "if skip: continue"),
    ("plain skip_and_log", "skip", "Rank 1 skipped"),
    ("plain unused", "unused", "find_unused_parameters=True"),
    ("plain validation", "forward", "model.module"),
    ("accumulation no_sync", "no_sync", "on rank 1, and not on ranks 0 and 2"),
    ("lookalikes stop", "stop", "Rank 1 "),
    ("reductions sizes", "order", 'is at "layer3"'),
    ("sharded state_dict", "some ranks", "state_dict"),
    ("metric compute", "some ranks", "Only rank 0 made the call"),
    ("accelerate stop", "stop", "accelerator.set_trigger()"),
    ("accelerate unequal", "unequal", "accelerator.prepare"),
    ("accelerate skip", "skip", "accelerator.check_trigger(): continue"),
    ("accelerate unused", "unused", "DistributedDataParallelKwargs"),
    ("accelerate barrier", "some ranks", "An earlier call met barrier"),
    ("lightning stop", "stop", "reduce_boolean_decision"),
    ("lightning unequal", "unequal", "limit_train_batches"),
    ("lightning unused", "unused", "ddp_find_unused_parameters_true"),
    ("lightning log_dir", "some ranks", "log_dir"),
    ("lightning keys", "keys", 'Only rank 1 logged "rare"'),
    ("transformers stop", "stop", "should_training_stop"),
    ("transformers unused", "unused", "ddp_find_unused_parameters=True"),
]
SILENT = [("reductions equal", "order", '"layer0"'), ("lightning swapped", "keys", '"mean dogs"')]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    server = RankServer(tmp_path_factory.mktemp("server"))
    yield lambda words: run(
        tmp_path_factory.mktemp("job"), server.command(3, "script", SCRIPT, *words.split())
    )
    server.close()


def kinds_in(text):
    return [kind for kind, signs in ADVICE.items() if any(sign in text for sign in signs)]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES)
def test_a_mistake_gets_its_own_advice(job, mistake, kind, words):
    outcome = job(mistake)
    fix = outcome.report["fix"]
    assert (outcome.report["proved"], kinds_in(fix)) == (True, [kind]), fix or outcome
    assert words in fix


@pytest.mark.parametrize(("mistake", "kind", "words"), SILENT)
def test_values_that_are_combined_with_others_draw_a_warning(job, mistake, kind, words):
    outcome = job(mistake)
    [warning] = outcome.report["earlier"]
    assert (outcome.status, kinds_in(warning["fix"])) == (0, [kind]), outcome
    assert words in warning["message"]
    assert outcome.output.count("stoker: warning: mismatch") == 1


@pytest.mark.parametrize(
    ("mistake", "words"), [("extra_log", "cannot tell why"), ("gather", "Pad to one size")]
)
def test_where_the_evidence_does_not_decide_no_cause_is_named(job, mistake, words):
    fix = job(f"lookalikes {mistake}").report["fix"]
    assert (kinds_in(fix), words in fix) == ([], True), fix


@pytest.mark.parametrize("mistake", [case[0] for case in MISTAKES + SILENT])
def test_the_advice_cures_it(job, mistake):
    outcome = job(f"{mistake} fixed")
    assert (outcome.status, outcome.report["earlier"], outcome.report["unseen"]) == (0, [], []), (
        outcome
    )
