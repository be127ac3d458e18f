"""The results as Markdown: in files, and in their blocks of the docs."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import machine

DOCS = Path(__file__).resolve().parents[2] / "docs"
# The starts of the two lines that say how the jobs after them were measured.
MACHINE, ROUNDS = "The results below come from ", "The results below are medians of "

# The paragraphs that follow a job's table.
More = Callable[[dict[str, Any]], list[str]]


def table(header: list[str], text_columns: int, rows: Iterable[list[str]]) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def label_of(row: dict[str, Any]) -> str:
    return f"{row['label']} †" if row.get("other_pixels") else row["label"]


def contender_table(contenders: list[dict[str, Any]], unit: str) -> str:
    rate, cpu = f"{unit.capitalize()}s/s", f"CPU ms/{unit}"
    header = ["Loader", "Workers", rate, "Range", "Ratio", cpu, "Peak MB"]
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


def describe_host(host: dict[str, Any], versions: bool = True) -> str:
    text = f"{host['cores']} cores of {host['processor']}, {host['system']}"
    packages = ", ".join(f"{name} {version}" for name, version in host["versions"].items())
    return f"{text}, with {packages}." if versions else f"{text}."


class Section(NamedTuple):
    """One job's results, with the lines on its machine and its rounds."""

    text: str
    machine: str
    rounds: str


# By the job's title.
Sections = dict[str, Section]


def sections_of(results: dict[str, Any], more: More) -> Sections:
    host = MACHINE + describe_host(results["machine"])
    rounds = f"{ROUNDS}{results['rounds']} rounds of at least {results['seconds']:g} s."
    sections = {}
    for job in results["jobs"]:
        parts = [job["description"], contender_table(job["contenders"], job["unit"]), *more(job)]
        sections[job["title"]] = Section("\n\n".join(parts), host, rounds)
    return sections


def join_sections(sections: Sections) -> str:
    """The machine and the rounds are stated before the first job, and again where they change."""
    parts, above = [], Section("", "", "")
    for title, section in sections.items():
        parts += [line for line in (section.machine, section.rounds) if line not in above]
        parts += [f"### {title}", section.text]
        above = section
    return "\n\n".join(parts)


def split_sections(block: str) -> Sections:
    """The inverse of join_sections."""
    sections: Sections = {}
    title = host = rounds = ""
    for part in filter(None, block.strip().split("\n\n")):
        if part.startswith(MACHINE):
            host = part
        elif part.startswith(ROUNDS):
            rounds = part
        elif part.startswith("### "):
            title = part.removeprefix("### ")
            sections[title] = Section("", host, rounds)
        else:
            text = f"{sections[title].text}\n\n{part}".lstrip()
            sections[title] = sections[title]._replace(text=text)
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
    text = f"{text}\n\nMeasured on {describe_host(machine.describe(), versions)}"
    print(text)
    if update_docs:
        rewrite_block(name, lambda _: text)
