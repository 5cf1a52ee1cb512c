import argparse
import json
import math
import sys

import pytest
from synthetic import row, training

from mxprof.analysis.window import Window
from mxprof.commands import main
from mxprof.commands.window import add_window_options, window_of


@pytest.mark.parametrize(
    ("arguments", "window"),
    [
        ("", Window()),
        ("--phase train", Window("train")),
        ("--phase inference@a@b/c.py:7", Window("inference", src="a@b/c.py:7")),
        ("--steps 10:20", Window(steps=range(10, 20))),
        ("--steps 1:", Window(steps=range(1, sys.maxsize))),
        ("--steps [:9:2]", Window(steps=range(0, 9, 2))),
        ("--time 2.5:10", Window(time=(2.5, 10))),
        ("--time :.5", Window(time=(0, 0.5))),
        ("--phase train --steps 1:3 --time 60:", Window("train", range(1, 3), (60, math.inf))),
    ],
)
def test_the_options_give_a_window(arguments, window):
    parser = argparse.ArgumentParser()
    add_window_options(parser)
    assert window_of(parser.parse_args(arguments.split())) == window
    assert window_of(parser.parse_args(window.describe().split())) == window


@pytest.mark.parametrize("command", ["summary", "report"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--phase training", "choose from startup, train, inference, other"),
        ("--phase train@", "no line after the @"),
        ("--phase inference", "the phases are train"),
        ("--phase startup --steps 1:", "omit --steps"),
        ("--steps 5", "such as 1: or 10:20"),
        ("--steps 5:5", "a slice that holds a step"),
        ("--steps 50:", "numbered from 0 to 5"),
        ("--time 5", "around a colon"),
        ("--time nan:1", "around a colon"),
        ("--time 5:2", "holds no time"),
        ("--time 50:", "the run took"),
    ],
)
def test_a_bad_window_names_its_cause(command, arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    training().write(tmp_path / "profile.json")
    assert main([command, *arguments.split()]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["profile.json"]


def test_the_summary_covers_only_the_window(tmp_path, capsys):
    path = training().write(tmp_path / "profile.json")
    assert main(["summary", str(path), "--steps", "2:4", "--format", "json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["run"]["window"] == "--steps 2:4"
    assert summary["steps"]["count"] == row(summary["operators"], "Convolution")["count"] == 2


def test_a_onednn_log_takes_no_window(tmp_path, capsys):
    path = tmp_path / "log.txt"
    path.write_text("dnnl_verbose,exec,cpu,convolution,jit:avx2,forward_training,a,,,mb1,0.5\n")
    assert main(["summary", str(path), "--time", "1:"]) == 2
    assert "omit --time 1:" in capsys.readouterr().err
