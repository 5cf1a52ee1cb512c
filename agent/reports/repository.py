"""A trace's source lines as a CI service names them: from the root of the repository."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..analysis.stacks import short_path, split_src
from .escape import printable


class Place(NamedTuple):
    file: str
    line: int


def place_of(src: str | None, folder: str) -> Place | None:
    """`folder` is where the head ran, perhaps on another machine."""
    # A line that only the base has ends in a mark, and so has no number.
    name, line = split_src(src or "")
    if not line or name.startswith("<") or short_path(name) != name or printable(name) != name:
        return None
    start = Path(os.path.abspath(folder))
    path, root = Path(os.path.normpath(start / name)), _root(start)
    if root not in path.parents:
        if os.path.isabs(name):
            return None
        # The checkout lay elsewhere, as in a container. The longest end that exists here is it.
        ends = (root.joinpath(*start.parts[cut:], name) for cut in range(1, len(start.parts) + 1))
        path = next(filter(os.path.isfile, ends), root)
    return Place(path.relative_to(root).as_posix(), line) if path != root else None


def _root(start: Path) -> Path:
    """A checkout may lie below GitHub's workspace, or beside it."""
    workspace = Path(os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or "."))
    folders = [start, *start.parents] if os.path.isdir(start) else []
    folders += [workspace, *workspace.parents]
    return next((folder for folder in folders if os.path.exists(folder / ".git")), workspace)
