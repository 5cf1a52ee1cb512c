"""The table of formulas. docs/reference/summary.md says what they count."""

from __future__ import annotations

import functools
import re

from ..trace.events import Signature
from . import products, sweeps
from .call import (
    COPY,
    DOES_NOT_FIT,
    ELEMENT_WISE,
    EMBEDDING,
    NORMALISATION,
    POOLING,
    REDUCTION,
    Formula,
    Work,
    call_of,
)
from .sweeps import element_wise_backward, normalise_backward, sweep

__all__ = ["FORMULAS", "Work", "does_no_arithmetic", "formula_of", "work_of"]

# More than this is a damaged trace, not a run of an operator.
MAX_WORK = 2**63


def _product(names: str, product: products.Product) -> tuple[str, Formula, Formula]:
    return names, product.forward, product.backward


def _normalisation(names: str, forward: int, backward: int) -> tuple[str, Formula, Formula]:
    return names, sweep(NORMALISATION, forward, writes=1), normalise_backward(backward)


def _optimizers(names: str, flops: int) -> list[tuple[str, Formula, None]]:
    mixed = " ".join(f"mp_{name}" for name in names.split())
    return [(names, sweeps.update(flops), None), (mixed, sweeps.update(flops, True), None)]


_ARITHMETIC = """
    mul multiply div rdiv true_divide rtrue_divide floor_divide rfloor_divide mod rmod fmod rfmod
    power rpower maximum minimum fmax fmin hypot logaddexp arctan2 rarctan2 copysign rcopysign
    negative reciprocal abs absolute sign square sqrt rsqrt cbrt rcbrt clip div_sqrt_dim
    round around rint ceil floor trunc fix degrees radians nan_to_num
    exp expm1 log log2 log10 log1p erf erfinv gammaln digamma
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    relu sigmoid hard_sigmoid log_sigmoid softsign mish smooth_l1
    equal not_equal greater greater_equal lesser lesser_equal less less_equal
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    isnan isinf isfinite isposinf isneginf where where_lscalar where_rscalar
    quantize quantize_v2 quantize_asym dequantize requantize image_to_tensor image_normalize
    linearregressionoutput logisticregressionoutput maeregressionoutput
    linear_reg_out logistic_reg_out mae_reg_out
"""
_MOVES = """
    copy copyto cast amp_cast amp_multicast transpose swapaxis moveaxis rollaxis
    flip reverse roll pad depth_to_space space_to_depth im2col tril triu one_hot
    slicechannel split split_v2 hsplit dsplit array_split sequencemask sequencereverse
"""
_JOINS = "concat concatenate rnn_param_concat stack vstack hstack dstack column_stack"
_FILLS = "zeros zeros_without_dtype ones full zeros_like ones_like full_like arange arange_like eye"
# A graph may do these in place, but a signature does not say so. They count as copies.
_RESHAPES = "reshape reshape_like flatten expand_dims squeeze blockgrad make_loss"

# Operators' names as `_stem` leaves them, the formula, and that of their `_backward_` operators.
FORMULAS: list[tuple[str, Formula, Formula | None]] = [
    _product("convolution conv", products.CONVOLVE),
    _product("deconvolution", products.DECONVOLVE),
    _product("fullyconnected fully_connected", products.DENSE),
    _product("dot tensordot tensordot_int_axes", products.CONTRACT),
    _product("batch_dot linalg_gemm linalg_gemm2", products.BATCHED),
    _product("matmul", products.MATMUL),
    _product("einsum", products.EINSUM),
    ("selfatt_qk", products.self_attention_scores, products.self_attention_scores_backward),
    (
        "selfatt_valatt",
        products.self_attention_values,
        products.SELF_ATTENTION_VALUES.backward,
    ),
    _product("encdec_qk", products.CROSS_ATTENTION_SCORES),
    _product("encdec_valatt", products.CROSS_ATTENTION_VALUES),
    ("rnn", products.recurrent, products.recurrent_backward),
    ("pooling", sweeps.pool, sweeps.pool_backward),
    ("adaptiveavgpooling2d", sweep(POOLING, 1), sweep(POOLING, 1)),
    ("bilinearresize2d", sweep(POOLING, 8, reads=1), sweep(POOLING, 8, reads=1)),
    # A signature does not say whether it is training, so the batch's statistics are left out.
    _normalisation("batchnorm batch_norm syncbatchnorm batchnormwithrelu", 2, 8),
    _normalisation("layernorm groupnorm instancenorm instance_norm", 7, 11),
    _normalisation("l2normalization", 3, 5),
    _normalisation("lrn", 6, 8),
    _normalisation("softmax softmin log_softmax softmaxactivation", 5, 4),
    _normalisation("masked_softmax masked_log_softmax", 5, 4),
    ("softmaxoutput softmax_cross_entropy", sweep(NORMALISATION, 5), sweep(NORMALISATION, 1)),
    (
        "embedding take batch_take pick gather_nd advanced_indexing sequencelast",
        sweeps.select(EMBEDDING),
        sweeps.select_backward(EMBEDDING),
    ),
    ("sum nansum mean", sweep(REDUCTION, 1), sweep(ELEMENT_WISE, 1, reads=1)),
    ("max min prod nanprod cumsum", sweep(REDUCTION, 1), sweep(ELEMENT_WISE, 1)),
    ("argmax argmin argmax_channel all any", sweep(REDUCTION, 1), None),
    ("norm square_sum", sweep(REDUCTION, 2), sweep(ELEMENT_WISE, 2)),
    ("moments var std", sweep(REDUCTION, 4), sweep(ELEMENT_WISE, 4)),
    ("all_finite", sweeps.reduce_each(1), None),
    ("sum_sq", sweeps.reduce_each(2), None),
    (
        "add plus grad_add sub minus rminus subtract rsubtract",
        sweep(ELEMENT_WISE, 1),
        element_wise_backward(reads=1),
    ),
    (_ARITHMETIC, sweep(ELEMENT_WISE, 1), element_wise_backward()),
    ("activation act leakyrelu", sweep(ELEMENT_WISE, 1, writes=1), element_wise_backward(reads=2)),
    ("dropout", sweeps.dropout, element_wise_backward()),
    ("add_n", sweeps.add_all, None),
    *_optimizers("sgd_update signsgd_update lamb_update_phase2", 5),
    *_optimizers("sgd_mom_update signum_update", 7),
    *_optimizers("nag_mom_update", 9),
    *_optimizers("rmsprop_update", 12),
    *_optimizers("adam_update adamw_update adabelief_update lamb_update_phase1", 15),
    *_optimizers("rmspropalex_update ftrl_update ftml_update", 18),
    *_optimizers("lamb_update lans_update", 22),
    (_MOVES, sweep(COPY, 0), sweep(COPY, 0)),
    (_RESHAPES, sweep(COPY, 0, reads=1), sweep(COPY, 0, reads=1)),
    (_JOINS, sweep(COPY, 0), sweep(COPY, 0, reads=1)),
    (
        "broadcast broadcast_to broadcast_axis broadcast_like tile repeat repeats",
        sweep(COPY, 0, reads=1),
        sweep(REDUCTION, 1, reads=1),
    ),
    ("upsampling", sweeps.upsample, sweeps.upsample),
    (
        "slice slice_axis slice_like crop",
        sweeps.select(COPY, reads=1),
        sweeps.select_backward(COPY),
    ),
    ("slice_assign scatter_set_nd", sweeps.assign, None),
    (_FILLS, sweep(COPY, 0, reads=0), None),
    ("reset_arrays", sweeps.clear, None),
]

_BY_STEM = {stem: pair for names, *pair in FORMULAS for stem in names.split()}
_PREFIXES = (
    "contrib|np|npi|npx|sg_mkldnn|sg_onednn|quantized|interleaved_matmul|preloaded|multi|elemwise"
)
_AFFIXES = re.compile(rf"^(_|({_PREFIXES})_|broadcast_(?!to|axis|like))+|_scalar$|_v1$")
_NO_ARITHMETIC = re.compile(
    "Copy|SyncCopy|Reorder|SetValueOp|Resource|_random_|_npi_(uniform|normal)"
)


def does_no_arithmetic(operator: str) -> bool:
    """The engine's own copies and random numbers have no formula. Both come
    with a layer's first call, and take nothing from the count of its FLOPs."""
    return bool(_NO_ARITHMETIC.match(operator))


def _stem(name: str) -> str:
    """`_npi_add_scalar`, `broadcast_add` and `_contrib_quantized_elemwise_add` are all `add`."""
    return _AFFIXES.sub("", name.lower())


@functools.lru_cache(maxsize=4096)
def formula_of(operator: str) -> Formula | None:
    forward_name = operator.replace("_backward", "", 1)
    forward, backward = _BY_STEM.get(_stem(forward_name), (None, None))
    return forward if forward_name == operator else backward


def work_of(operator: str, signature: Signature) -> Work | None:
    """None where there is no formula, or where the signature does not decide the work."""
    formula = formula_of(operator)
    if not formula:
        return None
    try:
        call = call_of(signature)
        work = formula(call)
    except DOES_NOT_FIT:
        return None
    if call.outputs and not any(output.is_computed for output in call.outputs):
        return Work(0, 0, work.family)
    return work if 0 <= work.flops < MAX_WORK and 0 <= work.bytes < MAX_WORK else None
