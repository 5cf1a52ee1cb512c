"""A real trace of each format version stays readable. Never record these files again."""

import pytest
from recount import check_summary
from synthetic import row, summary_of

from harness import ROOT, Trace
from mxprof.commands import main

VERSION_1 = ROOT / "tests" / "fixtures" / "format-1.json.gz"


def test_version_1_opens_whole():
    raw, summary = Trace(VERSION_1), summary_of(VERSION_1)
    assert raw.other["format_version"] == 1
    check_summary(summary, raw)
    assert (summary["run"]["torn"], summary["notes"]) == (False, [])
    assert summary["steps"]["count"] == row(summary["custom_ops"], "Halve")["count"] == 12
    assert row(summary["layers"], "hybridsequential0/conv0")["shapes"] == "2x3x16x16, 8x3x3x3, 8"
    assert sorted(p["role"] for p in summary["processes"]) == ["DataLoader worker", "main"]


@pytest.mark.parametrize("command", ["report", "merge"])
def test_version_1_goes_through_each_command(tmp_path, command):
    assert main([command, str(VERSION_1), "-o", str(tmp_path / "output")]) == 0
    assert "hybridsequential0/conv0" in (tmp_path / "output").read_text(encoding="utf-8")
