"""One trace for a whole tree of processes, and one for each run."""

import collections
import json
import os
import signal

import pytest

from harness import PYTHON, Trace, attached, mxprof, profile, running, wait_until


def counts_by_role(trace, *names):
    roles = trace.roles()
    spans = [span for span in trace.spans("operator") if span["name"] in names]
    return collections.Counter((roles[span["pid"]], span["name"]) for span in spans)


def load_when_whole(path):
    try:
        return Trace(path)
    except (OSError, json.JSONDecodeError):
        return None


FAMILY = """
import multiprocessing, os, subprocess, sys
from mxnet import nd

def child():
    for _ in range(5):
        nd.exp(nd.ones(4))
    nd.waitall()

if __name__ == "__main__":
    how = sys.argv[1]
    if how == "child":
        sys.exit(child())
    for _ in range(3):
        nd.sqrt(nd.ones(4))
    if how == "subprocess":
        subprocess.run([sys.executable, __file__, "child"], check=True, preexec_fn=os.getpid)
    elif how == "os.fork":
        if not os.fork():
            sys.exit(child())
        assert os.wait()[1] == 0
    else:
        process = multiprocessing.get_context(how).Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
    nd.waitall()
"""


@pytest.mark.parametrize(
    "how, role",
    [
        pytest.param("os.fork", "fork", marks=pytest.mark.core),
        ("subprocess", "subprocess"),
        *((method, "multiprocessing") for method in ("fork", "spawn", "forkserver")),
    ],
)
def test_parent_and_child_share_the_file_and_nothing_is_doubled(tmp_path, how, role):
    run = (profile if how == "os.fork" else attached)(tmp_path, FAMILY, how)
    trace = wait_until(lambda: load_when_whole(run.path), "the fork server to end")
    assert counts_by_role(trace, "exp", "sqrt") == {("main", "sqrt"): 3, (role, "exp"): 5}
    assert run.stderr.count("mxprof: wrote") == 1 and not run.warnings
    flows = [event["id"] for event in trace.events if event["ph"] == "s"]
    assert len(flows) == len(set(flows))


@pytest.mark.parametrize(
    "output", [pytest.param("profile.json", marks=pytest.mark.core), "profile.json.gz"]
)
def test_loader_workers_are_recorded_to_their_last_operator(tmp_path, output):
    (attached if output.endswith(".gz") else profile)(
        tmp_path,
        """
        from mxnet import gluon, nd
        class Roots(gluon.data.Dataset):
            def __len__(self):
                return 64
            def __getitem__(self, index):
                return nd.sqrt(nd.ones(4)).asnumpy()
        for batch in gluon.data.DataLoader(Roots(), batch_size=8, num_workers=2):
            pass
        """,
        MXPROF_OUTPUT=output,
    )
    trace = Trace(tmp_path / output)
    assert counts_by_role(trace, "sqrt") == {("DataLoader worker", "sqrt"): 64}
    assert trace.counts("data") == {"DataLoader": 8}


def test_exit_does_not_wait_for_a_child_which_writes_on(tmp_path):
    script = """
        import os, sys
        from mxnet import nd
        if not os.fork():
            sys.stdin.readline()
            nd.exp(nd.ones(1)).wait_to_read()
        """
    with running(tmp_path, script) as parent:
        assert parent.wait(120) == 0
        parent.stdin.close()
        parent.stdout.read()  # ends with the child
    trace = Trace(tmp_path / "profile.json")
    assert counts_by_role(trace, "exp") == {("fork", "exp"): 1}
    assert [recording["ended"] for recording in trace.recordings()] == ["exit", "exit"]


WORKER = "import sys; from mxnet import nd; getattr(nd, sys.argv[1])(nd.ones(1)).wait_to_read()"


def test_a_launcher_that_never_imports_mxnet(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    run = profile(
        tmp_path,
        f"""
        import subprocess, sys
        for name in ("exp", "sqrt"):
            subprocess.run([sys.executable, "-c", {WORKER!r}, name], cwd="elsewhere", check=True)
        """,
    )
    first, second = run.trace.only("operator", "exp"), run.trace.only("operator", "sqrt")
    assert first["pid"] != second["pid"] and first["ts"] < second["ts"]
    assert "replacing" not in run.stderr


def test_a_later_run_replaces_the_file_and_says_so(tmp_path):
    assert "replacing" not in attached(tmp_path, WORKER, "exp").stderr
    later = attached(tmp_path, WORKER, "sqrt")
    assert "profile.json (replacing an earlier file)" in later.stderr
    assert "sqrt" in later.trace.counts() and "exp" not in later.trace.counts()


def test_two_runs_at_once_lose_nothing_of_each_other(tmp_path):
    with running(tmp_path, WORKER + "; print(flush=True); input()", "exp") as first:
        first.stdout.readline()
        second = attached(tmp_path, WORKER, "sqrt")
        first.communicate("\n")
    (other,) = tmp_path.glob("profile.*.json")
    (warning,) = second.warnings
    assert other.name in warning
    assert "exp" in second.trace.counts() and "sqrt" in Trace(other).counts()


def test_run_makes_a_shell_script_one_run(tmp_path):
    python = f"{PYTHON} -c '{WORKER}'"
    shell = f"{python} exp; mkdir deep; cd deep; {python} sqrt; exit 9"
    done = mxprof(tmp_path, "run", "-o", "out/all.json.gz", "--quiet", "--", "sh", "-c", shell)
    assert (done.returncode, done.stdout, done.stderr) == (9, "", "")
    counts = Trace(tmp_path / "out" / "all.json.gz").counts()
    assert counts["exp"] == counts["sqrt"] == 1


def test_run_has_flags_for_stacks_and_sampling(tmp_path):
    echo = "echo $MXPROF_STACKS $MXPROF_SAMPLE_RATE"
    done = mxprof(tmp_path, "run", "--stacks", "0", "--sample-rate", "0", "--", "sh", "-c", echo)
    assert done.stdout == "0 0\n"


def test_run_dies_as_its_command_does(tmp_path):
    done = mxprof(tmp_path, "run", "sh", "-c", "kill -PIPE $$")
    assert done.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "no command"),
        (["--", "./absent"], os.strerror(2)),
        (["--", "train.py"], "mxprof run -- python train.py"),
        (["--steps", "three", "--", "true"], "such as 1: or 10:20"),
    ],
)
def test_run_names_what_is_wrong(tmp_path, arguments, cause):
    done = mxprof(tmp_path, "run", *arguments)
    assert done.returncode == 2 and cause in done.stderr
