"""Where to look next, for a verdict that no finding explains."""

from __future__ import annotations

from ..analysis.breakdown import BEHIND_UNSEEN_QUEUE
from ..analysis.results import Summary
from ..analysis.window import STARTUP

# For each part of the time: the findings that are about it, and what to say without one.
_ADVICE = {
    "dispatch": (
        ("not-hybridized", "tiny-operators", "launch-bound"),
        "Python takes longer to queue the operators than the engine takes to run them. Larger "
        "batches give each call more work. The table of source lines shows where the calls are.",
    ),
    "data": (
        ("starved-loader",),
        "The table of source lines shows which fetch is slow. Give it workers, or less to do for "
        "each sample. If only the first batch is slow, as while workers start, run for longer.",
    ),
    "communication": (
        (),
        "Compare the ranks in the table of processes: the others wait for a slow one. If all wait "
        "alike, exchange less often, with larger batches, or compress the gradients.",
    ),
    "copy": (
        ("copies",),
        "The table of waits shows which lines copy. Keep that data in NDArrays, or copy less.",
    ),
    "python": (
        ("slow-python", "checkpoints"),
        "The table of Python functions shows which take the time; --phase narrows it to one "
        "phase. The timeline in Perfetto shows when.",
    ),
}
_STOPPED = "The job did not end by itself, so the figures cover only what it had done."
_NOT_SAMPLED = (
    "This trace has no samples of Python. Record it again with sampling on to see which functions "
    "take the time. The timeline in Perfetto shows when."
)
_STARTUP = (
    "The table of start-up shows its parts. `python -X importtime` shows which imports are slow. "
    "A process that stays up pays for start-up only once."
)
_BETWEEN_GPUS = (
    "The GPUs wait while gradients and weights travel between them; the table of copies has the "
    "bytes and rates. Give each GPU a larger batch, accumulate gradients over several, train in "
    "float16, or try the other of the kvstores nccl and device."
)
_THROUGH_HOST = (
    "The GPUs wait while the kvstore copies gradients to the host, and sums and applies them "
    "there. The kvstores device and nccl keep that on the GPUs."
)
_UNSEEN = "Record the program with mxprof to see what Python did while the engine was idle."


def advice(summary: Summary) -> str | None:
    time = summary.breakdown
    if summary.last_calls:
        return _STOPPED
    if summary.verdict in ("compute-bound", "idle") or time.wall_ms <= 0:
        return None
    if summary.verdict_reason == BEHIND_UNSEEN_QUEUE:
        return None
    if any(use.busy_share is None for use in summary.devices.values()):
        return None  # a note says why
    if summary.run.source == "builtin":
        return _UNSEEN
    parts = time.parts()
    largest = max(_ADVICE, key=parts.__getitem__)
    kinds, text = _ADVICE[largest]
    if largest == "python" and not summary.functions:
        text = _NOT_SAMPLED
    own_gpus = sum(use.pid == summary.main_pid for use in summary.devices.values())
    is_alone = all(process.rank is None for process in summary.processes)
    if largest == "communication" and own_gpus > 1 and is_alone:
        through_host = any(row.communication and row.to == "host" for row in summary.copies)
        text = _THROUGH_HOST if through_host else _BETWEEN_GPUS
    main = None if summary.main_phase is None else summary.phases[summary.main_phase]
    if main and main.kind == STARTUP:
        return _STARTUP
    own = [
        f for f in summary.findings if not main or (f.phase, f.phase_src) == (main.kind, main.src)
    ]
    return None if any(finding.kind in kinds for finding in own) else text
