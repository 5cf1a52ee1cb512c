"""`mxprof.summarize`, and what its result does in Python."""

import re
import sys

import pandas
import pytest
from synthetic import awkward, training

import mxprof
from harness import clean_env, run_command


@pytest.fixture
def trace(tmp_path):
    return training(steps=6, data=30).write(tmp_path / "profile.json")


def test_importing_the_package_loads_nothing_else(tmp_path):
    code = "import sys; a = {*sys.modules}; import mxprof; print(*{*sys.modules} - a)"
    assert run_command(tmp_path, [sys.executable, "-c", code], clean_env()).stdout == "mxprof\n"


def test_it_needs_neither_ipython_nor_pandas(trace):
    code = "import sys, mxprof; sys.modules.update(IPython=None, pandas=None, mxnet=None)\n"
    code += "print(mxprof.summarize())"
    printed = run_command(trace.parent, [sys.executable, "-c", code], clean_env()).stdout
    assert "Verdict: input-bound" in printed


@pytest.mark.parametrize("steps", ["1:4", range(1, 4), slice(1, 4), (1, 4), (3, None)])
def test_a_window_is_written_as_on_the_command_line_or_as_in_python(trace, steps):
    assert mxprof.summarize(trace, steps=steps).steps.count == 3


def test_a_time_and_the_filters_apply(trace):
    assert mxprof.summarize(trace, time=(1e-5, None)).run.window.startswith("--time")
    names = [row.name for row in mxprof.summarize(trace).operators]
    assert len(names) > 1
    assert [r.name for r in mxprof.summarize(trace, sort="name", top=1).operators] == [min(names)]
    assert mxprof.summarize(trace, filter="-nothing like it").operators == []


@pytest.mark.parametrize(
    "given, cause",
    [
        ({"steps": 3}, "such as 1: or 10:20"),
        ({"steps": "90:"}, "numbered from 0 to 5"),
        ({"phase": "training"}, "choose from startup, train"),
        ({"pid": 1, "rank": 0}, "not allowed with"),
        ({"top": 0}, "above 0"),
    ],
)
def test_a_bad_value_names_its_cause(trace, given, cause):
    with pytest.raises(mxprof.UserError, match=cause):
        mxprof.summarize(trace, **given)


@pytest.mark.parametrize("content", [None, "", "no trace", "{}"])
def test_a_bad_file_is_named(tmp_path, content):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(mxprof.UserError, match=re.escape(str(path))):
        mxprof.summarize(path)


def test_each_table_becomes_a_data_frame_with_a_column_for_each_field(tmp_path):
    summary = mxprof.summarize(awkward().write(tmp_path / "profile.json"))
    values = {name: getattr(summary, name) for name in summary.__struct_fields__}
    tables = {name: rows for name, rows in values.items() if isinstance(rows, list) and rows}
    del tables["notes"]
    assert {"operators", "layers", "lines", "waits", "phases", "findings"} <= set(tables)
    for rows in tables.values():
        frame = pandas.DataFrame(rows)
        assert (len(frame), tuple(frame.columns)) == (len(rows), rows[0].__struct_fields__)
    operators = pandas.DataFrame(summary.operators)
    assert operators["total_ms"].sum() == pytest.approx(summary.operator_ms)


def test_its_repr_is_one_line(trace):
    shown = repr(mxprof.summarize(trace))
    assert "input-bound. 6 training steps" in shown and "\n" not in shown and len(shown) < 400
