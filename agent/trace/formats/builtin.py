"""Turns the events of MXNet's built-in profiler into mxprof's."""

from __future__ import annotations

from typing import Any, Dict

from ..events import Counter, Event, Metadata, Reading, Span

RawEvent = Dict[str, Any]

MAX_OPEN_SPANS = 10_000

_BEGIN = {"B": "B", "b": "b", "(": "("}
_END = {"E": "B", "e": "b", ")": "("}
_BOOKKEEPING = {"DeleteVariable", "DeleteOperator", "WaitForVar", "SetupExec", "Dummy_Wait", ""}


class BuiltinEvents:
    """Pairs begins with ends. The built-in's pids stand for devices and domains, not processes."""

    def __init__(self) -> None:
        self.seen = False
        self.origin_us: float | None = None
        self._open: dict[tuple[object, ...], float] = {}
        self._threads: dict[object, int] = {}

    def claims(self, event: RawEvent) -> bool:
        """Every built-in trace starts by naming the device `cpu/0` as process 0."""
        if not self.seen:
            self.seen = (event["ph"] == "B" and event.get("cat") == "operator") or (
                event["ph"] == "M" and event.get("args") == {"name": "cpu/0"}
            )
        return self.seen

    def translate(self, event: RawEvent) -> Event | None:
        """Raises KeyError, TypeError or ValueError on a malformed event."""
        phase, name, category = event["ph"], str(event.get("name")), str(event.get("cat", ""))
        if phase == "C" and category == "Device Storage":
            size = float(event["args"][name])
            # The unsigned counter wraps when it frees what it never saw allocated.
            return Counter(name, self._time(event), category, 0, Reading(size * (size < 2**63)))
        if phase not in _BEGIN and phase not in _END:
            return None
        if _is_second_copy(phase, category, name):
            return None
        key = (_BEGIN.get(phase) or _END[phase], event.get("tid"), category, name)
        if phase in _BEGIN:
            if len(self._open) >= MAX_OPEN_SPANS:
                del self._open[next(iter(self._open))]
            self._open[key] = self._time(event)
            return None
        start = self._open.pop(key, None)
        if start is None:
            return None
        if category in ("operator", "Custom Operator"):
            if name.rpartition("::")[2] in _BOOKKEEPING:
                return None
            if name == "ImperativeBulk" or name.startswith("["):
                category = "bulk"
        thread = self._threads.setdefault(event.get("tid"), len(self._threads) + 1)
        return Span(name, start, max(self._time(event) - start, 0.0), category, 0, thread)

    def info(self) -> Metadata:
        missing = [
            "MXNet's built-in profiler wrote this trace, so it has no source lines, layers, "
            "steps or waits. Record with mxprof to get them."
        ]
        return Metadata("mxprof_info", 0, {"engine": "builtin", "missing": missing})

    def _time(self, event: RawEvent) -> float:
        time = float(event["ts"])
        if self.origin_us is None:
            self.origin_us = time
        return time - self.origin_us


def _is_second_copy(phase: str, category: str, name: str) -> bool:
    """An operator is written as B/E under its device, and again as b/e under its domain."""
    return phase in "be" and (
        category == "operator"
        or (category == "Custom Operator" and not name.endswith("::pure_python"))
    )
