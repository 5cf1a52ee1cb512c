"""A GPU that ran out of memory, and what would have made room."""

from __future__ import annotations

from ..analysis.finding import Finding
from ..analysis.phrases import at
from ..analysis.results import OutOfMemoryRow
from ..units import size

_NAMED = 3


def of_failure(failure: OutOfMemoryRow) -> Finding:
    owners = ", ".join(f"{size(o.bytes)} from {o.src}" for o in failure.owners[:_NAMED] if o.src)
    asker = f"{failure.operator or 'an array'}{at(failure.src)}"
    layer = f" in {failure.layer}" if failure.layer else ""
    idle = (
        f"The pool first gave back the {size(failure.idle_bytes)} that was idle in it"
        if failure.idle_bytes
        else "Nothing was idle in the pool"
    )
    return Finding(
        "out-of-memory",
        f"{failure.device} ran out of memory when {asker}{layer} asked for "
        f"{size(failure.requested_bytes)}.",
        failure.src,
        f"Of its {size(failure.total_bytes)}, live arrays held {size(failure.live_bytes)}"
        f"{f': {owners}' if owners else ''}. {idle}, and its rounding took "
        f"{size(failure.rounding_bytes)}. {size(failure.outside_bytes)} was CUDA's own or other "
        f"programs', and {size(failure.free_bytes)} was free in the end.",
        _remedy(failure),
        None,
        stack=failure.stack,
    )


def _remedy(failure: OutOfMemoryRow) -> str:
    if failure.requested_bytes > failure.total_bytes:
        return "That one array is larger than the GPU. Check its shape, or compute it in parts."
    if failure.free_bytes >= failure.requested_bytes:
        return "The free memory is in pieces. Use fewer sizes, or make the large arrays first."
    if failure.outside_bytes > max(failure.live_bytes, failure.requested_bytes):
        return "Most of the GPU is not this program's. nvidia-smi shows whose it is."
    if failure.rounding_bytes >= failure.requested_bytes - failure.free_bytes > 0:
        return (
            "Without the pool's rounding it would have fitted. Use MXNET_GPU_MEM_POOL_TYPE=Naive "
            "with a smaller MXNET_GPU_MEM_LARGE_ALLOC_ROUND_SIZE, or a smaller batch."
        )
    return (
        "Free what those lines keep, or use a smaller batch or float16. If Python runs ahead of "
        "the GPU, wait in each step."
    )
