import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from phased_traces import add_loop, killed_in_python, with_validation
from synthetic import AWKWARD_TEXT, Builder, awkward, row, training

from harness import clean_env, mxprof
from mxprof import __version__
from mxprof.commands import COMMANDS, main
from mxprof.reports.escape import printable

COMMAND = [sys.executable, "-m", "mxprof"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a profile.json, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    training(data=30).write(tmp_path / "profile.json")

    def run_command(*arguments, status=0):
        assert main(arguments) == status
        printed = capsys.readouterr()
        assert not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    return run_command


def test_version_and_help(run):
    assert run("--version") == f"mxprof {__version__}\n"
    assert all(name in run("--help") for name in COMMANDS)
    assert "--by-shape" in run("summary", "--help")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "COMMAND"),
        (("sumary",), "invalid choice"),
        (("summary", "--top", "0"), "above 0"),
        (("summary", "--format", "xml"), "invalid choice"),
        (("summary", "none\n.json"), "none\\n.json: no such file"),
        (("summary", "--pid", "7"), "no process has the pid 7; choose from 100"),
        (("summary", "--rank", "0"), "omit --rank"),
        (("report", "-o", "profile.json"), "would replace the trace"),
        (("report", "-o", "profile.json/report.html"), "cannot write"),
        (("report", "-o", "."), "cannot write"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(run, arguments, cause):
    last_line = run(*arguments, status=2).splitlines()[-1]
    assert last_line.startswith("mxprof: error: ")
    assert cause in last_line


def test_text_has_the_verdict_then_findings_then_tables(run):
    text = run("summary")
    marks = ["Verdict: input-bound", "Remedy:", "Where the time goes", "Operators", "Layers"]
    positions = [text.index(mark) for mark in marks]
    assert positions == sorted(positions)
    assert re.search(r"train.py:8 +asnumpy +6 +160\n +for _backward_Convolution +train.py:6", text)


def test_sorting_filtering_and_cutting(run):
    def names(*options):
        summary = json.loads(run("summary", "--format", "json", *options))
        return [operator["name"] for operator in summary["operators"]]

    assert names() == ["_backward_Convolution", "Convolution", "FullyConnected"]
    assert names("--sort", "name", "--top", "2") == ["Convolution", "FullyConnected"]
    assert names("--filter", "CONV") == ["_backward_Convolution", "Convolution"]
    assert names("--filter", "f*ted") == ["FullyConnected"]
    assert "No row's name or line contains 'lstm'" in run("summary", "--filter", "lstm")
    text = run("summary", "--only", "operators", "--top", "1", "--by-shape")
    assert "8x3x32x32" in text
    assert "and 2 more" in text
    assert "Layers" not in text


def test_long_layer_names_lose_their_repeats_unless_they_would_become_alike(run, tmp_path):
    stage = "resnetv10/resnetv10/resnetv10_stage4"
    names = [f"{stage}/resnetv10_stage4/resnetv10_stage4_conv1", stage, f"{stage}/resnetv10_stage4"]
    trace = Builder().process()
    for number, name in enumerate([*names, "net/features/0/0"]):
        trace.operator("Convolution", 10 * number, 9 - number, layer=name)
    trace.write(tmp_path / "profile.json")
    shown = [line.split()[0] for line in run("summary", "--only", "layers").splitlines()[-4:]]
    assert shown == ["resnetv10/stage4/conv1", *names[1:], "net/features/0/0"]
    assert json.loads(run("summary", "--format", "json"))["layers"][0]["name"] == names[0]


def test_one_rank_can_be_read_alone(run, tmp_path):
    trace = training(Builder().process(10, "worker", 0))
    training(trace.process(11, "worker", 1), steps=3).write(tmp_path / "profile.json")
    summary = json.loads(run("summary", "--rank", "1", "--format", "json"))
    assert [process["pid"] for process in summary["processes"]] == [11]
    assert summary["operators"][0]["count"] == summary["steps"]["count"] == 3


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_a_trace_without_work_says_so(run, tmp_path, form):
    Builder().write(tmp_path / "profile.json")
    assert "no completed work" in run("summary", "--format", form)


def test_users_text_stays_text(run, tmp_path):
    awkward().write(tmp_path / "profile.json")
    name = AWKWARD_TEXT.replace("\ud800", r"\ud800")
    assert row(json.loads(run("summary", "--format", "json"))["operators"], name)
    text = run("summary")
    assert printable(AWKWARD_TEXT) in text
    assert text.replace("\n", "").isprintable()
    tokens = MarkdownIt().enable("table").parse(run("summary", "--format", "markdown"))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {piece.type for line in inlines for piece in line} == {
        "text",
        "strong_open",
        "strong_close",
    }
    assert [printable(AWKWARD_TEXT)] in [[piece.content for piece in line] for line in inlines]


def test_an_ascii_locale_gets_escapes(tmp_path):
    awkward().write(tmp_path / "profile.json")
    done = mxprof(tmp_path, "summary", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert "na\\xefve" in done.stdout


def start(folder, *arguments, **streams):
    env = clean_env(TERM="xterm", COLUMNS="80")
    return subprocess.Popen([*COMMAND, *arguments], cwd=folder, env=env, **streams)


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_closed_pipe_ends_it_quietly(tmp_path, form):
    training().write(tmp_path / "profile.json")
    reader, writer = os.pipe()
    os.close(reader)
    process = start(tmp_path, "summary", "--format", form, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 141)


def test_ctrl_c_is_one_line(tmp_path):
    os.mkfifo(tmp_path / "profile.json")
    process = start(tmp_path, "summary", stderr=subprocess.PIPE)
    with open(tmp_path / "profile.json", "wb"):  # This returns once the command is reading.
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"mxprof: error: interrupted\n", 130)


def test_a_terminal_gets_a_progress_bar_and_lines_that_fit(tmp_path):
    with_validation().write(tmp_path / "profile.json")
    ours, theirs = pty.openpty()
    process = start(tmp_path, "summary", stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # The end of a terminal's output.
        while True:
            shown += os.read(ours, 65536)
    os.close(ours)
    assert process.wait() == 0
    text = re.sub(r"\x1b\[[?\d;]*\w", "", shown.decode())
    assert text.index("Reading") < text.index("Verdict")
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    phases = text.partition("Phases")[2].partition("Operators")[0]
    assert all(word in phases for word in ("load parameters", "train.py:10", "compute-bound"))


def test_layers_can_be_read_by_depth_by_type_and_with_equal_models_added_up(run, tmp_path):
    trace = Builder().process()
    for start, model in ((0, "net"), (50, "net#2")):
        trace.span("layer", model, start, 1, layer=model)
        for place, layer in enumerate((f"{model}/stage/conv0", f"{model}/stage/conv1")):
            trace.operator("Convolution", start + 10 * place, 5, layer=layer, shapes=[[1], [2]])
            trace.head.append(trace._metadata("mxprof_layer", layer=layer, type="Conv2D"))
    trace.write(tmp_path / "profile.json")

    def layers(*options):
        rows = json.loads(run("summary", "--format", "json", *options))["layers"]
        return {layer["name"]: layer["total_ms"] for layer in rows}

    assert len(layers()) == 4
    assert layers("--depth", "2") == {"net/stage": 10, "net#2/stage": 10}
    assert layers("--layers-by", "type") == {"Conv2D": 20}
    assert layers("--layers-by", "model", "--depth", "1") == {"net (x2)": 20}


def table(text, title):
    """The cells of a Markdown table's rows."""
    block = text.partition(f"### {title}\n")[2].partition("\n###")[0]
    lines = [line for line in block.splitlines() if line.startswith("|")][2:]
    return [
        [cell.strip().replace("&emsp;", "> ") for cell in line.split("|")[1:-1]] for line in lines
    ]


def test_the_text_opens_on_the_main_loop_and_lists_the_phases(run, tmp_path):
    with_validation().write(tmp_path / "profile.json")
    text = run("summary")
    assert text.splitlines()[2] == (
        "Main loop: 10 training steps at train.py:10; median 20.0 ms, p95 20.0 ms, p99 20.0 ms."
    )
    assert "   Phase: inference at train.py:20\n" in text
    assert "Window" not in text
    rows = {
        cells[0]: cells[1:] for cells in table(run("summary", "--format", "markdown"), "Phases")
    }
    assert rows["train (main)"] == [
        "train.py:10",
        "180",
        "21.0%",
        "10",
        *["20.0"] * 3,
        "compute-bound",
    ]
    assert rows["inference"][-1] == "input-bound"
    assert [
        rows[name][1] for name in ("startup", "> import", "> load parameters", "> first pass")
    ] == ["420", "300", "100", "20.0"]
    assert run("summary", "--phase", "inference").splitlines()[2] == "Window: --phase inference"


def test_json_has_the_phases_without_drawing_data(run, tmp_path):
    with_validation().write(tmp_path / "profile.json")
    summary = json.loads(run("summary", "--format", "json", "--top", "1"))
    assert [phase["kind"] for phase in summary["phases"]][:3] == ["startup", "inference", "train"]
    train = row(summary["phases"], "train", "kind")
    times = ("wall_ms", "median_ms", "p95_ms", "p99_ms")
    assert {"src", "iterations", "verdict", "breakdown", *times} <= set(train)
    assert "series" not in train["steps"]
    assert len(summary["steps"]["series"]) == 9
    assert summary["rows_left_out"]["operators"] == 1
    assert json.loads(run("summary", "--format", "json"))["rows_left_out"] == {}


def test_a_server_has_requests_latency_and_idle_time(run, tmp_path):
    trace = Builder().process()
    add_loop(trace, 0, [5] * 10, "inference", asleep=95)
    trace.write(tmp_path / "profile.json")
    text = run("summary")
    assert "10 requests at train.py:10; median latency 5.00 ms" in text
    assert re.search(r"Idle +95.0 +95.0%", text)


def test_models_are_listed_where_there_are_several(run, tmp_path):
    assert "Models" not in run("summary")
    trace = Builder().process()
    add_loop(trace, add_loop(trace, 0, [5] * 4, model="small"), [50] * 4, first=4, model="large")
    trace.write(tmp_path / "profile.json")
    rows = table(run("summary", "--format", "markdown"), "Models")
    assert [(cells[0], cells[-2]) for cells in rows] == [("large", "50.0"), ("small", "5.00")]


def test_what_is_cut_has_a_row_so_that_the_figures_add_up(run, tmp_path):
    trace, causes = Builder().process(), [(f"op{n}", "a.py:1", 100 - n) for n in range(8)]
    for number in range(8):
        trace.operator("dot", 200 * number, 100 - number, shapes=[[number + 1]])
    trace.wait(2000, 900, "a.py:2", *causes).wait(3000, 200, "a.py:3").wait(4000, 100, "a.py:4")
    trace.write(tmp_path / "profile.json")
    text = run("summary", "--format", "markdown", "--top", "1", "--by-shape")
    wait, *under, rest = table(text, "Waits")
    assert [cells[0] for cells in under] == [
        *("> for op0", "> for op1", "> for op2", "> copying, wake-up and the rest", "> and 5 more")
    ]
    assert sum(float(cells[-1]) for cells in under) == float(wait[-1]) == 900
    assert rest == ["and 2 more", "", "2", "300"]
    operator, *shapes = table(text, "Operators")
    assert shapes[-1][:2] == ["> and 3 more", "3"]
    assert sum(float(cells[2]) for cells in shapes) == float(operator[2])


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_killed_job_has_its_last_call_and_advice(run, tmp_path, form):
    killed_in_python().write(tmp_path / "profile.json")
    text = run("summary", "--format", form)
    assert re.search(r"asnumpy[ |]+train.py:12[ |]+100[ |]+5,000", text)
    assert "Advice:" in text
    assert "No findings." not in text


def test_a_repeated_block_keeps_only_its_copy_number(run, tmp_path):
    stage = "resnetv10#2/resnetv10/resnetv10_stage4"
    layer = f"{stage}/resnetv10_stage4#2/resnetv10_stage4/resnetv10_stage4_conv3"
    Builder().process().operator("Convolution", 0, 5, layer=layer).write(tmp_path / "profile.json")
    assert " resnetv10#2/stage4/#2/conv3 " in run("summary", "--only", "layers")
