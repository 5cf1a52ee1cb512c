"""Measures the agent's memory in programs that keep making something new.

    python benchmarks/bounds.py [--no-file] [PROGRAM ...]

Each program of hostile.py runs with the agent and without, and the figures are the differences in
RSS. The exit status is 1 if the agent passes its limit.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import measuring

HOSTILE = Path(__file__).resolve().with_name("hostile.py")
LIMIT_MB = 32
# MXNet's own memory grows with these too. The agent's is to be back within its limit afterwards.
PROPORTIONAL = ("long_queue", "many_arrays")


def megabytes(program: str, variables: dict[str, str]) -> list[float]:
    """Halfway, at the end, after a rest, and at the peak."""
    run = measuring.measure([str(HOSTILE), program], {"OMP_NUM_THREADS": "1", **variables})
    (sizes,) = re.findall(r"^RSS (.*)", run.output, re.MULTILINE)
    return [int(size) / 1e6 for size in (*sizes.split(), run.peak_rss)]


def main() -> int:
    known = re.findall(r"@turns.*\ndef (\w+)", HOSTILE.read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(known)}")
    parser.add_argument("--no-file", action="store_true", help="leave out the file's writer")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(known):
        parser.error(f"there is no program {', '.join(unknown)}")
    output = os.devnull if options.no_file else "profile.json"
    profiled = {**measuring.ON, "MXPROF_MAX_SIZE": "20MB", "MXPROF_OUTPUT": output}
    measuring.print_heading("Program", "Peak", "End", "Growth in second half", "At rest", "Met")
    met = []
    for program in options.programs or known:
        with ThreadPoolExecutor(2) as pool:
            on, off = pool.map(partial(megabytes, program), (profiled, measuring.OFF))
        half, end, rest, peak = (one - other for one, other in zip(on, off))
        met.append((rest if program in PROPORTIONAL else max(peak, end)) <= LIMIT_MB)
        figures = (f"{figure:.1f} MB" for figure in (peak, end, end - half, rest))
        measuring.print_row(program.replace("_", " "), *figures, "yes" if met[-1] else "NO")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
