"""Time and memory by Python stack, layer and operator: what the flame graph and the export show."""

from __future__ import annotations

import collections
import functools
from typing import Dict, Iterator, NamedTuple

from ..errors import UserError
from ..trace.events import ASLEEP, GIL, RUNNING, DeviceMemory
from ..trace.kinds import Kind
from ..units import duration
from .layers import Layers, LayerView
from .memory import curves_of, peak_of, recorded_peaks
from .results import ms
from .run import ProcessRun, Site
from .run_phases import RunPhases
from .samples import sampled
from .stacks import USER, FrameTree, Function, Stack
from .window import Selection, Window

OPERATORS, PYTHON, WALL, MEMORY = WEIGHTS = ("operators", "python", "wall", "memory")

_NOT_RUNNING = {ASLEEP: "(asleep)", GIL: "(waiting for the GIL)"}
_NO_FRAMES, _NO_OWNER = "(no stack)", "(small or unknown owners)"


class FlamePath(NamedTuple):
    """Where some time or memory belongs, from the outside in. Any part may be missing.

    `helper` names a process such as a loader's worker, whose frames would pass for its parent's.
    `remark` stands where no function, layer or operator can, as `(asleep)` does.
    """

    helper: str | None = None
    stack: Stack | None = None
    layer: str | None = None
    operator: str | None = None
    backward: bool = False
    remark: str | None = None


# Microseconds or bytes.
Weights = Dict[FlamePath, float]


class MissingWeight(UserError):
    """The trace, or its window, has nothing of this weight. The message says why."""


class DevicePeak(NamedTuple):
    selection: Selection
    memory: DeviceMemory
    is_recorded: bool  # or else read from the counter, which knows no owners


class WeightedStacks:
    """Each weight adds up to the figure that the summary of the same window gives."""

    def __init__(self, phases: RunPhases, window: Window, layers: LayerView) -> None:
        self._run, self._window, self._layer_view = phases.run, window, layers
        self._chosen = phases.choose(window)
        self._selections = self._chosen.in_detail
        self._tree_of_lines = FrameTree()

    def weigh(self, weight: str, device: str | None = None) -> Weights:
        """Without `device`, memory is that of the device with the highest peak."""
        if weight == MEMORY:
            rows = self._memory(device)
        else:
            rows = self._operators() if weight == OPERATORS else self._samples(weight)
        weights: Weights = collections.defaultdict(float)
        for origin, value in rows:
            if value > 0:
                weights[origin] += value
        if not weights:
            raise MissingWeight(self._why_empty(weight))
        return weights

    def _frame_of_line(self, process: ProcessRun, src: str | None) -> Stack | None:
        """Stands in for the stack that a trace lacks."""
        if src is None:
            return None
        path, _, line = src.rpartition(":")
        if not (path and line.isascii() and line.isdecimal() and len(line) < 10):
            return self._tree_of_lines.child(None, Function(src))
        name = process.lines[src].function if src in process.lines else ""
        return self._tree_of_lines.child(None, Function(name or "?", path, owner=USER), int(line))

    @functools.cached_property
    def _work(self) -> list[tuple[ProcessRun, Site, int, float]]:
        """Operator time by site and stack. A `Custom` span covers all that its body did."""
        work = []
        for selection in self._selections:
            process = selection.process
            table = selection.queued_rows(process.operators)
            sums: dict[tuple[int, int], float] = collections.defaultdict(float)
            for key, us in zip(zip(table.sites, table.stacks), table.durations):
                sums[key] += us
            work += [(process, process.sites[n], stack, us) for (n, stack), us in sums.items()]
        for spans in self._run.trace.totals if self._window.is_whole else ():
            process = self._run.processes[spans.pid]
            work.append((process, Site.of(spans.like()), spans.stack, spans.total_us))
        return [row for row in work if row[1].kind is Kind.OPERATOR]

    @functools.cached_property
    def _layer_names(self) -> dict[tuple[int, str], str]:
        """As in the table of layers, however it is grouped."""
        layers = Layers()
        for process, site, _, us in self._work:
            layers.add(process, site, 1, us)
        for selection in self._selections if self._layer_view.by == "model" else ():
            numbers = {number for table in selection.tables() for number in table.sites}
            sites = map(selection.process.sites.__getitem__, numbers)
            layers.block_names.update(site.name for site in sites if site.kind is Kind.MODEL_CALL)
        return layers.row_names(self._layer_view)

    def _layer(self, process: ProcessRun, layer: str | None) -> str | None:
        if not layer:
            return None
        if (process.pid, layer) in self._layer_names:
            return self._layer_names[process.pid, layer]
        # It holds memory, and ran no operator of its own.
        block = "/".join(layer.split("/")[: self._layer_view.depth])
        types = process.process.layer_types if self._layer_view.by == "type" else {}
        return types.get(block) or block

    def _operators(self) -> Iterator[tuple[FlamePath, float]]:
        for process, site, stack, us in self._work:
            frames = process.stacks[stack] or self._frame_of_line(process, site.args.src)
            layer = self._layer(process, site.args.layer)
            yield (
                FlamePath(_helper(process), frames, layer, site.name or "?", site.args.backward),
                us,
            )

    def _samples(self, weight: str) -> Iterator[tuple[FlamePath, float]]:
        for selection in self._selections:
            helper = _helper(selection.process)
            for samples in sampled(selection):
                if weight == WALL or samples.state == RUNNING:
                    remark = _NOT_RUNNING.get(samples.state, None if samples.stack else _NO_FRAMES)
                    yield FlamePath(helper, samples.stack, remark=remark), samples.us

    @functools.cached_property
    def peaks(self) -> dict[str, DevicePeak]:
        """By device, highest first. Each is that of the process in which it was highest.

        Peaks come at different moments, so their sum would be a level that was never reached.
        """
        found = []
        for selection in map(self._chosen.with_counters, self._chosen.selections):
            recorded = recorded_peaks(selection)
            found += [(name, DevicePeak(selection, peak, True)) for name, peak in recorded.items()]
            for name, curve in curves_of(selection).items():
                found += (
                    []
                    if name in recorded
                    else [(name, DevicePeak(selection, peak_of(curve), False))]
                )
        highest: dict[str, DevicePeak] = {}
        for name, peak in sorted(found, key=lambda item: -item[1].memory.peak_bytes):
            highest.setdefault(name, peak)
        return highest

    def _memory(self, device: str | None) -> Iterator[tuple[FlamePath, float]]:
        if not self.peaks:
            return
        device = device or next(iter(self.peaks))
        if device not in self.peaks:
            known = ", ".join(list(self.peaks)[:20])
            raise MissingWeight(f"no memory was allocated on {device}; choose from {known}")
        selection, memory, is_recorded = self.peaks[device]
        process = selection.process
        if not is_recorded:
            raise MissingWeight(self._why_no_owners(process, device))
        owners: list[tuple[Stack | None, str | None, str | None, int]] = [
            (process.stacks[owner.stack], owner.layer, owner.operator, owner.bytes)
            for owner in memory.stacks_at_peak
        ]
        if not any(owner[0] for owner in owners):
            owners = [
                (self._frame_of_line(process, owner.src), owner.layer, None, owner.bytes)
                for owner in memory.at_peak
            ]
        owners.append((None, None, None, memory.peak_bytes - sum(owner[3] for owner in owners)))
        for stack, layer, operator, size in owners:
            remark = None if stack or layer or operator else _NO_OWNER
            layer = self._layer(process, layer)
            yield FlamePath(_helper(process), stack, layer, operator, remark=remark), size

    def _why_no_owners(self, process: ProcessRun, device: str) -> str:
        if self._run.trace.is_builtin:
            return "MXNet's own profiler does not record who holds memory; record with mxprof"
        whole = recorded_peaks(Selection(process)).get(device)
        if whole is None:
            return (
                f"the file lacks the owners of the peak on {device}, as one does that is torn or "
                "cut from another time; use a whole trace"
            )
        return (
            f"owners are known only at the run's peak on {device}, which came after "
            f"{duration(ms(whole.peak_ts - self._run.start))}, outside {self._window.describe()}; "
            "choose a window that has it, or record just this part with MXPROF_STEPS"
        )

    def _why_empty(self, weight: str) -> str:
        infos = [process.info for process in self._run.trace.processes.values()]
        if weight in (PYTHON, WALL) and self._run.trace.is_builtin:
            return "MXNet's own profiler does not sample Python; record with mxprof"
        if weight in (PYTHON, WALL) and not any(info.sample_rate for info in infos):
            return (
                "Python was not sampled in this run; record it again without "
                "MXPROF_SAMPLE_RATE=0, where `mxprof doctor` says that sampling works"
            )
        what, way_out = {
            OPERATORS: ("operator ran", "check that MXNET_PROFILER_MODE does not leave them out"),
            MEMORY: ("memory was recorded", "check that MXNET_PROFILER_MODE does not leave it out"),
            PYTHON: (
                "sample found Python running",
                "raise MXPROF_SAMPLE_RATE, or record for longer",
            ),
            WALL: ("sample was taken", "raise MXPROF_SAMPLE_RATE, or record for longer"),
        }[weight]
        if self._window.is_whole:
            return f"no {what} in this trace; {way_out}"
        return f"no {what} in {self._window.describe()}; choose a wider window"


def _helper(process: ProcessRun) -> str | None:
    return f"({process.process.info.role})" if process.is_helper else None
