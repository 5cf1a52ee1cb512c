"""Copies to, from and between GPUs, by the line that queued them."""

from __future__ import annotations

from typing import Optional, Tuple

from .results import CopyRow, ms
from .run import Site
from .tally import OTHERS, Table, Tally
from .work_sum import per_nanosecond

# The line, the GPU, where the bytes went, and whether they are communication.
_Key = Tuple[Optional[str], str, str, bool]


class _Copies(Tally):
    bytes: int | None = 0


class GpuCopies:
    def __init__(self) -> None:
        self._copies: Table[_Key, _Copies] = Table(_Copies, (OTHERS, OTHERS, OTHERS, False))

    def add(self, site: Site, count: int, us: float) -> None:
        args = site.args
        copies = self._copies[args.src, args.device, args.copy_to, args.communication]
        copies.add(count, us)
        is_known = args.bytes and copies.bytes is not None
        copies.bytes = (copies.bytes or 0) + count * args.bytes if is_known else None

    def rows(self) -> list[CopyRow]:
        rows = [
            CopyRow(*key, own.count, ms(own.us), own.bytes, gb_per_s(own.bytes, own.us))
            for key, own in self._copies.items()
        ]
        return sorted(rows, key=lambda row: -row.total_ms)


def gb_per_s(size: int | None, us: float) -> float | None:
    return per_nanosecond(size, us) if size else None
