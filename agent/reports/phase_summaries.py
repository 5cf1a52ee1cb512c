"""A summary for each of a run's longest phases, from the one scan of its trace."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from .. import findings
from ..analysis.flame import WeightedStacks
from ..analysis.layers import LayerView
from ..analysis.results import Steps, Summary
from ..analysis.run_phases import RunPhases
from ..analysis.summary import summary_of_run
from ..analysis.window import Window
from ..trace import TraceError

# Each costs a pass over the run's spans, and its tables add to the size of the page.
MAX_PHASES = 8


class ViewData(NamedTuple):
    """What the report shows of the run, or of one phase. A oneDNN log has no stacks."""

    summary: Summary
    stacks: WeightedStacks | None = None


def phase_summaries(
    run: RunPhases, whole: Summary, window: Window, layers: LayerView
) -> dict[int, ViewData]:
    """By place among the phases of `whole`, which is the summary of `window`."""
    if len(whole.phases) < 2:
        return {}
    main_first = sorted(range(len(whole.phases)), key=lambda place: place != whole.main_phase)
    return {
        place: _of_phase(run, whole, place, window, layers) for place in main_first[:MAX_PHASES]
    }


def _of_phase(
    run: RunPhases, whole: Summary, place: int, window: Window, layers: LayerView
) -> ViewData:
    phase = whole.phases[place]
    alike = [p for p in whole.phases if p.kind == phase.kind and phase.src in (None, p.src)]
    if len(alike) == 1:
        # With several processes, the window may find another's phase, or none.
        with contextlib.suppress(TraceError):
            window = window._replace(phase=phase.kind, src=phase.src)
            own = summary_of_run(run, window, layers)
            if own.main_pid == whole.main_pid:
                return ViewData(own, WeightedStacks(run, window, layers))
    return ViewData(_without_tables(whole, place))


def _without_tables(whole: Summary, place: int) -> Summary:
    """For a phase that no window chooses alone, whose tables would hold another's work too."""
    phase = whole.phases[place]
    summary = Summary(
        run=replace(whole.run, window=f"--phase {phase.kind}"),
        verdict=phase.verdict,
        verdict_reason=phase.verdict_reason,
        findings=[f for f in whole.findings if (f.phase, f.phase_src) == (phase.kind, phase.src)],
        notes=[
            f"--phase {phase.kind} cannot choose this phase alone, so it has no tables of its own."
        ],
        steps=phase.steps or Steps(),
        breakdown=phase.breakdown,
        phases=[phase],
        main_phase=0,
    )
    return replace(summary, advice=findings.advice(summary))
