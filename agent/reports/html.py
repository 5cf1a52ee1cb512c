"""A summary as one HTML file that needs no network."""

from __future__ import annotations

import os

import jinja2

from .. import __version__, units
from ..analysis.results import Summary
from . import charts, escape, sections

MAX_ROWS = 1000
MAX_MEMORY_CHARTS = 4
_TEXT_CHARACTERS = 1000


def render_report(summary: Summary) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mxprof.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plain=lambda text: escape.shorten(escape.printable(text), _TEXT_CHARACTERS),
        duration=units.duration,
        size=units.size,
    )
    tables = list(sections.sections(summary, MAX_ROWS, by_shape=True))
    # Small staging areas, such as cpu_pinned, get a table but no chart.
    least = max((use.peak_bytes for use in summary.memory.values()), default=0) / 20
    curves = [
        (device, use)
        for device, use in summary.memory.items()
        if len(use.curve) > 1 and use.peak_bytes >= least
    ]
    return environment.get_template("report.html").render(
        summary=summary,
        version=__version__,
        file_name=os.path.basename(summary.run.path),
        facts=sections.describe_run(summary),
        part_names=sections.PART_NAMES,
        has_breakdown=any(table.key == "steps" for table in tables),
        steps_lead=sections.describe_steps(summary),
        frame=charts,
        step_chart=charts.step_chart(summary.steps.series) if summary.steps.series else None,
        memory_charts=[
            (device, sections.describe_memory(summary, device), charts.memory_chart(use))
            for device, use in curves[:MAX_MEMORY_CHARTS]
        ],
        tiles=charts.icicle(summary.layers),
        alerts=[table for table in tables if table.key in ("unfinished", "errors")],
        tables=[table for table in tables if table.key not in ("unfinished", "errors")],
    )
