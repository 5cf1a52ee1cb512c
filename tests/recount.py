"""Works out a summary's figures a second time, naively, from a trace's raw events."""

import collections
import math
import statistics

from pytest import approx
from synthetic import PARTS


def is_unfinished(event):
    return event.get("args", {}).get("unfinished")


def sums(rows, key):
    totals = collections.Counter()
    for args in rows:
        totals[key(args)] += args["total_us"] / 1000
    return totals


def column(rows, key, value):
    return {row[key]: row[value] for row in rows if row[value]}


def close_to(totals):
    return approx({key: ms for key, ms in totals.items() if key is not None and ms}, abs=1e-4)


def check_summary(summary, trace):
    """`trace` is a harness.Trace. Completed spans and totals both become rows like totals."""
    spans = [span for span in trace.spans() if not is_unfinished(span)]
    cuts = {e["pid"]: e["args"].get("truncated_ts") for e in trace.metadata("mxprof_process")}
    rows = [{**span, **span.get("args", {}), "count": 1, "total_us": span["dur"]} for span in spans]
    for row in rows:  # excerpts count as totals do
        if row["ts"] >= (cuts.get(row["pid"]) or math.inf):
            del row["dur"]
            row.pop("waited_for", None)
    totals = [{**event["args"], "pid": event["pid"]} for event in trace.metadata("mxprof_totals")]
    of = collections.defaultdict(list)
    for row in rows + totals:
        of[row["cat"]].append(row)
    assert summary["run"]["events"] == len(trace.events)
    check_operators(summary, of["operator"], of["Custom Operator"])
    check_waits(summary, of["blocking"])
    check_custom_ops(summary, of["Custom Operator"], of["blocking"])
    main_steps = [step for step in of["step"] if step["pid"] == summary["main_pid"]]
    check_steps(summary, main_steps, trace)
    check_memory(summary, trace)


def check_operators(summary, operators, custom):
    counts = collections.Counter()
    for operator in operators:
        counts[operator["name"]] += operator["count"]
    assert counts and column(summary["operators"], "name", "count") == counts
    by_name = sums(operators, lambda operator: operator["name"])
    assert column(summary["operators"], "name", "total_ms") == close_to(by_name)
    assert summary["operator_ms"] == approx(sum(by_name.values()))
    for row in summary["operators"]:
        times = [op["dur"] / 1000 for op in operators if op["name"] == row["name"] and "dur" in op]
        assert row["median_ms"] == (approx(statistics.median(times), abs=1e-5) if times else None)
    for direction, backward in (("forward_ms", None), ("backward_ms", True)):
        own = [operator for operator in operators if operator.get("backward") == backward]
        by_layer = sums(own, lambda operator: operator.get("layer"))
        assert column(summary["layers"], "name", direction) == close_to(by_layer)
    inner = [span for span in custom if not span["name"].endswith("::pure_python")]
    by_line = sums(operators + inner, lambda operator: operator.get("src"))
    assert column(summary["lines"], "src", "operator_ms") == close_to(by_line)


def check_waits(summary, waits):
    by_line = close_to(sums(waits, lambda wait: wait.get("src")))
    known = [row for row in summary["waits"] if row["src"]]
    assert column(known, "src", "total_ms") == by_line
    assert column(summary["lines"], "src", "blocked_ms") == by_line
    for row in summary["waits"]:
        own = [wait for wait in waits if wait.get("src") == row["src"]]
        explained = sum(cause["us"] for wait in own for cause in wait.get("waited_for", ())) / 1000
        assert row["count"] == sum(wait["count"] for wait in own)
        named = [cause["total_ms"] for cause in row["waited_for"] if cause["why"] != "rest"]
        assert sum(named) == approx(explained, abs=1e-3)
        assert sum(c["total_ms"] for c in row["waited_for"]) == approx(row["total_ms"], abs=1e-3)


def check_custom_ops(summary, spans, waits):
    blocked = sums(waits, lambda wait: wait.get("custom"))
    parts = sums(spans, lambda span: tuple(span["name"].split("::")))
    assert {row["name"] for row in summary["custom_ops"]} == {owner for owner, _ in parts}
    for row in summary["custom_ops"]:
        name, body = row["name"], parts[row["name"], "pure_python"]
        inner = sum(ms for (owner, _), ms in parts.items() if owner == name) - body
        expected = (body - blocked[name], blocked[name], inner)
        found = (row["python_ms"], row["blocked_ms"], row["operator_ms"])
        assert found == approx(expected, abs=1e-4)


def check_steps(summary, steps, trace):
    assert summary["steps"]["count"] == sum(step["count"] for step in steps)
    # A step's span ends somewhere inside its turn of the loop, so each end may be a turn off.
    times = [step["dur"] / 1000 for step in steps if step.get("index") and "dur" in step]
    loop = summary["phases"][summary["main_phase"]]
    assert loop["steps"]["measured"] == summary["steps"]["count"] - 1
    assert sum(times[2:]) <= loop["wall_ms"] + 1e-3
    assert loop["wall_ms"] == approx(summary["breakdown"]["wall_ms"], abs=1e-3)
    for time in (phase["breakdown"] for phase in summary["phases"]):
        assert sum(time[f"{part}_ms"] for part in PARTS) == approx(time["wall_ms"], abs=1e-3)
    own = [event for event in trace.events if event["pid"] == summary["main_pid"] and "ts" in event]
    ends = [event["ts"] + event.get("dur", 0) for event in own if not is_unfinished(event)]
    length = (max(ends) - min(event["ts"] for event in own)) / 1000
    assert length <= sum(phase["wall_ms"] for phase in summary["phases"]) + 1


def check_memory(summary, trace):
    peaks = [stay["args"]["memory"].get("cpu/0", {}) for stay in trace.metadata("mxprof_process")]
    use = summary["memory"]["cpu/0"]
    levels = [e["args"]["bytes"] for e in trace.events if e.get("name") == "Memory: cpu/0"]
    assert use["peak_bytes"] == max([*levels, *(peak.get("peak_bytes", 0) for peak in peaks)])
    assert sum(owner["bytes"] for owner in use["at_peak"]) in (0, use["peak_bytes"])
