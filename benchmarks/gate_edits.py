"""Small edits to a scratch copy of a program. One whose anchor does not match ends the call."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path
from typing import Callable, NamedTuple

MARK = "  # planted"


class Edit(NamedTuple):
    """`pattern` must match `count` times, or at least once if that is None."""

    file: str
    pattern: str
    replacement: str | Callable[[re.Match[str]], str]
    count: int | None = 1

    def apply(self, folder: Path) -> None:
        path = folder / self.file
        text, found = re.subn(self.pattern, self.replacement, path.read_text("utf-8"), flags=re.M)
        if not found or self.count not in (None, found):
            raise SystemExit(
                f"{path}: {self.pattern!r} matches {found} times, not {self.count or '1 or more'}; "
                "is the source of the release that benchmarks/gate.py names?"
            )
        path.write_text(text, "utf-8")


def _line(anchor: str, below: str) -> str:
    """The line that starts with `anchor`. With `below`, the first such line below that text."""
    lead = rf"{below}(?s:.*?)" if below else ""
    return rf"(?P<lead>{lead})^(?P<line>(?P<indent> *){anchor}.*)\n"


def _indented(code: str, match: re.Match[str]) -> str:
    return textwrap.indent(textwrap.dedent(code).strip("\n"), match["indent"]) + "\n"


def before(file: str, anchor: str, code: str, below: str = "") -> Edit:
    return Edit(
        file, _line(anchor, below), lambda m: f"{m['lead']}{_indented(code, m)}{m['line']}\n"
    )


def after(file: str, anchor: str, code: str, below: str = "") -> Edit:
    return Edit(file, _line(anchor, below), lambda m: m[0] + _indented(code, m))


def instead(file: str, anchor: str, code: str, below: str = "") -> Edit:
    return Edit(file, _line(anchor, below), lambda m: m["lead"] + _indented(code, m))


def mark(file: str, anchor: str, below: str = "") -> Edit:
    """Makes one of the program's own lines a right answer."""
    return Edit(file, _line(anchor, below), lambda m: f"{m['lead']}{m['line']}{MARK}\n")


def rename(file: str, old: str, new: str) -> Edit:
    return Edit(file, rf"(?<![\w.'-]){old}\b", new, None)


def move(file: str) -> Edit:
    return Edit(file, r"\A", "\n" * 7)


def slow_function(turns: int) -> str:
    """Plain Python, for which `gate_variants.SLOW_FUNCTION` looks."""
    return f"""
        def update_statistics():
            total = 0
            for number in range({turns}):
                total += number % 7
            return total
    """.rstrip(" ")


def marked_lines(folder: Path) -> set[str]:
    """As `file:line`, without folders."""
    return {
        f"{path.name}:{number}"
        for path in folder.rglob("*.py")
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if line.endswith(MARK)
    }
