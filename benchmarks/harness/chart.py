"""The results as a bar chart, a panel for each job."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness.report import label_of

# The chart has no background, so each colour has to show on a white page and on a black one.
STOKER_COLOUR, RIVAL_COLOUR, TEXT_COLOUR = "#e8590c", "#99a1aa", "#757d87"
STEP_COLOURS = ("#f7a05c", STOKER_COLOUR, "#a63c06")
# The salt makes equal results give equal files.
STYLE = {
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "stoker",
    "text.color": TEXT_COLOUR,
}


def draw_panel(axes: Any, job: dict[str, Any]) -> None:
    baseline = job["contenders"][0]["images_per_second"]
    rows = sorted(job["contenders"], key=lambda row: row["images_per_second"])
    for place, row in enumerate(rows):
        rate = row["images_per_second"]
        colour = RIVAL_COLOUR if row["rival"] else STOKER_COLOUR
        axes.barh(place, rate, 0.68, color=colour, alpha=0.45 if row.get("other_pixels") else 1)
        style = {"va": "center", "textcoords": "offset points"}
        if not row["rival"]:
            style |= {"color": STOKER_COLOUR, "weight": "bold"}
        axes.annotate(label_of(row), (0, place), (-6, 0), ha="right", **style)
        axes.annotate(f"{rate:,.0f}  ({rate / baseline:.1f}×)", (rate, place), (5, 0), **style)
    axes.set(xlim=(0, rows[-1]["images_per_second"]), ylim=(-0.5, len(rows) - 0.5))
    axes.set_axis_off()


def draw(results: dict[str, Any], path: Path) -> None:
    jobs, machine = results["jobs"], results["machine"]
    heights = [len(job["contenders"]) for job in jobs]
    with matplotlib.rc_context(STYLE):
        figure = Figure((8, 0.22 * sum(heights) + 0.35 * len(jobs) + 0.3), layout="constrained")
        panels = figure.subplots(len(jobs), squeeze=False, height_ratios=heights)[:, 0]
        for axes, job in zip(panels, jobs, strict=True):
            draw_panel(axes, job)
            title = f"{job['title']}, {job['unit']}s a second"
            axes.set_title(title, loc="left", size=11, weight="bold")
        note = f"{machine['cores']} cores of {machine['processor']}."
        if any(row.get("other_pixels") for job in jobs for row in job["contenders"]):
            note += "  † Computes other pixels than Pillow."
        panels[-1].annotate(
            note, (0, 0), (0, -6), "axes fraction", "offset points", va="top", size=9.5
        )
        figure.savefig(path, transparent=True, metadata={"Date": None})


def draw_ratios(results: dict[str, Any], path: Path) -> None:
    """One panel, in which each job has a bar for each contender after its first."""
    jobs, machine = results["jobs"], results["machine"]
    with matplotlib.rc_context(STYLE):
        figure = Figure((8.6, 0.55 * len(jobs) + 0.8), layout="constrained")
        axes = figure.subplots()
        for place, job in enumerate(jobs):
            baseline, *rows = job["contenders"]
            style: dict[str, Any] = {"va": "center", "textcoords": "offset points"}
            axes.annotate(job["title"].replace("`", ""), (0, -place), (-6, 0), ha="right", **style)
            for number, row in enumerate(rows):
                ratio = row["images_per_second"] / baseline["images_per_second"]
                height = -place + 0.28 * ((len(rows) - 1) / 2 - number)
                label = row["label"].replace("`", "") if place == 0 else None
                axes.barh(height, ratio, 0.25, color=STEP_COLOURS[number], label=label)
                axes.annotate(f"{ratio:.1f}×", (ratio, height), (3, 0), size=9, **style)
        axes.set_ylim(0.5 - len(jobs), 0.5)
        axes.set_axis_off()
        axes.legend(loc="center right", frameon=False)
        title = (
            f"Speed against torch's loader, on {machine['cores']} cores of {machine['processor']}"
        )
        figure.suptitle(title, size=11, weight="bold")
        figure.savefig(path, transparent=True, metadata={"Date": None})
