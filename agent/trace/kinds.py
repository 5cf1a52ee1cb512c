"""The one classifier of spans: what a category and a name mean for the analysis."""

from __future__ import annotations

import enum

from .events import Span

MEMORY_COUNTER, POOL_COUNTER = "Device Storage", "Device Pool"
PROCESS_COUNTER = "process"
RSS, FILES, POOL, AGENT = "RSS", "RSS of files", "Pool", "mxprof's memory"
CPU, WAITING, LOAD, THROTTLED = "CPU", "Waiting for a core", "Load on its cores", "Throttled"
THREADS, BUSY_THREADS, CORES = "Threads", "Busy threads", "Cores"
# The process's counters, each with the key of its value.
PROCESS_COUNTERS = {
    **dict.fromkeys((RSS, FILES, POOL, AGENT), "bytes"),
    **dict.fromkeys((CPU, WAITING, LOAD, THROTTLED), "percent"),
    **dict.fromkeys((THREADS, BUSY_THREADS, CORES), "count"),
}
MXNET_CATEGORIES = frozenset(("operator", "dispatch", "blocking", "MXNET_C_API"))

AUTOTUNING, COMPILING = PREPARATIONS = ("autotuning", "compiling")
# The category under which the time of launches is listed, where a GPU's own is not known.
LAUNCH = "operator launch"
CUSTOM_BODY = "pure_python"
CUDA_GRAPH = "CUDA graph"
HYBRID_CALL = "CachedOp"
BACKWARD_CALLS = frozenset(("backward", "Executor.backward"))
GRAPH_CALLS = BACKWARD_CALLS.union(
    (HYBRID_CALL, "grad", "Executor.forward", "MXPredForward", "MXPredPartialForward")
)
# It waits for the operators that still read an earlier batch.
NEXT_BATCH = "MXDataIterNext"

_COPIES_IN = ("_sync_copyfrom", "MXNDArraySyncCopyFromCPU", "MXPredSetInput")
_COPIES_OUT = ("asnumpy", "__getstate__", "MXNDArraySyncCopyToCPU", "MXPredGetOutput")
_SAVES = ("save", "savez", "MXNDArraySave", "MXNDArrayLegacySave")


class Category:
    """For an interval's costs, which have too little to classify. A span has a `Kind`."""

    OPERATOR, SUB_OPERATOR, PREPARATION = "operator", "Custom Operator", "preparation"
    DISPATCH, WAIT, FETCH, KVSTORE = CALLS = ("dispatch", "blocking", "data", "kvstore")
    STEP, SETUP, PROCESS = "step", "setup", "process"


class Kind(enum.Enum):
    OPERATOR = enum.auto()
    TRAFFIC = enum.auto()  # communication, which runs beside the operators
    SUB_OPERATOR = enum.auto()  # queued by a CustomOp, whose own span covers it
    CUSTOM_BODY = enum.auto()
    BULK = enum.auto()
    PRIMITIVE = enum.auto()
    PREPARATION = enum.auto()  # a GPU operator tunes or compiles
    DISPATCH = enum.auto()
    PUSH = enum.auto()  # a kvstore call that only queues its traffic
    COLLECTIVE = enum.auto()  # a kvstore call that waits for the other ranks
    WAIT = enum.auto()
    FETCH = enum.auto()
    MODEL_CALL = enum.auto()  # of an outermost block
    LAYER_CALL = enum.auto()
    STEP = enum.auto()
    SETUP = enum.auto()
    COLLECTION = enum.auto()  # of Python's garbage
    BATCH = enum.auto()  # a loader's worker makes one
    TEST = enum.auto()
    OTHER = enum.auto()


# What the engine runs, and what the gate counts as an operator.
ENGINE = (Kind.OPERATOR, Kind.TRAFFIC, Kind.SUB_OPERATOR)
_KIND_OF_CATEGORY = {
    Category.OPERATOR: Kind.OPERATOR,
    Category.SUB_OPERATOR: Kind.SUB_OPERATOR,
    "bulk": Kind.BULK,
    "mkldnn": Kind.PRIMITIVE,
    Category.PREPARATION: Kind.PREPARATION,
    Category.DISPATCH: Kind.DISPATCH,
    Category.KVSTORE: Kind.COLLECTIVE,
    Category.WAIT: Kind.WAIT,
    Category.FETCH: Kind.FETCH,
    "layer": Kind.LAYER_CALL,
    Category.STEP: Kind.STEP,
    Category.SETUP: Kind.SETUP,
    Category.PROCESS: Kind.COLLECTION,
    "test": Kind.TEST,
}


def classify(span: Span) -> Kind:
    # A user's domain may have the name of one of our categories.
    kind = Kind.OTHER if span.args.user else _KIND_OF_CATEGORY.get(span.cat, Kind.OTHER)
    if kind is Kind.OPERATOR and _is_traffic(span):
        return Kind.TRAFFIC
    if kind is Kind.SUB_OPERATOR and span.name.endswith(CUSTOM_BODY):
        return Kind.CUSTOM_BODY
    if kind is Kind.COLLECTIVE and ("push" in span.name or "pull" in span.name):
        return Kind.PUSH
    if kind is Kind.COLLECTION and span.name == "batch":
        return Kind.BATCH
    if kind is Kind.LAYER_CALL and span.name == span.args.layer:
        return Kind.MODEL_CALL
    return kind


def _is_traffic(span: Span) -> bool:
    """NCCL works on streams of its own, and one operator waits for them."""
    is_in_flight = span.args.is_async and is_communication(span.name)
    return is_in_flight or span.args.communication or span.name == "KVStoreStreamSync"


def is_communication(operator: str) -> bool:
    return operator.lower().startswith(("kvstore", "horovod", "byteps", "p3store"))


def is_image_operator(operator: str) -> bool:
    return operator.startswith(("_image_", "_cv"))


def is_of_model(operator: str) -> bool:
    """Whether it is one of the usual ones, fused or not, that no loader needs."""
    parts = ("conv", "fully", "rnn", "embedding", "batchnorm", "_backward", "_update")
    return any(part in operator.lower() for part in parts)


def completes_on_all_ranks_together(operator: str) -> bool:
    name = operator.lower()
    return "allreduce" in name or ("dist" in name and "pull" in name)


def is_sync(wait: str) -> bool:
    """A call that brings data in blocks too, but it does not drain the engine."""
    return wait not in (*_COPIES_IN, NEXT_BATCH)


def copies_numpy(wait: str) -> bool:
    return wait in _COPIES_IN or wait in _COPIES_OUT


def copies_with_host(operator: str) -> bool:
    """Whether it copies between the host and a GPU."""
    return operator.endswith(("CopyCPU2GPU", "CopyGPU2CPU"))


def writes_file(wait: str) -> bool:
    return wait in _SAVES


def is_part_of_saving(wait: str, via: str | None) -> bool:
    """An optimizer's states are copied out and pickled."""
    return writes_file(wait) or (via or "").rpartition(".")[2].startswith("save_")
