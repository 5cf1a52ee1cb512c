"""dist_sync over loopback: a scheduler, a server and two workers."""

import contextlib
import json
import socket

from harness import Trace, mxprof, running


def train(folder, *arguments, with_ranks=False, **variables):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cluster = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": port,
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_INTERFACE": "lo",
        "DMLC_NUM_SERVER": 1,
        "DMLC_NUM_WORKER": 2,
        **variables,
    }
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                running(
                    folder,
                    "distributed.py",
                    *arguments,
                    DMLC_ROLE=role,
                    DMLC_TASK_ID=rank if with_ranks else None,
                    **cluster,
                )
            )
            for role, rank in (("worker", 5), ("worker", 6), ("server", 7), ("scheduler", 8))
        ]
        for process in processes:
            _, stderr = process.communicate(timeout=200)
            assert process.returncode == 0 and "mxprof: warning" not in stderr, stderr


def test_one_file_has_every_role_and_names_the_straggler(tmp_path):
    train(tmp_path)
    trace = Trace(tmp_path / "profile.json")
    infos = {info["pid"]: info["args"] for info in trace.metadata("mxprof_info")}
    assert sorted(trace.roles().values()) == ["scheduler", "server", "worker", "worker"]
    pid_of = {(info["role"], info["rank"]): pid for pid, info in infos.items()}

    updates = [span for span in trace.spans("operator") if "sgd_update" in span["name"]]
    assert [span["pid"] for span in updates] == [pid_of["server", None]] * 8
    assert trace.counts("kvstore")["pushpull"] == 16
    traffic = [span for span in trace.spans("operator") if span["name"].startswith("KVStoreDist")]
    early = [span for span in traffic if span["pid"] == pid_of["worker", 0]]
    assert all(span["args"]["async"] for span in traffic)
    assert max(span["dur"] for span in early) > 100_000, "it ends when the late worker has pushed"

    summary = json.loads(mxprof(tmp_path, "summary", "profile.json", "--format", "json").stdout)
    assert [row["rank"] for row in summary["processes"] if row["straggler"]] == [1]


def test_a_file_for_each_rank_and_commands_to_the_server(tmp_path):
    train(tmp_path, "profile-server", with_ranks=True, MXPROF_OUTPUT="{host}/{rank}.json")
    files = sorted((tmp_path / socket.gethostname()).iterdir())
    assert [file.name for file in files] == ["5.json", "6.json", "7.json", "8.json"]
    served = Trace(tmp_path / "rank0_server.json")
    assert set(served.roles().values()) == {"server"} and served.counts()["multi_sgd_update"] == 8

    merged = mxprof(tmp_path, "merge", *files, "-o", "all.json")
    assert merged.returncode == 0, merged.stderr
    assert Trace(tmp_path / "all.json").counts()["FullyConnected"] == 8
