"""The benchmark's arithmetic, on a simulated clock, and its report."""

import itertools
import types

import pytest

from benchmarks.harness import report, steady


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_start_up_bursts_and_prefetched_batches_earn_no_credit(monkeypatch, workers):
    now = 0.0

    def batches():
        """After a slow start with batches in stock, each worker makes 10 images in 0.7 s."""
        nonlocal now
        now += 0.5
        yield from itertools.repeat(([0] * 10, None), 2 * workers)
        while True:
            now += 0.7
            yield from itertools.repeat(([0] * 10, None), workers)

    monkeypatch.setattr(steady, "time", types.SimpleNamespace(perf_counter=lambda: now))
    timing = steady.measure(steady.Stream(batches(), burst=workers, warm_up_bursts=1), seconds=2)
    assert timing.rate == pytest.approx(workers * 10 / 0.7)


def test_a_table_counts_in_the_unit_of_its_job():
    row = {"label": "A", "workers": 2, "images_per_second": 9.0, "rounds": [9.0], "peak_bytes": 0}
    text = report.contender_table([row | {"cpu_ms_per_image": 1.0}], "sequence")
    assert "| Sequences/s |" in text
    assert "image" not in text.lower()


def test_updating_the_docs_replaces_only_the_jobs_that_ran_and_keeps_their_machines(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- results -->\n<!-- end of results -->\nAfter\n")
    x, y, rounds = f"{report.MACHINE}X.", f"{report.MACHINE}Y.", f"{report.ROUNDS}3 rounds."
    old = {name: report.Section(f"About {name}.\n\n| old {name} |", x, rounds) for name in "ABC"}
    report.update_jobs("results", old, tmp_path)
    assert page.read_text().count(x) == 1

    report.update_jobs("results", {"A": report.Section("| new A |", y, rounds)}, tmp_path)
    assert page.read_text().split("\n\n") == [
        "Before\n<!-- results -->",
        *(y, rounds, "### A", "| new A |"),
        *(x, "### B", "About B.", "| old B |"),
        *("### C", "About C.", "| old C |"),
        "<!-- end of results -->\nAfter\n",
    ]
    with pytest.raises(SystemExit, match="<!-- scale -->"):
        report.rewrite_block("scale", str, tmp_path)


@pytest.mark.parametrize("name", ["results", "storage", "pixels", "threads", "memory", "scale"])
def test_the_docs_have_one_block_for_each_benchmark(name):
    text = "".join(page.read_text("utf-8") for page in report.DOCS.rglob("*.md"))
    assert text.count(f"<!-- {name} -->") == text.count(f"<!-- end of {name} -->") == 1


@pytest.mark.parametrize("name", ["results", "storage"])
def test_the_published_jobs_survive_an_update_of_other_jobs(name):
    text = "".join(page.read_text("utf-8") for page in report.DOCS.rglob("*.md"))
    block = text.partition(f"<!-- {name} -->")[2].partition(f"<!-- end of {name} -->")[0]
    assert report.join_sections(report.split_sections(block)) == block.strip()
