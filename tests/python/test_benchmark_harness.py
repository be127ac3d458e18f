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


def test_a_missed_target_is_marked():
    job = {
        "contenders": [{"name": "a", "label": "A"}, {"name": "b", "label": "B"}],
        "targets": [{"contender": "a", "against": "b", "target": 18, "ratio": 17.9}],
    }
    assert "| A | B | 17.9× | 18× | **no** |" in report.target_table(job)


def test_updating_the_page_replaces_only_its_figures(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{report.BEGIN}\nold\n{report.END}\nAfter\n")
    report.update_page(page, "chart.svg", "new\n")
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n")
    assert "new" in text and "(chart.svg)" in text and "old" not in text
