"""Programs whose functions time themselves. Usage: NAME. Writes the seconds to timers.json."""

from __future__ import annotations

import ctypes
import functools
import json
import multiprocessing
import os
import queue
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, Iterable

import numpy as np
from mxnet import autograd, gluon, nd

LIBC = ctypes.PyDLL(None)  # its calls keep the GIL, so a timer causes no switch of threads


def running_time() -> float:
    """On a core, or ready for one, as both samplers mean it."""
    text = ctypes.create_string_buffer(128)
    descriptor = LIBC.open(b"/proc/thread-self/schedstat", os.O_RDONLY)
    LIBC.read(descriptor, text, len(text) - 1)
    LIBC.close(descriptor)
    return time.thread_time() + int(text.value.split()[1]) / 1e9


CLOCKS = {"wall": time.perf_counter, "running": running_time}
seconds: dict[str, Any] = {}  # shared with forked workers


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    sums = seconds[function.__name__] = multiprocessing.Array("d", len(CLOCKS))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        before = [clock() for clock in CLOCKS.values()]
        result = function(*arguments)
        after = [clock() for clock in CLOCKS.values()]
        with sums:
            sums[:] = [total + end - start for total, start, end in zip(sums, before, after)]
        return result

    return call


@timed
def python_loop(count: int) -> int:
    return sum(number * number for number in range(count))


@timed
def native_with_gil(size: int) -> None:
    re.findall("a*b", "a" * size)


@timed
def native_without_gil(size: int) -> None:
    np.sort(np.random.rand(size))


@timed
def recursion(depth: int) -> None:
    def branch(left: int) -> int:
        return branch(left - 1) + branch(left - 1) if left else 1

    branch(depth)


@timed
def sleeping(duration: float) -> None:
    time.sleep(duration)


@timed
def training_step(net: gluon.Block, trainer: gluon.Trainer, batch: nd.NDArray) -> None:
    with autograd.record():
        loss = net(batch).square().mean()
    loss.backward()
    trainer.step(len(batch))
    loss.wait_to_read()


def train(batches: Iterable[nd.NDArray]) -> None:
    net = gluon.nn.Sequential()
    net.add(*(gluon.nn.Dense(128, activation="relu") for _ in range(6)))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for batch in batches:
        training_step(net, trainer, batch)


def prepare(_: object = None) -> np.ndarray:
    python_loop(60_000)
    native_with_gil(1500)
    native_without_gil(40_000)
    recursion(13)
    sleeping(0.002)
    return np.ones((32, 128), "float32")


def one_thread() -> None:
    train(nd.array(prepare()) for _ in range(1200))


def two_threads() -> None:
    ready: queue.Queue[np.ndarray] = queue.Queue(4)
    threading.Thread(target=lambda: [ready.put(prepare()) for _ in range(1200)]).start()
    train(nd.array(ready.get()) for _ in range(1200))


def workers() -> None:
    data = gluon.data.SimpleDataset(range(2400)).transform(prepare)
    train(gluon.data.DataLoader(data, 2, num_workers=2))


if __name__ == "__main__":
    {"one_thread": one_thread, "two_threads": two_threads, "workers": workers}[sys.argv[1]]()
    by_clock = {
        clock: {name: sums[index] for name, sums in seconds.items()}
        for index, clock in enumerate(CLOCKS)
    }
    Path("timers.json").write_text(json.dumps(by_clock))
