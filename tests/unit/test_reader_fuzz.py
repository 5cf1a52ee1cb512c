"""Whatever is done to a trace, each command gives a result or one line of error."""

import copy
import gzip
import json
import os
import random

import pytest
from full_traces import long_run
from phased_traces import sampled_loop
from synthetic import Builder, awkward, compact, training

from mxprof.analysis.flame import WEIGHTS
from mxprof.commands import main

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
ODD_VALUES = [None, True, -1, 0, 0.5, 1e-320, 9e17, 1e308, -9e17, 10**30, 10**400, "", "\ud800"]
ODD_VALUES += ["step", "operator", "data", "X", "M", "B", "C", "s", [], [None], {}, {"\ud800": 1}]
ODD_BYTES = [b'"', b"\\", b"\n", b"{", b"}", b"[", b"]", b",", b"\0", b"\xff", b"1e999", b"NaN"]


def seed_trace():
    memory = {"cpu/0": {"peak_bytes": 9, "peak_ts": 1, "at_peak": [{"src": "a:1", "bytes": 9}]}}
    trace = Builder().process(rank=0, memory=memory, dropped_events=1, last_ts=5)
    trace.totals("operator", "dot", 2, 1).totals("step", "step", 2, 1)
    stack = trace.stack("<module> a.py:1", "fit lib/b.py:2", "dot mxnet/c.py:3")
    memory["cpu/0"]["stacks_at_peak"] = [{"stack": stack, "layer": "net", "bytes": 9}]
    trace.operator("dot", 1, 1, stack=stack, layer="net").show_stacks()
    trace.sample(1, 5, stack).sample(6, 50, stack, "asleep").sample(None, 5, stack)
    trace.span("mkldnn", "reorder", 1, 1, phase="exec")
    return training(trace, steps=4, data=1, communication=1)


def sampled_trace():
    return sampled_loop("*batches a.py:30", "decode a.py:40", at=10, steps=4)


def damage_bytes(rng):
    trace = rng.choice([seed_trace, awkward, long_run])()
    data = rng.choice([trace.text(), json.dumps(trace.document(), indent=1)]).encode()
    data = bytearray(rng.choice([data, data, gzip.compress(data, mtime=0)]))
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(ODD_BYTES), data[other : other + 200]])
        data[start : start + rng.choice([0, 1, 40, len(data)])] = piece
    return bytes(data)


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from slots(value[key])


def damage_values(rng):
    trace = rng.choice([seed_trace, sampled_trace, long_run])()
    events = trace.events()
    for _ in range(rng.choice([1, 1, 3])):
        # Metadata is rare in a trace, and has the most fields.
        victim = rng.choice([trace.other_data, rng.choice(events[-3:]), *rng.sample(events, 3)])
        holder, key = rng.choice(list(slots(victim)))
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    if rng.random() < 0.2:
        rng.shuffle(events)
    opening = compact({"otherData": trace.other_data, "traceEvents": []})[:-2]
    return (opening + "\n" + ",\n".join(map(compact, events)) + "\n]}").encode()


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("damage", [damage_bytes, damage_values])
@pytest.mark.slow
def test_damage_never_escapes_as_an_exception(damage, tmp_path, capsys):
    path, output = tmp_path / "fuzzed.json", tmp_path / "output"
    whole = str(seed_trace().write(tmp_path / "whole.json"))
    statuses = set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        path.write_bytes(damage(rng))
        for command in (
            ["summary", "--format", "json"],
            rng.choice(
                [["summary"], ["summary", "--format", "markdown"], ["report", f"-o{output}"]]
            ),
            [
                "merge",
                f"-o{output}",
                *rng.choice([[], ["--time=:0.03"]]),
                *rng.choice([[], [whole]]),
            ],
            ["export", f"-o{output}", f"--weight={rng.choice(WEIGHTS)}"],
        ):
            status = main([*command, str(path)])
            printed = capsys.readouterr()
            statuses.add(status)
            if status:
                assert printed.err.startswith("mxprof: error: "), seed
                assert printed.err.count("\n") == 1, seed
            elif "json" in command:
                strict_json(printed.out)
            elif "merge" in command:
                assert "traceEvents" in strict_json(output.read_text(encoding="utf-8")), seed
    assert statuses == {0, 2}
