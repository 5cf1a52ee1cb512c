"""The gate on files that reached their size limit. Each run can be written under any limit."""

import collections
import itertools
import json

import pytest
from synthetic import Builder, loop_sums

from mxprof.commands import main
from mxprof.gate.judge import judge
from mxprof.gate.settings import Settings
from mxprof.gate.sides import combine, load_all

LOOP = {"src": "a.py:20", "loop": "a.py:20-29"}
VALIDATION = {"src": "a.py:30", "loop": "a.py:30-33"}
STEPS_IN_INTERVAL = 20

_serials = itertools.count(1)


def never(step):
    return 0


def after(first, amount=1):
    return lambda step: amount * (step >= first)


class Program:
    """`extra` products, `sleep` ms and `kept` bytes are by step. `limit` is a step too."""

    def __init__(self, limit=None, steps=300, extra=never, sleep=never, kept=never, **options):
        serial = next(_serials)
        self.trace = Builder(run=str(serial), origin_unix_ns=(1_700_000_000 + serial) * 10**9)
        self.trace.process(shared_rows=options.get("shared", False))
        self.options, self.now, self.is_full = options, 0.0, False
        self.totals, self.pending = collections.Counter(), []
        self.held = self.held_at_limit = peak = 0
        for step in range(steps):
            if step == limit:
                self.trace.full(self.now)
                self.is_full, self.held_at_limit = True, self.held
            if step % options.get("epoch", steps) == 0:
                self.enter(options.get("entry_line", 40))
            self.held += kept(step)
            peak = max(peak, self.held)
            self.step(step, extra(step), sleep(step), LOOP)
            if len(self.pending) == STEPS_IN_INTERVAL:
                self.close_interval()
        self.close_interval()
        for step in range(options.get("validation", 0)):
            self.step(step, 0, 0, VALIDATION, "inference")
        self.close_interval()
        for _ in range(options.get("final", 0)):
            self.span("operator", "dot", 0.01, "a.py:12", line=40)
        self.close_totals(peak)

    def enter(self, line):
        self.is_entering = self.options.get("sees_entries", True)
        self.now += 0.1
        if not self.is_entering:  # as in Module.fit, where one line of the user's has it all
            self.span("operator", "dot", 0.01, "a.py:12", line)
        self.span("blocking", "waitall", 0.01, f"a.py:{line}", line)
        self.now += 0.1

    def span(self, cat, name, ms, src, line, **args):
        if self.options.get("stacks", True):
            args["stack"] = self.trace.stack(f"<module> a.py:{line}")
        if self.is_full:
            args = {} if self.options.get("shared") else args
            self.totals[cat, name, ms, src, tuple(args.items())] += 1
        else:
            more = {"queued": 0, "alloc": 4000} if cat == "operator" else {}
            self.trace.span(cat, name, self.now, ms, 900 if more else None, src=src, **args, **more)

    def step(self, index, extra, sleep, loop, kind="train"):
        is_entering, self.is_entering = self.is_entering and index > 0, False
        start, line = self.now, int(loop["src"][5:]) + 1
        self.span("dispatch", "FullyConnected", 1, "a.py:11", line, layer="net")
        self.now += 0.5
        self.span("operator", "FullyConnected", 0.4, "a.py:11", line, layer="net/dense0")
        for _ in range(1 + extra):
            self.span("operator", "dot", 0.1, "a.py:12", line)
        self.now += 0.5 + sleep
        self.span("blocking", "asnumpy", 1, "a.py:13", line)
        if kind == "train" and self.options.get("log", never)(index):
            self.span("blocking", "asscalar", 0.01, "log.py:2", line)
        self.now += 1
        if self.is_full:
            self.pending.append((index, start, sleep, loop, kind, is_entering))
            return
        self.trace.step(
            index, start, self.now - start, kind, thread=100, reentered=is_entering, **loop
        )
        lines = [{"src": "a.py:14", "bytes": self.held}]
        held = {"at": self.now * 1000, "device": "cpu/0", "peak_bytes": self.held, "lines": lines}
        self.trace.head.append(self.trace._metadata("mxprof_held", **held))

    def close_interval(self):
        if not self.pending:
            return
        (first, start, _, loop, kind, _), count = self.pending[0], len(self.pending)
        sleep = sum(own[2] for own in self.pending)
        sums = loop_sums(first, count, (self.now - start) / count, kind, **loop)
        sums["entries"] = sum(own[-1] for own in self.pending)
        costs = [{"cat": "asleep", "name": "augment", "src": "a.py:3", "us": sleep * 1000}]
        line = {"src": "a.py:14", "bytes": self.held, "growth": self.held - self.held_at_limit}
        held = {"cpu/0": {"peak_bytes": self.held, "bytes": self.held, "lines": [line]}}
        self.trace.interval(start, self.now - start, sums, costs=costs, held=held)
        self.trace.totals("step", "step", count, self.now - start, kind=kind, src=loop["src"])
        self.pending = []

    def close_totals(self, peak):
        for (cat, name, ms, src, args), count in self.totals.items():
            self.trace.totals(cat, name, count, count * ms, src=src, **dict(args))
        owners = [{"src": "a.py:1", "bytes": 10**8}, {"src": "a.py:14", "bytes": peak}]
        memory = {"peak_bytes": 10**8 + peak, "at_peak": owners, "held_at_peak": owners}
        self.trace.stays[100]["args"]["memory"] = {"cpu/0": memory}


def write(folder, side):
    programs = side if isinstance(side, list) else [side]
    return [str(own.trace.write(folder / f"{next(_serials)}.json")) for own in programs]


def check_all_pairs(folder, sides):
    profiles = [combine(load_all(write(folder, side))) for side in sides]
    for base, head in itertools.permutations(profiles, 2):
        assert not judge(base, head, Settings()).regressions


@pytest.fixture
def gate(tmp_path, monkeypatch, capsys):
    """The result, or the refusal. The base's baseline has to give what its traces give."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()

    def compare(base, head, *flags):
        base, head, results = write(tmp_path, base), write(tmp_path, head), []
        if main(["baseline", *base, "-o", "baseline.json", *flags]):
            return capsys.readouterr().err
        for paths in (["baseline.json"], base):
            capsys.readouterr()
            if main(["diff", "--base", *paths, "--head", *head, "--format=json", *flags]) > 1:
                return capsys.readouterr().err
            results.append(json.loads(capsys.readouterr().out))
        assert failures(results[0]) == failures(results[1])
        return results[1]

    return compare


def failures(result):
    return [(change["kind"], change["src"]) for change in result["regressions"]]


@pytest.mark.parametrize(
    "program",
    [
        {},
        {"extra": after(150)},
        {"extra": after(150), "shared": True},
        {"extra": lambda step: 30 * (step % 100 == 99)},
        {"extra": lambda step: step * 7919 % 5},
        {"kept": after(200, 50_000)},
        {"kept": lambda step: -49 * 50_000 if step % 50 == 49 else 50_000},
        {"validation": 60, "final": 200},
        {"epoch": 15, "entry_line": 20},
        {"epoch": 30, "sees_entries": False},
        {"validation": 60, "stacks": False},
        {"validation": 60, "stacks": False, "log": lambda step: step % 30 == 29},
    ],
)
def test_one_program_passes_under_any_two_limits(tmp_path, program):
    check_all_pairs(tmp_path, [[Program(limit, **program)] for limit in (None, 8, 170)])


def test_the_figures_are_those_of_the_whole_run(gate):
    program = {"extra": after(150), "sleep": after(150, 2), "validation": 60, "final": 200}
    result = gate(Program(**program), Program(20, **program))
    assert result["base"]["steps"] == result["head"]["steps"] == [299]
    for name in ("operators a step", "syncs a step", "operator time a step", "wall time a step"):
        (measure,) = [own for own in result["measures"] if own["name"] == name]
        assert measure["head"] == pytest.approx(measure["base"], rel=0.01), name
    assert not result["changes"]
    assert "too little of it: inference; one-off work" in " ".join(result["notes"])


@pytest.mark.parametrize("base_limit", [None, 30])
@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({"extra": after(250)}, ("operators", "a.py:12")),
        ({"extra": after(250), "stacks": False}, ("operators", "a.py:12")),
        ({"extra": after(250), "shared": True}, ("operators", "a.py:12")),
        ({"kept": after(200, 50_000)}, ("leak", "a.py:14")),
        ({"kept": lambda step: 10**8 * ((step == 200) - (step == 201))}, ("memory", "a.py:14")),
    ],
)
def test_a_fault_that_comes_only_after_the_limit_fails(gate, base_limit, fault, failure):
    assert failures(gate(Program(base_limit), Program(20, **fault))) == [failure]


def test_a_late_leak_has_its_own_rate_and_a_buffer_that_fills_is_none(gate):
    (leak,) = gate(Program(), Program(20, kept=after(210, 50_000)))["regressions"]
    assert leak["head"] == pytest.approx(50_000)
    assert not failures(gate(Program(), Program(20, kept=lambda step: 50_000 * (step < 100))))


def test_a_late_slowdown_fails_and_is_named(gate, tmp_path):
    def runs(limit, sleep):
        return [Program(limit, sleep=after(100, sleep * (1 + n / 100))) for n in range(3)]

    for limit in (None, 50):
        (change,) = gate(runs(limit, 0), runs(20, 6))["regressions"]
        assert (change["kind"], change["function"], change["src"]) == (
            "python",
            "augment",
            "a.py:3",
        )
    check_all_pairs(tmp_path, [runs(limit, 6) for limit in (None, 20, 280)])
    notes = gate(Program(), runs(20, 6)[0])["notes"]
    assert any("slowed down" in note and "augment at a.py:3" in note for note in notes)


def test_whole_runs_and_one_phase_count_what_came_late(gate):
    for flags in (["--per", "run"], ["--phase", "train"]):
        assert not failures(gate(Program(20), Program(), *flags))
        assert failures(gate(Program(20), Program(30, extra=after(200)), *flags))
    assert not failures(gate(Program(), Program(30, extra=after(200)), "--steps", "2:20"))


@pytest.mark.parametrize(
    ("program", "flags", "cause"),
    [
        ({"limit": 4}, "", "2 whole training steps after warm-up, where the gate needs 3"),
        ({"limit": 1}, "", "0 whole training steps"),
        ({"limit": 20}, "--steps 10:30", "stay within --steps :19 or --time :0.04"),
        ({"limit": 20, "shared": True}, "--per run", "share rows"),
    ],
)
def test_what_a_full_file_cannot_show_is_refused(gate, program, flags, cause):
    assert cause in gate(Program(), Program(**program), *flags.split())


def test_later_tests_and_steps_of_shared_processes_are_refused(gate):
    suite, crowd = Program(20), Program(20)
    suite.trace.totals("test", "test_a.py::test_late", 1, 5)
    crowd.trace.process(200, "DataLoader worker").operator("crop", 1, 1)
    del crowd.trace.stays[200]
    crowd.trace.process(0, "others", truncated=True).totals("operator", "crop", 50, 5)
    assert not failures(gate(Program(), crowd))
    crowd.trace.totals("step", "step", 50, 5, kind="train")
    assert "later tests" in gate(Program(), suite)
    assert "some processes only as totals" in gate(Program(), crowd)


def test_budgets_apply_to_the_whole_run(tmp_path, capsys):
    path = Program(20, extra=after(150), sleep=after(150, 2)).trace.write(tmp_path / "a.json")
    for budget, status in (
        *(("--max-ops=2.4", 1), ("--max-ops=2.6", 0)),
        *(("--max-step-ms=2.9", 1), ("--max-step-ms=3.1", 0), ("--max-alloc=1GB", 2)),
    ):
        assert main(["diff", "--head", str(path), budget]) == status, budget
    assert "allocations are unknown" in capsys.readouterr().err
