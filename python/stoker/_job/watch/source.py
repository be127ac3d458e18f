"""The loops and conditions around a line of a Python file."""

import ast
import functools
import re
import warnings
from typing import NamedTuple

# Tests that hold on some ranks only. `rank != -1` asks whether there are ranks at all.
_OF_THE_RANK = re.compile(
    r"rank\w*(\(\))? (==|!=|>|in|not in) (?!-1)|^not \S*rank|^\S*rank\w*(\(\))?$"
    r"|process_index (==|!=) |main_process|is_main|master|_zero\b|is_primary|is_chief"
)


class Loop(NamedTuple):
    lines: range
    can_be_left: bool
    name: str | None
    """Of its first variable."""
    source: ast.expr | None
    """What it goes over."""


class Outline(NamedTuple):
    loops: list[Loop]
    """The outermost first."""
    guards: list[range]
    """The lines of each condition on the rank."""


def outline_at(path: str, first_line: int, line: int) -> Outline:
    """What surrounds the line within the function that begins at `first_line`."""
    whole = _outline(path)
    return Outline(
        [one for one in whole.loops if line in one.lines and one.lines.start >= first_line],
        [one for one in whole.guards if line in one and one.start >= first_line],
    )


@functools.cache
def _outline(path: str) -> Outline:
    outline = Outline([], [])
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return outline
    for node in ast.walk(tree):
        if isinstance(node, (ast.For, ast.While)):
            outline.loops.append(_loop(node))
        elif isinstance(node, ast.If) and _is_guard(node):
            outline.guards.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return outline


def _is_guard(node: ast.If) -> bool:
    """An `else` that calls anything may make the other ranks' part of the call."""
    others = (inner for statement in node.orelse for inner in ast.walk(statement))
    has_other_call = any(isinstance(inner, ast.Call) for inner in others)
    return not has_other_call and _OF_THE_RANK.search(ast.unparse(node.test)) is not None


def _loop(node: ast.For | ast.While) -> Loop:
    lines = range(node.lineno, (node.body[-1].end_lineno or node.lineno) + 1)
    if isinstance(node, ast.While):
        return Loop(lines, True, None, None)
    target = node.target.elts[0] if isinstance(node.target, ast.Tuple) else node.target
    return Loop(lines, _has_exit(node), getattr(target, "id", None), node.iter)


def _has_exit(node: ast.AST, exits: tuple[type, ...] = (ast.Break, ast.Return)) -> bool:
    def leaves(child: ast.AST) -> bool:
        if isinstance(child, (ast.For, ast.While)):
            return _has_exit(child, (ast.Return,))
        is_own = not isinstance(child, (ast.FunctionDef, ast.ClassDef))
        return isinstance(child, exits) or (is_own and _has_exit(child, exits))

    return any(map(leaves, ast.iter_child_nodes(node)))
