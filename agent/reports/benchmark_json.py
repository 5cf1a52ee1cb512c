"""The head's measures as github-action-benchmark reads them with `customSmallerIsBetter`."""

from __future__ import annotations

import collections
import json

from ..gate.results import Measure
from .escape import printable


def benchmark_json(measures: list[Measure]) -> bytes:
    rows = []
    uses: collections.Counter[str] = collections.Counter()
    for measure in measures:
        # The action joins the points of a chart by their name alone.
        name = printable(f"{measure.phase}: {measure.name}" if measure.phase else measure.name)
        uses[name] += 1
        name += f" #{uses[name]}" if uses[name] > 1 else ""
        rows.append({"name": name, "unit": measure.unit, "value": measure.head})
    return json.dumps(rows, indent=1).encode() + b"\n"
