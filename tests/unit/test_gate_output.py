"""What `diff` and `compare` print and write, and how a change is accepted."""

import json
import os
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from gate_runs import slower, src, training_run
from markdown_it import MarkdownIt
from synthetic import AWKWARD_TEXT

from harness import clean_env
from mxprof.gate.results import Change, Comparison, Measure, Side, TimeVerdict
from mxprof.gate.settings import KINDS, Settings
from mxprof.reports.benchmark_json import benchmark_json
from mxprof.reports.comparison import render
from mxprof.reports.comparison_html import render_page
from mxprof.reports.escape import printable
from mxprof.reports.github import workflow_commands
from mxprof.reports.junit import junit
from mxprof.reports.repository import place_of

DIFF = ("diff", "base.json", "head.json")
COMMANDS = "::error::a ##[error]b\n::warning::c"


@pytest.fixture
def run(gate_command):
    return gate_command


def change(kind, message="more", src="train.py:3", **fields):
    return Change(kind, kind, src, 1, 2, "count", message, **fields)


def failed(*regressions, **fields):
    side, per = Side(["a.json"], [5]), "test" if "tests" in fields else "step"
    time = TimeVerdict("inconclusive", "Too few runs.")
    return Comparison("regression", per, side, side, time, list(regressions), **fields)


def cases(xml):
    found = ElementTree.fromstring(xml).findall("testsuite/testcase")
    by_name = {case.get("name"): case for case in found}
    assert len(by_name) == len(found)
    return by_name


def outcomes(xml):
    return {name: "".join(part.tag for part in case) for name, case in cases(xml).items()}


def test_a_cause_is_shown_once_with_its_consequences():
    effects = [change("allocated", f"effect {number}") for number in range(6)]
    comparison = failed(
        change("shapes", "wider", layer="fc", test="t.py::a", consequences=effects[:1]),
        change("shapes", "elsewhere", layer="fc", test="t.py::b"),
        change("work", "costlier", layer="fc", test="t.py::a", consequences=effects[1:]),
        tests=["t.py::a", "t.py::b", "t.py::c"],
    )
    text = render(comparison, "text")
    assert text.split("Change\n")[-1].splitlines()[:6] == [
        "  shapes       t.py::a: wider",
        "    allocated  effect 0",
        "    work       costlier",
        "    allocated  effect 1",
        "               and 4 more",
        "  shapes       t.py::b: elsewhere",
    ]
    assert "(1 run of 3 tests)" in text
    assert text.endswith("Failed: 2 regressions.\n")
    assert "| &emsp;work | costlier |" in render(comparison, "markdown")
    assert len(list(workflow_commands(comparison, "."))) == 2
    assert outcomes(junit(comparison, Settings(), ".")) == {
        "t.py::a": "failure",
        "t.py::b": "failure",
        "t.py::c": "",
        "time": "skipped",
    }


@pytest.mark.parametrize("length", [20_000, 90_000])
def test_markdown_fits_a_comment_and_never_cuts_the_command(length):
    long, command = "*" * 5000, "mxprof baseline " + "x" * length
    changes = [change(kind, long, consequences=[change(kind, long)] * 9) for kind in KINDS * 9]
    measures = [Measure(long, "count", 1, 2)] * 500
    comparison = failed(
        *changes, changes=changes, measures=measures, notes=[long] * 99, accept=command
    )
    text = render(comparison, "markdown")
    assert len(text) <= 65_536
    fences = [token.content for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert fences == ([f"{command}\n"] if length < 30_000 else [])
    assert command in render(comparison, "text")


@pytest.mark.parametrize("text", [AWKWARD_TEXT + "\0\uffff", COMMANDS, f" {COMMANDS}"])
def test_names_stay_text_and_start_no_workflow_command(text):
    odd = change("syncs", text, f"{text}:3", test=text, consequences=[change("time", text)])
    measures = [Measure(text, "count", 1, 2)]
    comparison = failed(odd, tests=[text], notes=[text], measures=measures)
    printed = [render(comparison, style) for style in ("text", "markdown", "json")]
    assert json.loads(printed[-1])["tests"] == [text]
    printed.append(render_page(comparison, [], []))
    for line in "".join(printed).splitlines():
        assert "##[" not in line
        assert not line.lstrip().startswith("::")
    assert "<img" not in printed[-1]
    (annotation,) = "".join(workflow_commands(comparison, ".")).splitlines()
    assert annotation.startswith("::error title=mxprof%3A syncs::")
    failure = cases(junit(comparison, Settings(), "."))[printable(text)].find("failure")
    assert failure.get("message") == printable(text)


def test_junit_has_the_same_cases_whatever_fails(run, tmp_path):
    run("diff", "base.json", "base.json", "--junit", "out/a.xml")
    run(*DIFF, "--junit", "out/b.xml", status=1)
    passing, failing = ((tmp_path / "out" / name).read_bytes() for name in ("a.xml", "b.xml"))
    assert list(outcomes(passing)) == list(KINDS)
    assert (outcomes(passing)["operators"], outcomes(passing)["time"]) == ("", "skipped")
    assert outcomes(failing) == {**outcomes(passing), "syncs": "failure"}
    case = cases(failing)["syncs"]
    assert f"{case.get('file')}:{case.get('line')}" == src("peek")
    assert "--skip syncs" in case.find("failure").text
    assert ElementTree.fromstring(failing)[0].get("failures") == "1"


def test_a_consequence_neither_passes_nor_fails_again():
    comparison = failed(change("shapes", layer="fc"), change("allocated", layer="fc"))
    found = outcomes(junit(comparison, Settings(), "."))
    assert (found["shapes"], found["allocated"]) == ("failure", "skipped")


@pytest.mark.parametrize(
    "arguments", ["diff base.json none.json", "diff base.json", "compare --base false --head true"]
)
def test_unusable_input_leaves_no_old_result(run, tmp_path, arguments):
    files = ("--junit", "report.xml", "--benchmark-json", "trend.json")
    run("diff", "base.json", "base.json", *files)
    error = run(*arguments.split(), *files, status=2).err
    assert cases((tmp_path / "report.xml").read_bytes())["input"].find("error").text in error
    assert not (tmp_path / "trend.json").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        "diff base.json head.json --junit ./head.json",
        "diff --junit base.json head.json",
        "diff base.json head.json --config own.txt --benchmark-json own.txt",
        "diff base.json head.json --junit new --benchmark-json new",
        "compare --base own.txt --head true --junit own.txt",
        "compare --base true --head true --keep . --junit head-7.json",
    ],
)
def test_an_output_never_replaces_an_input(run, tmp_path, arguments):
    (tmp_path / "own.txt").write_text("[tool.mxprof]")
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert "name another file" in run(*arguments.split(), status=2).err
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


def test_a_file_that_cannot_be_written_does_not_hide_the_verdict(run, tmp_path):
    files = ("--junit", "base.json/report.xml", "--benchmark-json", "trend.json")
    printed = run(*DIFF, *files, status=1)
    assert "Failed" in printed.out
    assert "name another with --junit" in printed.err
    assert json.loads((tmp_path / "trend.json").read_text())
    assert "Passed" in run("diff", "base.json", "base.json", *files, status=2).out


def test_a_trend_needs_only_a_head(run, tmp_path):
    assert "not checked" in run("diff", "--head", "head.json", "--benchmark-json", "a").out
    run(*DIFF, "--benchmark-json", "b", status=1)
    alone, compared = (json.loads((tmp_path / name).read_text()) for name in "ab")
    assert alone == compared
    assert {"name": "train: syncs a step", "unit": "count", "value": 2} in alone
    twins = json.loads(benchmark_json([Measure("work", "flops", None, 1)] * 2))
    assert [row["name"] for row in twins] == ["work", "work #2"]


def test_annotations_leave_stdout_alone(run, tmp_path, monkeypatch):
    head = training_run(peek=lambda step: 1, file="a,b%.py")
    head.other_data["folder"] = str(tmp_path / "sub")
    head.write(tmp_path / "head.json")
    wanted = "\n::error file=sub/a%2Cb%25.py,line=12,title=mxprof%3A syncs::asnumpy at a,b%25.py"
    assert not run(*DIFF, status=1).err
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    printed = run(*DIFF, "--format=json", status=1)
    assert json.loads(printed.out)["accept"] == "--skip syncs"
    assert wanted in printed.err
    printed = run(*DIFF, "--format=github", status=1)
    assert (wanted in printed.out, printed.err) == (True, "")


def test_the_last_annotation_counts_those_that_github_would_drop():
    found = list(
        workflow_commands(failed(*(change("syncs", src=f"a.py:{n}") for n in range(1, 26))), ".")
    )
    assert len(found) == 10
    assert "And 16 more" in found[-1]


@pytest.mark.parametrize(
    ("line", "folder", "file"),
    [
        ("train.py:3", "sub", "sub/train.py"),
        ("train.py:3", "checkout/deep", "deep/train.py"),
        ("{root}/lib/net.py:3", "sub", "lib/net.py"),
        ("train.py:3", "/in/a/container/sub", "sub/train.py"),
        ("none.py:3", "/in/a/container/sub", None),
        ("/elsewhere/sub/train.py:3", ".", None),
        (".venv/lib/python3.9/site-packages/fit.py:3", ".", None),
        ("train.py:3 (base)", "sub", None),
        ("<string>:3", ".", None),
    ],
)
def test_paths_start_at_the_root_of_the_checkout(run, tmp_path, line, folder, file):
    for name in ("sub", "checkout/.git", "checkout/deep"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "sub" / "train.py").touch()
    assert place_of(line.format(root=tmp_path), folder) == (file and (file, 3))


def paste(command):
    script = f'mxprof() {{ {shlex.quote(sys.executable)} -m mxprof "$@"; }}\n{command}'
    subprocess.run(["sh", "-ec", script], env=clean_env(), check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "written_with", "compared_with"),
    [
        ("-it's $a b", ["--no-times", "--steps=2:9"], ["--steps=2:9"]),
        ("-##[a]\n%s\x1b\\", ["--per=run"], ["--per=run"]),
        ("a", ["--config=-my.toml"], ["--config=-my.toml"]),
        ("a", [], ["--phase=train"]),
    ],
)
def test_the_printed_command_accepts_the_change(run, tmp_path, name, written_with, compared_with):
    (tmp_path / "-my.toml").write_text('[tool.mxprof]\nper = "run"')
    os.rename("head.json", f"{name}.trace")
    run("baseline", "base.json", f"--output={name}", *written_with)
    diff = ("diff", f"--base={name}", f"--head={name}.trace", *compared_with)
    command = json.loads(run(*diff, "--format=json", status=1).out)["accept"]
    assert ("--no-times" in command) == ("--no-times" in written_with)
    assert "--phase" not in command
    assert printable(command) == command
    for style in ("text", "markdown"):
        assert f"{command}\n" in run(*diff, f"--format={style}", status=1).out
    paste(command)
    run(*diff)


def test_accepting_warns_that_time_would_no_longer_be_gated(run, tmp_path):
    run("baseline", *(training_run(seed=n).write(tmp_path / f"{n}.json") for n in range(3)))
    printed = run("diff", "mxprof-baseline.json", "head.json", status=1)
    assert "would no longer gate time" in printed.out


def test_a_flag_lets_a_change_through_but_not_a_broken_budget(run):
    flag = json.loads(run(*DIFF, "--format=json", status=1).out)["accept"].split()
    run(*DIFF, *flag)
    text = run(*DIFF, *flag, "--max-syncs=1", status=1).out
    assert "only once it is raised: max_syncs" in text
    assert "intended" not in text


@pytest.mark.parametrize(
    ("flags", "head", "runs", "looks"),
    [
        ("", "doubtful", 10, 3),
        ("--max-runs 5", "doubtful", 5, 2),
        ("-n 12", "doubtful", 12, 1),
        ("-n 2", "doubtful", 2, 1),
        ("--max-runs 2", "doubtful", 2, 1),
        ("-n 1 --max-runs 9", "same", 3, 2),
        ("--skip time,python,data,step", "doubtful", 3, 1),
        ("", "failing", 3, 1),
    ],
)
def test_compare_goes_on_while_time_is_inconclusive(run, tmp_path, flags, head, runs, looks):
    options = {
        "same": {},
        # Everything is slower alike, and the runs seem not to have taken turns.
        "doubtful": {"speed": 1.5},
        "failing": {"layers": slower("conv0", 2)},
    }
    for side, own in (("base", {}), ("head", options[head])):
        (tmp_path / side).mkdir()
        for number in range(12):
            training_run(noise=0.01, seed=number, **own).write(tmp_path / side / f"{number:02}")
    command = 'mv "$(ls | head -1)" "$MXPROF_OUTPUT"'
    sides = ("--base", command, "--head", command, "--base-dir", "base", "--head-dir", "head")
    printed = run("compare", *sides, *flags.split(), "--format=json", status=head == "failing")
    assert len(json.loads(printed.out)["head"]["steps"]) == runs
    assert printed.err.count("time is inconclusive") == looks - 1
