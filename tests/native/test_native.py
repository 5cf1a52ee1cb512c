"""The native core under AddressSanitizer, UndefinedBehaviorSanitizer and ThreadSanitizer."""

import collections
import ctypes
import decimal
import functools
import json
import runpy
import shutil
import signal
import subprocess
import sys
import sysconfig

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ROOT, SCRIPTS, STARTUP, Trace, clean_env, profile, run_command

NATIVE, HERE = ROOT / "native", ROOT / "tests" / "native"
CORE = [source for source in NATIVE.rglob("*.c") if source.parent.name not in ("python", "tap")]
ADDRESS = "-fsanitize=address,undefined"
SANITIZER_OPTIONS = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")
FLAGS = ["-g", "-O1", "-fno-sanitize-recover=all", "-fPIC", "-D_GNU_SOURCE", f"-I{NATIVE}"]


def succeed(folder, command, **variables):
    done = run_command(folder, command, clean_env(**variables))
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Gives the folder of the core's object files under a sanitizer."""

    @functools.lru_cache(maxsize=None)
    def compile_core(sanitizer):
        folder = tmp_path_factory.mktemp("sanitized")
        succeed(folder, ["cc", "-c", sanitizer, *FLAGS, *CORE])
        return folder

    return compile_core


@pytest.fixture(params=[ADDRESS, "-fsanitize=thread"])
def run_program(request, compiled, tmp_path):
    folder = compiled(request.param)

    def run(name, *arguments, **variables):
        if not (folder / name).exists():
            inputs = [HERE / f"{name}.c", *folder.glob("*.o"), "-ldl", "-pthread"]
            succeed(folder, ["cc", request.param, *FLAGS, *inputs, "-o", name])
        # The sanitizers of older compilers cannot start under a new kernel's address layout.
        command = ["setarch", "-R", folder / name, *arguments]
        # The writer's threads have no stderr to report on.
        options = dict.fromkeys(SANITIZER_OPTIONS, f"log_path={tmp_path / 'report'}")
        done = run_command(folder, command, clean_env(**options, **variables))
        reports = "".join(path.read_text() for path in tmp_path.glob("report.*"))
        assert done.returncode == 0, done.stdout + done.stderr + reports
        return done

    return run


def test_rings_under_many_threads(run_program):
    assert run_program("rings_stress").stdout == "720000 records\n"


def test_rings_lose_nothing_where_pages_are_large(compiled, tmp_path):
    wrapping = "-Wl,--wrap=mmap,--wrap=madvise,--wrap=getpagesize"
    inputs = [HERE / "rings_stress.c", HERE / "large_pages.c", *compiled(ADDRESS).glob("*.o")]
    succeed(tmp_path, ["cc", ADDRESS, *FLAGS, wrapping, *inputs, "-ldl", "-pthread", "-o", "test"])
    assert succeed(tmp_path, ["setarch", "-R", "./test"]).stdout == "720000 records\n"


def test_the_writer_loses_nothing_while_files_change(run_program, tmp_path):
    files = [tmp_path / f"{number}.json" for number in range(5)]
    run_program("writer_stress", "orderly", *files)
    traces = [Trace(file) for file in files]
    counts = collections.Counter(span["cat"] for trace in traces for span in trace.spans())
    assert counts == {"operator": 20_000, "dispatch": 20_000}
    assert {end["ended"] for end in Trace(f"{files[0]}.window").recordings()} == {"window"}


def test_the_listener_serves_a_window_while_the_program_pauses_and_resumes(run_program, tmp_path):
    window = tmp_path / "window.json"
    run_program(
        "recorded_program", f"{sys.executable} -m mxprof record $PPID --seconds .3 -o {window}"
    )
    assert [end["ended"] for end in Trace(window).recordings()] == ["window"]
    assert len(Trace(window).metadata("mxprof_paused")) == 2, "before it and after it"


def test_a_full_batch_is_written_without_waiting_for_the_timer(run_program, tmp_path):
    run_program("full_batches", tmp_path / "trace.json")
    assert Trace(tmp_path / "trace.json").counts() == {"_plus_scalar": 8000}


def test_a_signal_that_comes_while_a_library_loads_still_kills(run_program):
    assert run_program("signal_while_loading").stdout == f"killed by {signal.SIGTERM:d}\n"


def test_an_idle_process_shows_life_often_at_first_and_takes_little_room(run_program):
    times = [*map(float, run_program("idle_day").stdout.split()), 24 * 3600]
    assert all(next_ - time <= max(1, 0.012 * next_) for time, next_ in zip(times, times[1:]))
    assert len(times) < 1000


def test_the_model_shrinks_after_a_burst_and_recovers_from_dropped_records(run_program):
    assert run_program("long_run").stdout == "2 operators given up\n"


def test_processes_that_share_the_totals_lose_nothing_when_the_table_is_full(run_program):
    rows = [line.split("\t") for line in run_program("shared_totals").stdout.splitlines()]
    sums = {name: (int(count), int(ns)) for name, count, ns in rows}
    rest, _ = sums.pop("(too many names)")
    assert len(sums) == len(rows) - 1 > 2000 and set(sums.values()) == {(80, 7 * 80)}
    assert rest == (3000 - len(sums)) * 80


@pytest.mark.parametrize("disorder", ["chaotic", "late"])
def test_the_writer_survives_records_in_any_order(run_program, tmp_path, disorder):
    files = [tmp_path / f"{number}.json" for number in range(2)]
    run_program("writer_stress", disorder, *files)
    spans = [span for file in files for span in Trace(file).spans()]
    assert len(spans) > 10_000
    assert [span for span in spans if not 0 <= span["dur"] < 1e15] == []


@pytest.mark.parametrize("disorder", ["orderly", "chaotic", "late"])
def test_a_full_file_stays_within_its_limit_and_keeps_its_counts(run_program, tmp_path, disorder):
    files = [tmp_path / "0.json", tmp_path / "1.json.gz"]
    run_program("writer_stress", disorder, *files, MAX_SIZE=100_000)
    assert max(file.stat().st_size for file in files) <= 100_000
    traces = [Trace(file) for file in files]
    assert any(recording["truncated"] for trace in traces for recording in trace.recordings())
    if disorder == "orderly":
        assert sum(trace.all_counts()["_plus_scalar"] for trace in traces) == 20_000


@pytest.mark.parametrize("name, limit", [("a.json", 300_000), ("a.json.gz", 10_000)])
def test_processes_that_fill_a_file_together_lose_no_count(run_program, tmp_path, name, limit):
    run_program("crowded_file", tmp_path / name, MAX_SIZE=limit)
    trace = Trace(tmp_path / name)
    assert trace.all_counts() == {"_plus_scalar": 24 * 300}
    assert trace.all_counts("step") == {"step": 12 * 30}
    assert sum(recording.get("processes", 1) for recording in trace.recordings()) == 24


def test_sums_without_room_still_tell_operators_and_steps_from_the_rest(run_program, tmp_path):
    spans = [(cat, f"name{number}") for number in range(20) for cat in ("operator", "blocking")]
    line = '{"ph":"X","cat":"%s","name":"%s","dur":1.000,"args":{"src":"a.py:1"}},\n'
    path = tmp_path / "spans"
    path.write_text("".join(line % span for span in [*spans, *[("step", "step")] * 3]))
    printed = run_program("crowded_sums", path).stdout
    rows = [event["args"] for event in json.loads(f"[{printed.rstrip()[:-1]}]")]
    assert sum(row["count"] for row in rows) == 43
    assert sum(row["count"] for row in rows if row["cat"] == "operator") == 20
    assert [(row["name"], row["count"]) for row in rows if row["cat"] == "step"] == [("step", 3)]


def test_a_week_of_history_is_coarser_with_age_and_sharp_where_it_changes(run_program):
    lines = run_program("long_week").stdout.splitlines()
    starts, ends, counts, medians = zip(*(map(float, line.split()) for line in lines))
    week, day = 7 * 86400, 86400
    assert starts[1:] == ends[:-1] and ends[-1] == pytest.approx(week, abs=20)
    assert sum(counts) == 2 * day / 10 + (5 * day - 300) / 20 + 300 / 2
    assert ends[0] - starts[0] > 3600 and ends[-1] - starts[-1] <= 2
    changes = [end for end, a, b in zip(ends, medians, medians[1:]) if not 0.7 < a / b < 1.4]
    assert changes == pytest.approx([2 * day, week - 300], abs=1)


def test_blips_do_not_use_up_the_intervals(run_program):
    lines = run_program("long_week", "blips").stdout.splitlines()
    periods = [tuple(map(float, line.split()[:2])) for line in lines]
    assert min(end - start for start, end in periods[1:] if end < 3000) > 10


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    sources = [
        HERE / "json_echo.c",
        *(NATIVE / "base" / f"{n}.c" for n in ("json", "buffer", "heap")),
    ]
    succeed(folder, ["cc", "-shared", "-fPIC", *FLAGS, *sources, "-o", "echo.so"])
    function = ctypes.CDLL(str(folder / "echo.so")).echo
    function.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    function.restype = ctypes.c_char_p
    return function


PIECES = st.binary(max_size=4) | st.text(st.characters(), max_size=4).map(
    lambda text: text.encode("utf-8", "surrogatepass")
)


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=8).map(b"".join), st.integers(0, 2**64 - 1))
def test_any_bytes_and_numbers_come_back_from_a_json_parser(echo, data, number):
    (line,) = echo(data, len(data), number).decode().splitlines()
    assert json.loads(line, parse_float=decimal.Decimal) == [
        data.decode("utf-8", "backslashreplace"),
        number,
        ctypes.c_int64(number).value,
        decimal.Decimal(number) / 1000,
    ]


def test_the_tap_on_real_mxnet_under_the_address_sanitizer(tmp_path, compiled):
    package = tmp_path / "mxprof"
    shutil.copytree(ROOT / "agent", package, ignore=shutil.ignore_patterns("*.so"))
    runpy.run_path(str(NATIVE / "build.py"))["ffibuilder"].emit_c_code(str(tmp_path / "cffi.c"))
    sources = ["cffi.c", *{*NATIVE.rglob("*.c"), *NATIVE.rglob("*.cc")} - set(CORE)]
    flags = [
        ADDRESS,
        *FLAGS,
        "-O0",
        "-fexceptions",
        f"-I{sysconfig.get_path('include')}",
        "-shared",
    ]
    inputs = [*sources, *compiled(ADDRESS).glob("*.o"), "-lstdc++", "-Wl,-Bsymbolic"]
    succeed(tmp_path, ["cc", *flags, *inputs, "-o", package / "_native.abi3.so"])
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    sanitized = {
        "PYTHONPATH": f"{tmp_path}:{STARTUP}",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",
    }
    script = f"""
        import runpy, sys
        import greenlet, mxprof._native
        print(mxprof._native.__file__, flush=True)
        sys.argv = ["models.py", "lenet", "module"]
        runpy.run_path("{SCRIPTS}/models.py")
        runpy.run_path("{SCRIPTS}/tour.py")["tour"]()
        runpy.run_path("{SCRIPTS}/tutorial.py")
    """
    run = profile(tmp_path, script, **sanitized)
    assert run.stdout.startswith(str(tmp_path))
    assert run.trace.counts()["_backward_Convolution"] == 4
    assert run.trace.counts("Custom Operator")["MyAddOne::pure_python"] == 2
