"""What both halves of benchmarks/gate.py use to load the machine, compare runs and print tables."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import Iterator, Sequence

from mxprof.gate import baseline
from mxprof.gate.judge import judge
from mxprof.gate.profile import Profile
from mxprof.gate.results import Comparison
from mxprof.gate.settings import Settings
from mxprof.gate.sides import combine, load_all


@functools.lru_cache(maxsize=None)
def cached_profile(path: Path) -> Profile:
    return load_all([str(path)])[0]


@functools.lru_cache(maxsize=None)
def cached_baseline(paths: tuple[Path, ...]) -> Profile:
    """The runs, written as a baseline and read again."""
    text = baseline.text_of(combine([cached_profile(path) for path in paths]))
    return baseline.read("mxprof-baseline.json", [text.encode()])


def compare(base: list[Profile], head: list[Profile]) -> Comparison:
    return judge(combine(base), combine(head), Settings())


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    # It ends with its parent too, however that ends.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def print_table(corner: str, columns: Sequence[str], rows: dict[str, list[str]]) -> None:
    print(f"\n| {corner} | {' | '.join(columns)} |")
    print(f"|---|{'--:|' * len(columns)}")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
