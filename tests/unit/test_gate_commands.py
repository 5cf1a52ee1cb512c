"""`mxprof diff`, `baseline` and `compare` as users call them, with their settings and files."""

import difflib
import gzip
import json
import sys

import pytest
from gate_runs import slower, src, training_run
from hypothesis import HealthCheck, given, settings, strategies
from markdown_it import MarkdownIt
from synthetic import AWKWARD_TEXT

from harness import ROOT, clean_env, run_command
from mxprof import quantities
from mxprof.commands import main
from mxprof.gate import baseline
from mxprof.gate.sides import load_all
from mxprof.reports.escape import printable

FIXTURE = ROOT / "tests" / "fixtures" / "baseline-v1.json"


@pytest.fixture
def run(gate_command):
    def run_main(*arguments, status=0):
        printed = gate_command(*arguments, status=status)
        return printed.err if status == 2 else printed.out

    return run_main


def fixture_runs():
    """The runs from which the fixture was written."""
    options = {"log": lambda step: int(step % 5 == 0), "python": 0.5, "noise": 0.01}
    return [training_run(seed=seed, info={"cores": 2}, **options) for seed in range(3)]


def write_all(folder, name, runs):
    return [run.write(folder / f"{name}{number}.json") for number, run in enumerate(runs)]


def test_the_three_formats_and_the_exit_status(run):
    assert "inconclusive. 3 runs a side would do" in run("diff", "head.json", "base.json")
    files = ("diff", "base.json", "head.json")
    assert f"asnumpy at {src('peek')}: 0 -> 1 syncs a step" in run(*files, status=1)
    assert "| syncs a step | 1 | 2 | +100.0% |" in run(*files, "--format=markdown", status=1)
    (found,) = json.loads(run(*files, "--format=json", status=1))["regressions"]
    expected = {"kind": "syncs", "name": "asnumpy", "src": src("peek"), "base": 0, "head": 1}
    assert expected.items() <= found.items()


def test_names_stay_text(run, tmp_path):
    training_run(file=AWKWARD_TEXT, peek=lambda step: 1).write(tmp_path / "odd.json")
    run("baseline", "odd.json")
    files = ("diff", "base.json", "mxprof-baseline.json")
    assert printable(AWKWARD_TEXT) in run(*files, status=1)
    found = json.loads(run(*files, "--format=json", status=1))
    assert found["regressions"][0]["src"] == src(
        "peek", file=AWKWARD_TEXT.replace("\ud800", r"\ud800")
    )
    html = MarkdownIt("js-default", {"html": True}).render(
        run(*files, "--format=markdown", status=1)
    )
    assert "&lt;img" in html
    assert not any(tag in html for tag in ("<img", "<code>", "<strong", "\x1b"))


def test_a_fault_of_its_own_is_no_regression(monkeypatch, capsys):
    monkeypatch.setattr("mxprof.commands.diff.run", lambda _: 1 / 0)
    assert main(["diff", "a.json", "b.json"]) == 3
    assert "a fault in mxprof" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("diff base.json", "name a base and a head"),
        ("diff base.json --head head.json", "name a base and a head"),
        ("diff --head head.json", "neither a base nor a budget"),
        ("diff base.json none.json", "none.json: no such file"),
        ("diff base.json head.json --time-tolerance 10", "a percentage with its sign"),
        ("diff base.json head.json --memory-tolerance 0.1", "with its unit"),
        ("diff base.json head.json --max-memory lots", "--max-memory: 'lots' is not a size"),
        ("diff base.json head.json --skip sync", "did you mean syncs?"),
        ("diff base.json head.json --config none.toml", "cannot read none.toml"),
        ("baseline base.json -o base.json", "one of the traces"),
        ("compare --base true --head true", "the base command wrote no trace"),
        ("compare --base false --head true", "the base command exited with status 1"),
        ("compare --base true --head true -n 101", "the limit is 100"),
        ("compare --base true --head true --head-dir none", "none is no folder"),
    ],
)
def test_bad_usage_names_its_cause(run, arguments, cause):
    assert cause in run(*arguments.split(), status=2)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (quantities.size, "1.5GB", 1.5e9),
        (quantities.size, " 2 MiB\r\n", 2 * 2**20),
        (quantities.size, "1,000,000", 1e6),
        (quantities.size, "1e9", 1e9),
        (quantities.duration, "2s", 2000),
        (quantities.duration, "500 \xb5s", 0.5),
        (quantities.duration, 0.00001, 0.00001),
        (quantities.share, "12.5 %", 0.125),
        (quantities.share, 0, 0),
        (quantities.count, ".5", 0.5),
    ],
)
def test_quantities_as_people_type_them(parse, text, value):
    assert parse(text) == pytest.approx(value)


@pytest.mark.parametrize("text", ["", ".", "-1", "nan", "inf", "1,5GB", "GB", True, [1], "9" * 99])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        quantities.size(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pyproject_is_found_from_below_and_flags_override_it(run, tmp_path, monkeypatch, encoding):
    text = '[tool.mxprof]\r\nsyncs-tolerance = "100%"\r\nmax_memory = "1.5GB"\r\n'
    (tmp_path / "pyproject.toml").write_bytes(text.encode(encoding))
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    files = ("diff", "../base.json", "../head.json")
    assert "Passed" in run(*files)
    assert "asnumpy" in run(*files, "--syncs-tolerance", "0", status=1)
    assert "max_memory is 1.0 MB" in run(*files, "--max-memory", "1MB", status=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.mxprof]\nmax_sync = 1", "did you mean max_syncs?"),
        ("[tool.mxprof.budgets]\nsyncs = 1", "unknown key 'budgets'"),
        ("[tool.mxproff]\nmax_syncs = 1", "did you mean [tool.mxprof]?"),
        ("[tool.mxprof]\ntime_tolerance = 10%", "units need quotes"),
        ("[tool.mxprof]\nmax_ops = true", "max_ops in [tool.mxprof]: 'True' is not a number"),
        ("[tool.mxprof]\nignore = [1]", "not a list of names"),
        ("[tool.mxprof]\nmax_ops = 1\nmax-ops = 2", "two spellings"),
        pytest.param("#" * 2**21, "over 1 MB", id="large"),
    ],
)
def test_a_bad_setting_names_its_cause(run, tmp_path, text, cause):
    (tmp_path / "pyproject.toml").write_text(text)
    assert cause in run("diff", "base.json", "head.json", status=2)


def test_a_baseline_gives_the_result_of_its_traces(run, tmp_path):
    base = write_all(tmp_path, "a", fixture_runs())
    worse = [training_run(layers=slower("conv0", 2), peek=lambda s: 1, shift=2) for _ in range(3)]
    head = write_all(tmp_path, "b", worse)
    run("baseline", *base, "-o", "a.json")
    run("baseline", *head, "-o", "b.json")
    results = [
        json.loads(run("diff", *files, "--format=json", status=1))["regressions"]
        for files in (("--base", *base, "--head", *head), ("a.json", "b.json"), (FIXTURE, "b.json"))
    ]
    direct, *others = ([(c["kind"], c["message"]) for c in result] for result in results)
    assert [kind for kind, _ in direct] == ["syncs", "time"]
    assert others == [direct, direct]


def test_a_lone_surrogate_in_a_baseline_becomes_text(run, tmp_path):
    run("baseline", "head.json")
    edited = tmp_path / "mxprof-baseline.json"
    edited.write_text(edited.read_text().replace("asnumpy", r"as\ud800numpy"))
    found = json.loads(run("diff", "base.json", edited, "--format=json", status=1))
    assert found["regressions"][0]["name"] == r"as\ud800numpy"


def test_the_version_1_fixture_is_read_and_written_unchanged():
    (profile,) = load_all([str(FIXTURE)])
    assert (profile.main.steps, len(profile.main.times)) == ([11, 11, 11], 3)
    assert baseline.text_of(profile) == FIXTURE.read_text()


def test_a_baseline_changes_only_where_the_program_did(run, tmp_path):
    def lines(**options):
        training_run(**options).write(tmp_path / "profile.json")
        run("baseline", "--no-times")
        return (tmp_path / "mxprof-baseline.json").read_text().splitlines()

    usual = lines()
    assert lines(speed=1.5) == usual
    changed = [line for line in difflib.ndiff(usual, lines(shift=1)) if line.startswith("+")]
    assert changed
    assert all("train.py" in line and "count" not in line for line in changed)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    ],
)
def test_a_baseline_may_be_saved_in_any_usual_way(run, tmp_path, save):
    (tmp_path / "saved").write_bytes(save(FIXTURE.read_text()))
    found = json.loads(run("diff", FIXTURE, "saved", "--format=json"))
    assert (found["verdict"], found["changes"]) == ("pass", [])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 1', '"format_version": 4', "upgrade"),
        (' "layers"', '<<<<<<< HEAD\n "layers"', "merge conflict"),
        ('"count": 1,', '"count": NaN,', "out of range"),
        ('"count": 1,', '"count": -1,', "out of range"),
        ('"syncs"', '"synks"', "damaged"),
        ('"steps": [11, 11, 11]', '"steps": []', "no steps"),
        ('"ms": [', '"ms": [1, ', "one value for each run"),
    ],
)
def test_a_damaged_baseline_is_refused(run, tmp_path, old, new, cause):
    (tmp_path / "bad.json").write_text(FIXTURE.read_text().replace(old, new, 1))
    assert cause in run("diff", "bad.json", "base.json", status=2)


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(strategies.randoms(use_true_random=True))
def test_no_edit_of_a_baseline_gives_a_traceback(tmp_path, capfd, chance):
    fixture = chance.choice([FIXTURE, FIXTURE.with_name("baseline-v2.json")])
    document = json.loads(fixture.read_text())
    for _ in range(chance.randint(1, 3)):
        parent, key = document, chance.choice(["lines", "times", [*document][-1], *document])
        while isinstance(parent[key], (dict, list)) and parent[key] and chance.random() < 0.9:
            parent = parent[key]
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = chance.choice([0, 0, 1e17, 1e-300, "", "x", None, [], {}])
    edited = tmp_path / "edited.json"
    edited.write_text(json.dumps(document))
    for files in ((fixture, edited), (edited, fixture), (FIXTURE, edited)):
        assert main(["diff", *map(str, files)]) in (0, 1, 2)
    capfd.readouterr()


def test_compare_takes_turns_and_keeps_stdout_for_the_result(run, tmp_path):
    for side, runs in (("base", fixture_runs()), ("head", fixture_runs())):
        (tmp_path / side).mkdir()
        write_all(tmp_path / side, "", runs)
    command = 'basename "$PWD" | tee -a ../order; mv "$(ls | head -1)" "$MXPROF_OUTPUT"'
    sides = ("--base", command, "--head", command, "--base-dir", "base", "--head-dir", "head")
    found = json.loads(run("compare", *sides, "--keep", "kept", "--format", "json"))
    assert (found["verdict"], found["time"]["status"]) == ("pass", "pass")
    assert (tmp_path / "order").read_text().split() == ["base", "head"] * 3
    assert len(list((tmp_path / "kept").iterdir())) == 6
    copy = 'cp base.json "$MXPROF_OUTPUT"'
    found = json.loads(
        run("compare", f"--base={copy}", f"--head={copy}", "-n1", "--steps=2:5", "--format=json")
    )
    assert found["head"]["steps"] == [3]
    assert "wrote no trace" in run("compare", "--base=:", "--head=:", "--keep=kept", status=2)


def test_the_gate_needs_neither_mxnet_nor_the_extension(run, tmp_path):
    code = (
        "import sys, mxprof.commands.baseline, mxprof.commands.compare\n"
        "print(mxprof.commands.main(['diff', 'base.json', 'head.json']),"
        " {'mxnet', 'numpy', 'scipy', 'mxprof._native'} & set(sys.modules))"
    )
    printed = run_command(tmp_path, [sys.executable, "-c", code], clean_env()).stdout
    assert printed.endswith("1 set()\n")
