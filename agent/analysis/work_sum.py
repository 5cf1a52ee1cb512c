"""FLOPs and bytes, added up over runs of operators."""

from __future__ import annotations

from typing import Any

from .run import Site

# Times have three decimals, so less than this is no measurement.
_LEAST_US = 0.001
# More runs than this are a damaged sum.
_MAX_COUNT = 2**63


def per_nanosecond(amount: int, us: float) -> float | None:
    return float(f"{amount / us / 1000:.6g}") if us >= _LEAST_US else None


class WorkSum:
    """A total is None once a run could not be counted, since a part would pass for the whole.

    A rate is the work of the runs that were counted and timed, over the time of those same runs.
    """

    __slots__ = ("_dtypes", "_timed_bytes", "_timed_flops", "_timed_us", "bytes", "flops")

    def __init__(self) -> None:
        self.flops: int | None = 0
        self.bytes: int | None = 0
        self._timed_flops = self._timed_bytes = 0
        self._timed_us = 0.0
        self._dtypes: set[str] = set()

    def add(self, site: Site, count: int, us: float) -> None:
        if signature := site.signature:
            # Further outputs are an operator's own, such as the places of pooling's maxima.
            arrays = (*signature.inputs, *(signature.outputs or ())[:1])
            self._dtypes.update(array.dtype for array in arrays if array.dtype)
        if not site.work or not 0 <= count < _MAX_COUNT:
            self.flops = self.bytes = None
            return
        flops, moved = count * site.work.flops, count * site.work.bytes
        if self.flops is not None and self.bytes is not None:
            self.flops += flops
            self.bytes += moved
        if not site.args.launch_only:
            self._timed_flops += flops
            self._timed_bytes += moved
            self._timed_us += us

    @property
    def gflop_per_s(self) -> float | None:
        return per_nanosecond(self._timed_flops, self._timed_us)

    @property
    def gb_per_s(self) -> float | None:
        return per_nanosecond(self._timed_bytes, self._timed_us)

    def columns(self) -> dict[str, Any]:
        """By their names in a row of the summary."""
        figures = ("flops", "bytes", "gflop_per_s", "gb_per_s")
        return {"dtypes": sorted(self._dtypes), **{name: getattr(self, name) for name in figures}}
