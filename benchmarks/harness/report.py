"""The results as Markdown: in files, and in their blocks of the docs."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.harness import machine

DOCS = Path(__file__).resolve().parents[2] / "docs"
AS_ABOVE = "Measured as above."

# The paragraphs that follow a job's tables.
More = Callable[[dict[str, Any]], list[str]]


def table(header: list[str], text_columns: int, rows: Iterable[list[str]]) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def label_of(row: dict[str, Any]) -> str:
    return f"{row['label']} †" if row.get("other_pixels") else row["label"]


def contender_table(contenders: list[dict[str, Any]]) -> str:
    header = ["Loader", "Workers", "Images/s", "Range", "Ratio", "CPU ms an image", "Peak MB"]
    baseline = contenders[0]["images_per_second"]
    rows = (
        [
            label_of(row),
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
            verdict(row["ratio"] >= row["target"]),
        ]
        for row in job["targets"]
    )
    return table(["Loader", "Against", "Measured", "Target", "Met"], 2, rows)


def measured_on(host: dict[str, Any], versions: bool = True) -> str:
    text = f"Measured on {host['cores']} cores of {host['processor']}, {host['system']}"
    packages = ", ".join(f"{name} {version}" for name, version in host["versions"].items())
    return f"{text}, with {packages}." if versions else f"{text}."


# A job's title leads to its text and to a last paragraph on how it was measured.
Sections = dict[str, tuple[str, str]]


def sections_of(results: dict[str, Any], more: More) -> Sections:
    setting = (
        f"{measured_on(results['machine'])} Medians of {results['rounds']} round(s) of at least "
        f"{results['seconds']:g} s."
    )
    sections = {}
    for job in results["jobs"]:
        parts = [job["description"], contender_table(job["contenders"])]
        if job["targets"]:
            parts.append(target_table(job))
        sections[job["title"]] = ("\n\n".join([*parts, *more(job)]), setting)
    return sections


def join_sections(sections: Sections) -> str:
    parts, above = [], None
    for title, (text, setting) in sections.items():
        parts += [f"### {title}", text, AS_ABOVE if setting == above else setting]
        above = setting
    return "\n\n".join(parts)


def split_sections(block: str) -> Sections:
    sections, above = {}, ""
    for section in re.split("^### ", block, flags=re.MULTILINE)[1:]:
        title, *parts, setting = section.strip().split("\n\n")
        above = above if setting == AS_ABOVE else setting
        sections[title] = ("\n\n".join(parts), above)
    return sections


def rewrite_block(name: str, rewrite: Callable[[str], str], docs: Path = DOCS) -> None:
    """Changes what lies between the block's two markers, on whichever page has them."""
    begin, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    for page in sorted(docs.rglob("*.md")):
        before, _, rest = page.read_text("utf-8").partition(begin)
        block, found, after = rest.partition(end)
        if found:
            page.write_text(f"{before}{begin}\n\n{rewrite(block)}\n\n{end}{after}", "utf-8")
            print(f"Updated {page}")
            return
    sys.exit(f"No page in {docs} has the lines {begin} and {end}.")


def update_jobs(name: str, sections: Sections, docs: Path = DOCS) -> None:
    """The block's other jobs keep their figures, and the machine that they were measured on."""
    rewrite_block(name, lambda block: join_sections(split_sections(block) | sections), docs)


def publish_jobs(
    name: str, results: dict[str, Any], output: Path, update_docs: bool, more: More = lambda _: []
) -> None:
    """`name` is that of the files in `output`, and of the block in the docs."""
    sections = sections_of(results, more)
    text = join_sections(sections)
    output.mkdir(parents=True, exist_ok=True)
    (output / f"{name}.json").write_text(json.dumps(results, indent=2) + "\n")
    (output / f"{name}.md").write_text(text + "\n", "utf-8")
    print(f"{text}\n\nWrote {name}.json and {name}.md in {output}")
    if update_docs:
        update_jobs(name, sections)


def publish_table(name: str, text: str, update_docs: bool, versions: bool = False) -> None:
    text = f"{text}\n\n{measured_on(machine.describe(), versions)}"
    print(text)
    if update_docs:
        rewrite_block(name, lambda _: text)
