"""Describes a real program, its changed copies, and what the gate must say about each."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable, Mapping, NamedTuple

from gate_edits import Edit

from mxprof.gate.results import Change

HARMLESS = {
    "moved": "Lines moved, in another folder",
    "renamed": "Functions and variables renamed",
    "helper": "A helper extracted",
    "larger-data": "A larger data set",
    "more-epochs": "More epochs",
    "accumulation": "Gradients accumulated over two batches",
    "swapped": "Two layers swapped",
    "smaller": "A smaller layer",
    "reordered-tests": "Tests in the opposite order",
    "added-test": "A test added",
    "removed-tests": "Tests removed",
}
REGRESSIONS = {
    "sync": "A new sync",
    "layer": "An extra layer",
    "wider": "A layer with 5% more work",
    "doubled": "Twice the work, on sequences of varying length",
    "leak": "Arrays kept in each step",
    "memory": "A higher peak of memory",
    "float64": "float64 for float32",
    "eager": "No longer hybridized",
    "batch": "An eighth of the batch",
    "split-batch": "Each batch split in two, with gradients accumulated",
    "transform": "More operators in a worker's transform",
    "python": "Slower Python in one function (3 runs a side)",
    "slow-transform": "A slow NumPy transform in a worker (3 runs a side)",
}
TIMED = ("python", "slow-transform")


class Answer(NamedTuple):
    """What a regression must say. `name`, `function` and `test` are patterns.

    `name` is sought in the name and in the layer. With `marked`, the line must be a marked one.
    """

    kinds: tuple[str, ...]
    name: str = ""
    marked: bool = False
    function: str = ""
    test: str = ""
    sizes: tuple[int, int] | None = None

    def fits(self, change: Change, marked_lines: set[str]) -> bool:
        texts = (
            (self.name, f"{change.name} {change.layer or ''}"),
            (self.function, change.function),
            (self.test, change.test),
        )
        return (
            change.kind in self.kinds
            and all(re.search(pattern, text or "") for pattern, text in texts)
            and (not self.marked or os.path.basename(change.src or "") in marked_lines)
            and self.sizes in (None, (change.base, change.head))
        )


NEW_SYNC = Answer(("syncs",), marked=True)
LEAK = Answer(("leak",), marked=True)
PEAK = Answer(("memory",), marked=True)
FLOAT64 = Answer(("dtype",), marked=True)
SLOW_FUNCTION = Answer(("python",), function="update_statistics")


class Variant(NamedTuple):
    """`flags` follow the program's own, and so override them. `scale` is of the data set."""

    edits: tuple[Edit, ...] = ()
    flags: str = ""
    answer: Answer | None = None
    scale: int = 1


class Program(NamedTuple):
    """`files` maps names in the scratch folder to paths in the checkout that `source` names.

    Each copy gets `edits`, and what `write_data(folder, scale)` writes. `command` follows `python`.
    """

    title: str
    source: str
    files: Mapping[str, str]
    command: str
    variants: Mapping[str, Variant]
    write_data: Callable[[Path, int], None] | None = None
    edits: tuple[Edit, ...] = ()
    environment: Mapping[str, str] = {}
    packages: tuple[str, ...] = ()
