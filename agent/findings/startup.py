"""A start-up that takes most of the run, and its largest part."""

from __future__ import annotations

from typing import Iterator

from ..analysis.finding import NOTE, WARNING, Finding
from ..analysis.hot_functions import hot_functions
from ..analysis.processes import ProcessAnalysis
from ..analysis.samples import sampled_in
from ..analysis.startup import FIRST_PASS, startup_parts
from ..analysis.window import STARTUP
from ..trace import kinds
from ..units import duration
from . import naming

STARTUP_US = 1e6
# Any model takes a moment to set up, so those parts must take longer to be a warning.
_WARNING_US, _WARNING_US_OF_MODEL = 2e6, 4e6
STARTUP_SHARE = 0.5
# A program can do nothing about these but stay up.
_UNAVOIDABLE = ("before import", "import")
_REST = "the program's own preparation"

_REMEDIES = {
    "load parameters": "Load from a local disk, and once. A process that stays up pays only once.",
    "bind": "Bind once for each shape, and keep the executor.",
    "initialize": "Do not initialize parameters that are then loaded, or use a cheaper method.",
    kinds.AUTOTUNING: "cuDNN tries its algorithms once for each convolution and shape. A short run "
    "may be quicker with MXNET_CUDNN_AUTOTUNE_DEFAULT=0.",
    kinds.COMPILING: "MXNet compiles kernels at their first use. A short run may be quicker with "
    "MXNET_USE_FUSION=0.",
    FIRST_PASS: "It builds the graph, its kernels and any parameters whose shape was left open. "
    "Keep the graph small, as with a fused RNN layer in place of unrolled cells, or export it "
    "once and load that.",
    _REST: "Do that work on whole arrays, or do it once and save the result.",
}


def of_process(analysis: ProcessAnalysis) -> Iterator[Finding]:
    process, steps = analysis.process, analysis.timing.steps
    phase = next((phase for phase in analysis.phases if phase.kind == STARTUP), None)
    if not phase or not analysis.whole.loops:
        return
    parts, rest = startup_parts(analysis.whole, phase)
    parts = {name: own for name, own in {**parts, _REST: rest}.items() if name not in _UNAVOIDABLE}
    times = {name: periods.total() for name, periods in parts.items()}
    times[FIRST_PASS] -= 1000 * (steps.median_ms or 0.0)  # its work would be done anyway
    name = max(times, key=times.__getitem__)
    whole = sum(own.wall for own in analysis.reported) - phase.wall + sum(times.values())
    if times[name] < max(STARTUP_US, STARTUP_SHARE * whole):
        return
    thread = next(iter(process.busiest_threads), process.pid)
    samples = sampled_in(process, thread, parts[name])
    hot = hot_functions(
        samples, process.attributions, lambda frame: frame.function.name == "<module>", True
    )
    function = naming.named(hot)
    finding = Finding(
        "slow-startup",
        f"Start-up takes {duration(phase.wall / 1000)}, and {duration(times[name] / 1000)} of "
        "that goes to "
        + (name if name == _REST else f'the part "{name}"')
        + (f", most in {naming.place(function)}." if function and function.share >= 0.5 else "."),
        function.frame.src if function else None,
        f"That is {times[name] / whole:.0%} of the run, without its imports."
        + naming.evidence(hot, "in it"),
        _REMEDIES.get(name, _REMEDIES[_REST]),
        round(times[name] / 1000, 3),
        phase=STARTUP,
        severity=WARNING
        if times[name] >= (_WARNING_US if name == _REST else _WARNING_US_OF_MODEL)
        else NOTE,
    )
    yield naming.point_at(finding, function, process.attributions)
