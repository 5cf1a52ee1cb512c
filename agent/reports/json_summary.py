"""A summary as JSON, for scripts."""

from __future__ import annotations

import json
from typing import TextIO

import msgspec

from ..analysis.results import Summary
from .escape import inert_json
from .rows import TABLES


def write_json(summary: Summary, top: int | None, out: TextIO) -> None:
    document = msgspec.to_builtins(summary)
    counts = {table: len(document[table]) for table in TABLES}
    document.update({table: document[table][:top] for table in TABLES})
    document["rows_left_out"] = {table: n - top for table, n in counts.items() if top and n > top}
    # These are the report's drawing data, and too coarse for anything else.
    for use in (*document["memory"].values(), document["process_memory"]):
        del use["curve"]
        use.pop("reserved_curve", None)
    for phase in document["phases"]:
        del phase["periods_ms"]
        if phase["steps"]:
            del phase["steps"]["series"]
    # Unlike msgspec's encoder, this one takes lone surrogates.
    print(inert_json(json.dumps(document, indent=1)), file=out)
