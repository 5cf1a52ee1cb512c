"""Adds a selection of spans up into the summary's tables."""

from __future__ import annotations

import collections
import math
from typing import Iterator, Sequence

from msgspec.structs import replace

from ..trace import Args, SourceLine, SpanSum, kinds
from ..trace.events import Signature
from ..trace.kinds import Category, Kind
from .batch_draws import Draw
from .custom_ops import CustomOps
from .functions import Functions
from .gpu_copies import GpuCopies
from .layers import Layers
from .library_lines import LibraryLines
from .onednn import Primitives
from .operators import Operators
from .results import ErrorRow, LineRow, SpanRow, WaitRow, ms
from .run import ProcessRun, Site
from .span_table import SpanTable
from .tally import OTHERS, Table, Tally, largest_first
from .waits import Waits
from .window import Selection

_MAX_ERRORS = 100
_ROWS_AT_ONCE = 100_000
_UNLISTED = (Kind.MODEL_CALL, Kind.LAYER_CALL, Kind.STEP, Kind.SETUP)


def durations_by_site(process: ProcessRun, table: SpanTable) -> Iterator[tuple[Site, list[float]]]:
    """A site may come several times."""
    for first in range(0, len(table), _ROWS_AT_ONCE):
        found = table.durations_by_site(slice(first, first + _ROWS_AT_ONCE))
        yield from ((process.sites[number], durations) for number, durations in found.items())


class Tables:
    def __init__(self) -> None:
        self.operators, self.layers, self.waits = Operators(), Layers(), Waits()
        self.custom_ops, self.primitives = CustomOps(), Primitives()
        self.functions, self._library_lines = Functions(), LibraryLines()
        self.bulks, self.copies = Tally(), GpuCopies()
        self.has_launch_times = self.has_cuda_graphs = False
        self.work_by_pid: dict[int, Tally] = collections.defaultdict(Tally)
        self._queued: Table[str | None, Tally] = Table(Tally, OTHERS)
        self._dispatched: Table[str | None, Tally] = Table(Tally, OTHERS)
        self._fetched: Table[str | None, Tally] = Table(Tally, OTHERS)
        self._functions_of_lines: dict[str | None, str] = {}
        self._other_spans: Table[tuple[str, str], Tally] = Table(Tally, (OTHERS, OTHERS))
        self._errors: Table[tuple[str, str | None, str], Tally] = Table(
            Tally, (OTHERS, None, ""), _MAX_ERRORS
        )

    def add(self, selection: Selection) -> None:
        process = selection.process
        self.functions.add(selection)
        for table in selection.tables():
            if process.stacks.exist:
                self._library_lines.add_table(process, table)
            has_waits = False
            for site, durations in durations_by_site(process, table):
                self._add(process, site, len(durations), math.fsum(durations), durations)
                has_waits |= site.kind is Kind.WAIT
            if has_waits:
                self.waits.add_causes_and_stacks(process, table)
        for site in map(process.sites.__getitem__, selection.called_rows(process.errors).sites):
            self._errors[site.name, site.args.src, site.args.error or ""].count += 1

    def add_sum(
        self, process: ProcessRun, spans: SpanSum, signatures: dict[int, Signature]
    ) -> None:
        like = spans.like()
        if spans.error is not None:
            self._errors[spans.name, spans.src, spans.error].count += spans.count
        # Earlier releases did not say which sums are of launches.
        is_unmarked = process.process.info.gpu_times is None and like.cat == Category.OPERATOR
        if is_unmarked and self.has_launch_times:
            like.args = replace(like.args, launch_only=True)
        if like.args.launch_only:
            self._other_spans[kinds.LAUNCH, like.name].add(spans.count, spans.total_us)
            spans = replace(spans, total_us=0.0)
        site = Site.of(like).learn_work(signatures)
        if site.kind is not Kind.BULK or process.process.info.engine == "builtin":
            self._add(process, site, spans.count, spans.total_us, ())
        stack = process.stacks[spans.stack]
        self._library_lines.add(process, site, stack, spans.count, spans.total_us)
        if site.kind is Kind.WAIT:
            self.waits.add_stack(process, spans.src, spans.stack, spans.total_us)

    def add_draw(self, process: ProcessRun, draw: Draw, us: float) -> None:
        """A wait for a loader that is not MXNet's, and so has no span."""
        if user := process.attributions[draw.asker].user:
            self._fetched[user.src].us += us
            self._functions_of_lines[user.src] = user.function.name
            site = Site(-1, Kind.FETCH, "", "", Args(src=user.src))
            self._library_lines.add(process, site, draw.asker, 0, us)

    def _add(
        self, process: ProcessRun, site: Site, count: int, us: float, durations: Sequence[float]
    ) -> None:
        kind, src = site.kind, site.args.src
        self.custom_ops.add(site, count, us)
        if kind in (Kind.OPERATOR, Kind.SUB_OPERATOR):
            self._queued[src].add(count, us)
        if kind in (Kind.OPERATOR, Kind.TRAFFIC):
            self.operators.add(site, count, us, durations)
            self.work_by_pid[process.pid].add(count, us if kind is Kind.OPERATOR else 0.0)
            self.has_cuda_graphs |= site.name == kinds.CUDA_GRAPH
            self.has_launch_times |= site.args.launch_only
            if site.args.copy_to:
                self.copies.add(site, count, us)
            if kind is Kind.OPERATOR:
                self.layers.add(process, site, count, us)
        elif kind is Kind.DISPATCH:
            self._dispatched[src].us += us
        elif kind is Kind.WAIT:
            self.waits.add(site, count, us, is_off_timeline=not durations)
        elif kind is Kind.PRIMITIVE:
            self.primitives.add(site.name, site.args, count, us)
        elif kind is Kind.MODEL_CALL:
            self.layers.block_names.add(site.name)
        elif kind not in (*_UNLISTED, Kind.SUB_OPERATOR, Kind.CUSTOM_BODY):
            self._other_spans[site.cat, site.name].add(count, us)
            if kind is Kind.FETCH:
                self._fetched[src].us += us
            elif kind is Kind.BULK:
                self.bulks.add(count, us)

    def span_rows(self) -> list[SpanRow]:
        return [SpanRow(*key, t.count, ms(t.us)) for key, t in largest_first(self._other_spans)]

    def error_rows(self) -> list[ErrorRow]:
        return [ErrorRow(*key, tally.count) for key, tally in self._errors.items()]

    def line_rows(self, waits: list[WaitRow], lines: dict[str, SourceLine]) -> list[LineRow]:
        blocked_ms = {row.src: row.total_ms for row in waits}
        rows = [
            LineRow(
                src,
                function=lines[src].function
                if src in lines
                else self._functions_of_lines.get(src, ""),
                operators=self._queued.get(src, Tally()).count,
                operator_ms=ms(self._queued.get(src, Tally()).us),
                dispatch_ms=ms(self._dispatched.get(src, Tally()).us),
                blocked_ms=blocked_ms.get(src, 0.0),
                data_ms=ms(self._fetched.get(src, Tally()).us),
                library_lines=self._library_lines.rows(src),
            )
            for src in dict.fromkeys(
                [*self._queued, *blocked_ms, *self._dispatched, *self._fetched]
            )
            if src is not None
        ]
        return sorted(rows, key=lambda row: (-row.operator_ms, -row.blocked_ms - row.data_ms))
