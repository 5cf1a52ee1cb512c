"""`mxprof.summarize`: what `mxprof summary` finds, as Python objects."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import tempfile
from typing import Any, Iterator, Literal, NoReturn

import msgspec

from .analysis import results
from .bootstrap import current_session
from .commands import summary as command
from .errors import UserError
from .reports import in_place, wording
from .reports.escape import printable
from .reports.rows import select
from .reports.sections import sections

__all__ = ["Summary", "UserError", "summarize"]


class Summary(results.Summary, kw_only=True):
    """Its fields are the keys of `mxprof summary --format json`.

    A table is a list of rows, as in `pandas.DataFrame(summary.operators)`. `print` gives the text
    of `mxprof summary`, and a notebook shows it as HTML.
    """

    @classmethod
    def of(cls, found: results.Summary) -> Summary:
        return cls(**msgspec.structs.asdict(found))

    def __repr__(self) -> str:
        loop = f" {wording.describe_loop(self)}" if self.steps.measured else ""
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in self.findings)) or "none"
        return printable(f"<Summary of {self.run.path}: {self.verdict}.{loop} Findings: {kinds}>")

    def __str__(self) -> str:
        return in_place.as_text(self, list(sections(self, command.DEFAULT_TOP, by_shape=False)))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self) if len(printer.stack) > 1 else str(self))

    def _repr_html_(self) -> str:
        return in_place.as_html(self, list(sections(self, command.DEFAULT_TOP, by_shape=False)))


class Parser(argparse.ArgumentParser):
    """For the command's options, where no command runs."""

    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def summarize(
    path: str | os.PathLike[str] = "profile.json",
    *,
    phase: str | None = None,
    steps: str | range | slice | tuple[int | None, int | None] | None = None,
    time: str | slice | tuple[float | None, float | None] | None = None,
    pid: int | None = None,
    rank: int | None = None,
    layers_by: Literal["name", "type", "model"] = "name",
    depth: int | None = None,
    filter: str | None = None,
    sort: str = "total",
    top: int | None = None,
) -> Summary:
    """Read a trace. Each keyword is the flag of `mxprof summary` that has its name.

    Write a window as on the command line, `steps="10:20"`, or as a pair, `time=(2.5, None)`.
    Raises `mxprof.UserError` for a file that cannot be read, a bad value or an empty window.
    """
    given = {
        **{"phase": phase, "steps": _as_slice(steps), "time": _as_slice(time)},
        **{"pid": pid, "rank": rank, "layers-by": layers_by, "depth": depth},
        **{"filter": filter, "sort": sort, "top": top},
    }
    parser = Parser()
    command.add_arguments(parser)
    args = parser.parse_args(
        [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    )
    path = os.path.expanduser(os.fsdecode(path))
    with _at_rest(path) as args.trace:
        found = command.read_input(args, shown_as=path)[0]
    return Summary.of(select(found, args.filter, args.sort, args.top))


def _as_slice(window: object) -> object:
    if isinstance(window, (range, slice)):
        window = (window.start, window.stop, *[window.step] * (window.step not in (None, 1)))
    if not isinstance(window, (tuple, list)):
        return window
    return ":".join(
        "" if end is None else f"{end:f}" if isinstance(end, float) else str(end) for end in window
    )


@contextlib.contextmanager
def _at_rest(path: str) -> Iterator[str]:
    """The path, or where this process is writing that file, a copy that is up to now."""
    session = current_session()
    if session is None or not session.output.is_writing(path):
        yield path
        return
    from .trace.snapshot import copy_between_writes

    session.flush()
    folder = tempfile.mkdtemp(prefix="mxprof-")
    try:
        copy = os.path.join(folder, "profile.json")
        try:
            with open(copy, "wb") as file:
                copy_between_writes(path, file)
        except OSError as error:
            raise UserError(
                f"cannot copy {path}, which is still being written, to {folder}: "
                f"{error.strerror}; set TMPDIR to a folder with room for it"
            ) from None
        yield copy
    finally:
        shutil.rmtree(folder, ignore_errors=True)
