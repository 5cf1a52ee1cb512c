"""`mxprof run` when its command writes no trace, or not the expected one."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from harness import (
    ROOT,
    TIMEOUT,
    Trace,
    mxprof,
    program_env,
    run_command,
    running,
    script_in,
    wait_until,
)

OLD = ROOT / "tests" / "fixtures" / "format-1.json.gz"
WORK = "from mxnet import nd; nd.ones(3).asnumpy()"
PYTHON = (sys.executable, "-c")
RUN = (sys.executable, "-m", "mxprof", "run", "-q")
NOTHING = "nothing was recorded"


def leave_old(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(OLD, folder / name)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def run(folder, *arguments, **variables):
    return mxprof(folder, "run", "-q", *arguments, **variables)


def start(folder, *command, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"cwd": folder, "env": program_env(**variables), "start_new_session": True}
    return subprocess.Popen([*RUN, *command], text=True, **pipes, **options)


def test_the_gate_does_not_pass_on_an_old_trace(tmp_path):
    leave_old(tmp_path, "profile.json")
    (tmp_path / "profile.json").chmod(0o600)
    done = run(tmp_path, "env", "-u", "MXNET_PROFILER_AUTOSTART", *PYTHON, WORK)
    assert done.returncode == 0
    for words in (NOTHING, "pass_env = MXNET_PROFILER_AUTOSTART", "MXPROF_*", "profile.json.old"):
        assert words in done.stderr
    assert mxprof(tmp_path, "diff", OLD, "profile.json").returncode == 2
    (aside,) = tmp_path.iterdir()
    assert (aside.read_bytes(), aside.stat().st_mode & 0o777) == (OLD.read_bytes(), 0o600)


def test_a_new_trace_replaces_the_old_in_silence(tmp_path):
    leave_old(tmp_path, "kept.json")
    (tmp_path / "kept.json").chmod(0o600)
    (tmp_path / "profile.json").symlink_to("kept.json")
    shell = f"{sys.executable} -m mxprof summary profile.json && {sys.executable} -c '{WORK}'"
    done = run(tmp_path, "sh", "-c", shell)
    assert (done.returncode, done.stderr) == (0, "")
    assert files(tmp_path) == {"profile.json", "kept.json"}
    assert (tmp_path / "kept.json").stat().st_mode & 0o777 == 0o600
    assert Trace(tmp_path / "kept.json").counts()["_ones"] == 1


@pytest.mark.parametrize(
    "output, variables, moved, left",
    [
        ("a[1]/p.json.gz", {}, ["a[1]/p.json.gz"], ["profile.json"]),
        ("out", {}, ["out/profile.json"], []),
        ("r{rank}.json", {}, ["r0.json", "r12.json"], ["r1-base.json"]),
        ("r{rank}.json", {"RANK": 1}, ["r1.json"], ["r0.json"]),
        ("{host}.json", {}, [f"{os.uname().nodename}.json"], ["baseline.json"]),
        ("{pid}.json", {}, [], ["1.json"]),
        ("/dev/null", {}, [], ["profile.json"]),
    ],
)
def test_only_what_the_run_would_replace_is_moved(tmp_path, output, variables, moved, left):
    leave_old(tmp_path, *moved, *left)
    done = run(tmp_path, "-o", output, "sh", "-c", "exit 7", **variables)
    assert done.returncode == 7 and NOTHING in done.stderr
    assert files(tmp_path) == {*left, *(f"{name}.old" for name in moved)}


def test_a_link_stays_and_no_older_trace_is_overwritten(tmp_path):
    leave_old(tmp_path, "kept.json", "kept.json.old")
    (tmp_path / "profile.json").symlink_to("kept.json")
    run(tmp_path, "true")
    assert files(tmp_path) == {"profile.json", "kept.json.old", "kept.json.old2"}


def test_a_script_that_names_its_own_file_has_recorded(tmp_path):
    leave_old(tmp_path, "profile.json")
    own = "import mxnet; p = mxnet.profiler; p.set_config(filename='own.json'); p.set_state('run')"
    done = run(tmp_path, "--start", "paused", *PYTHON, own)
    assert NOTHING not in done.stderr and "profile.json.old" in done.stderr
    assert files(tmp_path) == {"own.json", "profile.json.old"}


@pytest.mark.parametrize(
    "arguments, written",
    [
        (["-o", "/dev/null"], []),
        (["--start", "paused"], ["profile.json"]),
        (["-o", "r{rank}.json"], ["r0.json"]),
        (["env", "-u", "MXPROF_RUN"], ["profile.json"]),
    ],
)
def test_a_run_that_records_gets_no_warning(tmp_path, arguments, written):
    leave_old(tmp_path, "r1.json")
    assert run(tmp_path, *arguments, *PYTHON, WORK).stderr == ""
    assert files(tmp_path) == {"r1.json", *written}


def test_a_disabled_agent_is_no_surprise(tmp_path):
    leave_old(tmp_path, "profile.json")
    assert NOTHING not in run(tmp_path, "true", MXPROF_DISABLE=1).stderr
    assert files(tmp_path) == {"profile.json.old"}


def test_a_command_that_cannot_start_changes_nothing(tmp_path):
    leave_old(tmp_path, "profile.json")
    done = run(tmp_path, "./absent")
    assert done.returncode == 2 and "warning" not in done.stderr
    assert files(tmp_path) == {"profile.json"}


def test_ranks_share_a_file(tmp_path):
    leave_old(tmp_path, "profile.json")
    script = script_in(tmp_path, WORK + "; print(flush=True); input()")
    ranks = []
    for rank in range(2):
        ranks.append(start(tmp_path, sys.executable, script, PMIX_NAMESPACE="job", PMIX_RANK=rank))
        ranks[-1].stdout.readline()
    assert [rank.communicate("\n", TIMEOUT)[1] for rank in ranks] == ["", ""]
    assert files(tmp_path) == {"profile.json", "script.py"}
    assert Trace(tmp_path / "profile.json").counts()["_ones"] == 2


def test_the_file_of_another_run_is_left_alone(tmp_path):
    with running(tmp_path, WORK + "; print(flush=True); input()") as other:
        other.stdout.readline()
        other.send_signal(signal.SIGSTOP)
        run(tmp_path, "true")
    assert files(tmp_path) == {"profile.json", "script.py"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_command_has_the_pid_and_the_signals(tmp_path, number):
    leave_old(tmp_path, "profile.json")
    with start(tmp_path, "sh", "-c", "echo $$; exec cat") as process:
        assert int(process.stdout.readline()) == process.pid
        os.killpg(process.pid, number)
        assert NOTHING in process.stderr.read()
    assert process.returncode == -number and files(tmp_path) == {"profile.json.old"}


def test_the_command_inherits_no_child_and_no_descriptor(tmp_path):
    code = "import os; print(os.listdir('/proc/self/fd')); os.wait()"
    done = run(tmp_path, *PYTHON, code)
    assert done.stdout == "['0', '1', '2', '3']\n" and "ChildProcessError" in done.stderr


def test_an_old_trace_is_refused_before_it_is_moved(tmp_path):
    leave_old(tmp_path, "profile.json")
    with start(tmp_path, "cat") as process:
        wait_until((tmp_path / ".profile.json.stale").exists, "the mark")
        done = mxprof(tmp_path, "diff", OLD, "profile.json")
        process.communicate()
    assert done.returncode == 2 and "older than the last `mxprof run`" in done.stderr


def test_the_end_is_seen_without_a_pidfd(tmp_path):
    code = "import os, mxprof.commands as c; vars(os).pop('pidfd_open', 0); c.main(['run', 'true'])"
    assert NOTHING in run_command(tmp_path, [*PYTHON, code], program_env()).stderr


def test_the_command_runs_in_a_folder_that_was_removed(tmp_path):
    leave_old(tmp_path, "profile.json")
    shell = f"mkdir gone; cd gone; rmdir ../gone; {' '.join(RUN)} -o ../profile.json echo ran"
    assert run_command(tmp_path, ["sh", "-c", shell], program_env()).stdout == "ran\n"


def test_a_file_that_is_no_trace_is_not_moved(tmp_path):
    (tmp_path / "log").write_text("earlier output\n")
    shell = f"{' '.join(RUN)} -o /dev/stdout true >> log"
    assert NOTHING in run_command(tmp_path, ["sh", "-c", shell], program_env()).stderr
    assert files(tmp_path) == {"log"}


def test_the_first_process_of_a_container_inherits_no_child(tmp_path):
    container = ["unshare", "--map-root-user", "--pid", "--fork"]
    if not shutil.which("unshare") or run_command(tmp_path, [*container, "true"], None).returncode:
        pytest.skip("no namespace can be made here")
    code = "import os; os.waitpid(-1, os.WNOHANG)"
    done = run_command(tmp_path, [*container, *RUN, *PYTHON, code], program_env())
    assert "ChildProcessError" in done.stderr
