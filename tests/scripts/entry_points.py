"""Reaches each C entry point that can wait for the engine, with C API calls recorded.

The list is from the source of MXNet 1.6.0, 1.7.0, 1.8.0, 1.9.1 and 2.0.0b1: every function of
src/c_api that reaches Engine::WaitForVar or WaitForAll on its caller's thread. It prints those that
this release has and that nothing here can make wait, and whether each is hooked.
"""

import ctypes
import json
import pickle

import mxnet as mx
import numpy
from mxnet import autograd, nd

LIB = mx.base._LIB
RELEASE = tuple(map(int, mx.__version__.split(".")[:2]))
x = nd.ones((2, 2))
sparse = x.tostype("csr")
data = mx.sym.var("data")
masked = mx.sym.contrib.boolean_mask(data, mx.sym.sum(data, axis=1))


def pointer_from(function, *arguments):
    result = ctypes.c_void_p()
    mx.base.check_call(function(*arguments, ctypes.byref(result)))
    return result


def parameters():
    nd.save("saved", {"arg:unused": x})
    with open("saved", "rb") as file:
        return file.read()


def predictor():
    graph, saved = mx.sym.relu(data).tojson().encode(), parameters()
    shapes = (ctypes.c_char_p * 1)(b"data"), (ctypes.c_uint * 2)(0, 1), (ctypes.c_uint * 1)(4)
    return pointer_from(LIB.MXPredCreate, graph, saved, len(saved), 1, 0, 1, *shapes)


def list_of_arrays():
    saved, handle, length = parameters(), ctypes.c_void_p(), ctypes.c_uint()
    LIB.MXNDListCreate(saved, len(saved), ctypes.byref(handle), ctypes.byref(length))


def read_batches():
    numpy.savetxt("rows.csv", numpy.ones((12, 2)), delimiter=",")
    for _ in mx.io.CSVIter(data_csv="rows.csv", data_shape=(2,), batch_size=1):
        pass


def derive_dynamic_shape():
    leaf = nd.ones((2, 2))
    leaf.attach_grad()
    with autograd.record():
        result = nd.CachedOp(masked)(leaf)
    result.backward()


def run_dynamic_executor():
    executor = masked.bind(mx.cpu(), {"data": x}, {"data": x * 0})
    executor.forward(is_train=True)
    executor.backward(x)


def read_onednn_layout():
    image, weight = nd.ones((1, 16, 8, 8)), nd.ones((16, 16, 3, 3))
    result = nd.Convolution(image, weight, kernel=(3, 3), num_filter=16, no_bias=True)
    result.wait_to_read()
    pointer_from(LIB.MXNDArrayGetData, result.handle)


def batchify():
    mx.gluon.data.batchify.Stack().__mx_handle__()([x, x])


FLOATS = (ctypes.c_float * 4)()
REACHED = {
    "MXNDArrayWaitAll": lambda: LIB.MXNDArrayWaitAll(),
    "MXNDArrayWaitToRead": lambda: LIB.MXNDArrayWaitToRead(x.handle),
    "MXNDArrayWaitToWrite": lambda: (
        mx.np.ones(2).__dlpack__() if RELEASE >= (2, 0) else x.to_dlpack_for_write()
    ),
    "MXNDArraySyncCopyToCPU": lambda: LIB.MXNDArraySyncCopyToCPU(x.handle, FLOATS, 4),
    "MXNDArraySyncCopyFromCPU": lambda: nd.array([1]),
    "MXNDArraySyncCopyFromNDArray": lambda: nd.sparse.row_sparse_array((x, [0, 1]), (2, 2)),
    "MXNDArraySyncCheckFormat": sparse.check_format,
    "MXNDArrayGetDataNDArray": lambda: pointer_from(LIB.MXNDArrayGetDataNDArray, sparse.handle),
    "MXNDArrayGetAuxNDArray": lambda: sparse.indices,
    "MXNDArrayGetSharedMemHandle": x._to_shared_mem,
    "MXNDArraySaveRawBytes": lambda: pickle.dumps(x),
    "MXNDArraySave": lambda: (
        mx.npx.save("saved", mx.np.ones(2)) if RELEASE >= (2, 0) else parameters()
    ),
    "MXNDArrayLegacySave": parameters,
    "MXSetFlushDenorms": lambda: mx.util.set_flush_denorms(True),
    "MXPredSetInput": lambda: LIB.MXPredSetInput(predictor(), b"data", FLOATS, 4),
    "MXPredGetOutput": lambda: LIB.MXPredGetOutput(predictor(), 0, FLOATS, 4),
    "MXNDListCreate": list_of_arrays,
    "MXDataIterNext": read_batches,
    "MXBatchifyFunctionInvoke": batchify,
    "MXNDArrayGetData": read_onednn_layout,
    # Beneath a dispatch, for a dynamic shape.
    "MXImperativeInvoke": lambda: nd.contrib.boolean_mask(x, nd.ones(2)),
    "MXInvokeCachedOp": derive_dynamic_shape,
    "MXExecutorForward": run_dynamic_executor,
}
# These wait only with a custom backend, a mean image, a dynamic shape in the predict API or the
# like. MXKVStoreInit and MXKVStoreFree wait in a cluster, and test_distributed.py has them.
# MXNotifyShutdown is MXNet's own wait at exit, and no call of the program's.
OTHERS = [
    *("MXExecutorOutputs", "MXOptimizeForBackend", "MXFuncInvoke", "MXFuncInvokeEx"),
    *("MXPredCreate", "MXPredCreateEx", "MXPredCreatePartialOut", "MXPredCreateMultiThread"),
    *("MXPredReshape", "MXPredForward", "MXPredPartialForward"),
    *("MXDataIterCreateIter", "MXDatasetGetItems", "MXKVStoreFree"),
]
if not mx.runtime.Features().get("ONEDNN" if RELEASE >= (2, 0) else "MKLDNN").enabled:
    OTHERS.append("MXNDArrayGetData")

mx.profiler.set_config(profile_all=True)
domain = mx.profiler.Domain("entry point")
for name, reach in REACHED.items():
    if hasattr(LIB, name) and name not in OTHERS:
        task = domain.new_task(name)
        task.start()
        reach()
        task.stop()
hooked = {n: type(getattr(LIB, n)) is not LIB._FuncPtr for n in OTHERS if hasattr(LIB, n)}
print(json.dumps(hooked))
