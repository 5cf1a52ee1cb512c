"""Operators that are far slower than their work explains, or that take most of a loop."""

from __future__ import annotations

import collections
from typing import Hashable, Iterator, Sequence

from ..analysis.finding import NOTE, WARNING, Finding
from ..analysis.gpu_work import is_host_copy, is_on_gpu, is_traffic
from ..analysis.operator_runs import Runs, operator_names, total_ms
from ..analysis.operators import describe_shapes
from ..analysis.phrases import at
from ..analysis.run import Site
from ..analysis.window import STARTUP
from ..trace import kinds
from ..units import duration, plural
from ..work.call import CONVOLUTION, DEPTHWISE, PRODUCT, RNN
from . import suspects
from .common import MIN_TIMES, Subject
from .rates import describe_rate
from .suspects import Suspect

SLOW_SHARE = 0.25
DOMINANT_SHARE = 0.50
# A single run may have built its kernels, which takes up to some tens of milliseconds.
_LEAST_SINGLE_US = 300_000
# These are meant to take most of a network's time, so only one layer's counts as dominant.
_HEAVY = (CONVOLUTION, DEPTHWISE, PRODUCT, RNN)
_NAMED = 3
# A loop that calls no model has no steps, but it runs its operators this often.
_LIKE_A_LOOP = 5

_LESS_WORK = "Any gain must come mostly from it. Give it smaller inputs, or run it less often."
_FEWER_UPDATES = "Its time follows the number of weights, so larger batches make it matter less."
_CHEAPER = {
    "argsort": "If only the best few are needed, use topk or argmax.",
    "sort": "If only the best few are needed, use topk or max.",
    "topk": "For a single best, use argmax. Otherwise give it fewer candidates.",
    "box_nms": "Set its topk, and raise valid_thresh, so that it compares fewer boxes.",
    "Concat": "If it appends to an array in each step, collect the parts and join them once.",
    "Dropout": "It draws a random number for each value. Apply it to a smaller tensor, or share "
    "the mask along axes.",
}


def find(subject: Subject) -> Iterator[Finding]:
    if subject.phase.kind != STARTUP and not subject.process.has_launch_times:
        yield from _slow(subject)
        yield from _dominant(subject)


def names_of(group: Sequence[Runs]) -> str:
    names = operator_names(group)
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def describe_runs(group: Sequence[Runs]) -> str:
    """Of the costliest: `dot ran 20 times on 64x10, 10x4 in net/dense0, for 3 ms each`."""
    runs, site = group[0], group[0].site
    in_all = sum(own.times for own in group if own.site.name == site.name)
    times = plural(in_all, "time") + f", {runs.times:,} of them" * (in_all > runs.times)
    shapes = f" on {describe_shapes(site.args.shapes)}" if site.args.shapes else ""
    layer = f" in {site.args.layer}" if site.args.layer else ""
    each = f"for {duration(runs.usual_us / 1000)}{' each' * (runs.times > 1)}"
    return f"{site.name} ran {times}{shapes}{layer}, {each}"


def _cheaper(site: Site) -> str | None:
    return next((text for name, text in _CHEAPER.items() if site.name.endswith(name)), None)


def _slow(subject: Subject) -> Iterator[Finding]:
    """Operators that share a cause which was seen count together."""
    groups: dict[tuple[Suspect, str], dict[Runs, float]] = collections.defaultdict(dict)
    for runs in subject.operators:
        expected_us, suspect = subject.rates.expected_us(runs.site), suspects.of(subject, runs)
        is_steady = runs.times > 1 or runs.us > _LEAST_SINGLE_US
        # Without a core, any operator is slow.
        if not (expected_us and is_steady and (suspect.is_seen or not subject.lacks_cores)):
            continue
        if runs.usual_us > suspect.least_slowdown * expected_us:
            name = "" if suspect.is_seen else runs.site.name.replace("_backward_", "", 1)
            excess_us = runs.steady_us - runs.times * expected_us
            groups[suspect, name][runs] = max(excess_us, suspect.least_loss * runs.steady_us)
    for (suspect, _), excess in groups.items():
        group, stake_ms = list(excess), subject.engine_stake_ms(sum(excess.values()) / 1000)
        if subject.time.share(stake_ms) >= SLOW_SHARE:
            first, is_unknown = group[0], suspect is suspects.UNKNOWN
            cheaper = _cheaper(first.site) if is_unknown else None
            evidence = f"{describe_runs(group)}, at {describe_rate(first)}."
            if not suspect.least_loss:
                evidence += f" {subject.rates.describe_expected(first.site)}"
            yield Finding(
                "slow-operator",
                f"{_describe_share(subject, group)}, {suspect.verdict}.",
                first.site.args.src,
                f"{evidence} {suspect.evidence}",
                cheaper or suspect.remedy,
                round(stake_ms, 3),
                severity=NOTE if is_unknown and not cheaper else WARNING,
                operators=operator_names(group),
            )


def _describe_share(subject: Subject, group: list[Runs]) -> str:
    verb = "takes" if len(operator_names(group)) == 1 else "take"
    share = min(subject.time.share(total_ms(group)), 1.0)
    return f"{names_of(group)}{at(group[0].site.args.src)} {verb} {share:.0%} of the time"


def _dominant(subject: Subject) -> Iterator[Finding]:
    groups: dict[Hashable, list[Runs]] = collections.defaultdict(list)
    for runs in subject.operators:
        site = runs.site
        is_copy = subject.process.gpus and (is_host_copy(site) or is_traffic(site))
        if is_copy or site.name == kinds.CUDA_GRAPH:  # which is many operators
            continue
        is_heavy = site.work.family in _HEAVY if site.work else kinds.is_of_model(site.name)
        groups[site.name, is_heavy and (site.args.src, site.args.layer or site.args.shapes)].append(
            runs
        )
    group = max(groups.values(), key=total_ms, default=[])
    stake_ms = subject.engine_stake_ms(total_ms(group))
    # One run that built its kernels may outweigh many that are quick.
    is_steady = 2 * sum(runs.steady_us for runs in group) > 1000 * total_ms(group)
    is_repeated = sum(runs.times for runs in group) >= (
        MIN_TIMES if subject.phase.loop else _LIKE_A_LOOP
    )
    if subject.time.share(stake_ms) < DOMINANT_SHARE or not is_steady or not is_repeated:
        return
    first, site = group[0], group[0].site
    suspect, expected_us = suspects.of(subject, first), subject.rates.expected_us(site)
    is_suspect = suspect is not suspects.UNKNOWN and first.usual_us > (expected_us or 0.0)
    cheaper = _cheaper(site)
    is_beside_gpus = bool(subject.process.gpus and not is_on_gpu(site))
    less = _FEWER_UPDATES if "update" in site.name else _LESS_WORK
    yield Finding(
        "dominant-operator",
        f"{_describe_share(subject, group)}.",
        site.args.src,
        describe_runs(group)
        + (f", at {describe_rate(first)}." if expected_us else ".")
        + " It runs on the CPU, and not on a GPU." * is_beside_gpus
        + f" {suspect.evidence}" * is_suspect,
        cheaper or (suspect.remedy if is_suspect else less),
        round(stake_ms, 3),
        severity=WARNING if cheaper or is_suspect else NOTE,
        operators=operator_names(group),
    )
