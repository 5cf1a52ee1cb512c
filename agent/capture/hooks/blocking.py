"""The calls in which Python waits for the engine."""

from __future__ import annotations

from types import ModuleType

from ..native import lib, make_span
from .patching import Area, patch, patch_c_function, patch_everywhere

# For each module: its functions, and its classes' methods. They give the usual waits their names.
_PYTHON_CALLS = {
    "mxnet.ndarray.ndarray": (
        "waitall",
        "to_dlpack_for_write",
        "NDArray.asnumpy",
        "NDArray.wait_to_read",
        "NDArray._sync_copyfrom",
        "NDArray.__getstate__",
        "NDArray._to_shared_mem",
    ),
    "mxnet.ndarray.sparse": ("BaseSparseNDArray.check_format",),
    "mxnet.ndarray.utils": ("save",),
    "mxnet.numpy_extension.utils": ("save", "savez", "to_dlpack_for_write"),
}

# The C entry points that reach the engine's WaitForVar or WaitForAll, in any release from 1.6 to
# 2.0. Reached by another route than those above, a wait has the entry point's name. The entry
# points beneath a dispatch or a kvstore call are left out: a wait in one is an `implicit_wait`.
ALWAYS_WAITING = (
    *("MXNDArrayWaitAll", "MXNDArrayWaitToRead", "MXNDArrayWaitToWrite"),
    *("MXNDArraySyncCopyToCPU", "MXNDArraySyncCopyFromCPU", "MXNDArraySyncCopyFromNDArray"),
    *("MXNDArraySave", "MXNDArrayLegacySave", "MXNDArraySaveRawBytes"),
    *("MXNDArrayGetDataNDArray", "MXNDArrayGetAuxNDArray", "MXNDArraySyncCheckFormat"),
    *("MXNDArrayGetSharedMemHandle", "MXPredSetInput", "MXPredGetOutput", "MXSetFlushDenorms"),
)
SOMETIMES_WAITING = (
    "MXNDArrayGetData",  # for an array in oneDNN's layout
    "MXExecutorOutputs",  # for outputs of dynamic shape
    *("MXPredCreate", "MXPredCreateEx", "MXPredCreatePartialOut", "MXPredCreateMultiThread"),
    *("MXPredReshape", "MXNDListCreate"),
    *("MXFuncInvoke", "MXFuncInvokeEx"),  # _imdecode
    "MXOptimizeForBackend",  # where the backend reads the weights
    "MXDataIterNext",  # until the batch whose buffer it reuses has been read
    *("MXDataIterCreateIter", "MXDatasetGetItems", "MXBatchifyFunctionInvoke"),
    "MXKVStoreFree",  # a distributed one
)


def install(area: Area) -> None:
    @area.on_import(*_PYTHON_CALLS)
    def python_calls(module: ModuleType) -> None:
        for call in _PYTHON_CALLS[module.__name__]:
            owner, _, name = call.rpartition(".")
            if owner:
                patch(getattr(module, owner), name, make_span(lib.CAT_BLOCKING, name))
            else:
                patch_everywhere(module, name, make_span(lib.CAT_BLOCKING, name))

    @area.on_import("mxnet.base")
    def entry_points(module: ModuleType) -> None:
        for name in ALWAYS_WAITING:
            patch_c_function(module._LIB, name, make_span(lib.CAT_BLOCKING, name))
        for name in SOMETIMES_WAITING:
            patch_c_function(module._LIB, name, make_span(lib.CAT_OWNER, name))
