"""Perfetto's own trace processor imports real traces whole, and draws every arrow."""

import collections
import json
import re
import signal

import pytest
from synthetic import Builder

from harness import ROOT, TIMEOUT, Trace, running, stop_when
from mxprof.commands import main
from perfetto_check import PROBLEMS, PerfettoError, query

PROGRAM = """
    import os, sys
    import greenlet
    import mxnet as mx
    from mxnet import autograd, gluon, profiler

    # MXNet itself can deadlock in a fork just after a CustomOp.
    child = os.fork()
    if child == 0:
        mx.nd.cos(mx.nd.ones(2)).wait_to_read()
        mx.nd.waitall()
        os._exit(0)
    os.waitpid(child, 0)

    class Double(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * 2)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * 2)

    @mx.operator.register("Double")
    class DoubleProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Double()

    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3, activation="relu"), gluon.nn.Dense(2))
    net.initialize()
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for batch in gluon.data.DataLoader(mx.nd.ones((12, 1, 8, 8)), batch_size=4):
        with autograd.record():
            loss = mx.nd.Custom(net(batch), op_type="Double").sum()
        loss.backward()
        trainer.step(4)
        loss.asscalar()

    # These blocks overlap without nesting, which one track cannot show.
    class Yields(gluon.Block):
        def forward(self, x):
            greenlet.getcurrent().parent.switch()
            return mx.nd.tan(x)

    turns = [greenlet.greenlet(Yields()) for _ in range(2)]
    for turn in turns * 2:
        turn.switch(mx.nd.ones(1))

    # So do these tasks.
    domain = profiler.Domain("mine")
    first, second = domain.new_task('first "é"'), domain.new_task("second")
    first.start()
    second.start()
    domain.new_counter("items", 1).increment(2)
    domain.new_marker("here").mark()
    first.stop()
    mx.nd.waitall()
    second.stop()

    if sys.argv[1] == "killed":
        class Hangs(gluon.Block):
            def forward(self):
                domain.new_task("cut short").start()
                input()
        Hangs()()
"""

SLICES = """
    select slice.id, pid, tid, category, slice.name, ts, dur
    from slice join thread_track on track_id = thread_track.id
    join thread using (utid) join process using (upid)
"""
FLOWS = "select slice_out, slice_in from flow"
COUNTERS = "select name from counter join counter_track on track_id = counter_track.id"
MARKERS = "select name from slice where category = 'mine' and name = 'here'"
# Each event's stack, found by name, as Perfetto's search box finds it.
STACKS = """
    select event.id, frame.string_value as frame
    from slice as event
    join slice as text on text.name = 'stack ' || extract_arg(event.arg_set_id, 'args.stack') || ':'
    join args as frame on frame.arg_set_id = text.arg_set_id and frame.flat_key = 'args.frames'
    where event.category != 'stack' order by length(frame.key), frame.key
"""

CALLS = {"dispatch", "kvstore"}
EXECUTIONS = {"operator", "Custom Operator"}


def nanoseconds(microseconds):
    return round(microseconds * 1000)


class Imported:
    """A trace as it was written, and as Perfetto understood it."""

    def __init__(self, path):
        self.trace = Trace(path)
        tables = query(path, PROBLEMS, SLICES, FLOWS, COUNTERS, MARKERS, STACKS)
        self.problems, self.slices, flows, self.counters, self.markers, frames = tables
        self.stacks = collections.defaultdict(list)
        for row in frames:
            self.stacks[row["id"]].append(row["frame"])
        by_id = {row["id"]: row for row in self.slices}
        self.arrows = [(by_id[flow["slice_out"]], by_id[flow["slice_in"]]) for flow in flows]


@pytest.fixture(scope="module", params=["finished", "compressed", "killed"])
def imported(request, tmp_path_factory):
    ending = request.param
    folder = tmp_path_factory.mktemp(ending)
    output = "profile.json.gz" if ending == "compressed" else "profile.json"
    with running(folder, PROGRAM, ending, MXPROF_OUTPUT=output) as process:
        if ending == "killed":
            stop_when(process, lambda: Trace(folder / output).spans(name="cut short"), "the task")
            process.kill()
        assert "mxprof: warning" not in process.communicate(timeout=TIMEOUT)[1]
        assert process.returncode == (-signal.SIGKILL if ending == "killed" else 0)
    assert ((folder / output).read_bytes()[:2] == b"\x1f\x8b") == (ending == "compressed")
    return Imported(folder / output)


def test_the_import_has_no_errors(imported):
    assert imported.problems == []


def test_every_span_is_a_slice_at_its_time_on_its_thread(imported):
    written = collections.Counter(
        (s["pid"], s["tid"], s["cat"], s["name"], nanoseconds(s["ts"]), nanoseconds(s["dur"]))
        for s in imported.trace.spans()
    )
    found = collections.Counter(
        (s["pid"], s["tid"], s["category"], s["name"], s["ts"], s["dur"])
        for s in imported.slices
        if s["name"] != "here" and s["category"] != "stack"
    )
    assert found == written


def test_the_trace_has_every_kind_of_event_that_the_program_causes(imported):
    found = {(s["category"], s["name"]) for s in imported.slices}
    assert found >= {
        ("dispatch", "CachedOp"),
        ("operator", "_backward_Convolution"),
        ("Custom Operator", "Double::pure_python"),
        ("Custom Operator", "_backward_Double::_mul_scalar"),
        ("blocking", "waitall"),
        ("step", "step"),
        ("data", "DataLoader"),
        ("mine", 'first "é"'),
        ("mine", "second"),
    }
    (child,) = {s["pid"] for s in imported.slices if s["name"] == "cos"}
    assert {s["pid"] for s in imported.slices} > {child}
    assert len(imported.markers) == 1


def test_every_counter_sample_arrives(imported):
    samples = [event for event in imported.trace.events if event["ph"] == "C"]
    assert {"Memory: cpu/0", "RSS", "items"} <= {sample["name"] for sample in samples}
    assert collections.Counter(row["name"] for row in imported.counters) == collections.Counter(
        f"{sample['name']} {key}" for sample in samples for key in sample["args"]
    )


def test_every_arrow_binds_to_the_spans_that_start_at_its_ends(imported):
    ends = collections.defaultdict(dict)
    for event in imported.trace.events:
        if event["ph"] in ("s", "f"):
            ends[event["id"]][event["ph"]] = (event["tid"], nanoseconds(event["ts"]))
    written = collections.Counter((flow["s"], flow["f"]) for flow in ends.values())
    bound = collections.Counter(
        ((call["tid"], call["ts"]), (work["tid"], work["ts"])) for call, work in imported.arrows
    )
    assert bound == written
    for call, work in imported.arrows:
        assert call["category"] in CALLS and work["category"] in EXECUTIONS, (call, work)
        assert call["pid"] == work["pid"] and call["ts"] <= work["ts"]


def test_arrows_lead_from_each_call_to_its_own_operators(imported):
    arrows = collections.Counter((call["name"], work["name"]) for call, work in imported.arrows)
    assert arrows["CachedOp", "Convolution"] == 3
    assert arrows["backward", "_backward_Convolution"] == 3
    assert arrows["sum", "sum"] == 3
    assert arrows["_mul_scalar", "Double::_mul_scalar"] == 3
    assert arrows["cos", "cos"] == 1


def test_each_event_leads_to_its_own_stack(imported):
    frames = {
        (e["pid"], e["args"]["id"]): e["args"] for e in imported.trace.metadata("mxprof_frame")
    }

    def labels(pid, number):
        frame = frames.get((pid, number))
        label = frame and "{function} ({path}:{line})".format(**frame)
        return (*labels(pid, frame.get("parent")), label) if frame else ()

    written = collections.Counter(
        (s["tid"], nanoseconds(s["ts"]), labels(s["pid"], s["args"]["stack"]))
        for s in imported.trace.spans()
        if "stack" in s["args"]
    )
    with_stacks = [s for s in imported.slices if s["id"] in imported.stacks]
    found = collections.Counter(
        (s["tid"], s["ts"], tuple(imported.stacks[s["id"]])) for s in with_stacks
    )
    assert not written - found
    assert {s["name"] for s in with_stacks} >= {"_backward_Convolution", "cos", "waitall"}


def test_the_manuals_query_finds_a_stack_in_a_merged_and_cut_trace(tmp_path):
    for host, duration in (("alpha", 1), ("beta", 2)):  # with the same pids, and the same ids
        trace = Builder(host=host).process()
        stack = trace.stack(*(f"{host} a.py:{line}" for line in range(1, 13)))
        trace.operator("dot", 0, 1, stack=stack).operator("dot", 10, duration, stack=stack)
        trace.show_stacks().write(tmp_path / host)
    inputs, cut = [str(tmp_path / "alpha"), str(tmp_path / "beta")], tmp_path / "cut.json"
    assert main(["merge", *inputs, "--time", "0.005:", "-o", str(cut)]) == 0
    page = (ROOT / "docs/reference/viewers.md").read_text()
    (statement,) = re.findall("(?s)```sql(.*?)```", page)
    problems, rows = query(cut, PROBLEMS, statement)
    assert problems == []
    assert [row["frame"] for row in rows] == [f"beta (a.py:{line})" for line in range(1, 13)]


def test_the_check_notices_a_broken_trace(tmp_path):
    path = tmp_path / "broken.json"
    overlapping = [dict(ph="X", name="a", pid=1, tid=1, ts=start, dur=5) for start in (0, 3)]
    text = json.dumps({"traceEvents": overlapping})
    path.write_text(text)
    assert [row["name"] for row in query(path, PROBLEMS)[0]] == [
        "slice_drop_overlapping_complete_event"
    ]
    path.write_text(text[:-2])
    with pytest.raises(PerfettoError, match="cannot import"):
        query(path, PROBLEMS)
