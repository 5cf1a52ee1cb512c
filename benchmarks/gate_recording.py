"""Copies a real program to the scratch folder, once for each variant, and records its runs."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gate_measuring import busy_process
from gate_variants import TIMED, Program, Variant

from mxprof.launch import profiled_environment

IDLE, BUSY = "idle", "busy"
UNCHANGED = "unchanged"
TIMED_RUNS = 3
TIMEOUT = 600


class Plan(NamedTuple):
    """`pool` unchanged runs are made under each load, and the variants' under `variant_loads`."""

    pool: int
    variant_loads: tuple[str, ...]
    only: tuple[str, ...] = ()


class Recording:
    def __init__(self, program: Program, source: Path, folder: Path, plan: Plan) -> None:
        self.program, self.folder, self.plan, self._source = program, folder, plan, source
        self.variants = {
            key: variant for key, variant in program.variants.items() if key in (plan.only or [key])
        }

    def trace(self, key: str, load: str, number: int) -> Path:
        return self.folder / f"{key}-{load}-{number}.json"

    def pool(self, load: str) -> list[Path]:
        return [self.trace(UNCHANGED, load, number) for number in range(self.plan.pool)]

    def prepare(self) -> None:
        """Comes before any run, so that an anchor that does not match shows at once."""
        for key, variant in {UNCHANGED: Variant(), **self.variants}.items():
            # Kept runs go with the copy that made them.
            if not any(self.folder.glob(f"{key}-[ib]???-*.json")):
                self._copy(variant, self.folder / key)

    def _copy(self, variant: Variant, copy: Path) -> None:
        shutil.rmtree(copy, ignore_errors=True)
        (copy / "data").mkdir(parents=True)
        for name, origin in self.program.files.items():
            if not (self._source / origin).is_file():
                raise SystemExit(f"{self._source} has no {origin}")
            (copy / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self._source / origin, copy / name)
        if self.program.write_data:
            self.program.write_data(copy / "data", variant.scale)
        for edit in (*self.program.edits, *variant.edits):
            edit.apply(copy)

    def record(self) -> None:
        """The runs of a timed variant take turns with the first unchanged ones."""
        for load, company in ((IDLE, contextlib.nullcontext), (BUSY, busy_process)):
            keys = list(self.variants) if load in self.plan.variant_loads else []
            with company():
                for number in range(self.plan.pool):
                    self._run(UNCHANGED, load, number)
                    for key in keys:
                        if key in TIMED and number < TIMED_RUNS:
                            self._run(key, load, number)
                for key in keys:
                    self._run(key, load, 0)

    def _run(self, key: str, load: str, number: int) -> None:
        trace = self.trace(key, load, number)
        done, log = trace.with_suffix(".txt"), trace.with_suffix(".log")
        if done.exists():
            return
        flags = self.variants.get(key, Variant()).flags
        settings = {**self.program.environment, "MXPROF_OUTPUT": str(trace), "MXPROF_QUIET": "1"}
        start = time.monotonic()
        with log.open("wb") as output:
            status = subprocess.call(
                [sys.executable, *shlex.split(f"{self.program.command} {flags}")],
                cwd=self.folder / key,
                env=profiled_environment(settings),
                stdout=output,
                stderr=output,
                timeout=TIMEOUT,
            )
        label = f"{self.folder.name}: {trace.stem}"
        if status:
            trace.unlink(missing_ok=True)
            tail = log.read_text("utf-8", "replace")[-3000:]
            raise SystemExit(f"{tail}\n{label} ended with status {status}")
        log.rename(done)
        print(f"{label}, {time.monotonic() - start:.1f} s", file=sys.stderr)
