"""Operators that cost more to queue than to run."""

from __future__ import annotations

import collections
from typing import Iterator

from ..analysis.finding import Finding
from ..analysis.gpu_work import runs_kernels
from ..analysis.operator_runs import total_ms
from ..analysis.phrases import at
from ..analysis.run import Site, is_read
from ..analysis.window import STARTUP
from ..trace import kinds
from ..trace.kinds import Kind
from ..units import plural
from .common import Subject

DISPATCH_SHARE = 0.50
# Work without steps needs this many rounds of calls to show a pattern.
_ROUNDS_WITHOUT_STEPS = 50


def find(subject: Subject) -> Iterator[Finding]:
    time = subject.time
    counts = {s: t.count for s, t in subject.evidence.calls.items() if s.kind is Kind.DISPATCH}
    count = sum(counts.values())
    if not count or time.dispatch_ms - subject.collection_ms < DISPATCH_SHARE * (
        time.wall_ms - time.idle_ms
    ):
        return
    # Start-up queues operators for each parameter, and no loop of the user's is to blame.
    if subject.phase.kind == STARTUP or subject.process.has_launch_times:
        return
    rounds = subject.steps.measured or _ROUNDS_WITHOUT_STEPS
    cost = "queue and launch" if subject.process.gpus else "queue"
    evidence = (
        f"{plural(count, 'call')} took {1000 * time.dispatch_ms / count:.0f} µs each to {cost}, "
        f"and the engine worked {1000 * time.engine_busy_ms / count:.0f} µs for each."
    )
    settled = _models_past_hybridizing(subject)
    eager = _by_line({s: n for s, n in counts.items() if _model(s) not in (None, *settled)})
    eager_count = sum(eager.values())
    # The optimizer updates each parameter by itself, whatever the user writes.
    lines = _by_line({s: n for s, n in counts.items() if "update" not in s.name})
    if eager_count >= max(5 * rounds, count / 3):
        src = eager.most_common(1)[0][0]
        yield Finding(
            "not-hybridized",
            f"The network{at(src)} queues its operators one by one, which takes longer than "
            "running them.",
            src,
            evidence,
            remedy="Call net.hybridize(static_alloc=True), so that one call queues the whole "
            "graph. Its blocks must be HybridBlocks.",
            at_stake_ms=round(time.dispatch_ms * eager_count / count, 3),
        )
    elif lines and max(lines.values()) >= max(20 * rounds, count / 3):
        src, busiest = lines.most_common(1)[0]
        in_block = any(_model(site) for site in counts if site.args.src == src)
        yield Finding(
            "tiny-operators",
            f"{plural(busiest, 'operator')}{at(src)} cost more to queue than to run.",
            src,
            evidence,
            remedy="Give each call more work: make the batch larger, or move the operators of "
            "that line into a child block that is a HybridBlock."
            if in_block
            else "Give each call more work: replace the Python loop with operators on whole "
            "arrays, or move it into a hybridized block.",
            at_stake_ms=round(time.dispatch_ms * busiest / count, 3),
        )
    elif subject.process.gpus:
        yield from _launch_bound(subject, rounds)


def _launch_bound(subject: Subject, rounds: int) -> Iterator[Finding]:
    time, kernels = subject.time, [runs for runs in subject.operators if runs_kernels(runs.site)]
    lines: collections.Counter[str | None] = collections.Counter()
    for runs in kernels:
        lines[runs.site.args.src] += runs.times
    count = sum(lines.values())
    if count < 5 * rounds:
        return
    ((src, most),) = lines.most_common(1)
    yield Finding(
        "launch-bound",
        "The GPU runs its operators faster than the host can queue and launch them.",
        src,
        f"{plural(count, 'operator')} ran for {1000 * total_ms(kernels) / count:.0f} µs each, and "
        f"the GPU waited {1000 * time.dispatch_ms / count:.0f} µs for each. {most:,} of them come "
        f"from {src or 'one place'}.",
        "Give each operator more work, with a larger batch. On MXNet 1.8 and 1.9, "
        "MXNET_ENABLE_CUDA_GRAPHS=1 launches many kernels at once, for a Module or for a block "
        "that is hybridized with static_alloc and static_shape.",
        round(time.dispatch_ms, 3),
    )


def _model(site: Site) -> str | None:
    return site.args.layer and site.args.layer.partition("/")[0]


def _models_past_hybridizing(subject: Subject) -> set[str | None]:
    """Those that are hybridized as far as they can be, and those that read a value as they run."""
    return {
        _model(site)
        for site, tally in subject.evidence.calls.items()
        if site.name == kinds.HYBRID_CALL or (is_read(site) and subject.recurring_ms(tally))
    }


def _by_line(counts: dict[Site, int]) -> collections.Counter[str | None]:
    lines: collections.Counter[str | None] = collections.Counter()
    for site, count in counts.items():
        lines[site.args.src] += count
    return lines
