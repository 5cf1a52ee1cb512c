"""A comparison as one HTML page that needs no network."""

from __future__ import annotations

from typing import Sequence

from ..gate.profile import Profile
from ..gate.results import Comparison
from . import entries
from .comparison import measures_table
from .flame_difference import RunWeights, flame_difference, runs_of_profile, runs_of_traces
from .flame_graph import Labels
from .html import MAX_ROWS, template

_ENTRIES_SHOWN = 100


def render_page(
    comparison: Comparison,
    profiles: Sequence[Profile],
    weights: Sequence[Sequence[RunWeights]],
) -> str:
    """Both have the base, if any, and then the head. Without `weights`, there are no stacks."""
    labels, graph = Labels(), None
    if comparison.base and (weights or comparison.per != "test"):
        traced = [runs_of_traces(side, comparison.per) for side in weights]
        base, head = traced or map(runs_of_profile, profiles)
        graph = flame_difference(base, head, labels)
    page = template("comparison.html").render(
        comparison=comparison,
        entries=entries,
        shown=_ENTRIES_SHOWN,
        measures=measures_table(comparison.measures, MAX_ROWS),
        graph=graph,
        flame_labels=labels.as_lists(),
    )
    # It goes to stdout, whose encoding may be any.
    return page.encode("ascii", "xmlcharrefreplace").decode()
