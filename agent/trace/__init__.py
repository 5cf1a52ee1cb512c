"""Reads traces into one model, as a stream.

trace = Trace("profile.json")
for batch in trace.batches():
    for span in batch.spans:
        ...
trace.processes, trace.totals, trace.unfinished  # complete once the batches are read
"""

from .events import Args, Batch, Counter, Header, Process, SourceLine, Span, SpanSum
from .reader import Trace
from .source import TraceError

__all__ = [
    "Args",
    "Batch",
    "Counter",
    "Header",
    "Process",
    "SourceLine",
    "Span",
    "SpanSum",
    "Trace",
    "TraceError",
]
