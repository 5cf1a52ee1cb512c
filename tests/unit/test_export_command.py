"""`mxprof export`. tests/integration/test_export.py has real programs."""

import json
import re

import pytest
from folded import exported, sum_of
from synthetic import AWKWARD_TEXT, CUSTOM_THREAD, Builder, summary_of, training

import harness
from mxprof.commands import main

MAIN = "<module> (train.py:9)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "profile.json"


@pytest.fixture
def refusal(path, capsys):
    def refuse(*arguments):
        output = path.with_name("refused.folded")
        assert main(["export", str(path), "-o", str(output), *arguments]) == 2
        assert not output.exists()
        return capsys.readouterr().err

    return refuse


def with_peak(trace, size, *owners, device="cpu/0", time=1.0):
    memory = trace.stays[trace.pid]["args"].setdefault("memory", {})
    memory[device] = {"peak_bytes": size, "peak_ts": time * 1000, "stacks_at_peak": owners}
    return trace


def test_a_line_has_frames_then_the_layer_then_the_operator(path):
    trace = Builder().process()
    stack = trace.stack("<module> train.py:9", "fit lib/fit.py:20:31")
    trace.operator("dot", 0, 2, stack=stack, layer="net/dense0")
    trace.operator("dot", 2, 1, stack=stack, layer="net/dense0", backward=True)
    trace.operator("sum", 3, 0.5, stack=stack).operator("zeros", 4, 0.25)
    assert list(exported(trace.write(path)).items()) == [
        ((MAIN, "fit (lib/fit.py:31)", "net/dense0", "dot"), 3000),
        ((MAIN, "fit (lib/fit.py:31)", "sum"), 500),
        (("zeros",), 250),
    ]


def test_without_stacks_the_line_stands_in(path):
    trace = training(steps=1)
    trace.head.append(trace._metadata("mxprof_line", src="train.py:5", function="step"))
    trace.operator("sum", 70, 1, src="train.py:5", stack=77)  # an id that has no frame
    owners = [{"src": "train.py:5", "layer": "net", "bytes": 70}, {"bytes": 30}]
    trace.stays[100]["args"]["memory"] = {"cpu/0": {"peak_bytes": 100, "at_peak": owners}}
    assert exported(trace.write(path)) == {
        ("? (train.py:6)", "net/conv0", "_backward_Convolution"): 30_000,
        ("step (train.py:5)", "net/conv0", "Convolution"): 15_000,
        ("step (train.py:5)", "net/dense0", "FullyConnected"): 15_000,
        ("step (train.py:5)", "sum"): 1000,
    }
    assert exported(path, "--weight", "memory") == {
        ("step (train.py:5)", "net"): 70,
        ("(small or unknown owners)",): 30,
    }


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--phase train",
        "--steps 1::2",
        "--time 0.07:0.12",
        "--pid 200",
        "--depth 1",
        "--layers-by type",
        "--layers-by model",
    ],
)
def test_operators_and_layers_add_up_to_the_summary(path, capsys, options):
    trace = training(communication=3)
    trace.async_operator("Custom", 100, 5, layer="net/mine")
    trace.span("Custom Operator", "Mine::pure_python", 100, 2, CUSTOM_THREAD)
    trace.span("Custom Operator", "Mine::exp", 102, 3, 900)
    trace.totals("operator", "dot", 9, 40, layer="net/dense0", stack=trace.stack("f a.py:1"))
    trace.totals("dispatch", "dot", 9, 7).totals("Custom Operator", "Mine::exp", 2, 6)
    trace.process(200, "DataLoader worker")
    for place in range(900):  # Each is too short to count, but for their sum.
        trace.operator("crop", place / 5, 0.0004, stack=trace.stack(f"load data.py:{place}"))
    assert main(["summary", str(trace.write(path)), "--format", "json", *options.split()]) == 0
    summary, stacks = json.loads(capsys.readouterr().out), exported(path, *options.split())
    assert sum_of(stacks) == pytest.approx(1000 * summary["operator_ms"], abs=0.5)
    for layer in summary["layers"]:
        own = sum(value for names, value in stacks.items() if layer["name"] in names[-2:-1])
        assert own == pytest.approx(1000 * layer["total_ms"], abs=1)
    assert sum_of(stacks, "(DataLoader worker)") == sum_of(stacks, "crop") > 0


def test_python_is_the_running_samples_and_wall_is_all(path):
    trace = training()
    busy, idle = (trace.stack("<module> train.py:9", f"{name} a.py:1") for name in ("f", "g"))
    trace.samples(0, 30, busy).sample(30, 5, busy, "gil").sample(35, 50, idle, "asleep")
    trace.sample(None, 100, busy).sample(None, 7, None).write(path)
    running = {(MAIN, "f (a.py:1)"): 130_000, ("(no stack)",): 7000}
    assert exported(path, "--weight", "python") == running
    assert exported(path, "--weight", "wall") == {
        **running,
        (MAIN, "f (a.py:1)", "(waiting for the GIL)"): 5000,
        (MAIN, "g (a.py:1)", "(asleep)"): 50_000,
    }
    assert exported(path, "--weight", "python", "--time", "0.01:0.02") == {
        (MAIN, "f (a.py:1)"): 10_000
    }


def test_memory_is_the_one_highest_peak_of_a_device(path, capsys, refusal):
    trace = training()
    owner = {"stack": trace.stack("<module> train.py:9"), "layer": "net", "operator": "dot"}
    with_peak(trace, 9_000_000, {**owner, "bytes": 8_000_000}, {"bytes": 1_000_000})
    with_peak(trace, 500, {**owner, "bytes": 500}, device="gpu/0")
    with_peak(trace.process(200), 4000, {"stack": trace.stack("f b.py:1"), "bytes": 4000})
    assert exported(trace.write(path), "--weight", "memory") == {
        (MAIN, "net", "dot"): 8_000_000,
        ("(small or unknown owners)",): 1_000_000,
    }
    assert "9.0 MB on cpu/0; --device chooses from gpu/0 too" in capsys.readouterr().out
    assert summary_of(path)["memory"]["cpu/0"]["peak_bytes"] == 9_000_000
    assert sum_of(exported(path, "--weight", "memory", "--device", "gpu/0")) == 500
    assert exported(path, "--weight", "memory", "--pid", 200) == {("f (b.py:1)",): 4000}
    assert "choose from cpu/0, gpu/0" in refusal("--weight", "memory", "--device", "gpu/7")
    assert "after 1.00 ms, outside --steps 2:4" in refusal("--weight", "memory", "--steps", "2:4")


@pytest.mark.parametrize(
    "name", [AWKWARD_TEXT, "a;b; c", " layer 12", "x 1.5", "层\r\n\x85\u2028", " "]
)
def test_no_name_breaks_a_line(path, name):
    trace = Builder().process()
    trace.frame(1, name, path=name, line=3).operator(name, 0, 5, stack=1, layer=name)
    ((names, value),) = exported(trace.write(path)).items()
    assert (len(names), value) == (3, 5000)
    assert not re.search(r"\s[\d.]+$", names[-1])  # flamegraph.pl would take it for a value
    assert ("层" in name, "ï" in name) == ("层" in names[0], "ï" in names[0])


def test_what_cannot_be_exported_is_refused_with_a_way_out(path, refusal):
    training().write(path)
    assert "without MXPROF_SAMPLE_RATE=0" in refusal("--weight", "python")
    assert "lacks the owners of the peak" in refusal("--weight", "memory")
    assert "add --weight memory" in refusal("--device", "cpu/0")
    assert "chooses nothing" in refusal("--steps", "50:")
    assert "would replace the trace" in refusal("-o", str(path))
    Builder().process().write(path)
    assert "no operator ran" in refusal()
    path.write_text("dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,1x3x8x8,0.25\n")
    assert "a oneDNN log has no stacks" in refusal()


def test_a_pipe_gets_only_stacks_and_losses_are_told(path):
    training(Builder().process(lost_stacks=True, dropped_events=3), steps=1).write(path)
    done = harness.mxprof(path.parent, "export", "-o", "/dev/stdout")
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["30000", "15000", "15000"]
    assert "3 events could not be written" in done.stderr and "(too many stacks)" in done.stderr
