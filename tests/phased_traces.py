"""Traces with several phases, for the tests of the commands and the report."""

from synthetic import EXTRA_TRACK, Builder


def add_loop(trace, start, durations, kind="train", line=10, first=0, asleep=0.0, model="net"):
    """Each turn queues one operator and waits for it. Returns the time of the end."""
    now, operator = start, "Convolution" if kind == "train" else "FullyConnected"
    call, read = f"train.py:{line + 1}", f"train.py:{line + 2}"
    for index, duration in enumerate(durations, first):
        began, now = now, now + asleep
        trace.span("dispatch", "CachedOp", now, 0.1, src=call, layer=model, asleep=asleep * 1000)
        trace.operator(operator, now + 0.1, duration - 0.1, src=call, layer=model, queued=50)
        trace.wait(now + 0.1, duration - 0.1, read, (operator, call, duration - 0.1))
        now += duration
        step = {"kind": kind, "index": index, "thread": trace.pid, "model": model}
        trace.span("step", "step", began, now - began, EXTRA_TRACK, src=f"train.py:{line}", **step)
    return now


def with_validation():
    """Start-up, and two epochs of five 20 ms steps and of four batches that wait 30 ms for data."""
    trace = Builder().process()
    trace.span("setup", "import", 0, 300).span("setup", "load parameters", 300, 100)
    now = 400
    for epoch in range(2):
        now = add_loop(trace, now, [20] * 5, first=5 * epoch)
        for batch in range(4):
            trace.span("data", "DataLoader", now, 30, src="train.py:20")
            now = add_loop(trace, now + 30, [2], "inference", 20, first=4 * epoch + batch)
    return trace


def sampled_loop(*frames, at=11, steps=10, every=5.0, state="running", trace=None):
    """A `for` on lines 10 to 14. Each turn spends 20 ms in `frames`, called from line `at`."""
    trace = trace or Builder().process()
    python = trace.stack(f"main train.py:{at}", *frames)
    model, read = (trace.stack(f"main train.py:{line}") for line in (12, 13))
    loop = {"src": "train.py:10", "loop": "train.py:10-14", "for": True, "thread": trace.pid}
    for index in range(steps):
        now = 22 * index + 20
        trace.samples(now - 20, 20, python, state, every=every)
        trace.span("dispatch", "CachedOp", now, 1, src="train.py:12", layer="net", stack=model)
        trace.operator("dot", now + 1, 1, src="train.py:12", layer="net", queued=500, stack=model)
        trace.wait(now + 1, 1, "train.py:13", ("dot", "train.py:12", 1), stack=read)
        trace.step(index, now - 20, 22, **loop)
    return trace


def killed_in_python():
    """Its last call ends 5 s before its last write."""
    trace = Builder().process(ended=None, status=None, last_ts=5_120_000)
    add_loop(trace, 0, [20] * 6)
    return trace
