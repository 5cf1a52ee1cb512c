"""Synthetic runs of one small training program, which the gate's tests vary."""

import itertools
import random
import zlib

from synthetic import Builder

LAYERS = (("conv0", 16, 4.0), ("conv1", 32, 6.0), ("dense0", 64, 3.0), ("dense1", 10, 2.0))
LINES = ("fetch", "forward", "peek", "backward", "log", "wait")

_serials = itertools.count(1)


def src(text, shift=0, file="train.py"):
    return f"{file}:{10 + LINES.index(text) + shift}"


def training_run(
    steps=12,
    layers=LAYERS,
    shift=0,
    file="train.py",
    peek=lambda step: 0,
    log=lambda step: 0,
    batch=lambda step: 8,
    workspace=lambda step: 0,
    python=0.0,
    data=0.0,
    speed=1.0,
    noise=0.0,
    seed=0,
    held=1_000_000,
    started=None,
    info=None,
    **ending,
):
    """`layers` has (name, width, ms). `peek` and `log` give a step's syncs at those lines.

    `speed` scales all times. `noise` scales each layer's, by one factor for the whole run.
    """
    serial = next(_serials)
    origin = (1_700_000_000 + (serial if started is None else started)) * 10**9
    trace = Builder(run=f"run-{serial}", origin_unix_ns=origin)
    at = {text: src(text, shift, file) for text in LINES}
    owners = [{"src": at["forward"], "bytes": 3_000_000}, {"src": at["fetch"], "bytes": held}]
    memory = {"cpu/0": {"peak_bytes": 3_000_000 + held, "at_peak": owners}}
    trace.process(**{"memory": memory, **ending})
    trace.head[-1]["args"].update(info or {})
    for text, place in at.items():
        line = {"src": place, "function": "main", "digest": f"{zlib.crc32(text.encode()):x}"}
        trace.head.append({"ph": "M", "name": "mxprof_line", "pid": trace.pid, "args": line})
    chance = random.Random(seed)
    luck = {name: chance.lognormvariate(0, noise) for name, _, _ in layers}
    now = 0.0

    def call(cat, name, ms, **args):
        nonlocal now
        trace.span(cat, name, now, ms, step=step, **args)
        now += ms

    for step in range(steps):
        start = now
        call("data", "DataLoader", 0.1 * speed + data, src=at["fetch"])
        call("dispatch", "CachedOp", 0.5 * speed, src=at["forward"], layer="net")
        dispatched = now
        for _ in range(peek(step)):
            call("blocking", "asnumpy", 0.01, src=at["peek"])
        call("dispatch", "backward", 0.5 * speed, src=at["backward"])
        now += python
        for _ in range(log(step)):
            call("blocking", "asscalar", 0.01, src=at["log"])
        end = now
        for name, width, ms in layers:
            ms *= speed * luck[name] * (5 if step == 0 else 1) / 2
            args = {"layer": f"net/{name}", "shapes": [[batch(step), width]], "step": step}
            alloc = 4000 * batch(step) * width + workspace(step)
            for operator, start_ms, own in (
                ("Dense", end, {"src": at["forward"], "alloc": alloc}),
                ("_backward_Dense", end + ms, {"src": at["backward"]}),
            ):
                queued = (start_ms - dispatched) * 1000
                trace.operator(operator, start_ms, ms, queued=queued, **own, **args)
            end += 2 * ms
        call("blocking", "waitall", end - now, src=at["wait"])
        trace.step(step, start, now - start)
        trace.body[-1]["args"]["thread"] = trace.pid
    return trace


def slower(name, factor, layers=LAYERS):
    return tuple((n, width, ms * factor if n == name else ms) for n, width, ms in layers)
