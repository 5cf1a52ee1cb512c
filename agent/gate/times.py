"""Time: which layer, operator or piece of plain Python is slower than noise and drift explain.

A run is one sample, and times are compared as logarithms. The machine's speed in a run is
estimated from the other parts of the same run, and divided out.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence, TypeVar

from .. import units
from ..analysis.phrases import at
from ..analysis.window import OTHER
from . import significance
from .functions import largest_rise, name_function
from .late_times import describe_cause, late_cause
from .profile import Origin, PhaseWork, Times
from .results import MIN_RUNS, Change, Outcome, Pair, TimeVerdict, from_to
from .settings import Settings
from .significance import Estimate

K = TypeVar("K")

# A slowdown below this share of the step, or of all operators' time, is not worth a failure.
_LEAST_SHARE = 0.01
# Times this short are mostly the cost of starting an operator.
_LEAST_REFERENCE_MS = 0.02
_MAX_REFERENCES = 64
_MAX_LOG = 50.0
# How much slower a machine may become between two batches of runs, where nothing shows it.
_UNSEEN_DRIFT = 0.3
_LISTED_MS, _LISTED_SHARE = 1000.0, 0.3
# Of many runs, one in this many may overlap the other side.
_RUNS_PER_OUTLIER = 5
_PYTHON = Origin("(Python)")
_DATA = Origin("(data)")
_STEP = Origin("(step)")
_DISPATCH = Origin("(dispatch)")
_WHOLE_STEP = (_PYTHON, _DATA, _STEP)
# Their share of the false alarms, in the main loop, so that many layers cannot drown them out.
_FOR_WHOLE_STEPS = 1 / 3


class Timed(NamedTuple):
    pair: Pair
    settings: Settings


class _Test(NamedTuple):
    """`ms` has each run's time, the base's first. `sites` are the operators that it sums."""

    subject: Origin
    ms: list[float]
    sites: list[Origin]
    estimate: Estimate
    is_suspect: bool


def compare_times(
    timed: Sequence[Timed], with_operators: bool = True
) -> tuple[Outcome, TimeVerdict]:
    """The main phase comes first. All phases share one rate of false alarms."""
    if not timed:
        return Outcome(), TimeVerdict("skipped", "No test has the same tests before it.")
    _, base, head = timed[0].pair
    if not timed[0].pair.is_timed:
        reason = (
            f"{MIN_RUNS} runs a side would do; the base has {units.plural(len(base.times), 'run')} "
            f"with times and the head {len(head.times)}."
        )
        return Outcome(), TimeVerdict("inconclusive", reason, MIN_RUNS)
    phases = [
        _Comparison(pair, _settings_for(pair, base, settings), with_operators)
        for pair, settings in timed
        if pair.is_timed
    ]
    count = sum(len(phase.tests) for phase in phases)
    outcomes, verdicts = zip(*(phase.judge(count) for phase in phases))
    outcome = Outcome(
        [change for own in outcomes for change in own.regressions],
        [change for own in outcomes for change in own.changes],
    )
    if outcome.regressions:
        reason = f"{units.plural(len(outcome.regressions), 'slowdown')} beyond the noise."
        return outcome, TimeVerdict("regression", reason, None, verdicts[0].detectable)
    return outcome, next((own for own in verdicts if own.status != "pass"), verdicts[0])


def _settings_for(pair: Pair, main: PhaseWork, settings: Settings) -> Settings:
    """What lies between two epochs may be next to nothing, so it counts as a share of an epoch."""
    if pair.phase.kind != OTHER or not pair.base.recurs:
        return settings
    epoch_ms = statistics.median(map(_wall_ms, main.times)) * main.steps[0] / pair.base.steps[0]
    floor = max(settings.time_floor, settings.time_tolerance * epoch_ms)
    return dataclasses.replace(settings, time_floor=floor)


def listed_slowdown(pair: Pair) -> list[Change]:
    """Of one-off work, whose time is not tested. Only a large one is beyond doubt."""
    if not (pair.base.times and pair.head.times):
        return []
    base, head = (statistics.median(map(_wall_ms, side.times)) for side in (pair.base, pair.head))
    if head - base < max(_LISTED_MS, _LISTED_SHARE * base):
        return []
    message = f"wall time: {from_to(base, head, 'ms')} {pair.phase.per}"
    change = Change("step", "step", None, round(base, 6), round(head, 6), "ms", message)
    tables = ([run.gaps for run in side.times] for side in (pair.base, pair.head))
    (src, until), rise = largest_rise(*tables) or (("", ""), 0.0)
    if 2 * rise > head - base:
        change.src, change.until = src or None, until or None
        change.message += f", most of the rise in Python {_between(src, until)}"
    name_function(change, pair)
    return [change]


def _between(src: str, until: str) -> str:
    return f"between {src or 'the start'} and {until or 'the end'}"


def were_interleaved(base: Sequence[Times], head: Sequence[Times]) -> bool:
    """Whether the sides took turns on one host, so that its drift hit both alike."""
    starts = [(run.started, side) for side, runs in enumerate((base, head)) for run in runs]
    known = sorted((started, side) for started, side in starts if started)
    if len(known) < len(starts) or len({host for (host, _), _ in known}) > 1:
        return False
    order = [side for _, side in known]
    return not any(len(set(order[i : i + 3])) == 1 for i in range(len(order) - 2))


class _Comparison:
    def __init__(self, pair: Pair, settings: Settings, with_operators: bool) -> None:
        self._phase, base, head = self._pair = pair
        self._settings = settings
        self._runs, self._split = [*base.times, *head.times], len(base.times)
        self._interleaved = were_interleaved(base.times, head.times)
        self._equal_lengths = len({*base.steps, *head.steps}) == 1
        # Where shapes vary from step to step, a longer run has another mix of them.
        self._mixed = {
            site
            for side in (base, head)
            for site, inputs in side.shapes.items()
            if not inputs.steady and not self._equal_lengths
        }
        self._sites = [
            site
            for site in dict.fromkeys(site for run in self._runs for site in run.operators)
            if site not in self._mixed and with_operators
        ]
        self._parts = _grouped(self._sites, lambda site: site.part)
        self._step_ms = self._of_base([_wall_ms(run) for run in self._runs])
        self._operator_ms = self._of_base(self._sum(self._sites))
        self._references = self._find_references()
        self._part_tests = list(self._operator_tests(self._parts))
        self.tests = self._all_tests()

    def _all_tests(self) -> list[_Test]:
        kinds = _grouped(self._sites, lambda site: Origin(site.name))
        # A kind of operator that only one part runs is tested there already.
        kinds = {k: sites for k, sites in kinds.items() if len({site.part for site in sites}) > 1}
        others = [*self._operator_tests(kinds), *self._body_tests()]
        return _with_shared_variance([*self._part_tests, *others]) + self._whole_step_tests()

    def judge(self, count: int) -> tuple[Outcome, TimeVerdict]:
        """`count` is the number of tests in all phases."""
        tests, parts = self.tests, self._part_tests
        level = significance.FALSE_ALARM_RATE * (1 - _FOR_WHOLE_STEPS) / max(count, 1)
        whole_level = significance.FALSE_ALARM_RATE * _FOR_WHOLE_STEPS / len(_WHOLE_STEP)

        def is_proven(test: _Test) -> bool:
            is_whole = self._phase.is_main and test.subject in _WHOLE_STEP
            return test.estimate.p_value <= (whole_level if is_whole else level)

        suspects = [test for test in tests if test.is_suspect]
        # Once the step is known to be slower, Python or the loader needs no proof of its own.
        is_slower = any(test.subject == _STEP and is_proven(test) for test in suspects)
        proven = [t for t in suspects if is_proven(t) or (is_slower and t.subject in _WHOLE_STEP)]
        outcome = Outcome([self._describe(test) for test in self._without_redundant_sums(proven)])
        limits = [test.estimate.least_difference(level) for test in tests[: len(parts)]]
        detectable = (
            max(math.expm1(min(statistics.median(limits), _MAX_LOG)), self._settings.time_tolerance)
            if limits
            else None
        )
        if proven:
            return outcome, TimeVerdict("regression", "", None, detectable)
        outcome.changes = [self._describe(test, "; not beyond the noise") for test in suspects]
        return outcome, self._without_proof(suspects, level, count, detectable)

    def _without_proof(
        self, suspects: list[_Test], level: float, count: int, detectable: float | None
    ) -> TimeVerdict:
        if suspects:
            needed = min(test.estimate.runs_needed(level) for test in suspects)
            doubt = f"{units.plural(len(suspects), 'part')} may be slower, but"
            if needed == significance.MAX_RUNS:
                reason = (
                    f"{doubt} the machine's speed differed too much to tell; run both sides in "
                    "turn with `mxprof compare`, or on a quieter machine."
                )
                return TimeVerdict("inconclusive", reason, None, detectable)
            reason = f"{doubt} the runs vary too much to tell; about {needed} runs a side would do."
            if not self._interleaved:
                reason += " Runs in turn, as from `mxprof compare`, share the machine's drift."
            return TimeVerdict("inconclusive", reason, needed, detectable)
        steps = [_wall_ms(run) for run in self._runs]
        if self._rose(steps, self._settings.time_floor, self._settings.time_tolerance):
            remedy = (
                "the runs overlap, and more of them would tell"
                if self._interleaved
                else "the machine may be the cause. `mxprof compare` runs both sides in turn, "
                "which tells"
            )
            both = from_to(self._of_base(steps), self._of_head(steps), "ms")
            reason = f"It takes {both} {self._phase.per}, and no one part stands out: {remedy}."
            return TimeVerdict("inconclusive", reason, None, detectable)
        reason = f"No slowdown in {units.plural(count, 'test')}."
        if detectable is not None:
            reason += (
                f" A typical layer or operator would have failed from {detectable:.0%} slower."
            )
        return TimeVerdict("pass", reason, None, detectable)

    def _of_base(self, ms: Sequence[float]) -> float:
        return statistics.median(ms[: self._split])

    def _of_head(self, ms: Sequence[float]) -> float:
        return statistics.median(ms[self._split :])

    def _rise(self, ms: Sequence[float]) -> float:
        return self._of_head(ms) - self._of_base(ms)

    def _rose(self, ms: Sequence[float], floor: float, share: float) -> bool:
        return self._rise(ms) > max(floor, share * self._of_base(ms))

    def _sum(self, sites: Iterable[Origin]) -> list[float]:
        own = list(sites)
        return [sum(run.operators.get(site, 0.0) for site in own) for run in self._runs]

    def _find_references(self) -> dict[Origin, list[float]]:
        """For the largest parts, each run's log time less that part's mean."""
        times = {part: self._sum(sites) for part, sites in self._parts.items()}
        times[_DISPATCH] = [run.dispatch for run in self._runs]
        usable = [part for part, ms in times.items() if min(ms) >= _LEAST_REFERENCE_MS]
        references = {}
        for part in sorted(usable, key=lambda part: -min(times[part]))[:_MAX_REFERENCES]:
            logs = [math.log(ms) for ms in times[part]]
            references[part] = [log - statistics.fmean(logs) for log in logs]
        return references

    def _slowness(self, sites: Iterable[Origin]) -> list[float] | None:
        """The machine's log slowness in each run: the median over the parts that lack `sites`."""
        own = {site.part for site in sites}
        others = [logs for part, logs in self._references.items() if part not in own]
        if not others:
            return None
        return [statistics.median(column) for column in zip(*others)]

    def _test(
        self,
        subject: Origin,
        ms: list[float],
        sites: list[Origin],
        floor: float,
        offset: float = 0.0,
    ) -> _Test:
        """`offset` is added to each time, so that a rise counts as a share of more than itself."""
        tolerance = self._settings.time_tolerance
        raw = [value + offset for value in ms]
        slowness = None if subject == _STEP else self._slowness(sites)
        if not slowness:
            slowness = [0.0] * len(ms)
            tolerance += 0.0 if self._interleaved or subject == _STEP else _UNSEEN_DRIFT
        logs = [math.log(value) for value in raw]
        estimate = significance.estimate(logs, slowness, self._split, sum(ms) / sum(raw))
        adjusted = [
            math.exp(max(min(log - estimate.drift.response * slow, _MAX_LOG), -_MAX_LOG))
            for log, slow in zip(logs, slowness)
        ]
        # A part's share also grows when the others get faster, so the raw time must rise too.
        is_marginal = not self._rose(adjusted, floor, 1.5 * tolerance)
        is_suspect = (
            self._rose(adjusted, floor, tolerance)
            and _are_apart(adjusted[: self._split], adjusted[self._split :])
            and self._rose(raw, floor / 4, tolerance if is_marginal else tolerance / 4)
        )
        is_suspect = is_suspect and (subject == _STEP or self._holds_for_whole_runs(ms))
        return _Test(subject, ms, sites, estimate, is_suspect)

    def _holds_for_whole_runs(self, ms: list[float]) -> bool:
        """Of a full file, a part's time is that in the timeline. Where the run changed its pace
        after that, the same program would have other times under another limit."""
        changes = list(map(_change_of_pace, self._runs))
        rise, change = self._rise(ms), max(self._of_base(changes), self._of_head(changes))
        wholes = (list(map(_wall_ms, self._runs)), [run.operator_total for run in self._runs])
        return rise > 2 * change or 2 * max(map(self._rise, wholes)) > rise

    def _slowed_after_limit(self, steps: list[float]) -> bool:
        """Within each run, and by most of the rise. That is no drift between the sides."""
        later = [
            run.step - run.early_step if run.step and run.early_step else 0.0 for run in self._runs
        ]
        waited = self._rise([run.waiting for run in self._runs])
        least = max(self._rise(steps) / 2, self._settings.time_tolerance * self._step_ms)
        return self._rise(later) > max(least, 2 * waited)

    def _operator_floor(self) -> float:
        return max(self._settings.time_floor, _LEAST_SHARE * self._operator_ms)

    def _operator_tests(self, groups: dict[Origin, list[Origin]]) -> Iterator[_Test]:
        floor = self._operator_floor()
        for subject, sites in groups.items():
            ms = self._sum(sites)
            # New work is for the exact measures to report.
            if min(ms) > 0 and max(ms) > floor:
                yield self._test(subject, ms, sites, floor)

    def _body_tests(self) -> Iterator[_Test]:
        floor = self._operator_floor()
        customs = [site for site in self._sites if site.name == "Custom"]
        for body in self._runs[-1].bodies:
            ms = [run.bodies.get(body, 0.0) for run in self._runs]
            if min(ms) > 0 and max(ms) > floor:
                yield self._test(body, ms, customs, floor)

    def _whole_step_tests(self) -> list[_Test]:
        """Python and data count as a share of the step, as they may be next to nothing at first."""
        if self._step_ms <= 0:
            return []
        runs, settings = self._runs, self._settings
        floor, tests = settings.time_floor, []
        steps = [_wall_ms(run) for run in runs]
        for subject, ms, evidence in (
            (_PYTHON, [r.python for r in runs], [sum(r.gaps.values()) for r in runs]),
            (_DATA, [r.data for r in runs], [sum(r.fetches.values()) for r in runs]),
        ):
            rest = max(self._step_ms - self._of_base(ms), self._step_ms / 10)
            test = self._test(subject, ms, [], floor, rest)
            # The time must be new, and not just counted under another heading than before.
            outside_engine = [run.python + run.dispatch + run.data for run in runs]
            is_new = min(self._rise(evidence), self._rise(outside_engine)) > self._rise(ms) / 2
            # A thread that loses its core between two calls looks like slow Python.
            waited = 0.0 if self._interleaved else self._rise([run.waiting for run in runs])
            is_own = waited < self._rise(ms) / 2
            tests.append(test._replace(is_suspect=test.is_suspect and is_new and is_own))
        if all(run.step for run in runs) and (self._interleaved or self._slowed_after_limit(steps)):
            test = self._test(_STEP, steps, [], floor)
            # The mean has the occasional work, of which a longer run may have more.
            medians = [run.median_step for run in runs]
            is_fair = self._equal_lengths or self._rose(medians, floor, settings.time_tolerance)
            tests.append(test._replace(is_suspect=test.is_suspect and is_fair))
        return tests

    def _without_redundant_sums(self, proven: list[_Test]) -> list[_Test]:
        """Leaves out a sum whose rise is mostly that of parts which are named anyway."""
        named = [test for test in proven if test.subject in self._parts]
        covered = {site for test in named for site in test.sites}
        kept: list[_Test] = []
        for test in proven:
            is_sum = test.subject not in self._parts and test.subject not in self._runs[-1].bodies
            explained = self._rise(self._sum(covered.intersection(test.sites)))
            if test.subject == _STEP:
                explained = sum(self._rise(other.ms) for other in kept)
            if not is_sum or explained < self._rise(test.ms) / 2:
                kept.append(test)
        return sorted(kept, key=lambda test: -self._rise(test.ms))

    def _describe(self, test: _Test, doubt: str = "") -> Change:
        subject, ms, kind, until = test.subject, test.ms, "time", ""
        name, src = subject.layer or subject.name, subject.src
        if subject == _PYTHON:
            (src, until), ms = self._largest_rise([run.gaps for run in self._runs])
            kind = name = "python"
            what = f"Python {_between(src, until)}"
        elif subject == _DATA:
            src, ms = self._largest_rise([run.fetches for run in self._runs])
            kind = name = "data"
            what = f"waiting for data{at(src)}"
        elif subject == _STEP:
            kind = name = "step"
            what = "wall time"
        else:
            what = name
            if test.sites:
                site = max(test.sites, key=lambda site: self._rise(self._sum([site])))
                src = site.src
                what = f"layer {name} (most in {site.name})" if subject.layer else name
            what += at(src)
        base, head = self._of_base(ms), self._of_head(ms)
        message = f"{what}: {from_to(base, head, 'ms')} {self._phase.per}"
        if kind == "time":
            net = math.expm1(min(test.estimate.difference, _MAX_LOG))
            message += f", {net:+.0%} net of the machine's drift"
        change = Change(
            kind,
            name,
            src or None,
            round(base, 6),
            round(head, 6),
            "ms",
            message + doubt,
            subject.layer or None,
            until or None,
            test.estimate.p_value,
            self._phase.kind,
            self._phase.test,
        )
        runs = self._pair.base.times, self._pair.head.times
        if subject == _STEP and (cause := late_cause(*runs, head - base)):
            change.kind, change.src = cause.kind, cause.src or None
            change.name = cause.name if cause.kind == "time" else cause.kind
            change.function = cause.name if cause.kind == "python" and cause.src else None
            change.message = f"{message}; {describe_cause(cause, runs[1])}{doubt}"
        elif kind != "time":
            name_function(change, self._pair)
        return change

    def _largest_rise(self, tables: list[dict[K, float]]) -> tuple[K, list[float]]:
        columns = {key: [t.get(key, 0.0) for t in tables] for table in tables for key in table}
        key = max(columns, key=lambda key: self._rise(columns[key]))
        return key, columns[key]


def _grouped(sites: list[Origin], key: Callable[[Origin], Origin]) -> dict[Origin, list[Origin]]:
    groups: dict[Origin, list[Origin]] = {}
    for site in sites:
        groups.setdefault(key(site), []).append(site)
    return groups


def _are_apart(base: list[float], head: list[float]) -> bool:
    outliers = (min(len(base), len(head)) - 1) // _RUNS_PER_OUTLIER
    return sorted(head)[outliers] > sorted(base)[-1 - outliers]


def _wall_ms(run: Times) -> float:
    wall = run.step or run.median_step
    # Ignored work may have overlapped the rest, and so be longer than the step.
    return max(wall - run.ignored, wall / 100)


def _change_of_pace(run: Times) -> float:
    if not run.early_step:
        return 0.0
    return max(
        abs((run.step or 0.0) - run.early_step), abs(run.operator_total - run.early_operators)
    )


def _with_shared_variance(tests: list[_Test]) -> list[_Test]:
    if len(tests) < 3:
        return tests
    usual = statistics.median(test.estimate.variance for test in tests)
    return [test._replace(estimate=test.estimate.leaning_on(usual)) for test in tests]
