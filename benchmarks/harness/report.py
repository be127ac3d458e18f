"""The results as Markdown."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

BEGIN, END = "<!-- results -->", "<!-- end of results -->"


def table(header: list[str], text_columns: int, rows: Iterable[list[str]]) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def contender_table(contenders: list[dict[str, Any]]) -> str:
    header = ["Loader", "Workers", "Images/s", "Range", "Ratio", "CPU ms an image", "Peak MB"]
    baseline = contenders[0]["images_per_second"]
    rows = (
        [
            row["label"],
            "default" if row["workers"] is None else str(row["workers"]),
            f"{row['images_per_second']:,.0f}",
            f"{min(row['rounds']):,.0f}-{max(row['rounds']):,.0f}",
            f"{row['images_per_second'] / baseline:.1f}×",
            f"{row['cpu_ms_per_image']:#.3g}",
            f"{row['peak_bytes'] / 1e6:,.0f}" if row["peak_bytes"] else "-",
        ]
        for row in contenders
    )
    return table(header, 1, rows)


def target_table(job: dict[str, Any]) -> str:
    labels = {row["name"]: row["label"] for row in job["contenders"]}
    rows = (
        [
            labels[row["contender"]],
            labels[row["against"]],
            f"{row['ratio']:#.3g}×",
            f"{row['target']:g}×",
            "yes" if row["ratio"] >= row["target"] else "**no**",
        ]
        for row in job["targets"]
    )
    return table(["Loader", "Against", "Measured", "Target", "Met"], 2, rows)


def markdown(
    results: dict[str, Any], more: Callable[[dict[str, Any]], list[str]] = lambda _: []
) -> str:
    """`more` gives the paragraphs that end a job's section."""
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"{machine['cores']} cores of {machine['processor']}, {machine['system']}. Medians of "
        f"{results['rounds']} round(s) of at least {results['seconds']:g} s. Versions: {versions}."
    ]
    for job in results["jobs"]:
        parts += [f"### {job['title']}", job["description"], contender_table(job["contenders"])]
        if job["targets"]:
            parts.append(target_table(job))
        parts += more(job)
    return "\n\n".join(parts) + "\n"


def update_page(page: Path, chart_name: str | None, text: str) -> None:
    """Replaces what lies between the page's two markers."""
    before, rest = page.read_text("utf-8").split(BEGIN)
    _, after = rest.split(END)
    chart = f"![Images a second for each loader]({chart_name})\n\n" if chart_name else ""
    page.write_text(f"{before}{BEGIN}\n\n{chart}{text}\n{END}{after}", "utf-8")
