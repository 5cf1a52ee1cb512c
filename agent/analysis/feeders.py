"""The threads and processes that a loop waits for, among those that run beside it."""

from __future__ import annotations

from typing import Collection, Iterable, Iterator, NamedTuple, Sequence

from ..trace.events import ASLEEP, LOADER_WORKER, RUNNING
from ..trace.kinds import Kind
from .attribution import is_plumbing
from .periods import Periods
from .run import ProcessRun
from .samples import Sampled, sampled_in
from .stacks import MXNET, Function, Stack

_SYNCHRONISING = ("/threading.py", "/queue.py", "/multiprocessing/", "/concurrent/futures/")
_POOLS = ("/multiprocessing/pool.py", "/concurrent/futures/")
_LOADERS = ("/data/dataloader.py", "/io/io.py")
_LOADING = ("_worker_fn", "_thread_worker_fn", "prefetch_func", "worker_loop_v1")
# From the surest sign that a thread feeds the loop, to none.
_CALLED_FOR, _PUTS, _LOOKS_LIKE_ONE, _UNKNOWN = range(4)


class Feeder(NamedTuple):
    """`samples` are those in which it worked, or waited for something else than work."""

    process: ProcessRun
    thread: int
    samples: list[Sampled]


def waits_for_others(sample: Sampled) -> bool:
    """Whether it sleeps in a lock, a queue or a pool."""
    stack = sample.stack
    for frame in stack.outwards() if stack and sample.state == ASLEEP else ():
        if not frame.function.is_standard:
            break
        if any(part in frame.function.path for part in _SYNCHRONISING):
            return True
    return False


def waits_for_engine(sample: Sampled) -> bool:
    function = sample.stack and sample.stack.function
    return bool(
        function and sample.state == ASLEEP and function.owner == MXNET and is_plumbing(function)
    )


def threads_beside(
    processes: Iterable[ProcessRun], periods: Periods, leave_out: Collection[int]
) -> Iterator[tuple[Feeder, list[Sampled]]]:
    """Those that did anything, each with all of its samples."""
    for process in processes:
        for thread in process.samples.keys() - leave_out:
            samples = [s for s in sampled_in(process, thread, periods) if s.stack]
            if busy := list(filter(_is_busy, samples)):
                yield Feeder(process, thread, busy), samples


def _is_busy(sample: Sampled) -> bool:
    """A thread that sleeps in the standard library alone is one of a pool's or a server's."""
    if sample.state == RUNNING:
        return True
    frames = sample.stack.own_frames() if sample.stack and not waits_for_others(sample) else ()
    return not all(frame.function.is_standard for frame in frames)


def find_feeders(
    processes: Sequence[ProcessRun],
    periods: Periods,
    loop_threads: Collection[int],
    waits: list[Stack],
) -> list[Feeder]:
    """`processes` begins with the loop's. `waits` are the stacks in which the loop waited for
    others. Where several threads might be the one, and nothing tells, there is none."""
    asking = {frame for stack in waits for frame in stack.own_frames()}
    by_rank: dict[int, list[Feeder]] = {}
    crosses = _passes({f.function for f in asking}, "/multiprocessing/", "/concurrent/futures/")
    for feeder, samples in threads_beside(processes, periods, loop_threads):
        rank = _rank(feeder, samples, asking)
        is_apart = feeder.process is not processes[0]
        if rank == _UNKNOWN and (is_apart != crosses or not _entry(feeder)):
            continue
        if waits or rank <= _PUTS:
            by_rank.setdefault(rank, []).append(feeder)
    best = min(by_rank, default=_UNKNOWN)
    feeders = by_rank.get(best, [])
    if best == _UNKNOWN:
        feeders = [feeder for feeder in feeders if not _is_timer(feeder)] or feeders
        return feeders if len(set(map(_entry, feeders))) == 1 else []
    return feeders


def _passes(functions: Iterable[Function], *paths: str) -> bool:
    return any(path in function.path for function in functions for path in paths)


def _rank(feeder: Feeder, samples: list[Sampled], asking: set[Stack]) -> int:
    process = feeder.process
    functions = {f.function for s in samples if s.stack for f in s.stack.own_frames()}
    asked = {frame.function for frame in asking}
    loads = process.process.info.role == LOADER_WORKER or any(
        function.owner == MXNET and function.name in _LOADING for function in functions
    )
    is_pooled = any("worker" in f.name and _passes([f], *_POOLS) for f in functions)
    if _passes(asked, *_LOADERS):
        if loads:
            return _CALLED_FOR
    elif is_pooled and not loads and _passes(asked, *_POOLS):
        return _CALLED_FOR
    entry = _entry(feeder)
    if entry and any(_is_defined_in(entry, frame) for frame in asking):
        return _CALLED_FOR
    sites = map(process.sites.__getitem__, set(process.calls(feeder.thread).sites))
    if any(site.kind is Kind.FETCH for site in sites) or (
        not is_pooled and any(f.is_standard and f.name == "put" for f in functions)
    ):
        return _PUTS
    iterates = any(
        f.is_generator and not f.is_standard and f.name != "<genexpr>" for f in functions
    )
    return _LOOKS_LIKE_ONE if loads or is_pooled or iterates else _UNKNOWN


def _is_defined_in(function: Function, frame: Stack) -> bool:
    """As a generator defines the function of the thread that fills its queue."""
    outer = frame.function
    is_within = outer.first_line < function.first_line < frame.line
    return outer.is_generator and outer.path == function.path and is_within


def _entry(feeder: Feeder) -> Function | None:
    """The outermost function that is the program's."""
    stack, attributions = max(feeder.samples, key=lambda s: s.us).stack, feeder.process.attributions
    frames = [f for f in stack.own_frames() if attributions[f].program is f] if stack else []
    return frames[-1].function if frames else None


def _is_timer(feeder: Feeder) -> bool:
    """It does next to nothing but sleep, in its outermost function."""
    entry = _entry(feeder)
    asleep = (
        s for s in feeder.samples if s.state == ASLEEP and s.stack and s.stack.function == entry
    )
    return sum(s.us for s in asleep) > 0.9 * sum(s.us for s in feeder.samples)
