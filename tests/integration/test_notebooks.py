"""`%%mxprof` and cells' names, in a real kernel and in a real terminal."""

import ast
import contextlib
import sys
import time
from typing import NamedTuple

import pexpect
import pytest
from jupyter_client.manager import KernelManager

from harness import TIMEOUT, Trace, program_env, wait_until

pytestmark = pytest.mark.xdist_group("notebooks")

SET_UP = """
import os, time, mxnet as mx, mxprof
from mxnet import autograd, gluon, nd
from mxnet.ndarray import dot, waitall
net = gluon.nn.HybridSequential(prefix="net_")
with net.name_scope():
    net.add(gluon.nn.Dense(8), gluon.nn.Dense(2))
net.initialize()
net.hybridize(static_alloc=True, static_shape=True)
trainer = gluon.Trainer(net.collect_params(), "sgd")
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(nd.ones((12, 4))), batch_size=2)
def epoch(batches=loader):
    for x in batches:
        with autograd.record():
            loss = net(x)
        loss.backward()
        trainer.step(2)
    waitall()
epoch()
"""
LOOP, FORWARD, WAIT = "In[1]:13", "In[1]:15", "In[1]:18"


class Output(NamedTuple):
    name: str
    status: str
    text: str
    value: str
    error: str
    shown: list


class Kernel:
    def __init__(self, folder, manager, client):
        self.folder, self.manager, self._client = folder, manager, client

    def run(self, code, interrupt_at=None):
        messages = []

        def take(message):
            messages.append((message["msg_type"], message["content"]))
            if interrupt_at and interrupt_at in message["content"].get("text", ""):
                self.manager.interrupt_kernel()

        options = {"timeout": TIMEOUT, "output_hook": take, "stop_on_error": False}
        reply = self._client.execute_interactive(code, **options)["content"]

        def of(kind):
            return [content for own, content in messages if own == kind]

        return Output(
            f"In[{reply['execution_count']}]",
            reply["status"],
            "".join(content["text"] for content in of("stream")),
            "".join(content["data"]["text/plain"] for content in of("execute_result")),
            " ".join(content["ename"] for content in of("error")),
            [content["data"] for content in of("display_data")],
        )

    def value(self, expression):
        output = self.run(f"print(repr({expression}))")
        assert output.status == "ok", output
        return ast.literal_eval(output.text)

    def profile(self, body, flags="", **options):
        """The cell's output, and its summary as JSON has it."""
        output = self.run(f"%%mxprof --result found {flags}\n{body}", **options)
        assert "mxprof: warning" not in output.text
        return output, self.value("__import__('msgspec').to_builtins(found)")


@contextlib.contextmanager
def running_kernel(folder, **variables):
    (folder / "tmp").mkdir()
    env = program_env(IPYTHONDIR=folder / "ipython", TMPDIR=folder / "tmp", **variables)
    manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "tmp" / "kernel.json"))
    manager.start_kernel(cwd=folder, env=env)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(TIMEOUT)
        yield Kernel(folder, manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_wait_time = TIMEOUT
        manager.shutdown_kernel()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """MXNet was imported, and a model trained, before the extension came."""
    folder = tmp_path_factory.mktemp("kernel")
    with running_kernel(folder) as started:
        assert started.run(SET_UP).status == "ok"
        assert started.run("%load_ext mxprof").text == ""
        yield started
    assert not (folder / "profile.json").exists()


def counts(summary):
    return {row["name"]: row["count"] for row in summary["operators"]}


def lines(summary):
    return {row["src"]: row["operators"] for row in summary["lines"]}


def test_a_model_of_earlier_cells_has_its_steps_layers_and_lines_each_time(kernel):
    for _ in range(2):
        output, found = kernel.profile("epoch()")
        assert found["steps"]["count"] == 6
        assert found["steps"]["series"][0]["first"] == 1
        assert found["phases"][found["main_phase"]]["src"] == LOOP
        assert counts(found)["FullyConnected"] == counts(found)["_backward_FullyConnected"] == 12
        assert {row["name"] for row in found["layers"]} == {"net/net_dense0", "net/net_dense1"}
        assert lines(found)[FORWARD] >= 12
        (wait,) = [row for row in found["waits"] if row["src"] == WAIT]
        assert wait["calls"] == ["waitall"]
        assert wait["stack"] == [f"<module> ({output.name}:2)", f"epoch ({WAIT})"]
        assert not [row for row in found["functions"] if "ipy" in row["src"].lower()]


def test_a_cell_has_what_it_queued_and_nothing_of_earlier_cells(kernel):
    kernel.profile("big = nd.ones(5_000_000); waitall(); del big")
    kernel.run("a = nd.ones((300, 300))\nfor _ in range(20): b = dot(a, a).exp()\ndel b")
    output, found = kernel.profile("\nfor _ in range(20):\n    a = dot(a, a)\n6 * 7")
    assert output.value == "42"
    assert counts(found) == {"dot": 20}
    assert lines(found) == {f"{output.name}:4": 20}
    assert found["waits"] == found["unfinished"] == []
    assert 360_000 <= found["memory"]["cpu/0"]["peak_bytes"] < 20_000_000
    assert kernel.value("a.shape") == (300, 300)


def test_an_update_by_hand_makes_steps_after_a_cell_with_a_trainer(kernel):
    body = "w = nd.ones(2); w.attach_grad()\nfor _ in range(4):\n"
    body += "    with autograd.record(): loss = w * w\n    loss.backward()"
    assert kernel.profile(body)[1]["steps"]["count"] == 4


def test_the_summary_is_shown_as_html_and_as_text(kernel):
    output, _ = kernel.profile("nd.ones(2).exp()", "--only operators --filter EXP")
    (shown,) = output.shown
    assert "<td>exp</td>" in shown["text/html"] and "_ones" not in shown["text/html"]
    assert shown["text/plain"].startswith(f"{output.name}: MXNet")
    assert "\x1b" not in shown["text/plain"] and "Source lines" not in shown["text/plain"]


def test_a_trace_and_a_report_are_kept(kernel):
    output, _ = kernel.profile("epoch()", "-q -o 'out/a b.json.gz' --report out/r.html")
    assert output.shown == []
    assert len(Trace(kernel.folder / "out" / "a b.json.gz").spans("step")) > 5
    assert LOOP in (kernel.folder / "out" / "r.html").read_text()
    assert kernel.value("mxprof.summarize('out/a b.json.gz', steps=(1, 4)).steps.count") == 3


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--top 0", "above 0"),
        ("-o .", "is a folder"),
        ("--result 1x", "variable"),
        ("-o 'a", "quot"),
    ],
)
def test_a_bad_flag_stops_the_cell_before_it_runs(kernel, flags, cause):
    output = kernel.run(f"%%mxprof {flags}\nprint('it ran')")
    assert output.status == "error" and cause in output.text and "it ran" not in output.text


def test_a_file_or_a_window_that_fails_leaves_the_whole_summary(kernel):
    (kernel.folder / "file").touch()
    output, found = kernel.profile("x = nd.ones(2)", "-o file/trace.json --phase train")
    assert "cannot write" in output.text and "--phase train chooses nothing" in output.text
    assert counts(found) == {"_ones": 1}


def test_an_exception_is_the_cells_own(kernel):
    output, found = kernel.profile("nd.ones(2).exp()\n1 / 0")
    assert (output.status, output.error, len(output.shown)) == ("error", "ZeroDivisionError", 1)
    assert counts(found)["exp"] == 1


def test_a_failed_operator_still_raises_where_its_result_is_read(kernel):
    output, found = kernel.profile("bad = nd.random.normal(0, -1, shape=2)")
    assert output.status == "ok"
    assert [row["src"] for row in found["errors"]] == [f"{output.name}:2"]
    output, found = kernel.profile("nd.ones(2)")
    assert output.status == "ok" and found["errors"] == []
    assert kernel.run("bad.asnumpy()").error == "MXNetError"


def test_an_interrupted_cell_has_a_summary(kernel):
    body = "nd.ones(2).exp().asnumpy()\nprint('ready', flush=True)\nwhile True: time.sleep(0.01)"
    output, found = kernel.profile(body, interrupt_at="ready")
    assert output.error == "KeyboardInterrupt"
    assert counts(found)["exp"] == 1 and "interrupted" in found["notes"][0]


@pytest.mark.parametrize(
    "before, line",
    [("import asyncio\nawait asyncio.sleep(0)", 4), ("%%time\n", 4), ("%%capture\n%pwd", 4)],
    ids=["await", "time", "capture"],
)
def test_await_and_other_magics_keep_their_lines(kernel, before, line):
    output, found = kernel.profile(f"{before}\nx = nd.ones(2)")
    assert output.status == "ok"
    assert lines(found) == {f"{output.name}:{line}": 1}


def test_the_magic_can_be_called_as_a_function(kernel):
    output = kernel.run("get_ipython().run_cell_magic('mxprof', '', 'y = nd.ones(3)\\ny.shape')")
    assert output.value == "(3,)" and "_ones" in output.shown[0]["text/plain"]


def test_a_loaders_older_workers_write_to_each_cell(kernel):
    kernel.run(
        "pooled = gluon.data.DataLoader([[1.0] * 4] * 6, 2, num_workers=1, batchify_fn=nd.array)"
    )
    for _ in range(2):
        _, found = kernel.profile("for x in pooled: pass\ntime.sleep(0.1)")
        assert {row["role"] for row in found["processes"]} == {"main", "DataLoader worker"}
        assert [row["count"] for row in found["other_spans"] if row["name"] == "batch"] == [3]
    kernel.run("del pooled")


def test_nothing_is_left_between_cells(kernel):
    assert "MXPROF_OUTPUT" in kernel.profile("!env")[0].text
    between = kernel.run("!env").text
    assert "PATH=" in between and "MXPROF_" not in between and "AUTOSTART" not in between
    assert not list((kernel.folder / "tmp").glob("mxprof-*"))


def test_a_kernel_that_is_profiled_from_its_start_keeps_its_trace(tmp_path):
    with running_kernel(tmp_path, MXNET_PROFILER_AUTOSTART=1) as kernel:
        kernel.run(SET_UP)
        idle_from = time.monotonic()
        wait_until(lambda: time.monotonic() > idle_from + 0.3, "a pause between two cells")
        kernel.run("%load_ext mxprof")
        _, found = kernel.profile("nd.ones(2).exp()")
        assert counts(found) == {"_ones": 1, "exp": 1}
        again = kernel.run("epoch()")
        assert kernel.value("mxprof.summarize('profile.json').steps.count") == 12
    trace = Trace(tmp_path / "profile.json")
    steps = trace.spans("step")
    assert [step["args"]["index"] for step in steps] == list(range(12))
    assert {step["args"]["loop"] for step in steps} == {f"{LOOP}-17"}
    assert not any("nested" in step["args"] for step in steps)
    first = trace.frames_of(trace.spans("blocking", "waitall")[-1])[0]
    assert (first["path"], first["line"], first["owner"]) == (again.name, 1, "user")
    samples = trace.metadata("mxprof_sample")
    assert {sample["tid"] for sample in samples} == {steps[0]["pid"]}
    pauses = [event["args"] for event in trace.metadata("mxprof_paused")]
    assert steps[5]["ts"] < pauses[0]["from"] < pauses[0]["until"] - 100_000


def test_a_terminal_shows_text_for_a_cell_that_imports_mxnet(tmp_path):
    env = program_env(IPYTHONDIR=tmp_path / "ipython", TERM="dumb")
    arguments = ["-m", "IPython", "--simple-prompt", "--no-banner", "--colors=nocolor"]
    options = {"cwd": tmp_path, "env": env, "timeout": TIMEOUT, "dimensions": (50, 200)}
    with pexpect.spawn(sys.executable, arguments, encoding="utf-8", **options) as shell:

        def enter(number, cell):
            shell.expect_exact(f"In [{number}]: ")
            shell.sendline(cell)

        enter(1, "%load_ext mxprof")
        enter(2, "%%mxprof\nx = 1\n\n")
        shell.expect_exact("MXNet has not been imported")
        enter(3, "%%mxprof -o cell.json\nimport mxnet as mx\nmx.nd.ones(2).exp().shape\n\n")
        shell.expect_exact("Out[3]: (2,)")
        shell.expect(r"In\[3\]:3 +<module> +2 ")
        enter(4, "exit")
        shell.expect(pexpect.EOF)
        assert "mxprof:" not in shell.before
    assert Trace(tmp_path / "cell.json").spans("setup", "import")[0]["args"]["src"] == "In[3]:2"
    assert not (tmp_path / "profile.json").exists()
