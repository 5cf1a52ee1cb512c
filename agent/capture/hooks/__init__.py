"""wrapt patches, one module for each area of MXNet.

They go in as each submodule of MXNet loads, since a kvstore server never finishes the import.
"""

from __future__ import annotations

from ..messages import guarded
from ..session import Session
from . import (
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
    setup,
    training,
)
from .patching import Area

AREAS = {
    "process": process.install,
    "dispatch": dispatch.install,
    "blocking": blocking.install,
    "allocation": allocation.install,
    "set-up": setup.install,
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
