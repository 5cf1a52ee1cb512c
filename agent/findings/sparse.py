"""Sparse arrays that are made dense, and whole tables that are updated for a few rows."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..analysis.finding import Finding
from ..analysis.operator_runs import Runs, operator_names, total_ms
from ..analysis.phrases import at
from ..analysis.window import STARTUP
from ..trace.events import Array
from ..units import duration
from ..work.call import PRODUCT
from .common import Subject
from .operators import describe_runs, names_of

FALLBACK_SHARE = 0.10
DENSE_GRADIENT_SHARE = 0.25
_FEW_ROWS = 0.1
_LOOKUPS = ("Embedding", "_npx_embedding")
_LAZY = ("sgd_update", "sgd_mom_update", "adam_update")

_SPARSE_OPERATOR = (
    "Use an operator of mx.nd.sparse that takes these storage types with these arguments, or keep "
    "the array dense and convert it once."
)
_OTHER_OPTIMIZER = (
    "Use an optimizer that has a sparse update: SGD or Adam with lazy_update=True, AdaGrad or Ftrl."
)


def find(subject: Subject) -> Iterator[Finding]:
    if subject.phase.kind != STARTUP:
        yield from _storage_fallback(subject)
        yield from _dense_gradient(subject)


def _storage_fallback(subject: Subject) -> Iterator[Finding]:
    fallbacks = [
        r for r in subject.operators if r.site.signature and r.site.signature.storage_fallback
    ]
    fillers = [runs for runs in subject.operators if runs not in fallbacks and _fills_in(runs)]
    # What works on the dense result pays for it too.
    shapes = {runs.arrays[0].shape for runs in fillers}
    after = [
        r
        for r in subject.operators
        if r.arrays and r.arrays[0].shape in shapes and not _is_sparse(r.arrays[0])
    ]
    is_filled_in = total_ms(fillers) + total_ms(after) > total_ms(fallbacks)
    causes = fillers if is_filled_in else fallbacks
    group = list(dict.fromkeys([*fillers, *after])) if is_filled_in else fallbacks
    stake_ms = subject.engine_stake_ms(total_ms(group))
    if not causes or subject.time.share(stake_ms) < FALLBACK_SHARE:
        return
    first = causes[0]
    stypes = " and ".join(sorted({array.stype for array in first.arrays} - {"default"}))
    if is_filled_in:
        why = (
            "Its result is dense, since it does not keep zeros at zero, and so is all that follows."
        )
        remedy = "Use operators that keep zeros, as log1p(x) does in place of log(x + 1)."
    else:
        why = "It has no sparse code for these arrays and attributes, so MXNet makes them dense."
        remedy = _OTHER_OPTIMIZER if "update" in first.site.name else _SPARSE_OPERATOR
    yield Finding(
        "storage-fallback",
        f"{names_of(causes)}{at(first.site.args.src)} falls back from {stypes} to dense storage, "
        f"which takes {subject.time.share(stake_ms):.0%} of the time.",
        first.site.args.src,
        f"{describe_runs(causes)}. {why}",
        remedy,
        round(stake_ms, 3),
        operators=operator_names(group),
    )


def _fills_in(runs: Runs) -> bool:
    """Whether it makes a dense array of a sparse one, other than on request."""
    if len(runs.arrays) != 2 or "cast_storage" in runs.site.name or runs.site.args.backward:
        return False
    source, result = runs.arrays
    return _is_sparse(source) and not _is_sparse(result) and source.shape == result.shape


class _Table(NamedTuple):
    """Several of one shape are judged together. `users` are the operators on the whole of it."""

    length: int
    rows_in_step: float
    lookup: Runs
    users: list[Runs]


def _dense_gradient(subject: Subject) -> Iterator[Finding]:
    tables = list(_wasteful_tables(subject))
    users = {runs for table in tables for runs in table.users}
    group = [runs for runs in subject.operators if runs in users]
    stake_ms = subject.engine_stake_ms(total_ms(group))
    if not group or subject.time.share(stake_ms) < DENSE_GRADIENT_SHARE:
        return
    table = max(tables, key=lambda own: total_ms(own.users))
    args = table.lookup.site.args
    yield Finding(
        "dense-gradient",
        f"Each step works on all {table.length:,} rows of {args.layer or 'the embedding'}"
        f"{at(args.src)}, though it looks up at most {table.rows_in_step:,.0f}.",
        args.src,
        f"{names_of(group)} on the whole table took {duration(total_ms(group))}, "
        f"{subject.time.share(stake_ms):.0%} of the time.",
        _remedy(table),
        round(stake_ms, 3),
        operators=operator_names(group),
    )


def _wasteful_tables(subject: Subject) -> Iterator[_Table]:
    lookups: dict[tuple[int, ...], list[Runs]] = {}
    for runs in subject.operators:
        weight = runs.arrays[1] if runs.site.name in _LOOKUPS and len(runs.arrays) > 1 else Array()
        if weight.shape and weight.size:
            lookups.setdefault(weight.shape, []).append(runs)
    for shape, own in lookups.items():
        users = [runs for runs in subject.operators if runs not in own and _is_mostly(runs, shape)]
        steps = max((runs.times for runs in users if _touches_all_rows(runs)), default=0)
        rows = sum(runs.times * runs.arrays[0].size for runs in own) / max(steps, 1)
        # A table that is also an output layer's weight has a gradient in every row.
        is_tied = any(runs.site.work and runs.site.work.family == PRODUCT for runs in users)
        if steps and rows <= _FEW_ROWS * shape[0] and not is_tied:
            yield _Table(shape[0], rows, own[0], users)


def _remedy(table: _Table) -> str:
    others = [runs for runs in table.users if not runs.site.args.backward]
    if not others:
        return "No optimizer updates this table. Set its grad_req to 'null'."
    update = next((runs for runs in others if "update" in runs.site.name), None)
    if not update or not any(name in update.site.name for name in _LAZY):
        return f"Create the Embedding with sparse_grad=True. {_OTHER_OPTIMIZER}"
    is_sparse = any(map(_is_sparse, update.arrays))
    return (
        f"{'Give' if is_sparse else 'Create the Embedding with sparse_grad=True, and give'} SGD "
        "or Adam lazy_update=True. Rows that a step does not use then get no weight decay or "
        "momentum in it."
    )


def _is_mostly(runs: Runs, shape: tuple[int, ...]) -> bool:
    """Whether the table is most of what it works on. An optimizer may update several at once."""
    sizes = [(array.shape, array.size) for array in runs.arrays]
    return 2 * sum(size for own, size in sizes if own == shape) > sum(size for _, size in sizes)


def _is_sparse(array: Array) -> bool:
    return array.stype != "default"


def _touches_all_rows(runs: Runs) -> bool:
    """Of an optimizer's update, or of a lookup's gradient."""
    name, signature = runs.site.name, runs.site.signature
    is_eager = bool(signature and signature.attributes.get("lazy_update") in ("False", "0"))
    is_dense = not any(map(_is_sparse, runs.arrays))
    return ("update" in name or "embedding" in name.lower()) and (is_dense or is_eager)
