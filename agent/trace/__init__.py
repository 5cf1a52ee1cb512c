"""Reads traces into one model, as a stream.

trace = Trace("profile.json")
for batch in trace.batches():
    for span in batch.spans:
        ...
trace.processes, trace.totals, trace.unfinished  # complete once the batches are read
"""

from mxprof.trace.model import Args, Batch, Counter, Header, Process, SourceLine, Span, Total
from mxprof.trace.reader import Trace
from mxprof.trace.source import TraceError

__all__ = [
    "Args",
    "Batch",
    "Counter",
    "Header",
    "Process",
    "SourceLine",
    "Span",
    "Total",
    "Trace",
    "TraceError",
]
