"""What keeps a GPU waiting: another GPU, copies from the host, or tuning that never ends."""

from __future__ import annotations

import bisect
import collections
import statistics
from typing import Iterator

from ..analysis.finding import NOTE, WARNING, Finding
from ..analysis.gpu_copies import gb_per_s
from ..analysis.gpu_work import GpuWork, is_host_copy, runs_kernels
from ..analysis.operator_runs import Runs, total_ms
from ..analysis.operators import describe_shapes
from ..analysis.periods import union
from ..analysis.phrases import at
from ..analysis.processes import STRAGGLER_RATIO
from ..analysis.run import Site
from ..analysis.span_table import SpanTable
from ..analysis.window import STARTUP
from ..trace import kinds
from ..trace.kinds import Kind
from ..units import duration, plural, rate, size
from .common import MIN_TIMES, Subject
from .copies import COPY_SHARE

STRAGGLER_SHARE = PREPARATION_SHARE = 0.10
# A GPU with less than this part of the busiest one's time has another job, and is no partner.
_LEAST_PART = 0.05
_MORE_WORK = 1.1
# Below this, a copy's time is mostly that of starting it.
_SMALL_COPY_BYTES = 100_000

_STOP_PREPARING = {
    kinds.AUTOTUNING: "Pad or resize the inputs to a few sizes, or set "
    "MXNET_CUDNN_AUTOTUNE_DEFAULT=0, with which cuDNN chooses without trying.",
    kinds.COMPILING: "Pad or resize the inputs to a few sizes, and make each model once. "
    "MXNET_USE_FUSION=0 stops the compiling of fused operators.",
}


def find(subject: Subject) -> Iterator[Finding]:
    gpus = subject.process.gpus
    if gpus and gpus.is_timed and subject.phase.kind != STARTUP:
        yield from _straggler(subject, gpus)
        yield from _host_copies(subject)
        yield from _recurring_preparation(subject, gpus)


def _straggler(subject: Subject, gpus: GpuWork) -> Iterator[Finding]:
    busy = {name: own.time_within(subject.periods) / 1000 for name, own in gpus.kernels.items()}
    slowest = max(busy, key=busy.__getitem__)
    others = [n for n in busy if n != slowest and busy[n] > _LEAST_PART * busy[slowest]]
    # Replicas that serve requests do not wait for each other.
    if not others or subject.steps.serving or subject.steps.threads > 1:
        return
    usual = statistics.median(busy[name] for name in others)
    with_others = union(*(gpus.kernels[name] for name in others))
    alone = (gpus.kernels[slowest] - with_others).time_within(subject.periods) / 1000
    even = statistics.fmean(busy[name] for name in (slowest, *others))
    stake = subject.engine_stake_ms(min(busy[slowest] - even, alone))
    if busy[slowest] < STRAGGLER_RATIO * usual or subject.time.share(stake) < STRAGGLER_SHARE:
        return
    like = min(others, key=lambda name: abs(busy[name] - usual))
    own, other = (_kernels_on(subject, name) for name in (slowest, like))
    excess: collections.Counter[tuple[str, str | None]] = collections.Counter()
    for sign, group in ((1, own), (-1, other)):
        for runs in group:
            excess[runs.site.name, runs.site.args.src] += sign * round(runs.us)
    (name, src), most_us = excess.most_common(1)[0] if excess else (("", None), 0)
    cause, remedy = _cause_of_straggler(slowest, like, _flops(own), _flops(other))
    yield Finding(
        "gpu-straggler",
        f"{slowest} holds up the other {'GPUs' if len(others) > 1 else 'GPU'}: it works "
        f"{busy[slowest] / usual:.1f} times as long.",
        src,
        f"Its kernels took {duration(busy[slowest])}, and those of {like} {duration(busy[like])}. "
        f"It worked alone for {subject.time.share(alone):.0%} of the time. Of the difference, "
        f"{duration(most_us / 1000)} is in {name}{at(src)}.{cause}",
        remedy,
        round(stake, 3),
    )


def _kernels_on(subject: Subject, gpu: str) -> list[Runs]:
    return [r for r in subject.operators if r.site.args.device == gpu and runs_kernels(r.site)]


def _flops(group: list[Runs]) -> float:
    """0 unless they are known for most of the time."""
    known = [runs for runs in group if runs.site.work]
    is_most = total_ms(known) >= 0.8 * total_ms(group)
    return is_most * sum(runs.times * runs.site.work.flops for runs in known if runs.site.work)


def _cause_of_straggler(gpu: str, other: str, flops: float, others_flops: float) -> tuple[str, str]:
    spread = "Split each batch evenly, and spread the work that only it has."
    check = (
        f"Look at {gpu} in nvidia-smi, for another program on it, a lower clock or a slower model. "
        "If it is slower by nature, give it a smaller part of each batch."
    )
    if not (flops and others_flops):
        return "", f"{spread} If its work is the same as the others': {check}"
    if flops >= _MORE_WORK * others_flops:
        return f" It has {flops / others_flops:.1f} times the FLOPs of {other}.", spread
    return f" It has no more FLOPs than {other}.", check


def _host_copies(subject: Subject) -> Iterator[Finding]:
    time, lines = subject.time, collections.defaultdict(list)
    for runs in subject.operators:
        if is_host_copy(runs.site):
            lines[runs.site.args.src, runs.site.args.copy_to].append(runs)
    groups = sorted(lines.values(), key=total_ms, reverse=True)
    stake = min(sum(map(total_ms, groups)), time.copy_ms)
    count = sum(runs.times for runs in groups[0]) if groups else 0
    if time.share(stake) < COPY_SHARE or count < MIN_TIMES:
        return
    src = groups[0][0].site.args.src
    remedy = (
        "Keep on the GPU what does not change, and copy the rest in its smallest data type, such "
        "as images as uint8. Copy the next batch while this one is computed, from pinned memory, "
        "as DataLoader(pin_memory=True) gives it. Reduce a result before it is read."
    )
    if 0 < _bytes(groups[0]) < _SMALL_COPY_BYTES * count:
        remedy = (
            "These copies are small, and each has a fixed cost. Join them into a few large ones."
        )
    yield Finding(
        "copies",
        f"Copying between the host and the GPU takes {time.share(stake):.0%} of the time, "
        f"most{at(src) or ' of it in one place'}.",
        src,
        " ".join(map(_describe_copies, groups[:3])),
        remedy,
        round(stake, 3),
        operators=[groups[0][0].site.name],
    )


def _bytes(group: list[Runs]) -> int:
    return sum(runs.times * runs.site.args.bytes for runs in group)


def _describe_copies(group: list[Runs]) -> str:
    site, spent = group[0].site, total_ms(group)
    text = f"{site.name}{at(site.args.src)} took {duration(spent)}"
    speed = gb_per_s(_bytes(group), 1000 * spent)
    return f"{text} for {size(_bytes(group))}, at {rate(speed)} GB/s." if speed else f"{text}."


def _recurring_preparation(subject: Subject, gpus: GpuWork) -> Iterator[Finding]:
    process, loop = subject.process, subject.phase.loop
    if not loop:
        return
    table, steps = SpanTable(process.others), set()
    times: dict[Site, float] = collections.defaultdict(float)
    for start, end in subject.periods:
        for began, us, _, number in table.rows_in(start, end):
            if began < end and process.sites[number].kind is Kind.PREPARATION:
                times[process.sites[number]] += us / 1000
                steps.add(bisect.bisect_left(loop.finishes, began))
    if len(steps) < MIN_TIMES:
        return
    # Tuning first waits for the kernels before it, and several GPUs tune at once.
    alone_us = (gpus.preparations - gpus.all_kernels).time_within(subject.periods)
    stake = subject.engine_stake_ms(alone_us / 1000)
    if subject.time.share(stake) < PREPARATION_SHARE:
        return
    by_name = {
        name: sum(ms for s, ms in times.items() if s.name == name) for name in _STOP_PREPARING
    }
    name = max(by_name, key=by_name.__getitem__)
    site = max((own for own in times if own.name == name), key=times.__getitem__)
    like = (site.args.operator, site.args.layer)
    shapes = dict.fromkeys(
        describe_shapes(own.args.shapes[:1])
        for own in times
        if (own.args.operator, own.args.layer) == like and own.args.shapes
    )
    evidence = " ".join(f"{n.capitalize()} took {duration(ms)}." for n, ms in by_name.items() if ms)
    if len(shapes) > 1:
        evidence += (
            f" {site.args.operator} met {plural(len(shapes), 'new shape')}, such as "
            f"{'; '.join(list(shapes)[:3])}."
        )
    last, rows = min(max(steps), len(loop) - 1), loop.measured
    has_stopped = last < rows.start + 2 * len(rows) / 3
    yield Finding(
        "many-shapes",
        f"{name.capitalize()} recurs in {len(steps):,} of {plural(subject.steps.measured, 'step')}"
        f"{at(site.args.src)}{', for new input shapes' * (len(shapes) > 1)}, and takes "
        f"{subject.time.share(stake):.0%} of the time.",
        site.args.src,
        evidence + f" It stopped after step {loop.numbers[last]:,}." * has_stopped,
        _STOP_PREPARING[name],
        round(stake, 3),
        severity=NOTE if has_stopped else WARNING,
        operators=list(dict.fromkeys(filter(None, (own.args.operator for own in (site, *times))))),
    )
