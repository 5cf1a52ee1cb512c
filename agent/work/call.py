"""What a formula is given, and what it gives."""

from __future__ import annotations

import math
from typing import Callable, Iterable, NamedTuple

from ..trace.events import Array, Signature

CONVOLUTION, DEPTHWISE, PRODUCT, RNN = "convolution", "depthwise convolution", "product", "rnn"
POOLING, NORMALISATION, EMBEDDING = "pooling", "normalisation", "embedding"
REDUCTION, ELEMENT_WISE, OPTIMIZER, COPY = "reduction", "element-wise", "optimizer", "copy"

ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64"), 8),
}


class Work(NamedTuple):
    """Of one run. A multiply-add is 2 FLOPs. Operators of one `family` reach like rates."""

    flops: int
    bytes: int
    family: str


class Operand(NamedTuple):
    """A dense array of known shape and type, or an output that is not computed."""

    shape: tuple[int, ...]
    size: int
    element_bytes: int
    request: str

    @property
    def bytes(self) -> int:
        return self.size * self.element_bytes

    @property
    def is_computed(self) -> bool:
        return self.request != "null"


class Call(NamedTuple):
    inputs: list[Operand]
    outputs: list[Operand]
    attributes: dict[str, str]


# It raises one of DOES_NOT_FIT where the signature does not decide the work.
Formula = Callable[[Call], Work]
DOES_NOT_FIT = (LookupError, ValueError, ArithmeticError)


def call_of(signature: Signature) -> Call:
    if signature.outputs is None:
        raise ValueError("the signature was cut short")
    inputs, outputs = map(_operand, signature.inputs), map(_operand, signature.outputs)
    return Call(list(inputs), list(outputs), signature.attributes)


def _operand(array: Array) -> Operand:
    shape = array.shape or ()
    if min(shape, default=0) < 0:
        raise ValueError("a dimension is not known")
    if array.request == "null":
        return Operand(shape, math.prod(shape), 0, array.request)
    if array.shape is None or array.stype != "default":
        raise ValueError("the number of elements is not known")
    return Operand(shape, math.prod(shape), ELEMENT_BYTES[array.dtype or ""], array.request)


def read(operands: Iterable[Operand]) -> int:
    return sum(operand.bytes for operand in operands)


def written(operands: Iterable[Operand]) -> int:
    """An output that is added to is read too."""
    return sum(operand.bytes * (2 if operand.request == "add" else 1) for operand in operands)
