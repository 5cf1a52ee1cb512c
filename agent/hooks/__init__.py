"""wrapt patches, one module for each area of MXNet.

They go in as each submodule of MXNet loads, since a kvstore server never finishes the import.
"""

from __future__ import annotations

from mxprof.capture.messages import guarded
from mxprof.hooks import (
    allocation,
    blocking,
    custom_ops,
    data,
    dispatch,
    kvstore,
    layers,
    process,
    profiler_control,
    profiler_objects,
    training,
)
from mxprof.hooks.patching import Area
from mxprof.session import Session

AREAS = {
    "process": process.install,
    "dispatch": dispatch.install,
    "blocking": blocking.install,
    "allocation": allocation.install,
    "CustomOp": custom_ops.install,
    "layers": layers.install,
    "steps": training.install,
    "data": data.install,
    "kvstore": kvstore.install,
    "mx.profiler": profiler_control.install,
    "mx.profiler objects": profiler_objects.install,
}


def install(session: Session) -> None:
    for name, install_area in AREAS.items():
        with guarded(f"hook {name}"):
            install_area(Area(name, session))
