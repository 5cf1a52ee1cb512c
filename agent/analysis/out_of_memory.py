"""Who held a GPU's memory when it ran out."""

from __future__ import annotations

from typing import Iterator

from .results import OutOfMemoryRow, OwnerRow, ms
from .window import Selection


def out_of_memory_rows(selection: Selection, run_start: float) -> Iterator[OutOfMemoryRow]:
    """The first on each GPU, since what follows it is mostly its consequence."""
    process, devices = selection.process, set()
    for failure in sorted(process.process.out_of_memory, key=lambda failure: failure.at):
        if failure.device in devices or not selection.includes(failure.at, failure.at):
            continue
        devices.add(failure.device)
        stack = process.stacks[failure.stack]
        yield OutOfMemoryRow(
            process.pid,
            failure.device,
            ms(failure.at - run_start),
            failure.operator,
            failure.src,
            failure.layer,
            stack.labels() if stack else [],
            requested_bytes=failure.requested_bytes,
            live_bytes=failure.live_bytes,
            idle_bytes=failure.idle_bytes,
            reserved_bytes=failure.reserved_bytes,
            free_bytes=failure.free_bytes,
            total_bytes=failure.total_bytes,
            owners=[OwnerRow(owner.src, owner.bytes, []) for owner in failure.owners],
        )
