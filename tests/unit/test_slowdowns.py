"""When a loop slowed down and why, and what else goes wrong late, on traces with known contents."""

import json
import random

import pytest
from pytest import approx
from synthetic import Builder, loop_sums, summary_of

LOOP = {"src": "train.py:4", "loop": "train.py:4-9"}
HOUR = 3_600_000
MB = 1_000_000


def steps(trace, first, start, plans):
    """Each plan has a step's ms in `dot`, and perhaps its `sleep`, its `data` and its `rows`."""
    sleeping = trace.stack("<module> train.py:9")
    for index, plan in enumerate(plans, first):
        began, rows, dot = start, plan.get("rows", 8), plan["dot"]
        if "sleep" in plan:
            trace.sample(start, plan["sleep"], sleeping, "asleep")
            start += plan["sleep"]
        if "data" in plan:
            trace.span("data", "DataLoader", start, plan["data"], src="train.py:4")
            start += plan["data"]
        matrices = [{"shape": shape, "dtype": "float32"} for shape in ([rows, 4096], [4096, 4096])]
        trace.signature(rows, inputs=matrices, outputs=matrices[:1])
        about = {"src": "train.py:5", "layer": "net", "signature": rows, "queued": 500}
        trace.span("dispatch", "dot", start, 0.5, src="train.py:5")
        trace.operator("dot", start + 0.5, dot, shapes=[[rows, 4096]], **about)
        trace.wait(start + 0.5, dot, "train.py:6", ("dot", "train.py:5", dot))
        start += 0.5 + dot
        trace.step(index, began, start - began, thread=trace.pid, **LOOP)
    return start


def timeline(plan_of, count=600):
    trace = Builder().process()
    steps(trace, 0, 0.0, map(plan_of, range(count)))
    return trace


def found(trace, folder, kind="slowdown"):
    return [finding for finding in trace.summary(folder)["findings"] if finding["kind"] == kind]


def test_a_late_sleep_is_found_with_its_step_and_its_line(tmp_path):
    trace = timeline(lambda n: {"dot": 19.5, **({"sleep": 30} if n >= 450 else {})})
    summary = trace.summary(tmp_path)
    finding = summary["findings"][0]
    assert (finding["kind"], finding["severity"], finding["src"]) == (
        "slowdown",
        "warning",
        "train.py:9",
    )
    assert finding["at_stake_ms"] == approx(150 * 30) and finding["stack"]
    costs = finding["slowdown"].pop("costs")
    assert finding["slowdown"] == {
        **{"at_ms": approx(9000), "time": "2023-11-14T22:13:29+00:00", "step": 450},
        **{"until_ms": None, "gradual": False, "before_ms": approx(20), "after_ms": approx(50)},
    }
    assert costs[0] == {
        **{"category": "asleep", "name": "<module>", "src": "train.py:9"},
        **{"before_ms": 0, "after_ms": approx(30), "before_count": None, "after_count": None},
    }
    assert not {"slow-python", "slow-iterations"} & {own["kind"] for own in summary["findings"]}
    earlier = summary_of(tmp_path / "profile.json", steps=range(400))["findings"]
    assert "slowdown" not in [own["kind"] for own in earlier]


@pytest.mark.parametrize(
    ("plan_of", "src", "words"),
    [
        (lambda n: {"dot": 80 if n >= 500 else 20}, "train.py:5", "dot at train.py:5 takes longer"),
        (lambda n: {"dot": 20, "data": 0.2 * n}, "train.py:4", "rose gradually"),
        (lambda n: {"dot": 20, "data": 1 + 160 * (n > 400 and n % 8 == 0)}, "train.py:4", "wait"),
        (
            lambda n: {"dot": 20, "sleep": 1 + 40 * (200 <= n < 300)},
            "train.py:9",
            "61.5 ms for 6,1",
        ),
        (
            lambda n: {"dot": 40, "rows": 16} if n >= 500 else {"dot": 20},
            "train.py:5",
            "larger inputs",
        ),
    ],
)
def test_what_grew_is_named_and_not_the_wait_that_shows_it(tmp_path, plan_of, src, words):
    (finding,) = found(timeline(plan_of), tmp_path)
    assert (finding["severity"], finding["src"]) == ("warning", src)
    assert words in finding["message"]


def noisy(step):
    """The machine changes its speed every two seconds or so."""
    return {
        "dot": 20
        * random.Random(step // 90).uniform(1, 1.45)
        * random.Random(step).uniform(0.8, 1.2)
    }


def bucket(rows):
    return {"dot": 2.5 * rows, "rows": rows}


@pytest.mark.parametrize(
    "plan_of",
    [
        noisy,
        lambda n: {"dot": 20 + 2000 / (n + 1)},  # warm-up
        lambda n: {"dot": 20, "data": 60 * (n > 30) + 1},  # a queue that was filled at the start
        lambda n: {"dot": 20, "sleep": 1 + 9000 * (n == 590)},
        lambda n: {"dot": 20, "sleep": 1 + 900 * (n % 100 == 99)},  # checkpoints
        lambda n: {"dot": 20, "data": 1 + 60 * (n % 300 >= 200)},  # the end of each epoch
        lambda n: bucket(random.Random(n).choice([4, 8, 16, 32])),
        lambda n: bucket(4 << n // 150),  # sorted by length
        lambda n: bucket(4 << n % 300 // 100),
    ],
)
def test_what_a_healthy_loop_does_is_no_slowdown(tmp_path, plan_of):
    assert found(timeline(plan_of), tmp_path) == []


def test_noise_does_not_hide_a_slowdown_or_move_its_start(tmp_path):
    trace = timeline(lambda n: {**noisy(n), **({"sleep": 15} if n >= 520 else {})})
    (finding,) = found(trace, tmp_path)
    assert (finding["src"], finding["slowdown"]["step"]) == ("train.py:9", approx(520, abs=2))


def test_a_slowdown_has_not_ended_where_only_the_machine_became_quicker(tmp_path):
    trace = timeline(
        lambda n: {"dot": 30 if n < 560 else 15, **({"sleep": 15} if n >= 400 else {})}
    )
    (finding,) = found(trace, tmp_path)
    assert (finding["slowdown"]["step"], finding["slowdown"]["until_ms"]) == (400, None)


def cost(cat, name, src, count, each):
    return {"cat": cat, "name": name, "src": src, "count": count, "us": count * each * 1000}


def week(of_hour):
    """A second in detail, and then hours. `of_hour` gives ms for each step, and more arguments."""
    trace = Builder().process()
    start, first = steps(trace, 0, 0.0, [{"dot": 19.5}] * 50), 50
    trace.full(start)
    for hour in [*range(167), *(167 + sixth / 6 for sixth in range(6))]:
        plan, length = of_hour(hour), HOUR if hour < 167 else HOUR / 6
        dot, sleep, slow = plan.pop("dot", 19.5), plan.pop("sleep", 0), plan.pop("slow", None)
        each = dot + sleep + 0.5
        count = int(length / each)
        costs = [cost("operator", "dot", "train.py:5", count, dot)]
        costs += [cost("blocking", "asnumpy", "train.py:6", count, dot)]
        costs += [cost("dispatch", "dot", "train.py:5", count, 0.5)]
        costs += [cost("asleep", "read", "data.py:7", count, sleep)] * bool(sleep)
        sums = loop_sums(first, count, each, compute=dot, dispatch=0.5, python=sleep, **LOOP)
        if slow:
            sums["times"]["bins"] = [[each * 1000, count // 2], [slow * 1000, count // 2 // 50]]
        trace.interval(start, count * each, sums, costs=costs, **plan)
        start, first = start + count * each, first + count
    return trace


def cores(waiting):
    values = {"CPU": 100 - waiting, "Waiting for a core": waiting, "Load on its cores": 200}
    values.update({"Threads": 9, "Busy threads": 2, "Cores": 2})
    return {"counters": {name: [value] * 3 for name, value in values.items()}}


def test_the_last_hour_of_a_week(tmp_path):
    (finding,) = found(week(lambda hour: {"sleep": 10 * (hour >= 167)}), tmp_path)
    assert (finding["src"], finding["function"]) == ("data.py:7", "read")
    assert finding["message"].startswith("From step 30,060,050, 6 d 23 h into the run, a step's")
    assert finding["at_stake_ms"] == approx(HOUR / 3)


def test_an_episode_that_one_old_interval_has(tmp_path):
    (finding,) = found(week(lambda hour: {"sleep": 20 * (hour == 30)}), tmp_path)
    figures = finding["slowdown"]
    assert (figures["at_ms"], figures["until_ms"]) == approx((30 * HOUR + 1000, 31 * HOUR + 1000))


def test_a_blip_just_before_a_slowdown_does_not_move_its_start(tmp_path):
    trace, start, first = Builder().process().full(0), 0, 0
    for count, each in [(2000, 11)] * 30 + [(3, 26), (870, 12)] + [(900, 36)] * 5:
        costs = [cost("operator", "sort", "train.py:7", count, 24)] * (each == 36)
        trace.interval(start, count * each, loop_sums(first, count, each, **LOOP), costs=costs)
        start, first = start + count * each, first + count
    (finding,) = found(trace, tmp_path)
    assert finding["slowdown"]["step"] == approx(60_873, abs=40)


def test_one_slow_step_in_each_of_a_few_intervals_is_no_slowdown_on_a_noisy_machine(tmp_path):
    trace, start = Builder().process().full(0), 0
    for number, (usual, sleep) in enumerate([(1, 0)] * 4 + [(2, 700)] * 3 + [(1, 0)]):
        length = 30 * usual + sleep
        sums = loop_sums(30 * number, 30, length / 30, **LOOP)
        sums["times"]["bins"] = [[usual * 1000, 29], [(usual + sleep) * 1000, 1]]
        costs = [cost("asleep", "report", "train.py:8", 1, sleep)] * bool(sleep)
        costs += [cost("operator", "dot", "train.py:5", 30, 0.1)]
        trace.interval(start, length, sums, costs=costs)
        start += length
    assert not found(trace, tmp_path)


def test_a_busy_machine_is_a_note_without_a_line(tmp_path):
    trace = week(lambda hour: {"dot": 60, **cores(67)} if hour >= 160 else cores(0))
    (finding,) = found(trace, tmp_path)
    assert (finding["severity"], finding["src"]) == ("note", None)
    assert "wait for a core" in finding["message"] and not found(trace, tmp_path, "cpu-starved")
    (starved,) = found(week(lambda hour: cores(60)), tmp_path, "cpu-starved")
    assert starved["at_stake_ms"] == approx(0.6 * 168 * HOUR, rel=0.01)


def test_a_loop_is_not_charged_with_what_another_in_its_intervals_does(tmp_path):
    trace = Builder().process().full(0)
    for minute in range(30):
        sleep, validating = (20, 8) if minute >= 26 else (0, 5)
        training = loop_sums(1000 * minute, 1000, 30 + sleep, **LOOP)
        validation = loop_sums(300 * minute, 300, validating, "inference", src="train.py:20")
        costs = [cost("operator", "dot", "train.py:5", 1000, 29)]
        costs += [cost("asleep", "read", "data.py:7", 1000, sleep)] * bool(sleep)
        trace.interval(minute * 60_000, 60_000, training, validation, costs=costs)
    assert [(f["phase"], f["src"]) for f in found(trace, tmp_path)] == [("train", "data.py:7")]


def test_what_the_timeline_shows_in_another_loop_is_not_new_in_this_one(tmp_path):
    trace = Builder().process()
    start, place = steps(trace, 0, 0.0, [{"dot": 19.5}] * 50), {"src": "train.py:20"}
    for index in range(1500):
        trace.span("dispatch", "exp", start, 10, **place)
        trace.step(index, start, 10, "inference", thread=trace.pid, **place)
        start += 10
    trace.full(start)
    for minute in range(30):
        training = loop_sums(50 + 1000 * minute, 1000, 20, **LOOP)
        validation = loop_sums(1500 + 1000 * minute, 1000, 30, "inference", **place)
        costs = [cost("operator", "dot", "train.py:5", 1000, 19.5)]
        trace.interval(start + minute * 50_000, 50_000, training, validation, costs=costs)
    assert [(f["phase"], f["src"]) for f in found(trace, tmp_path)] == [("inference", None)]


def test_a_cost_that_was_too_small_to_be_listed_is_not_new(tmp_path):
    trace = week(lambda hour: {"dot": 80 if hour >= 167 else 19.5})
    for event in trace.tail[:-6]:
        event["args"]["costs"] = [own for own in event["args"]["costs"] if own["cat"] != "blocking"]
    (finding,) = found(trace, tmp_path)
    assert finding["src"] == "train.py:5" and "asnumpy" not in finding["evidence"]


def test_a_line_on_which_the_waits_for_a_core_fall_is_no_warning(tmp_path):
    trace = week(lambda hour: {"sleep": 20, **cores(50)} if hour >= 160 else cores(0))
    for own in (own for event in trace.tail for own in event["args"]["costs"]):
        own["cat"] = own["cat"].replace("asleep", "running")
    assert [finding["severity"] for finding in found(trace, tmp_path)] == ["note"]


def served(of_minute):
    """`of_minute` gives the requests of four threads, their latency, and their ms in `dot`."""
    trace, first = Builder().process().full(0), 0
    for minute in range(30):
        count, latency, dot = of_minute(minute)
        turn = 4 * 60_000 / count
        costs = [cost("operator", "dot", "serve.py:5", count, dot)]
        costs += [cost("dispatch", "dot", "serve.py:5", count, 0.1)]
        costs += [cost("asleep", "work", "serve.py:2", count, turn - latency)]
        sums = loop_sums(first, count, turn, "inference", latency, threads=True, src="serve.py:2")
        trace.interval(minute * 60_000, 60_000, sums, costs=costs)
        first += count
    return trace


@pytest.mark.parametrize(
    ("late", "src"),
    [
        ((6000, 25, 9), "serve.py:5"),
        ((24000, 9, 3), None),
        ((100, 7, 4), None),
        ((100, 3, 2), None),
    ],
)
def test_a_server_whose_load_changes_has_not_slowed_down(tmp_path, late, src):
    trace = served(lambda minute: late if minute >= 26 else (6000, 3, 2))
    assert [finding["src"] for finding in found(trace, tmp_path)] == [src] * bool(src)


@pytest.mark.parametrize(("count", "dot", "src"), [(6000, 10, "serve.py:5"), (30000, 2, None)])
def test_requests_that_queue_for_a_lock_are_no_cause(tmp_path, count, dot, src):
    trace = served(lambda minute: (count, 4 * dot, dot) if minute >= 26 else (6000, 3, 2))
    for event in trace.tail[26:]:
        event["args"]["costs"].append(cost("asleep", "handle", "serve.py:4", count, 3 * dot))
    assert [finding["src"] for finding in found(trace, tmp_path)] == [src] * bool(src)


def test_a_slow_handler_that_only_the_last_moments_of_a_server_show(tmp_path):
    trace, first = Builder().process().full(0), 0
    for minute in range(31):
        sleep, count = 20 * (minute >= 26), 3000 if minute == 30 else 6000
        costs = [cost("asleep", "work", "serve.py:2", count, 37 - sleep)]
        costs += [cost("operator", "dot", "serve.py:5", count, 0.1)]
        costs += [cost("asleep", "handle", "serve.py:4", count, sleep)] * bool(sleep)
        sums = loop_sums(first, count, 40, "inference", 3, threads=True, src="serve.py:2")
        others = [loop_sums(0, 900, 30, **LOOP)] * (minute == 30)
        trace.interval(minute * 60_000, 60_000, sums, *others, costs=costs)
        first += count
    trace.sample(30.9 * 60_000, 20, trace.stack("handle serve.py:4"), "asleep")
    trace.excerpt("last", 30.9 * 60_000 - 1, 100)
    assert [finding["src"] for finding in found(trace, tmp_path)] == ["serve.py:4"]


def holding(size, growth=0):
    lines = [{"src": "train.py:8", "bytes": growth, "growth": growth}]
    return {
        "counters": {"Memory: cpu/0": [size, size + MB, size + 2 * MB]},
        "held": {"cpu/0": {"peak_bytes": size, "bytes": size, "lines": lines}},
    }


def test_a_leak_that_begins_after_days_has_its_line(tmp_path):
    def plan(hour):
        kept = int(max(hour - 150, 0) * 10 * MB)
        return holding(50 * MB + kept, kept)

    (finding,) = found(week(plan), tmp_path, "memory-growth")
    assert finding["src"] == "train.py:8" and "6 d 6 h into the run" in finding["message"]
    assert finding["at_stake_bytes"] == approx(177 * MB, rel=0.02)


@pytest.mark.parametrize(
    "megabytes",
    [lambda hour: min(hour, 100), lambda hour: hour % 24, lambda hour: 90 * (hour > 150)],
)
def test_memory_that_stops_or_falls_after_the_limit_is_no_leak(tmp_path, megabytes):
    trace = week(lambda hour: holding(int(MB * (50 + megabytes(hour)))))
    assert found(trace, tmp_path, "memory-growth") == []


def test_resident_memory_that_grows_late(tmp_path):
    trace = week(lambda hour: {"counters": {"RSS": [MB * (200 + 9 * max(hour - 140, 0))] * 3}})
    (finding,) = found(trace, tmp_path, "process-memory-growth")
    assert finding["at_stake_bytes"] == approx(9 * 27.7 * MB, rel=0.05)


def test_slow_steps_are_counted_in_the_bins_and_explained_by_the_excerpts(tmp_path):
    trace = week(lambda hour: {"slow": 1020})
    for start, first in ((HOUR, 100_000), (2 * HOUR, 200_000)):
        end = steps(trace, first, start + 1, [{"dot": 19.5, "data": ms} for ms in (1, 1, 1000, 1)])
        trace.excerpt(
            "slow", start, end - start + 1, index=first + 2, kind="train", src=LOOP["src"]
        )
    (finding,) = found(trace, tmp_path, "slow-iterations")
    assert finding["message"].startswith("302,400 of ") and finding["src"] == "train.py:4"
    assert "in the 2 that the file has in detail" in finding["evidence"]


@pytest.mark.parametrize(("percent", "is_stall"), [(0, True), (100, False)])
def test_a_stall_is_as_long_as_its_excerpt_says(tmp_path, percent, is_stall):
    trace, at = week(lambda hour: {}), 5 * HOUR
    trace.excerpt("stall", at - 100, 3100, at=at * 1000, us=600e6)
    trace.span("data", "DataLoader", at, 600_000, src="train.py:4")
    trace.sample(at, 600_000, trace.stack("<module> train.py:4", "get lib/queue.py:171"), "asleep")
    counter = {"ph": "C", "cat": "process", "name": "CPU", "pid": trace.pid, "ts": (at + 99) * 1000}
    trace.body.append({**counter, "args": {"percent": percent}})
    stalls = found(trace, tmp_path, "stall")
    expected = ["The program stood still for 10 min 0 s, in DataLoader at train.py:4."]
    assert [finding["message"] for finding in stalls] == expected * is_stall
    assert all(finding["threads"][0]["stack"][-1] == "get (lib/queue.py:171)" for finding in stalls)


@pytest.mark.parametrize("seed", range(20))
def test_no_interval_makes_the_findings_fail(tmp_path, seed):
    rng = random.Random(seed)
    trace, kind = (
        Builder().process(ended=rng.choice([None, "exit"])),
        rng.choice(["train", "inference"]),
    )
    start = steps(trace, 0, 0.0, [{"dot": 5}] * rng.choice([0, 3, 30]))
    trace.full(start)

    def odd(usual):
        return rng.choice([0, 1e-9, 1, 99_999]) if rng.random() < 0.1 else usual

    for place in range(40):
        each, count, length = 5 + 20 * (place > 25), int(odd(100)), odd(2000)
        more = {"threads": kind == "inference", **LOOP}
        sums = loop_sums(100 * place + 30, count, odd(each), kind, odd(each), **more)
        names = [("operator", "dot"), ("asleep", "f"), ("running", "f"), ("data", "DataLoader")]
        costs = [
            cost(*name, rng.choice(["a.py:1"] * 9 + [None]), int(odd(100)) % 999, odd(each))
            for name in rng.sample(names, rng.choice([0, 3, 4, 4]))
        ]
        counted = ("CPU", "Waiting for a core", "Throttled", "Threads", "RSS", "Memory: cpu/0")
        counters = {name: [odd(place * MB)] * 3 for name in counted if rng.random() < 0.9}
        trace.interval(start, length, sums, costs=costs, counters=counters)
        if rng.random() < 0.05:
            trace.excerpt("stall", start, odd(3000), at=start * 1000, us=odd(5e6))
        start += length
    assert json.dumps(trace.summary(tmp_path), allow_nan=False)
