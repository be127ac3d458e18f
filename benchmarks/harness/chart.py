"""The results as a bar chart, a panel for each job."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

STOKER_COLOUR, RIVAL_COLOUR = "#d9480f", "#868e96"
# The salt makes equal results give equal files.
STYLE = {"font.size": 10, "svg.fonttype": "none", "svg.hashsalt": "stoker"}


def draw_panel(axes: Any, job: dict[str, Any]) -> None:
    rows = job["contenders"]
    rates = [row["images_per_second"] for row in rows]
    colours = [RIVAL_COLOUR if row["rival"] else STOKER_COLOUR for row in rows]
    bars = axes.barh(range(len(rows)), rates, height=0.7, color=colours)
    axes.bar_label(bars, [f"{rate:,.0f}  ({rate / rates[0]:.1f}×)" for rate in rates], padding=4)
    axes.set_yticks(range(len(rows)), [row["label"] for row in rows])
    axes.set(xticks=[], xlim=(0, 1.25 * max(rates)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(job["title"], loc="left", fontsize=11, fontweight="bold")
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: dict[str, Any], path: Path) -> None:
    jobs, machine = results["jobs"], results["machine"]
    heights = [len(job["contenders"]) for job in jobs]
    with matplotlib.rc_context(STYLE):
        figure = Figure((9, 0.3 * sum(heights) + 0.5 * len(jobs) + 0.4), layout="constrained")
        panels = figure.subplots(len(jobs), squeeze=False, height_ratios=heights)[:, 0]
        for axes, job in zip(panels, jobs, strict=True):
            draw_panel(axes, job)
        panels[-1].set_xlabel(
            f"Images a second on {machine['cores']} cores of {machine['processor']}", loc="left"
        )
        figure.savefig(path, metadata={"Date": None})
