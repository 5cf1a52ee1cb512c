"""The native core under AddressSanitizer, UndefinedBehaviorSanitizer and ThreadSanitizer."""

import collections
import ctypes
import decimal
import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ROOT, Trace, clean_env, profile, run_command

NATIVE, HERE = ROOT / "native", ROOT / "tests" / "native"
CORE = [source for source in NATIVE.rglob("*.c") if source.parent.name not in ("python", "tap")]
ADDRESS = "-fsanitize=address,undefined"
FLAGS = ["-g", "-O1", "-fno-sanitize-recover=all", "-D_GNU_SOURCE", f"-I{NATIVE}"]


def succeed(folder, command, **variables):
    done = run_command(folder, command, clean_env(**variables))
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module", params=[ADDRESS, "-fsanitize=thread"])
def run_program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    succeed(folder, ["cc", "-c", request.param, *FLAGS, *CORE])

    def run(name, *arguments):
        inputs = [HERE / f"{name}.c", *folder.glob("*.o")]
        succeed(folder, ["cc", request.param, *FLAGS, *inputs, "-ldl", "-pthread", "-o", name])
        # The sanitizers of older compilers cannot start under a new kernel's address layout.
        return succeed(folder, ["setarch", "-R", folder / name, *arguments])

    return run


def test_rings_under_many_threads(run_program):
    assert run_program("rings_stress").stdout == "720000 records\n"


def test_the_writer_loses_nothing_while_files_change(run_program, tmp_path):
    files = [tmp_path / f"{number}.json" for number in range(5)]
    run_program("writer_stress", "orderly", *files)
    traces = [Trace(file) for file in files]
    counts = collections.Counter(span["cat"] for trace in traces for span in trace.spans())
    assert counts == {"operator": 20_000, "dispatch": 20_000}


def test_a_full_batch_is_written_without_waiting_for_the_timer(run_program, tmp_path):
    run_program("full_batches", tmp_path / "trace.json")
    assert Trace(tmp_path / "trace.json").counts() == {"_plus_scalar": 8000}


@pytest.mark.parametrize("disorder", ["chaotic", "late"])
def test_the_writer_survives_records_in_any_order(run_program, tmp_path, disorder):
    files = [tmp_path / f"{number}.json" for number in range(2)]
    run_program("writer_stress", disorder, *files)
    spans = [span for file in files for span in Trace(file).spans()]
    assert len(spans) > 10_000
    assert [span for span in spans if not 0 <= span["dur"] < 1e15] == []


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


@settings(max_examples=2000, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=8).map(b"".join), st.integers(0, 2**64 - 1))
def test_any_bytes_and_numbers_come_back_from_a_json_parser(echo, data, number):
    (line,) = echo(data, len(data), number).decode().splitlines()
    assert json.loads(line, parse_float=decimal.Decimal) == [
        data.decode("utf-8", "backslashreplace"),
        number,
        ctypes.c_int64(number).value,
        decimal.Decimal(number) / 1000,
    ]


def test_the_tap_on_real_mxnet_under_the_address_sanitizer(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "agent", tmp_path / "agent", ignore=ignored)
    shutil.copytree(NATIVE, tmp_path / "native", ignore=ignored)
    flags = f"{ADDRESS} -fno-sanitize-recover=all"
    succeed(
        tmp_path, [sys.executable, "native/build.py"], CFLAGS=flags, CXXFLAGS=flags, LDFLAGS=flags
    )
    (tmp_path / "agent").rename(tmp_path / "mxprof")
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    sanitized = {
        "PYTHONPATH": tmp_path,
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",
    }
    loaded = profile(tmp_path, "import mxprof._native as n; print(n.__file__)", **sanitized)
    assert loaded.stdout.startswith(str(tmp_path))
    trained = profile(tmp_path, "models.py", "lenet", "module", **sanitized)
    assert trained.trace.counts()["_backward_Convolution"] == 4
    toured = profile(tmp_path, "tutorial.py", **sanitized)
    assert toured.trace.counts("Custom Operator")["MyAddOne::pure_python"] == 2
