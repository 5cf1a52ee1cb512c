"""Synthetic traces of a file that reached its size limit."""

from synthetic import Builder, loop_sums

LOOP = {"src": "train.py:4", "loop": "train.py:4-8"}
VALIDATION = {"src": "train.py:20", "loop": "train.py:20-22", "kind": "inference"}
MB = 1_000_000


def iterations(trace, first, count, start, each=10.0, loop=LOOP, data=0, **more):
    """Each fetches for `data` ms, queues for 1 ms, and then waits for one operator."""
    for index in range(first, first + count):
        began = start + (index - first) * each
        now, work = began + data, each - data - 1
        if data:
            trace.span("data", "DataLoader", began, data, src=loop["src"])
        trace.span("dispatch", "dot", now, 1, src="train.py:5")
        trace.operator("dot", now + 1, work, src="train.py:5", queued=500, **more)
        trace.wait(now + 1, work, "train.py:8", ("dot", "train.py:5", work))
        trace.step(index, began, each, thread=trace.pid, **loop)
    return trace


def levels(size, cpu=100):
    """Of arrays that rise by 1 MB from `size`, and of 100 MB beside them."""
    arrays = [size, size + MB // 2, size + MB]
    threads = {"Threads": [4, 4, 4], "CPU": [cpu] * 3}
    return {"Memory: cpu/0": arrays, "RSS": [own + 100 * MB for own in arrays], **threads}


def long_run(**stay):
    """100 ms in the timeline, a second at the same pace, and two at half of it."""
    trace = iterations(Builder().process(**stay), 0, 10, 0).full(100).memory(0, MB)
    quick = loop_sums(10, 100, 10, dispatch=1, compute=9, **LOOP)
    slow = loop_sums(110, 100, 20, dispatch=1, compute=19, **LOOP)
    trace.interval(100, 1000, quick, counters=levels(MB))
    trace.interval(1100, 2000, slow, counters=levels(50 * MB, cpu=40))
    iterations(trace.excerpt("last", 3000, 100), 205, 4, 3000, 20)
    iterations(trace, 209, 1, 3080, 20, error="no good")
    trace.totals("operator", "dot", 195, 900 + 95 * 19, src="train.py:5")
    return trace.totals("step", "step", 195, 2900, kind="train", src=LOOP["src"])
