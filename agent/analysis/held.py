"""The memory that a process holds in its own order, which scheduling does not move."""

from __future__ import annotations

import collections

from ..trace.events import HeldStep
from .curve import Curve


class Held:
    """A curve has a value at the end of each step: a device's peak in it, or a line's bytes."""

    def __init__(self) -> None:
        self.peaks: dict[str, Curve] = collections.defaultdict(Curve)
        self.lines: dict[tuple[str, str], Curve] = collections.defaultdict(Curve)
        self.test_peaks: dict[str, HeldStep] = {}

    def add(self, step: HeldStep) -> None:
        if step.test is not None:
            if step.peak_bytes >= self.test_peaks.get(step.test, step).peak_bytes:
                self.test_peaks[step.test] = step
            return
        self.peaks[step.device].add(step.at, step.peak_bytes)
        for line in step.lines:
            self.lines[step.device, line.src or ""].add(step.at, line.bytes)
