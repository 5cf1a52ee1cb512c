"""Who held each device's peak of memory."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import Summary
from . import layer_names, wording
from .table import (
    Row,
    Section,
    share,
    size,
    text,
)


def peaks(summary: Summary) -> Iterator[Section]:
    for device, use in summary.memory.items():
        if use.peak_bytes <= 0:
            continue
        owners = [(owner.src, owner.bytes, owner.layers) for owner in use.at_peak]
        names = layer_names.for_display([name for owner in use.at_peak for name in owner.layers])
        rows = [
            Row(
                [
                    text(src or "(others, or unknown)"),
                    size(held),
                    share(held / use.peak_bytes),
                    text(
                        ", ".join(map(names.__getitem__, layers[:2])) + ", ..." * (len(layers) > 2)
                    ),
                ]
            )
            for src, held, layers in owners or [(None, use.peak_bytes, [])]
        ]
        lead = wording.describe_memory(summary, device)
        if summary.run.window and not owners:
            lead += " Who held it is recorded only for the peak of the whole run."
        columns = ["Allocated by", "Held at the peak", "Share", "Largest layers"]
        yield Section("memory", title(device), lead, columns, "Held at the peak", rows)


def title(device: str) -> str:
    return f"Memory on {device}"
