"""Turns the events of MXNet's built-in profiler into mxprof's."""

from __future__ import annotations

from ..events import Args, Counter, Event, Metadata, RawEvent, Reading, Span
from .pairing import BEGIN_OF, BEGINS, span_key

_BOOKKEEPING = {
    "DeleteVariable",
    "DeleteOperator",
    "WaitForVar",
    "CustomOperatorWait",
    "SetupExec",
    "Dummy_Wait",
    "",
}
_NO_ARGS = Args()


class BuiltinEvents:
    """Takes events as `in_pairs` orders them. Their pids stand for devices and domains."""

    def __init__(self) -> None:
        self.seen = False
        self.origin_us: float | None = None
        self._begin: tuple[tuple[str, ...], float] | None = None
        self._threads: dict[object, int] = {}
        self._gpus: dict[str, Args] = {}  # by pid

    def claims(self, event: RawEvent) -> bool:
        """The built-in first names the device `cpu/0`, but any event may have been moved first."""
        if not self.seen:
            phase, thread = event["ph"], event.get("tid")
            self.seen = (
                (phase == "B" and event.get("cat") == "operator")
                or (phase == "M" and event.get("args") == {"name": "cpu/0"})
                # It writes a hash in place of a thread's id.
                or (phase != "X" and isinstance(thread, (int, float)) and thread >= 2**53)
            )
        return self.seen

    def translate(self, event: RawEvent) -> Event | None:
        """Raises KeyError, TypeError or ValueError on a malformed event."""
        phase, name, category = event["ph"], str(event.get("name")), str(event.get("cat", ""))
        if phase == "C" and category == "Device Storage":
            size = float(event["args"][name])
            # The unsigned counter wraps when it frees what it never saw allocated.
            return Counter(name, self._time(event), category, 0, Reading(size * (size < 2**63)))
        if phase == "M" and name == "process_name":
            device = str(event["args"]["name"])
            if device.startswith("gpu/"):
                self._gpus[str(event.get("pid"))] = Args(device=device)
        if phase not in BEGINS and phase not in BEGIN_OF:
            return None
        if _is_second_copy(phase, category, name):
            return None
        if phase in BEGINS:
            self._begin = span_key(event), self._time(event)
            return None
        begin, self._begin = self._begin, None
        if begin is None or begin[0] != span_key(event):
            return None
        start = begin[1]
        if category in ("operator", "Custom Operator"):
            if name.rpartition("::")[2] in _BOOKKEEPING:
                return None
            if name == "ImperativeBulk" or name.startswith("["):
                category = "bulk"
        thread = self._threads.setdefault(event.get("tid"), len(self._threads) + 1)
        args = self._gpus.get(str(event.get("pid")), _NO_ARGS)
        return Span(name, start, max(self._time(event) - start, 0.0), category, 0, thread, args)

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
