"""What holds for the phases of any run."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from synthetic import PARTS, Builder, summary_of

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
times = st.integers(0, 40)
# What runs while Python waits, for each part of the breakdown.
CAUSES = {"compute": "dot", "communication": "KVStoreDistDefaultStoragePull"}


@st.composite
def loops(draw):
    """Each as its kind, its line, and the times of Python, compute and traffic in each turn."""
    turns = st.lists(st.tuples(times, times, times), min_size=2, max_size=6)
    kinds = st.sampled_from(["train", "inference"])
    return draw(
        st.lists(st.tuples(kinds, st.sampled_from([10, 20]), turns), min_size=1, max_size=4)
    )


def run_of(program):
    trace, now, counts = Builder().process(), 0, {"train": 0, "inference": 0}
    for kind, line, turns in program:
        line += 100 * (kind == "train")
        for python, compute, traffic in turns:
            start, now = now, now + python
            trace.span("dispatch", "CachedOp", now, 1, src=f"a.py:{line + 1}", layer="net")
            now += 1
            trace.step(counts[kind], start, now - start, kind, thread=100, src=f"a.py:{line}")
            counts[kind] += 1
            trace.operator(CAUSES["compute"], now, compute, queued=500)
            trace.async_operator(
                CAUSES["communication"], now + compute, traffic, queued=500 + 1000 * compute
            )
            causes = zip(CAUSES.values(), ["a.py:1"] * 2, (compute, traffic))
            trace.wait(now, compute + traffic, f"a.py:{line + 2}", *causes, name="wait_to_read")
            now += compute + traffic + 0.01
    return trace


@seeded
@given(loops())
def test_the_phases_add_up_to_the_run_and_count_every_turn(tmp_path_factory, program):
    trace = run_of(program)
    phases = trace.summary(tmp_path_factory.getbasetemp())["phases"]
    end = max(event["ts"] + event["dur"] for event in trace.body) / 1000
    assert sum(phase["wall_ms"] for phase in phases) == approx(end, abs=0.01)
    for kind in ("train", "inference"):
        turns = sum(len(turns) for own, _, turns in program if own == kind)
        found = sum(phase["iterations"] for phase in phases if phase["kind"] == kind)
        # Inference before most updates is part of the training's turns.
        assert found == turns or (kind == "inference" and found < turns and len(program) > 3)


@seeded
@given(loops())
def test_a_wait_is_called_what_ran_during_it(tmp_path_factory, program):
    phases = run_of(program).summary(tmp_path_factory.getbasetemp())["phases"]
    for time in (phase["breakdown"] for phase in phases):
        assert sum(time[f"{part}_ms"] for part in PARTS) == approx(time["wall_ms"], abs=0.01)
        assert time["compute_ms"] == approx(time["engine_busy_ms"], abs=0.01)
    traffic = sum(turn[2] for _, _, turns in program for turn in turns)
    assert sum(p["breakdown"]["communication_ms"] for p in phases) == approx(traffic, abs=0.01)
    for phase in phases:
        time = phase["breakdown"]
        assert phase["verdict"] != "compute-bound" or 2 * time["engine_busy_ms"] >= time["wall_ms"]


@seeded
@given(loops(), st.integers(0, 1000))
def test_events_may_come_in_any_order(tmp_path_factory, program, seed):
    trace, folder = run_of(program), tmp_path_factory.getbasetemp()
    expected, events = trace.summary(folder), trace.events()
    random.Random(seed).shuffle(events)
    trace.events = lambda: events
    found = summary_of(trace.write(folder / "profile.json"))
    for key in ("phases", "steps", "breakdown", "verdict", "findings"):
        assert found[key] == expected[key]
