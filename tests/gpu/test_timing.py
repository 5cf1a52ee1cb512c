"""native/device/ on the simulated GPU, without MXNet.

The programs run on simulator/virtual_clock.c, so their times do not depend on the machine.
"""

import collections
import functools
import re
from typing import NamedTuple

import pytest
from gpu import simulated

from harness import ROOT, clean_env, run_command

NATIVE, HERE = ROOT / "native", ROOT / "tests" / "gpu"
SOURCES = [
    *NATIVE.glob("base/*.c"),
    *NATIVE.glob("device/*.c"),
    NATIVE / "record" / "rings.c",
    NATIVE / "messages.c",
    HERE / "timing_rig.c",
    simulated.SOURCES / "virtual_clock.c",
]
FLAGS = ["-g", "-Og", "-fno-sanitize-recover=all", "-D_GNU_SOURCE", f"-I{NATIVE}"]
WARNINGS = ["-std=gnu11", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
ADDRESS, THREAD = "-fsanitize=address,undefined", "-fsanitize=thread"

US, MS = 1000, 1000_000
# The simulator's events take 2 us to reach the device, and its kernels none.
TOLERANCE = 5 * US
KERNELS, TO_DEVICE, TO_HOST = range(3)
STREAMS_OF_GPU = 100


class Answer(NamedTuple):
    start: int
    end: int
    overlapped: int
    bytes: int
    unit: int


class Operator(NamedTuple):
    name: str
    ticket: int
    answer: Answer
    kernels: list

    @property
    def time(self):
        return self.answer.end - self.answer.start

    @property
    def true_time(self):
        return sum(kernel.end - kernel.start for kernel in self.kernels)

    @property
    def gpu_and_stream(self):
        return divmod(self.ticket >> 48, STREAMS_OF_GPU)


class Scenario:
    """What timing_scenarios.c printed, joined with the simulator's log."""

    def __init__(self, done, log):
        self.lines = [line.split() for line in done.stdout.splitlines()]
        self.warnings = done.stderr.splitlines()
        self.log = simulated.Log(log) if log.exists() else None
        queues, kernels = collections.defaultdict(collections.deque), collections.defaultdict(list)
        for kernel in self.log.kernels if self.log else ():
            queues[kernel.stream].append(kernel)
        for stream, ticket in self.printed("launch"):
            kernels[int(ticket)].append(queues[int(stream)].popleft())
        assert not any(queues.values())

        tickets = [(name, int(ticket)) for name, ticket in self.printed("operator")]
        answers = [[*map(int, fields)] for fields in self.printed("answer")]
        # Each ticket is answered once, whatever happens.
        assert sorted(fields[0] for fields in answers) == sorted({t for _, t in tickets if t})
        times = {ticket: Answer(*fields) for ticket, *fields in answers}
        self.untimed = [name for name, ticket in tickets if not ticket]
        self.operators = [Operator(name, t, times[t], kernels[t]) for name, t in tickets if t]

    def printed(self, kind):
        return [fields for tag, *fields in self.lines if tag == kind]

    def named(self, name):
        return [operator for operator in self.operators if operator.name == name]


def assert_exact(operators, count, tolerance=TOLERANCE, misplacement=TOLERANCE):
    assert len(operators) == count
    for operator in operators:
        assert abs(operator.time - operator.true_time) <= tolerance, operator
        assert abs(operator.answer.end - operator.kernels[-1].end) <= misplacement, operator
        assert operator.answer.start >= operator.kernels[0].launch, operator


def compile_c(folder, *arguments):
    done = run_command(folder, ["cc", *arguments], clean_env())
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    return simulated.build(tmp_path_factory.mktemp("simulator"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.lru_cache(maxsize=None)
    def objects(sanitizer):
        folder = tmp_path_factory.mktemp("timing")
        compile_c(folder, "-c", sanitizer, *FLAGS, *WARNINGS, *SOURCES)
        return folder

    @functools.lru_cache(maxsize=None)
    def program(name, sanitizer):
        folder = objects(sanitizer)
        inputs = [HERE / f"{name}.c", *folder.glob("*.o"), "-ldl", "-pthread", "-rdynamic"]
        compile_c(folder, sanitizer, *FLAGS, *WARNINGS, *inputs, "-o", name)
        return folder / name

    return program


@pytest.fixture
def run_program(simulator, tmp_path):
    def run(*command, status=0, leaks=True, **variables):
        report = f"log_path={tmp_path / 'report'}"
        settings = {
            "LD_LIBRARY_PATH": simulator,
            "SIM_LOG": tmp_path / "device.log",
            "ASAN_OPTIONS": f"{report}:detect_leaks={leaks:d}",
            "UBSAN_OPTIONS": report,
            "TSAN_OPTIONS": f"{report}:atexit_sleep_ms=0",
        }
        # The sanitizers of older compilers cannot start under a new kernel's address layout.
        command = ["setarch", "-R", *command]
        done = run_command(tmp_path, command, clean_env(**{**settings, **variables}))
        reports = "".join(path.read_text() for path in tmp_path.glob("report.*"))
        assert (done.returncode, reports) == (status, ""), done.stdout[-2000:] + done.stderr
        return done

    return run


@pytest.fixture(params=[ADDRESS, THREAD], ids=["address", "thread"])
def scenario(request, built, run_program, tmp_path):
    def run(name, warnings=0, **options):
        done = run_program(built("timing_scenarios", request.param), name, **options)
        result = Scenario(done, tmp_path / "device.log")
        assert len(result.warnings) == warnings, result.warnings
        if result.log:  # timing adds no synchronisation
            waits = collections.Counter(cuStreamSynchronize=len(result.printed("wait")))
            assert result.log.syncs == +waits
        return result

    return run


@pytest.fixture
def hardware_check(built, run_program):
    # It leaves its graphs to the end of the process.
    return functools.partial(run_program, built("hardware_check", ADDRESS), leaks=False)


@pytest.fixture
def empty_driver(tmp_path):
    compile_c(tmp_path, "-shared", "-xc", "/dev/null", "-Wl,-soname,libcuda.so.1", "-o", "empty.so")
    return (tmp_path / "empty.so").rename(tmp_path / "libcuda.so.1")


def test_an_eager_operator_is_charged_for_its_kernel_alone(scenario):
    assert_exact(scenario("eager").operators, 5)


def test_the_nodes_of_a_bulk_are_timed_with_one_event_each(scenario):
    run = scenario("bulk")
    assert_exact(run.operators, 5)
    assert (run.untimed, run.log.calls["cuEventRecord"]) == (["bulk"], 1 + 5)


def test_operators_far_ahead_of_the_device_are_timed_in_order(scenario):
    operators = scenario("far_ahead").operators
    assert_exact(operators, 3001)
    assert all(a.answer.end <= b.answer.start for a, b in zip(operators, operators[1:]))


def test_events_are_used_again(scenario):
    run = scenario("many_eager")
    assert_exact(run.operators, 500)
    assert run.log.calls["cuEventCreate"] < 50


@pytest.mark.parametrize("drift", [-150, 0, 150])
def test_the_clocks_stay_together_on_a_stream_that_is_never_idle(scenario, drift):
    # Spans never overlap, so without a gap between them, those of a fast clock push each other on.
    misplacement = MS / 2 + 20_000 * MS * max(drift, 0) / 1e6
    operators = scenario("never_idle", SIM_DRIFT_PPM=drift).operators
    assert_exact(operators, 8001, misplacement=misplacement)


@pytest.mark.parametrize("drift", [-150, 0, 150])
def test_drifting_clocks_and_long_gaps(scenario, drift):
    tolerance = TOLERANCE + 50 * MS * abs(drift) / 1e6
    assert_exact(scenario("gaps", SIM_DRIFT_PPM=drift).operators, 25, tolerance, tolerance)


def test_the_host_time_after_a_wait_is_left_out(scenario):
    assert_exact(scenario("wait_inside").operators, 1)


def test_a_launch_that_was_not_seen_is_timed(scenario):
    assert_exact(scenario("unseen_launch").operators, 1)


def test_so_is_one_that_follows_a_launch_that_was_seen(scenario):
    assert_exact(scenario("unseen_after_seen").operators, 2)


def test_the_host_time_in_between_and_after_launches_is_left_out(scenario):
    assert_exact(scenario("slow_host").operators, 1, tolerance=3 * TOLERANCE)


def test_compiling_and_tuning_are_left_out(scenario):
    assert_exact(scenario("pauses").operators, 2)


def test_an_incomplete_operator_is_not_answered_or_charged_to_the_next(scenario):
    assert_exact(scenario("incomplete").operators, 1)


def test_a_capture_is_unharmed_and_its_replay_is_timed(scenario):
    run = scenario("capture")
    assert [operator.answer.end for operator in run.named("captured")] == [0, 0]
    assert run.untimed == ["bulk", "begun_in_capture"]
    assert_exact(run.named("neighbour") + run.named("replay"), 2)
    assert run.named("replay")[0].true_time == 4 * MS


@pytest.mark.parametrize("name", ["behind_neighbour", "neighbour_between", "behind_tuning"])
def test_a_small_kernel_is_not_charged_for_the_large_one_that_it_waits_for(scenario, name):
    run = scenario(name)
    (small,) = run.named("small")
    assert_exact([small], 1)
    assert_exact(run.named("neighbour"), name != "behind_tuning")
    assert small.answer.overlapped == pytest.approx(50 * MS, abs=100 * US)


def test_kernels_that_overlap_share_the_time(scenario):
    run = scenario("behind_neighbour", SIM_SERIAL=0)
    (small,), (large,) = run.named("small"), run.named("neighbour")
    assert small.kernels[0].end < large.kernels[0].end
    assert 0 < small.time <= small.true_time
    assert small.time + large.time == pytest.approx(large.true_time, abs=TOLERANCE)


def test_an_operator_that_launches_nothing_takes_no_time_from_a_neighbour(scenario):
    run = scenario("beside_host_work")
    assert_exact(run.named("neighbour"), 1)
    assert run.named("host_work")[0].time < 200 * US


def test_copies_run_beside_kernels(scenario):
    run = scenario("copies")
    assert_exact(run.operators, 3)
    assert run.named("download")[0].answer.end < run.named("kernel")[0].answer.end
    assert {operator.name: operator.answer[2:] for operator in run.operators} == {
        "kernel": (0, 0, KERNELS),
        "upload": (0, 20_000_000, TO_DEVICE),
        "download": (0, 20_000_000, TO_HOST),
    }


def test_one_thread_serves_two_gpus_and_keeps_its_context(scenario):
    operators = scenario("two_gpus").operators
    assert_exact(operators, 6)
    assert [operator.gpu_and_stream for operator in operators] == [(0, 0), (1, 0)] * 3


def test_a_new_thread_takes_over_from_one_that_has_ended(scenario):
    operators = scenario("replaced_threads").operators
    assert_exact(operators, 2 * STREAMS_OF_GPU)
    assert {operator.gpu_and_stream for operator in operators} == {(0, 0)}


def test_threads_that_race_lose_nothing(scenario):
    run = scenario("racing_threads")
    assert len(run.operators) == 1000
    assert all(op.answer.end >= op.kernels[0].launch for op in run.operators)


@pytest.mark.parametrize(
    "call",
    [
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuEventElapsedTime",
        "cuStreamIsCapturing",
        "cuStreamGetCtx",
        "cuCtxGetCurrent",
        "cuCtxSetCurrent",
        "cuThreadExchangeStreamCaptureMode",
    ],
)
def test_a_failing_call_ends_timing_with_one_warning(scenario, call):
    nth = 5 if call == "cuEventCreate" else 10  # few events are ever made
    run = scenario("all_calls", warnings=1, SIM_FAIL=f"{call}:{nth}")
    assert f"{call} failed with error 999 (unknown error)" in run.warnings[0]
    assert run.named("endless")[0].answer.end == 0
    assert run.untimed[-1] == "last"
    wrong = [
        op for op in run.operators if op.answer.end and abs(op.time - op.true_time) > TOLERANCE
    ]
    assert wrong == []


def test_without_a_driver_there_is_one_warning(scenario):
    run = scenario("without_driver", warnings=1)
    assert "has not loaded libcuda.so.1" in run.warnings[0]
    assert run.untimed == ["untimed"] * 3


def test_a_forked_child_leaves_the_driver_alone(scenario):
    # The simulator aborts a child that calls it. The leak check cannot run in one.
    run = scenario("forks", leaks=False)
    assert run.untimed == ["untimed"] * 3
    assert_exact(run.operators, 2)


def test_a_signal_handler_can_catch_up(scenario):
    run = scenario("signal_handler")
    assert_exact(run.operators, 6)
    before = run.lines[: [line[:2] for line in run.lines].index(["operator", "interrupted"])]
    assert sum(tag == "answer" for tag, *_ in before) == 5


def test_exit_while_a_worker_launches(scenario):
    # The simulator aborts at a call after its teardown.
    run = scenario("exits")
    assert_exact(run.named("eager"), 5)
    assert {operator.answer.end for operator in run.named("late")} == {0}
    assert run.untimed.count("after_exit") >= 10


def test_the_hardware_check_passes_on_the_simulator(hardware_check):
    done = hardware_check()
    assert done.stdout.startswith("GPU: Simulated GPU\n") and done.stderr == ""
    rows = re.findall(r"([+-][\d.]+) +[+-][\d.]+ +([\d.]+)  (ok|-)$", done.stdout, re.MULTILINE)
    assert collections.Counter(verdict for *_, verdict in rows) == {"ok": 12, "-": 6}
    assert max(abs(float(us)) for row in rows for us in row[:2]) <= TOLERANCE / US
    assert done.stdout.splitlines()[-1].startswith("PASSED")


def test_the_hardware_check_fails_where_times_are_a_tenth_short(hardware_check):
    done = hardware_check(status=1, SIM_DRIFT_PPM=-100_000)
    assert done.stdout.splitlines()[-1].startswith("FAILED")


def test_the_hardware_check_fails_where_timing_gives_up(hardware_check):
    done = hardware_check(status=1, SIM_FAIL="cuEventRecord:100")
    assert "cuEventRecord failed" in done.stderr and "was not timed" in done.stdout


def test_the_hardware_check_says_why_it_cannot_run(hardware_check, empty_driver):
    assert "finds no GPU" in hardware_check(status=2, SIM_GPUS=0).stderr
    assert "lacks cuInit" in hardware_check(status=2, LD_LIBRARY_PATH=empty_driver.parent).stderr
    empty_driver.write_text("")  # unlike no file, this hides a real driver
    assert "not installed" in hardware_check(status=2, LD_LIBRARY_PATH=empty_driver.parent).stderr
