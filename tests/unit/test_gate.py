"""What the gate fails, passes and refuses, on traces with known contents."""

import itertools
import random

import pytest
from gate_runs import LAYERS, slower, src, training_run
from hypothesis import given, strategies
from hypothesis import settings as hypothesis_settings
from synthetic import Builder

from mxprof.errors import UserError
from mxprof.gate import rates, significance
from mxprof.gate.judge import judge
from mxprof.gate.settings import Settings
from mxprof.gate.sides import combine, load_all
from mxprof.quantities import Tolerance


@pytest.fixture
def side(tmp_path):
    names = itertools.count()

    def load(runs, whole_run=False):
        runs = runs if isinstance(runs, list) else [runs]
        paths = [str(run.write(tmp_path / f"{next(names)}.json")) for run in runs]
        return combine(load_all(paths, whole_run), whole_run)

    return load


@pytest.fixture
def gate(side):
    def compare(base, head, **values):
        chosen = Settings(**values)
        return judge(base and side(base, chosen.whole_run), side(head, chosen.whole_run), chosen)

    return compare


def named(changes, *kinds):
    return [
        (c.kind, c.name, c.src, c.base, c.head) for c in changes if c.kind in kinds or not kinds
    ]


def three(speeds=(1.0, 1.0, 1.0), seed=0, noise=0.02, **options):
    return [
        training_run(speed=speed, noise=noise, seed=seed + number, **options)
        for number, speed in enumerate(speeds)
    ]


def in_turn(base, head):
    for number, run in enumerate(itertools.chain(*zip(base, head))):
        run.other_data["origin_unix_ns"] = (1_800_000_000 + number) * 10**9
    return base, head


def every(period):
    return lambda step: int(step % period == period - 1)


def loose_calls(*lines):
    """A run without steps. Each line is (src, text, waits)."""
    trace = Builder(run=repr(lines)).process().operator("dot", 0, 1, src="a.py:1")
    trace.span("dispatch", "dot", 0, 0.1, src="a.py:1")
    for number, (place, text, waits) in enumerate(lines):
        line = {"src": place, "function": "f", "digest": text}
        trace.head.append({"ph": "M", "name": "mxprof_line", "pid": trace.pid, "args": line})
        for index in range(waits):
            trace.wait(1 + number + index / 100, 0.001, place)
    return trace


def test_moved_lines_another_folder_and_another_length_are_no_change(gate):
    found = gate(
        training_run(steps=9, file="/ci/base/train.py"),
        training_run(steps=30, shift=1, file="/ci/head/fit.py"),
    )
    assert (found.regressions, found.changes) == ([], [])
    assert (found.measures[0].base, found.measures[0].head) == (8, 8)


def test_a_new_sync_is_named_at_its_line(gate):
    found = gate(training_run(), training_run(shift=3, peek=lambda step: 1))
    assert named(found.regressions) == [("syncs", "asnumpy", src("peek", 3), 0, 1)]


def test_a_removed_sync_is_only_reported(gate):
    found = gate(training_run(peek=lambda step: 1), training_run())
    assert not found.regressions
    assert named(found.changes) == [("syncs", "asnumpy", src("peek"), 1, 0)]


def test_a_sync_that_went_to_another_line_is_no_regression(gate):
    assert not gate(training_run(peek=lambda s: 1), training_run(log=lambda s: 1)).regressions


def test_a_sync_in_warm_up_does_not_count(gate):
    assert not gate(training_run(), training_run(peek=lambda step: int(step == 0))).regressions


def test_a_new_occasional_sync_is_caught(gate):
    found = gate(training_run(steps=31), training_run(steps=31, log=every(10)))
    assert named(found.regressions) == [("syncs", "asscalar", src("log"), 0, pytest.approx(0.1))]


def test_occasional_work_does_not_hide_a_new_sync(gate):
    base = training_run(steps=21, log=lambda step: 100 * every(10)(step))
    head = training_run(steps=18, log=lambda step: 100 * every(10)(step), peek=lambda step: 1)
    assert named(gate(base, head).regressions) == [("syncs", "asnumpy", src("peek"), 0, 1)]


def test_runs_that_repeat_exactly_show_a_small_change_of_period(gate):
    found = gate(three(steps=21, log=every(10)), three(steps=21, log=every(7)))
    assert [change.src for change in found.regressions] == [src("log")]


def test_a_workspace_made_once_neither_fails_nor_hides_more_allocation(gate):
    def once(step):
        return 50_000_000 * (step == 1)

    assert not gate(training_run(40, workspace=once), training_run(3, workspace=once)).regressions
    found = gate(training_run(workspace=once), training_run(workspace=lambda s: once(s) + 90_000))
    assert {change.kind for change in found.regressions} == {"allocated"}


@hypothesis_settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(*(strategies.integers(1, most) for most in (30, 30, 50, 80, 80)))
def test_periodic_work_never_differs_by_the_length_of_a_run(period, phase, burst, first, second):
    def rate(steps):
        return rates.of_steps(
            [3 + burst * ((s + phase) % period == 0) for s in range(steps)], steps
        )

    # One step cannot show that it is unusual, unless the other run has seen such a step too.
    lengths = rates.Lengths([first + 1], [second + 1])
    assert rates.certain_change(rate(first + 1), rate(second + 1), lengths) == 0


def test_counts_that_vary_at_random_do_not_differ():
    chance = random.Random(1)

    def rate():
        return rates.of_steps([chance.randint(5, 40) for _ in range(20)], 20)

    lengths = rates.Lengths([20], [20])
    assert not any(rates.certain_change(rate(), rate(), lengths) for _ in range(500))


def test_a_new_line_is_told_from_one_of_the_same_text(gate):
    base = loose_calls(("a.py:2", "x", 1), ("a.py:3", "wait", 2), ("a.py:4", "y", 1))
    head = loose_calls(
        ("a.py:2", "wait", 5), ("a.py:3", "x", 1), ("a.py:4", "wait", 2), ("a.py:5", "y", 1)
    )
    assert named(gate(base, head).regressions) == [("syncs", "asnumpy", "a.py:2", 0, 5)]


def test_an_edited_line_keeps_its_count(gate):
    found = gate(loose_calls(("a.py:2", "old", 2)), loose_calls(("a.py:7", "new", 3)))
    assert named(found.regressions) == [("syncs", "asnumpy", "a.py:7", 2, 3)]


def test_an_extra_layer_is_named_though_it_renumbers_the_next(gate):
    layers = (*LAYERS[:2], ("dense0", 48, 1.0), ("dense1", 64, 3.0), ("dense2", 10, 2.0))
    found = gate(training_run(), training_run(layers=layers))
    assert named(found.regressions, "operators") == [
        ("operators", "net/dense0", src("forward"), 0, 2)
    ]
    assert {change.name for change in found.regressions + found.changes} == {"net/dense0"}


def test_larger_shapes_fail_and_smaller_ones_on_request(gate):
    narrow, wide = training_run(), training_run(layers=(("conv0", 24, 4.0), *LAYERS[1:]))
    assert named(gate(narrow, wide).regressions, "shapes") == [
        ("shapes", "net/conv0", src("forward"), "(8x16)", "(8x24)")
    ]
    assert not gate(wide, narrow).regressions
    assert named(gate(wide, narrow).changes, "shapes")
    assert named(gate(wide, narrow, shapes="any").regressions, "shapes")


def test_a_last_short_batch_is_no_change_of_shape(gate):
    base = training_run(steps=12, batch=lambda step: 3 if step == 11 else 8)
    assert not gate(base, training_run(steps=20)).regressions


def test_peak_memory_has_a_tolerance_and_names_its_owner(gate):
    assert not gate(training_run(), training_run(held=1_300_000)).regressions
    found = gate(training_run(), training_run(held=2_000_000, shift=2))
    assert named(found.regressions) == [("memory", "cpu/0", src("fetch", 2), 4e6, 5e6)]


def test_a_peak_that_the_base_also_reached_does_not_fail(gate):
    found = gate([training_run(), training_run(held=2_100_000)], training_run(held=2_000_000))
    assert not found.regressions
    assert "a run of the base reached" in found.changes[0].message


def test_too_few_runs_are_inconclusive(gate):
    found = gate(three()[:2], three(layers=slower("conv1", 3)))
    assert (found.verdict, found.time.runs_needed, found.regressions) == ("inconclusive", 3, [])


@pytest.mark.parametrize("speeds", [(1, 1, 1), (0.8, 1.3, 1.0), (1.4, 1.4, 1.4), (0.8, 0.8, 0.8)])
def test_a_slower_layer_is_named_whatever_the_machine_does(gate, speeds):
    found = gate(
        three((1.1, 0.9, 1.0)), three(speeds, seed=9, layers=slower("conv1", 1.5), shift=4)
    )
    assert [(c.kind, c.name) for c in found.regressions] == [("time", "net/conv1")]
    assert found.regressions[0].base == pytest.approx(6, rel=0.1)


def test_unchanged_code_on_a_noisy_machine_passes(side):
    chance = random.Random(2)
    speeds = [chance.lognormvariate(0, 0.3) for _ in range(24)]
    runs = [side(run) for run in three(speeds, noise=0.15, steps=4)]
    alarms = 0
    for _ in range(200):
        drawn = chance.sample(runs, 6)
        alarms += bool(judge(combine(drawn[:3]), combine(drawn[3:]), Settings()).regressions)
    assert alarms <= 4


def test_a_layer_that_suffers_more_from_a_slow_machine_is_not_blamed(gate):
    found = gate(three(noise=0.01), three([1.3] * 3, 9, 0.01, layers=slower("conv1", 1.4)))
    assert (found.verdict, found.regressions) == ("inconclusive", [])
    assert "mxprof compare" in found.time.reason


def test_a_slower_machine_is_inconclusive_unless_the_sides_took_turns(gate):
    found = gate(three(), three((1.6, 1.61, 1.62), seed=9))
    assert (found.verdict, found.regressions) == ("inconclusive", [])
    assert "mxprof compare" in found.time.reason
    found = gate(*in_turn(three(), three((1.6, 1.61, 1.62), seed=9)))
    assert [change.kind for change in found.regressions] == ["step"]


def test_making_other_layers_faster_does_not_blame_the_last(gate):
    layers = slower("conv0", 0.5, slower("conv1", 0.5, slower("dense0", 0.5)))
    assert gate(three(), three(seed=9, layers=layers)).verdict == "pass"


def test_a_slowdown_needs_an_absolute_change_too(gate):
    base, head = three(), three(seed=9, layers=slower("dense1", 1.5))
    assert gate(base, head).regressions
    assert not gate(base, head, time_floor=1.5).regressions
    assert not gate(base, head, time_tolerance=0.7).regressions


def test_a_slowdown_within_the_noise_says_how_many_runs_would_do(gate):
    head = [training_run(layers=slower("conv1", factor)) for factor in (1.1, 1.4, 2.6)]
    found = gate(three(noise=0), head)
    assert (found.verdict, found.regressions) == ("inconclusive", [])
    assert found.time.runs_needed > 3
    assert [change.name for change in found.changes] == ["net/conv1"]


def test_plain_python_is_placed_between_two_calls(gate):
    (change,) = gate(*in_turn(three(), three(seed=9, python=16, shift=1))).regressions
    assert (change.kind, change.src, change.until) == ("python", src("backward", 1), src("wait", 1))
    assert (change.base, change.head) == (0, pytest.approx(16))


def test_a_wait_for_a_core_is_no_slow_python(gate):
    base, head = three(), three(seed=9, python=16)
    assert [change.kind for change in gate(base, head).regressions] == ["python"]
    for run in head:
        counter = {"ph": "C", "cat": "process", "name": "Waiting for a core", "pid": run.pid}
        run.body.append({**counter, "ts": 0, "args": {"percent": 50}})
    found = gate(base, head)
    assert (found.verdict, found.regressions) == ("inconclusive", [])


def test_a_slow_loader_is_named(gate):
    (change,) = gate(three(), three(seed=9, data=10)).regressions
    assert (change.kind, change.src) == ("data", src("fetch"))


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [(6.314, 1, 0.05), (6.965, 2, 0.01), (7.173, 4, 0.001), (2.571, 5, 0.025), (-1.697, 30, 0.95)],
)
def test_the_t_distribution_agrees_with_its_tables(t, freedom, tail):
    assert significance.upper_tail(t, freedom) == pytest.approx(tail, rel=2e-3)


def test_tolerances_skips_and_ignores(gate):
    base, head = training_run(), training_run(peek=lambda step: 1)
    for allowing in (
        {"syncs_tolerance": Tolerance(amount=1)},
        {"syncs_tolerance": Tolerance(share=1)},
        {"skip": ("syncs",)},
        {"ignore": ("asnumpy",)},
        {"ignore": (src("peek"),)},
    ):
        assert not gate(base, head, **allowing).regressions, allowing
    found = gate(base, head, ignore=("rain.py", "conv*"))
    assert found.regressions
    assert found.notes == ["The pattern 'rain.py' of `ignore` matches nothing."]
    with pytest.raises(UserError, match="cover every operator"):
        gate(base, head, ignore=("*",))


def test_an_ignored_layer_may_slow_the_step(gate):
    runs = in_turn(three(), three(seed=9, layers=slower("conv1", 4)))
    assert gate(*runs, ignore=("conv1",)).verdict == "pass"


def test_budgets_need_no_base(gate):
    limits = {"ops": 8, "syncs": 1, "alloc": 3_904_000, "memory": 4e6, "operator_ms": 15}
    limits = {f"max_{key}": value for key, value in {**limits, "step_ms": 16.1}.items()}
    assert gate(None, training_run(), **limits).verdict == "pass"
    found = gate(None, training_run(), **{key: value * 0.99 for key, value in limits.items()})
    assert {c.name: c.head for c in found.regressions} == pytest.approx(limits)
    assert found.regressions[1].src == src("wait")


def test_a_budget_on_what_was_not_recorded_is_refused(gate):
    with pytest.raises(UserError, match="max_memory cannot be checked"):
        gate(None, training_run(memory={}), max_memory=1e9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "empty"),
        ({"ended": None}, "still running, or was killed"),
        ({"ended": "signal", "status": 15}, "signal 15"),
        ({"ended": "exception", "status": 1}, "an exception"),
        ({"status": 3}, "status 3"),
        ({"dropped_events": 2}, "dropped 2 events"),
        ({"truncated": True}, "MXPROF_MAX_SIZE"),
        ({"steps": 1, "skipped_operators": 4}, "waitall"),
        ({"steps": 1}, "--per run"),
        ({"memory": {}}, "no memory events"),
        ({"info": {"engine": "builtin"}}, "MXPROF_ENGINE"),
        ({"info": {"settings": {"MXNET_PROFILER_MODE": "15"}}}, "MXNET_PROFILER_MODE"),
    ],
)
def test_an_unusable_run_is_refused_on_either_side(gate, options, cause):
    for pair in itertools.permutations([training_run(), training_run(**options)]):
        with pytest.raises(UserError, match=cause):
            gate(*pair)


def test_a_torn_trace_is_refused(tmp_path):
    text = training_run().text()
    (tmp_path / "torn.json").write_text(text[: len(text) // 2])
    with pytest.raises(UserError, match="cut short"):
        load_all([str(tmp_path / "torn.json")])


def test_one_run_cannot_stand_for_three(side):
    with pytest.raises(UserError, match="the same run"):
        side([training_run()] * 3)


def test_steps_that_the_engine_never_finished_are_left_out(gate):
    def cut_at(step):
        """From that step on, only the first of its eight operators ran."""
        run = training_run(skipped_operators=7 * (12 - step))
        late = [e for e in run.body if e["cat"] == "operator" and e["args"]["step"] >= step]
        run.body = [event for event in run.body if event not in late] + late[::8]
        return run

    found = gate(cut_at(10), training_run())
    assert (found.regressions, found.base.steps) == ([], [9])
    assert any("waitall" in note for note in found.notes)
    with pytest.raises(UserError, match="63 queued operators never ran"):
        gate(cut_at(3), training_run())


def test_arrays_of_queued_steps_do_not_fail_the_peak(gate):
    def never_waiting(held, allocates):
        run = training_run(held=held)
        run.body = [event for event in run.body if event["cat"] != "blocking"]
        for event in run.body:
            if event["cat"] == "data":
                event["args"]["alloc"] = allocates
        return run

    found = gate(never_waiting(1_000_000, 1000), never_waiting(3_000_000, 1000))
    assert not found.regressions
    assert "Python runs ahead" in found.changes[0].message
    copying = [never_waiting(held, 0) for held in (1_000_000, 3_000_000)]
    for run in copying:
        for fetch in [event for event in run.body if event["cat"] == "data"]:
            run.wait(fetch["ts"] / 1000 + 0.01, 0.001, src("fetch"), name="_sync_copyfrom")
    assert not gate(*copying).regressions
    found = gate(never_waiting(1_000_000, 0), never_waiting(3_000_000, 0))
    assert [change.kind for change in found.regressions] == ["memory"]


def test_differences_of_environment_are_pointed_out(gate):
    old = {"cores": 2, "versions": {"mxnet": "1.8.0"}}
    new = {
        "cores": 4,
        "versions": {"mxnet": "1.9.1"},
        "settings": {"MXNET_EXEC_BULK_EXEC_TRAIN": "0"},
    }
    assert gate(training_run(info=old), training_run(info=new)).notes == [
        "The runs differ in MXNET_EXEC_BULK_EXEC_TRAIN: unset in the base, 0 in the head.",
        "The runs differ in core count: 2 in the base, 4 in the head.",
        "The runs differ in mxnet version: 1.8.0 in the base, 1.9.1 in the head.",
    ]


def test_work_outside_the_steps_is_pointed_out_and_can_be_compared(gate):
    head = training_run(steps=3)
    for number in range(50):
        head.operator("argmax", 1000 + number, 0.5, src="test.py:4", step=3)
    found = gate(training_run(steps=3), head)
    assert not found.regressions
    assert any("--per run" in note for note in found.notes)
    found = gate(training_run(steps=3), head, per="run")
    assert named(found.regressions) == [("operators", "argmax", "test.py:4", 0, 50)]


def test_ranks_are_averaged_and_loader_workers_left_out(gate):
    def job(peeks, prefetched):
        trace, other = training_run(), training_run(peek=lambda step: peeks)
        for event in other.events():
            (trace.body if event["ph"] == "X" else trace.tail).append({**event, "pid": 101})
        trace.process(102, "DataLoader worker", ended="signal", status=15)
        for number in range(prefetched):
            trace.operator("stack", number, 0.1)
        return trace

    assert not gate(job(0, 5), job(0, 9)).regressions
    assert named(gate(job(0, 5), job(1, 5)).regressions) == [
        ("syncs", "asnumpy", src("peek"), 0, 0.5)
    ]
    with pytest.raises(UserError, match="2 processes"):
        gate(training_run(), job(0, 5))
