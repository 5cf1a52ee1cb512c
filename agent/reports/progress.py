"""A progress bar over files that are being read, shown only on a terminal."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Callable, Iterator, Sequence


@contextlib.contextmanager
def reading_progress(paths: Sequence[str]) -> Iterator[Callable[[int], None] | None]:
    """Gives the `advance` argument of `Trace`."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    sizes = [os.path.getsize(path) for path in paths if os.path.isfile(path)]
    with progress.Progress(
        "Reading",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=sum(sizes) if len(sizes) == len(paths) else None)
        yield lambda count: bar.advance(task, count)
