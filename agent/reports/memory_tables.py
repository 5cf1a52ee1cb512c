"""Who held each device's peak of memory."""

from __future__ import annotations

from typing import Iterator

from ..analysis.phrases import first_few
from ..analysis.results import OwnerRow, Summary
from . import layer_names, wording
from .table import Row, Section, library_detail, share, size, text


def peaks(summary: Summary) -> Iterator[Section]:
    for device, use in summary.memory.items():
        if use.peak_bytes <= 0:
            continue
        names = layer_names.for_display([name for owner in use.at_peak for name in owner.layers])
        rows = [
            Row(
                [
                    text(owner.src or "(others, or unknown)"),
                    size(owner.bytes),
                    share(owner.bytes / use.peak_bytes),
                    text(first_few([names[layer] for layer in owner.layers], 2)),
                ],
                library_detail(owner.library_line),
            )
            for owner in use.at_peak or [OwnerRow(None, use.peak_bytes, [])]
        ]
        lead = wording.describe_memory(summary, device)
        if summary.run.window and not use.at_peak:
            lead += " Who held it is recorded only for the peak of the whole run."
        columns = ["Allocated by", "Held at the peak", "Share", "Largest layers"]
        yield Section("memory", title(device), lead, columns, "Held at the peak", rows)


def title(device: str) -> str:
    return f"Memory on {device}"
