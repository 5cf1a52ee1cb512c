"""The gate on real programs with several phases, in windows, and against the first release.

The files in fixtures/first-release are mxprof 0.1's own, most of `gated_phases.py 3 TRAIT...`.
Never record them again.
"""

import functools
import json

import pytest

from harness import ROOT, attached, profile
from mxprof.commands import main

SCRIPT = "gated_phases.py"
FIXTURES = ROOT / "tests" / "fixtures"
RELEASED = FIXTURES / "first-release"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    @functools.lru_cache(maxsize=None)
    def run(traits, epochs=3, repeat=0):
        return attached(tmp_path_factory.mktemp("run"), SCRIPT, epochs, *traits.split())

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()

    def run(*arguments, status=0):
        words = [str(getattr(argument, "path", argument)) for argument in arguments]
        found, printed = main([*words, "--format=json"]), capfd.readouterr()
        assert found == status, printed
        return printed.err if status == 2 else json.loads(printed.out)

    return run


def named(changes, kind):
    return [(c["phase"], c["src"], c["base"], c["head"]) for c in changes if c["kind"] == kind]


def totals(found):
    return {measure["name"]: (measure["base"], measure["head"]) for measure in found["measures"]}


def test_one_off_work_is_listed_and_passes(record, command):
    head = record("calibration")
    found = command("diff", record(""), head)
    assert named(found["changes"], "syncs") == [("startup", head.src("# calibration"), 0, 50)]
    assert "one-off work" in found["changes"][0]["message"]
    assert totals(found)["syncs a step"] == (1, 1)


@pytest.mark.parametrize("traits", ["handwritten", "handwritten loader", "gan", "validation"])
def test_a_step_is_one_turn_of_the_training_loop(record, command, traits):
    found = command("diff", "--head", record(traits), "--max-syncs=1")
    assert (found["head"]["steps"], totals(found)["syncs a step"]) == ([17], (None, 1))
    (broken,) = command("diff", "--head", record(traits), "--max-syncs=0", status=1)["regressions"]
    assert broken["phase"] == "train"


def test_validation_is_judged_by_its_own_steps(record, command):
    head = record("validation validation-sync", 5)
    command("baseline", record("validation"))
    for base in (record("validation"), "mxprof-baseline.json"):
        found = command("diff", base, head, status=1)
        regressions = found["regressions"]
        assert named(regressions, "syncs") == [("inference", head.src("# in validation"), 0, 1)]
        assert {change["phase"] for change in regressions} == {"inference"}
        assert totals(found)["syncs an inference step"] == (1, 2)


def test_validation_has_a_batch_of_its_own(record, command):
    runs = record("validation"), record("validation larger")
    assert named(command("diff", *runs)["changes"], "batch")[0][2:] == (4, 40)
    (found,) = command("diff", *runs[::-1], status=1)["regressions"]
    assert (found["kind"], found["phase"], found["head"]) == ("batch", "inference", 4)


@pytest.mark.parametrize("epochs", [1, 2, 7])
def test_another_number_of_epochs_passes(record, command, epochs):
    runs = record("validation epoch-end"), record("validation epoch-end", epochs)
    assert not command("diff", *runs)["regressions"]
    assert not command("diff", *runs[::-1])["regressions"]


def test_new_validation_fails_only_where_it_recurs(record, command):
    head = record("validation")
    found = command("diff", record(""), head, status=1)
    assert named(found["regressions"], "syncs") == [("inference", head.src("# reads"), 0, 1)]
    found = command("diff", record("", 1), record("validation", 1))
    assert named(found["changes"], "syncs") == [("inference", head.src("# reads"), 0, 1)]


def test_a_sync_after_each_epoch_fails(record, command):
    head = record("validation epoch-end")
    found = command("diff", record("validation"), head, status=1)
    assert named(found["regressions"], "syncs") == [("other", head.src("# after an epoch"), 0, 1)]


def test_work_that_follows_some_epochs_may_follow_all(tmp_path_factory, command):
    script = """
        import sys
        from mxnet import autograd, gluon, nd
        net = gluon.nn.Dense(4, in_units=4)
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        for epoch in range(6):
            for batch in gluon.data.DataLoader(nd.ones((8, 4)), 2):
                with autograd.record():
                    loss = net(batch)
                loss.backward()
                trainer.step(2)
                nd.waitall()
            if epoch < int(sys.argv[1]):
                net.save_parameters("best.params")
    """
    never, once, always = (attached(tmp_path_factory.mktemp("run"), script, n) for n in "016")
    command("diff", once, always)
    command("diff", never, always, status=1)


ONE_LOOP = """
    import sys
    from mxnet import autograd, gluon, nd
    net, x = gluon.nn.Dense(4, in_units=4), nd.ones((2, 4))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for step in range(32):
        with autograd.record():
            loss = net(x)
        loss.backward()
        trainer.step(2)
        nd.waitall()
        if step % 5 == 4:
            if "log" in sys.argv:
                x.asnumpy()
            for _ in range(3 * ("validation" in sys.argv)):
                net(x).asnumpy()
"""


def test_logging_that_becomes_part_of_a_step_is_no_new_work(tmp_path_factory, command):
    silent, logging, head = (
        attached(tmp_path_factory.mktemp("run"), ONE_LOOP, *words.split())
        for words in ("validation", "validation log", "log")
    )
    before, after = totals(command("diff", logging, head))["syncs a step"]
    assert before == 1 < after
    command("diff", silent, head, status=1)
    command("diff", silent, logging, status=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trait", "phase"), [("slow-validation", "inference"), ("slow-epoch-end", "other")]
)
def test_slower_python_outside_training_is_named(record, capfd, trait, phase):
    sides = ("validation", f"validation {trait}")
    base, head = zip(*([str(record(s, 3, (trait, n)).path) for s in sides] for n in range(3)))
    main(["diff", "--base", *base, "--head", *head, "--format=json"])
    found = json.loads(capfd.readouterr().out)
    # On a very noisy machine the pause is named as a doubt, and not as a regression.
    assert phase in [row[0] for row in named(found["regressions"] + found["changes"], "python")]


def test_a_window_chooses_what_is_compared(record, command):
    runs = record("validation"), record("validation validation-sync calibration")
    command("diff", *runs, "--phase=train")
    assert command("diff", *runs, "--steps=3:8")["head"]["steps"] == [5]
    for window, phase, marker, count in (
        ("--phase=inference", "inference", "# in validation", 1),
        (f"--phase=inference@{runs[0].src('range(4 if')}", "inference", "# in validation", 1),
        ("--time=0:", "inference", "# in validation", 1),
        ("--phase=startup", "startup", "# calibration", 50),
    ):
        found = command("diff", *runs, window, status=1)
        assert named(found["regressions"], "syncs") == [(phase, runs[1].src(marker), 0, count)]
    command("diff", "--head", runs[1], "--max-syncs=1")
    command("diff", "--head", runs[1], "--max-syncs=1", "--phase=inference", status=1)
    assert "numbered from 0 to 17" in command("diff", *runs, "--steps=50:", status=2)


def test_a_baseline_keeps_its_window(record, command):
    head = record("validation validation-sync calibration")
    command("baseline", record("validation"), "--steps=3:8", "-o", "part.json")
    command("diff", "part.json", head, "--steps=3:8")
    assert "the same --phase, --steps and --time" in command("diff", "part.json", head, status=2)
    command("baseline", record("validation"), "-o", "whole.json")
    refusal = command("diff", "whole.json", head, "--steps=3:8", status=2)
    assert "`mxprof baseline --steps 3:8`" in refusal
    assert "peak memory" in " ".join(command("diff", "whole.json", head, "--phase=train")["notes"])
    command("diff", "whole.json", head, "--phase=inference", status=1)


def test_the_version_2_fixture_describes_its_program(record, command):
    fixture = FIXTURES / "baseline-v2.json"
    assert not command("diff", fixture, record("validation epoch-end"))["changes"]
    command("baseline", fixture)
    with open("mxprof-baseline.json", encoding="utf-8") as written:
        assert written.read() == fixture.read_text()


@pytest.mark.parametrize(
    ("file", "remark"),
    [
        ("gan.json", "counted 2 steps for each turn"),
        ("gan.trace.json.gz", "counted 2 steps for each turn"),
        ("handwritten.json", "whole runs are compared"),
        ("handwritten.trace.json.gz", "whole runs are compared"),
        ("handwritten+loader.json", "no phase is judged apart"),
        ("validation.json", "no phase is judged apart"),
        ("validation.trace.json.gz", "no phase is judged apart"),
    ],
)
def test_the_first_release_passes_its_program_and_fails_a_new_sync(record, command, file, remark):
    traits = file.partition(".")[0].replace("+", " ")
    for sides in ((RELEASED / file, record(traits)), (record(traits), RELEASED / file)):
        found = command("diff", *sides)
        assert not found["changes"]
        assert any(remark in note and "Record it again" in note for note in found["notes"])
    head = record(f"{traits} sync")
    found = command("diff", RELEASED / file, head, status=1)
    assert [change["src"] for change in found["regressions"]] == [head.src("# in training")]


def test_a_baseline_of_the_first_release_still_catches_validation(record, command):
    head = record("validation validation-sync")
    found = command("diff", RELEASED / "validation.json", head, status=1)
    assert [change["src"] for change in found["regressions"]] == [head.src("# in validation")]


def test_bytes_after_the_last_step_of_the_first_release_are_not_new(tmp_path, command):
    head = profile(tmp_path, SCRIPT, "3", "validation", MXPROF_ENGINE="builtin")
    found = command("diff", RELEASED / "builtin-engine.json", head)
    assert any("outside operators" in note for note in found["notes"])


def test_a_custom_op_works_for_the_step_that_queued_it(tmp_path, command):
    head = attached(tmp_path, "gated_custom_op.py")
    before, after = totals(command("diff", RELEASED / "custom-op.json", head))["operators a step"]
    assert before == after
    command("baseline", head)
    assert (
        '{"count": 1, "name": "twice::_mul_scalar"'
        in (tmp_path / "mxprof-baseline.json").read_text()
    )


@pytest.mark.parametrize("name", ["rare-update", "handwritten+loader+validation"])
def test_steps_that_cannot_be_compared_say_so(record, command, name):
    found = command("diff", RELEASED / f"{name}.json", record(name.replace("+", " ")))
    assert any("only peak memory is compared" in note for note in found["notes"])
    assert (found["time"]["status"], totals(found)["operators a step"][0]) == ("skipped", None)


@pytest.mark.parametrize("name", ["gan", "handwritten", "validation"])
def test_both_versions_of_a_baseline_compare(record, command, name):
    command("baseline", record(name))
    sides = RELEASED / f"{name}.json", "mxprof-baseline.json"
    assert not command("diff", *sides)["changes"]
    assert not command("diff", *sides[::-1])["changes"]


@pytest.mark.parametrize("name", ["gan", "handwritten", "validation"])
def test_a_trace_of_the_first_release_gives_the_baseline_that_it_gave(command, name):
    command("baseline", "--no-times", RELEASED / f"{name}.trace.json.gz")
    with open("mxprof-baseline.json", encoding="utf-8") as written:
        assert written.read() == (RELEASED / f"{name}.json").read_text()


def test_one_side_cannot_mix_two_kinds_of_step(record, command):
    assert "the same mxprof" in command("baseline", RELEASED / "gan.json", record("gan"), status=2)


SERVER = """
    import sys, threading
    from mxnet import gluon, nd
    net, x = gluon.nn.Dense(4, in_units=4), nd.ones((2, 4))
    net.initialize()
    def serve():
        for _ in range(60):
            out = net(x)
            if sys.argv[1:]:
                out.wait_to_read()  # peek
            out.asnumpy()
    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
"""


def test_concurrent_requests_compare(tmp_path_factory, command):
    base, again, head = (
        attached(tmp_path_factory.mktemp("server"), SERVER, *words) for words in ([], [], ["peek"])
    )
    assert totals(command("diff", base, again))["syncs a step"] == pytest.approx((1, 1), abs=0.05)
    (found,) = command("diff", base, head, status=1)["regressions"]
    assert (found["phase"], found["src"]) == ("inference", head.src("# peek"))


def test_a_copy_of_a_layer_has_its_name(tmp_path, command):
    script = """
        from mxnet import gluon, nd
        for _ in range(2):
            net = gluon.nn.Dense(4, prefix="net_")
            net.initialize()
            for _ in range(5):
                net(nd.ones((2, 4))).asnumpy()
    """
    run = attached(tmp_path, script)
    assert "net#2" in {span["args"].get("layer") for span in run.trace.spans("operator")}
    command("baseline", run)
    assert json.loads((tmp_path / "mxprof-baseline.json").read_text())["layers"] == ["net"]
