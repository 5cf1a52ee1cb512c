"""The gate on real runs, one a side: work, memory, and the cause of each failure."""

import functools
import json
import re

import pytest

from harness import ROOT, attached, profile
from mxprof.commands import main

MODEL, SEQUENCES = "gated_model.py", "gated_sequences.py"
FIXTURE = ROOT / "tests" / "fixtures" / "baseline-v3.json"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    @functools.lru_cache(maxsize=None)
    def run(script, words="", repeat=0):
        return attached(tmp_path_factory.mktemp("run"), script, *words.split())

    return run


@pytest.fixture
def diff(tmp_path, monkeypatch, capfd):
    """The base's baseline has to give the verdict that its trace gives."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()

    def run(base, head, *flags):
        assert main(["baseline", str(base.path)]) == 0
        results = []
        for side in ("mxprof-baseline.json", str(base.path)):
            capfd.readouterr()
            status = main(["diff", side, str(head.path), "--format=json", *flags])
            printed = capfd.readouterr()
            assert status < 2, printed.err
            results.append(json.loads(printed.out))
            assert status == bool(results[-1]["regressions"])
        assert kinds(results[0]) == kinds(results[1])
        return results[1]

    return run


def kinds(found):
    return [change["kind"] for change in found["regressions"]]


def under(change):
    return {consequence["kind"] for consequence in change["consequences"]}


@pytest.mark.parametrize(
    "traits",
    [
        "reorder",
        "merged",
        "merged split",
        "running-sum",
        "low-rank",
        "accumulate",
        "more-data",
        "much-data",
        "keep-loss",
        "buffer",
    ],
)
def test_a_harmless_change_passes(record, diff, traits):
    assert diff(record(MODEL), record(MODEL, traits))["regressions"] == []


def test_a_small_layer_that_does_5_percent_more_is_named(record, diff):
    base, head = record(MODEL), record(MODEL, "wider")
    found = diff(base, head)
    first = found["regressions"][0]
    assert (first["kind"], first["name"], first["unit"]) == ("work", "net/small", "flops")
    assert first["head"] / first["base"] == pytest.approx(1.05)
    assert {change["layer"] for change in found["regressions"]} == {"net/small"}
    assert "net/heads/head0" in {change["layer"] for change in first["consequences"]}
    (flops,) = [row for row in found["measures"] if row["name"] == "FLOPs a step"]
    assert flops["head"] / flops["base"] < 1.001
    assert not diff(base, head, "--work-tolerance=6%")["regressions"]
    assert not diff(base, head, "--skip=work,shapes")["regressions"]


def test_a_dropped_hybridize_is_one_entry(record, diff):
    base, head = record(MODEL), record(MODEL, "eager")
    (cause,) = diff(base, head)["regressions"]
    assert (cause["kind"], cause["name"], cause["src"]) == (
        "hybridize",
        "net",
        head.src("# forward"),
    )
    assert "no longer hybridized" in cause["message"]
    assert not diff(base, head, "--skip=hybridize")["regressions"]
    assert not diff(head, base)["regressions"]


def test_float64_is_one_entry_at_its_line(record, diff):
    base, head = record(MODEL), record(MODEL, "float64")
    (cause,) = diff(base, head)["regressions"]
    assert (cause["kind"], cause["base"], cause["head"]) == ("dtype", "float32", "float64")
    assert cause["src"] == head.src("# converts")
    assert {"work", "memory"} <= under(cause)
    assert not diff(head, base)["regressions"]


def test_a_smaller_batch_is_one_entry(record, diff):
    (cause,) = diff(record(MODEL), record(MODEL, "small-batch"))["regressions"]
    assert (cause["kind"], cause["base"], cause["head"], cause["phase"]) == (
        "batch",
        32,
        4,
        "train",
    )
    assert "8 times the calls" in cause["message"]


@pytest.mark.parametrize("data", ["numpy.ones((rows, 512))", "nd.ones((rows, 512)) * 2 + 1"])
def test_a_larger_data_set_passes_wherever_it_is_made(tmp_path_factory, diff, data):
    script = f"""
        import sys, numpy
        from mxnet import autograd, gluon, io, nd
        net, rows = gluon.nn.Dense(256, in_units=512), int(sys.argv[1])
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "adam")
        for batch in io.NDArrayIter({data}, batch_size=64):
            with autograd.record():
                loss = net(batch.data[0].astype("float32")).mean()
            loss.backward()
            trainer.step(64)
            loss.asscalar()
    """
    base, head = (attached(tmp_path_factory.mktemp("run"), script, rows) for rows in (640, 2000))
    found = diff(base, head)
    assert found["regressions"] == []
    assert "in proportion to the data" in found["changes"][-1]["message"]


def test_a_sync_may_move_from_each_step_to_each_epoch(record, diff):
    runs = record(MODEL, "epochs"), record(MODEL, "epochs running-sum")
    assert diff(*runs)["regressions"] == []
    assert "syncs" in kinds(diff(*runs[::-1]))


def test_a_larger_input_is_one_entry(record, diff):
    (cause,) = diff(record(MODEL), record(MODEL, "large-input"))["regressions"]
    assert (cause["kind"], cause["name"]) == ("work", "input")
    assert "from 4x256 to 4x512" in cause["message"]


def test_a_budget_of_tokens_is_a_batch(record, diff):
    runs = record(SEQUENCES, "1 fused 72"), record(SEQUENCES, "2 fused 144")
    assert not diff(*runs, "--memory-tolerance=100%")["regressions"]
    (cause,) = diff(*runs[::-1])["regressions"]
    assert cause["kind"] == "batch" and "2 times the calls" in cause["message"]


def test_a_larger_batch_fails_only_by_its_memory(record, diff):
    runs = record(MODEL), record(MODEL, "large-batch")
    assert not diff(*runs, "--memory-tolerance=100%")["regressions"]
    (cause,) = diff(*runs, "--memory-tolerance=1%")["regressions"]
    assert (cause["kind"], cause["consequences"][0]["kind"]) == ("batch", "memory")


@pytest.mark.parametrize("traits", ["accumulate", "small-batch", "eager", "float64", "low-rank"])
def test_a_cause_does_not_hide_a_new_sync(record, diff, traits):
    head = record(MODEL, f"{traits} sync")
    found = diff(record(MODEL), head)["regressions"]
    assert [change["src"] for change in found if change["kind"] == "syncs"] == [head.src("# peek")]


@pytest.mark.parametrize("traits", ["", "no-sync"])
def test_a_leak_is_named(record, diff, traits):
    head = record(MODEL, f"keep {traits}")
    (leak,) = diff(record(MODEL, traits), head)["regressions"]
    assert (leak["kind"], leak["src"]) == ("leak", head.src("# forward"))
    assert (leak["base"], leak["head"]) == (0, 32 * 192 * 4)


def test_what_is_released_or_was_there_before_is_no_leak(record, diff):
    assert not diff(record(MODEL, "epochs"), record(MODEL, "epochs keep clear"))["regressions"]
    assert not diff(record(MODEL, "keep"), record(MODEL, "keep epochs"))["regressions"]


@pytest.mark.core
def test_the_peak_is_that_of_an_engine_that_never_lags(tmp_path_factory):
    script = """
        from mxnet import autograd, nd
        weight = nd.ones((512, 512))
        weight.attach_grad()
        for step in range(30):
            with autograd.record():
                out = nd.dot(nd.dot(nd.ones((256, 512)), weight).tanh(), weight)
                loss = (out * out).sum()
            loss.backward()
            weight[:] = weight - 1e-20 * weight.grad
        nd.waitall()
    """
    peaks = []
    for engine in ("NaiveEngine", "ThreadedEnginePerDevice"):
        folder = tmp_path_factory.mktemp("run")
        run = profile(folder, script, MXNET_ENGINE_TYPE=engine)
        assert main(["baseline", str(run.path), "-o", str(folder / "base.json")]) == 0
        peaks.append(json.loads((folder / "base.json").read_text())["held_bytes"]["cpu/0"])
    assert peaks[0] == peaks[1]
    assert peaks[0]["lowest"] > 4 * 512 * 512 * 4


def test_one_off_work_fails_where_it_has_a_tolerance(record, diff):
    base, head = record(MODEL), record(MODEL, "slow-start slow-end")
    found = diff(base, head)
    assert not found["regressions"]
    listed = {(change["kind"], change["phase"]) for change in found["changes"]}
    assert {("syncs", "startup"), ("step", "startup"), ("syncs", "other")} <= listed
    for flag, markers in (
        ("--startup-tolerance=25%", ["# at the start"]),
        ("--one-off-tolerance=25%", ["# at the start", "# at the end"]),
    ):
        failed = [c["src"] for c in diff(base, head, flag)["regressions"] if c["kind"] == "syncs"]
        assert failed == [head.src(marker) for marker in markers]


@pytest.mark.slow
def test_slower_python_names_its_function(record, capfd):
    sides = ([str(record(MODEL, t, n).path) for t in ("", "slow-function")] for n in (1, 2, 3))
    base, head = zip(*sides)
    main(["diff", "--base", *base, "--head", *head, "--format=json"])
    found = json.loads(capfd.readouterr().out)
    # On a very noisy machine the pause is named as a doubt, and not as a regression.
    changes = found["regressions"] + found["changes"]
    assert [c["function"] for c in changes if c["kind"] == "python"] == ["prepare"]


@pytest.mark.parametrize(
    ("base", "head"),
    [
        *((kind, kind) for kind in ("buckets", "fused", "loop")),
        *((f"{kind} sampled",) * 2 for kind in ("buckets", "fused", "loop")),
        *((kind, f"{kind} more-data") for kind in ("buckets", "fused", "loop")),
        *((kind, f"{kind} sorted") for kind in ("buckets", "fused")),
    ],
)
def test_sequences_in_another_order_pass(record, diff, base, head):
    runs = record(SEQUENCES, f"1 {base}"), record(SEQUENCES, f"2 {head}")
    assert diff(*runs)["regressions"] == diff(*runs[::-1])["regressions"] == []


@pytest.mark.parametrize(
    ("base", "change", "kind", "name"),
    [
        ("buckets", "wider", "work", "gru_t*_"),
        ("buckets sampled", "wider", "work", "gru_t*_"),
        ("fused sampled", "wider more-data", "work", "net/lstm"),
        ("fused", "longer", "work", "net/"),
        ("fused", "small-batch", "batch", "batch"),
        ("fused sampled", "keep", "leak", SEQUENCES),
        ("loop", "twice", "work", "cell"),
    ],
)
def test_more_work_on_sequences_is_named(record, diff, base, change, kind, name):
    found = diff(record(SEQUENCES, f"1 {base}"), record(SEQUENCES, f"2 {base} {change}"))
    first = found["regressions"][0]
    assert (first["kind"], first["name"][: len(name)]) == (kind, name)


WORKERS = """
    import sys
    from mxnet import autograd, cpu, gluon, nd
    def transform(x):
        for _ in range(3 * ("slower" in sys.argv)):
            x = x * 2  # in the worker
        return x + 1
    rows = gluon.data.SimpleDataset([nd.ones(16)] * (192 if "more-data" in sys.argv else 128))
    loader = gluon.data.DataLoader(rows.transform(transform), 8, num_workers=2)
    net = gluon.nn.Dense(4, in_units=16)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for x in loader:  # To its end: Python's pool can hang at exit while a worker is sending.
        with autograd.record():
            loss = net(x.as_in_context(cpu()))
        loss.backward()
        trainer.step(8)
        nd.waitall()
"""


def test_a_loaders_workers_are_compared_by_the_batch(tmp_path_factory, diff):
    base, longer, head = (
        profile(tmp_path_factory.mktemp("run"), WORKERS, word)
        for word in ("", "more-data", "slower")
    )
    assert not diff(base, longer)["regressions"]
    (found,) = [c for c in diff(base, head)["regressions"] if c["kind"] == "operators"]
    assert (found["src"], found["base"], found["head"]) == (head.src("# in the worker"), 0, 24)
    assert found["phase"] == "train"


def test_the_version_3_fixture_describes_its_program(record, tmp_path):
    assert main(["diff", str(FIXTURE), str(record(SEQUENCES, "2 fused").path)]) == 0
    assert main(["diff", str(FIXTURE), str(record(SEQUENCES, "2 fused wider").path)]) == 1
    assert main(["baseline", str(FIXTURE), "-o", str(tmp_path / "again.json")]) == 0
    assert (tmp_path / "again.json").read_text() == FIXTURE.read_text()


@pytest.mark.parametrize("value", ["0", "-1", "1e17"])
def test_no_number_in_a_baseline_crashes_the_gate(tmp_path, capfd, value):
    text, damaged = FIXTURE.read_text(), tmp_path / "damaged.json"
    for number in re.finditer(r"(?<=[ \[])[0-9.]+(?=[,\]}\n])", text):
        damaged.write_text(text[: number.start()] + value + text[number.end() :])
        for sides in ([damaged, FIXTURE], [FIXTURE, damaged]):
            assert main(["diff", *map(str, sides), "--format=json"]) in (0, 1, 2)
        capfd.readouterr()


def test_unchanged_code_gives_the_same_baseline_and_a_change_a_few_lines(record, tmp_path):
    def lines(run):
        assert main(["baseline", "--no-times", str(run.path), "-o", str(tmp_path / "b.json")]) == 0
        return (tmp_path / "b.json").read_text().splitlines()

    before = lines(record(MODEL, "no-sync"))
    assert before == lines(record(MODEL, "no-sync", 1))
    assert 0 < len(lines(record(MODEL, "no-sync sync"))) - len(before) < 10
    assert len(set(before) - set(lines(record(MODEL, "no-sync sync")))) < 10
