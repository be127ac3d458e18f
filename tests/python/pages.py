"""Reads the manual's pages: their code blocks, links and headings."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OUTPUT = ("", "text")  # the languages of blocks that are no code

_BLOCK = re.compile(r"^(?:<!-- not run: (.+?) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Block:
    line: int  # of its first line of code
    language: str
    code: str
    excuse: str | None  # why no test can run it


def read(page):
    return Path(page).read_text("utf-8")


def blocks(text):
    return [
        Block(text.count("\n", 0, match.start(3)) + 1, match[2], match[3], match[1])
        for match in _BLOCK.finditer(text)
    ]


def prose(text):
    return _BLOCK.sub("", text)


def spans(text):
    """What the prose sets as code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(text))]


def names(text):
    """The names and flags in those spans."""
    return set(re.findall(r"--?[A-Za-z][\w-]*|\w+", " ".join(spans(text))))


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", prose(text))


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
