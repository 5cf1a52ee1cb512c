"""Measures the gate: its false alarms, and the regressions it catches.

    python benchmarks/gate.py [--traces FOLDER] [--quick] [--only CHANGE,...]
        [--mxnet-source FOLDER] [--gluoncv-source FOLDER] [PROGRAM ...]

Three programs are this project's own (mlp, cnn, lstm), and allow 1 false alarm or miss in 20. Five
are other people's (lenet, bucketing, gluoncv, gluonts, tests), and allow none. `own` and `real`
stand for the groups. Without a name, it runs the first group, and with --mxnet-source both.

The real programs need checkouts of apache/mxnet at 1.9.1 and of dmlc/gluon-cv at v0.9.0, which are
only read, and these packages:

    pip install numpy==1.23.5 gluonts==0.14.4 pandas==2.1.4 nose==1.3.7 pytest scipy matplotlib \\
        opencv-python-headless==4.10.0.84 pillow==9.5.0 portalocker yacs pyyaml autocfg
    pip install --no-deps gluoncv==0.10.5.post0

Each run is a fresh process. Runs already in FOLDER are kept, so a second call only judges them
again. The comparisons draw their runs from one pool, and so are not independent of each other.
False alarms and misses are described on stderr. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import gate_bucketing
import gate_gluoncv
import gate_gluonts
import gate_lenet
import gate_own
import gate_scoring
import gate_suite
from gate_recording import BUSY, IDLE, TIMED_RUNS, Plan, Recording
from gate_variants import HARMLESS, REGRESSIONS

REAL = {
    "lenet": gate_lenet.PROGRAM,
    "bucketing": gate_bucketing.PROGRAM,
    "gluoncv": gate_gluoncv.PROGRAM,
    "gluonts": gate_gluonts.PROGRAM,
    "tests": gate_suite.PROGRAM,
}
GROUPS = {"own": list(gate_own.WORKLOADS), "real": list(REAL)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    programs, changes = [*GROUPS["own"], *REAL], [*HARMLESS, *REGRESSIONS]
    add = parser.add_argument
    add("programs", nargs="*", metavar="PROGRAM", help=", ".join([*programs, *GROUPS]))
    add("--traces", type=Path, metavar="FOLDER", help="keep and reuse runs here")
    add("--quick", action="store_true", help="a trial: 3 rounds, a pool of 3, changes only idle")
    add("--rounds", type=int, help="own: 6, the default, give 20 comparisons")
    add("--runs", type=int, default=3, help="own: runs a side")
    add("--pool", type=int, help="real: unchanged runs, idle and again busy; 8 give 240 pairs")
    add("--only", metavar="CHANGE,...", help=f"real: some of {', '.join(changes)}")
    add("--mxnet-source", type=Path, metavar="FOLDER", help="for lenet, bucketing and tests")
    add("--gluoncv-source", type=Path, metavar="FOLDER", help="for gluoncv")
    parser.set_defaults(benchmarks_source=Path(__file__).parent)
    args = parser.parse_args()
    names = args.programs or (list(GROUPS) if args.mxnet_source else ["own"])
    args.programs = list(dict.fromkeys(one for name in names for one in GROUPS.get(name, [name])))
    args.only = tuple(args.only.split(",")) if args.only else ()
    args.rounds = args.rounds or (3 if args.quick else 6)
    args.pool = args.pool or (TIMED_RUNS if args.quick else 8)
    for given, known in ((args.programs, programs), (args.only, changes)):
        for name in set(given) - set(known):
            parser.error(f"{name} is none of {', '.join(known)}")
    if args.rounds < args.runs or args.pool < TIMED_RUNS:
        parser.error(f"give at least {args.runs} rounds, and a pool of {TIMED_RUNS}")
    for name in filter(REAL.__contains__, args.programs):
        if source_of(name, args) is None:
            parser.error(f"{name} needs --{REAL[name].source}-source")
        for package in REAL[name].packages:
            if importlib.util.find_spec(package) is None:
                parser.error(f"{name} needs the package {package}; --help has the commands")
    return args


def source_of(name: str, args: argparse.Namespace) -> Path:
    return getattr(args, f"{REAL[name].source}_source")


def measure(args: argparse.Namespace, folder: Path) -> bool:
    plan = Plan(args.pool, (IDLE,) if args.quick else (IDLE, BUSY), args.only)
    own, real = [], []
    for name in args.programs:
        if name in REAL:
            real.append(Recording(REAL[name], source_of(name, args), folder / name, plan))
            real[-1].prepare()
        else:
            own.append(gate_own.Workload(name, folder, args.rounds, args.runs))
    for program in (*own, *real):
        program.record()
    print(f"Default settings, {os.cpu_count()} cores, Python {platform.python_version()}.")
    is_met = True
    if own:
        print(f"\n{args.runs} runs a side of {gate_own.STEPS} steps.")
        is_met &= gate_own.report(own)
    if real:
        is_met &= gate_scoring.report(real)
    return is_met


def main() -> int:
    args = parse_arguments()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        is_met = measure(args, (args.traces or Path(scratch)).resolve())
    print(f"Took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
