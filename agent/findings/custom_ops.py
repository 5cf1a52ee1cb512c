"""Python inside CustomOps."""

from __future__ import annotations

import math
from typing import Iterator

from ..analysis.custom_ops import CustomOps
from ..analysis.feeders import waits_for_engine
from ..analysis.finding import Finding
from ..analysis.hot_functions import hot_functions
from ..analysis.phrases import at
from ..analysis.samples import sampled
from ..analysis.stacks import Inherited
from ..analysis.tables import durations_by_site
from ..analysis.window import Selection
from ..trace.kinds import Kind
from ..units import duration, plural
from . import naming
from .common import MIN_TIMES, Subject

PYTHON_SHARE = 0.30


def find(subject: Subject) -> Iterator[Finding]:
    process, wall_ms = subject.process, subject.phase.periods.total() / 1000
    if not any(site.kind is Kind.CUSTOM_BODY for site in process.sites):
        return
    custom_ops, selection = CustomOps(), Selection(process, started=subject.phase.periods)
    for table in map(selection.called_rows, (process.operators, process.others)):
        for site, durations in durations_by_site(process, table):
            custom_ops.add(site, len(durations), math.fsum(durations))
    regular = [row for row in custom_ops.rows() if row.count >= MIN_TIMES]
    python_ms = min(sum(row.python_ms for row in regular), wall_ms)
    if not 0 < PYTHON_SHARE * wall_ms <= python_ms:
        return
    slowest = max(regular, key=lambda row: row.python_ms)
    is_in_body = Inherited(False, lambda outer, frame: outer or frame.function.src == slowest.src)
    samples = [s for s in sampled(selection) if is_in_body[s.stack] and not waits_for_engine(s)]
    hot = hot_functions(samples, process.attributions, lambda _: False, may_be_loop=True)
    finding = Finding(
        "slow-custom-op",
        f"Python code in custom operators takes {python_ms / wall_ms:.0%} of the time, "
        f"most in {slowest.name}{at(slowest.src)}.",
        slowest.src,
        evidence=f"It ran {plural(slowest.count, 'time')}, with "
        f"{duration(slowest.python_ms / slowest.count)} of Python each, waits left out."
        + naming.evidence(hot, "in its body"),
        remedy="Write it with MXNet's own operators, in a HybridBlock. Or else vectorise its body.",
        at_stake_ms=round(python_ms, 3),
    )
    yield naming.point_at(finding, naming.named(hot), process.attributions)
