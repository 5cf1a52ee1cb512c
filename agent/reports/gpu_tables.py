"""Tables of the GPUs: their time, their copies, and who held one that ran out of memory."""

from __future__ import annotations

from typing import Iterator

from msgspec.structs import asdict

from .. import units
from ..analysis.results import DeviceUse, Summary
from .table import (
    BLANK,
    UNKNOWN,
    Cell,
    Row,
    Section,
    count,
    first_details,
    rate,
    share,
    size,
    text,
    total_ms,
)

_CAUSES = {
    "loading_ms": "idle: loading a batch",
    "launching_ms": "idle: launching operators",
    "syncing_ms": "idle: syncing",
    "python_ms": "idle: other Python",
    "copying_ms": "idle: copying with the host",
    "communication_ms": "idle: communication",
    "preparing_ms": "autotuning or compiling, and no steady work",
    "other_gpus_ms": "idle: other GPUs at work",
    "cpu_operators_ms": "idle: operators on the CPU",
    "no_request_ms": "idle: no request",
    "unknown_ms": "idle: the host's work is not in this trace",
}
_DESTINATIONS = {"device": "host to {}", "host": "{} to host", "peer": "{} to another GPU"}
_LEAST_SHARE = 0.0005


def gpus(summary: Summary) -> Iterator[Section]:
    rows = [_row(summary, name, use) for name, use in summary.devices.items()]
    lead = (
        "The time in which each ran kernels, and under it what held it up for the rest. Where "
        "streams overlap, each moment counts for one operator."
    )
    if any(use.busy_share is None for use in summary.devices.values()):
        lead = "A GPU whose operators were timed only as launches has no figures."
    title = "GPUs in the main loop" if summary.steps.measured else "GPUs"
    yield Section("gpus", title, lead, ["GPU", "ms", "Share"], "Share", rows)


def _row(summary: Summary, name: str, use: DeviceUse) -> Row:
    whose = f" (pid {use.pid})" if use.pid != summary.main_pid else ""
    if use.busy_ms is None or use.idle is None:
        return Row([text(f"{name}{whose}"), UNKNOWN, UNKNOWN])
    causes = sorted(asdict(use.idle).items(), key=lambda cause: -cause[1])
    return Row(
        [text(f"{name}{whose} busy"), total_ms(use.busy_ms), share(use.busy_share)],
        [
            [text(_CAUSES[cause]), total_ms(ms), share(ms / use.wall_ms)]
            for cause, ms in causes
            if ms > _LEAST_SHARE * use.wall_ms > 0
        ],
    )


def copies(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                text(row.src or "(unknown)"),
                text(_DESTINATIONS.get(row.to, "{}").format(row.device)),
                text("yes" if row.communication else ""),
                count(row.count),
                BLANK if row.bytes is None else size(row.bytes),
                total_ms(row.total_ms),
                rate(row.gb_per_s),
            ]
        )
        for row in summary.copies
    ]
    columns = ["Line", "Direction", "Communication", "Count", "Size", "Total ms", "GB/s"]
    yield Section("copies", "Copies of the GPUs", "", columns, "Total ms", rows)


def out_of_memory(summary: Summary) -> Iterator[Section]:
    for failure in summary.out_of_memory:

        def cells(name: str, held: int, total: int = failure.total_bytes) -> list[Cell]:
            return [text(name), size(held), share(held / total if total > 0 else None)]

        owners = [cells(own.src or "(others, or unknown)", own.bytes) for own in failure.owners]
        rest = {
            "Idle in the pool, and given back first": failure.idle_bytes,
            "The pool's rounding": failure.rounding_bytes,
            "CUDA itself and other programs": failure.outside_bytes,
            "Free before that": max(failure.free_bytes - failure.idle_bytes, 0),
        }
        yield Section(
            "errors",
            f"Out of memory on {failure.device}",
            f"A request for {units.size(failure.requested_bytes)} failed "
            f"{units.duration(failure.at_ms)} into the run.",
            ["Held by", "Size", "Share"],
            "Size",
            [
                Row(cells("Live arrays", failure.live_bytes), first_details(owners, 10)),
                *(Row(cells(name, held)) for name, held in rest.items()),
            ],
        )
