"""A summary as one HTML file that needs no network."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from .. import __version__, units
from ..analysis.results import Summary
from ..analysis.stacks import short_label
from . import escape, memory_tables, wording
from .flame_graph import MAX_NODES, MAX_NODES_OF_PHASE, FlameGraph, Labels, flame_graph
from .memory_chart import MemoryChart, ResidentChart, memory_chart, resident_chart
from .phase_strip import phase_strip
from .phase_summaries import ViewData
from .roofline import Roofline, roofline
from .sections import sections
from .step_chart import StepChart, step_chart
from .table import Section

MAX_ROWS, MAX_ROWS_OF_PHASE = 1000, 200
MAX_MEMORY_CHARTS = 4
_TEXT_CHARACTERS = 1000
_ALERTS = ("unfinished", "errors")
# With more, a phase's periods may be merged ones, and the gaps between them untrue.
_MAX_EXACT_PERIODS = 100
_FILE_AND_LINE = re.compile(r"([\w.-]{1,24}:[0-9]{1,9}\b)")


class MemoryCard(NamedTuple):
    """`owners` is the place of the table of who held the peak, among the view's tables."""

    title: str
    caption: str
    chart: MemoryChart
    owners: int | None


class View(NamedTuple):
    """What the page shows for the whole run, or for one phase. `id` begins its elements' ids."""

    id: str
    summary: Summary
    alerts: list[Section]
    step_chart: StepChart | None
    memory_cards: list[MemoryCard]
    resident_chart: ResidentChart | None
    roofline: Roofline | None
    flame_graph: FlameGraph | None
    tables: list[Section]


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mxprof.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plain=_plain,
        wrapped=_wrapped,
        duration=units.duration,
        size=units.size,
        short_label=short_label,
    )
    environment.globals.update(wording=wording, version=__version__)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


def render_report(whole: ViewData, of_phases: dict[int, ViewData]) -> str:
    """`of_phases` has those phases that can be chosen, by their place."""
    summary, labels = whole.summary, Labels()
    return template("report.html").render(
        summary=summary,
        file_name=os.path.basename(summary.run.path),
        strip=phase_strip(summary.phases),
        whole=_view("run", whole, labels, MAX_ROWS, MAX_NODES),
        phase_views={
            place: _view(
                f"phase{place}", of_phases[place], labels, MAX_ROWS_OF_PHASE, MAX_NODES_OF_PHASE
            )
            for place in sorted(of_phases, key=lambda place: summary.phases[place].periods_ms[:1])
        },
        flame_labels=labels.as_lists(),
    )


def _plain(text: str) -> str:
    return escape.shorten(escape.printable(text), _TEXT_CHARACTERS)


def _wrapped(text: str) -> Markup:
    """For a narrow screen: a path may break after a slash, but not within `train.py:29`."""
    pieces = _FILE_AND_LINE.split(_plain(text))
    return Markup().join(
        Markup('<span class="line">{}</span>').format(piece)
        if place % 2
        else Markup("/<wbr>").join(piece.split("/"))
        for place, piece in enumerate(pieces)
    )


def _view(name: str, data: ViewData, labels: Labels, max_rows: int, max_nodes: int) -> View:
    summary, stacks = data
    shown = list(sections(summary, max_rows, by_shape=True))
    tables = [section for section in shown if section.key not in _ALERTS]
    return View(
        name,
        summary,
        alerts=[section for section in shown if section.key in _ALERTS],
        step_chart=step_chart(summary.steps),
        memory_cards=_memory_cards(summary, [section.title for section in tables]),
        roofline=roofline(summary),
        resident_chart=resident_chart(summary.process_memory),
        flame_graph=flame_graph(stacks, _large_devices(summary), labels, max_nodes)
        if stacks
        else None,
        tables=tables,
    )


def _large_devices(summary: Summary) -> list[str]:
    """Small staging areas, such as cpu_pinned, get a table but no chart."""
    least = max((use.peak_bytes for use in summary.memory.values()), default=0) / 20
    large = [device for device, use in summary.memory.items() if use.peak_bytes >= max(least, 1)]
    return large[:MAX_MEMORY_CHARTS]


def _memory_cards(summary: Summary, titles: list[str]) -> list[MemoryCard]:
    # A window has no samples from between the entries into its phase.
    periods = (
        summary.phases[0].periods_ms if summary.run.window and len(summary.phases) == 1 else []
    )
    pairs = zip(periods, periods[1:]) if len(periods) < _MAX_EXACT_PERIODS else ()
    gaps = [(before[1], after[0]) for before, after in pairs]
    return [
        MemoryCard(
            memory_tables.title(device),
            wording.describe_memory(summary, device),
            memory_chart(use, gaps),
            titles.index(memory_tables.title(device)) if use.at_peak else None,
        )
        for device in _large_devices(summary)
        if len((use := summary.memory[device]).curve) > 1
    ]
