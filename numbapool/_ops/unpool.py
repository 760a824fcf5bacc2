"""Max unpooling, and its gradient."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

from numbapool._arrays.operand import Operand
from numbapool._base.dtypes import BOOL, UINT64, UNSIGNED, dtype_named
from numbapool._engine.call import Call
from numbapool._engine.dispatch import backend, plan, prepared
from numbapool._engine.replay import never_replay
from numbapool._engine.workspace import host_values
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.extreme import Furthest
from numbapool._geometry.layout import joined_order
from numbapool._geometry.parsing import check_not_empty, named_axes
from numbapool._geometry.window import unpooled, whole
from numbapool._kernels.task import Pass
from numbapool._kernels.unpool import UnpoolTask
from numbapool._ops.record import Arguments, Op, Parsed, Saved, Schema
from numbapool._ops.roles import DATA, GRAD, LABELS, SHAPE, differ


class _Unpooling(Parsed):
    """The axes that were pooled, in ascending order, on the shape that was."""

    def __init__(self, given: Arguments, whole: str, name: str) -> None:
        """`whole` is the parameter that has that shape, and `name` what errors call it."""
        shape, indices = given[whole].shape, given["indices"].shape
        if (dtype := given["indices"].dtype).kind not in "iu":
            raise TypeError(f"indices must have an integer dtype, not {dtype}")
        if dtype is UNSIGNED[0]:
            raise TypeError(
                "indices has the dtype uint8, as offsets do, which count within each window. "
                "Unpooling needs the indices of return_indices=True; to place values by their "
                "offsets, use max_pool_backward(y, shape, ..., offsets=offsets). If these are true "
                "indices, cast them first: indices.astype(np.int64), or indices.long() for a tensor"
            )
        if "y" in given and differ(indices, given["y"].shape):
            raise ValueError(f"indices must have the shape {given['y'].shape} of y, not {indices}")
        axes, layout = given["axes"], given["layout"]
        axes = 0 if len(indices) == 1 and axes is None and layout is None else axes
        pooled = tuple(sorted(named_axes(len(indices), axes, layout, "unpooling")))
        kept = ([n for at, n in enumerate(one) if at not in pooled] for one in (shape, indices))
        if len(shape) != len(indices) or differ(*kept):
            raise ValueError(
                f"{name} must be the whole shape that was pooled, which differs from the shape "
                f"{indices} of indices only along the axes {pooled}, not {shape}"
            )
        for axis, one in itertools.product(pooled, (shape, indices)):
            check_not_empty(axis, one[axis])
        super().__init__(unpooled(shape, pooled))


def _check_range(call: Call, indices: Operand, cells: int) -> None:
    """Find the index that is furthest out, in one pass, and refuse it if it names no cell."""
    device = indices.device
    never_replay()
    if device is not None and backend(device).is_recording(device, call.stream):
        return
    formula, found = Furthest(indices.dtype, UINT64, True), call.temporary(1, UINT64.stored)
    work = Pass(formula, whole(math.prod(indices.shape)))
    plan(device, (0,), work).run(ForwardArrays(indices, found), None, call)
    index = formula.index_of(int(host_values(found)[0]))
    if not -1 <= index < cells:
        raise ValueError(
            f"indices must be from 0 to {cells - 1}, as the pooled axes have {cells} cells, "
            f"or -1 for none, but one of them is {index}; "
            "the shape and the axes must be those that were pooled"
        )


def _unpool(backward: bool, parsed: _Unpooling, call: Call) -> Any:
    shape, pooled, result = call.window.shape, call.window.named, call.spec.shape
    call.order = order = joined_order(shape, pooled, call.spec.order)
    source, indices = (
        call.dense(call.inputs[key]) for key in ("grad" if backward else "y", "indices")
    )
    target = call.target()._replace(mask=source.mask and call.allocate(result, BOOL))
    if 0 in result:
        return call.result(target)
    cells, entries = (math.prod(one[axis] for axis in pooled) for one in (shape, indices.shape))
    _check_range(call, indices, cells)
    inner = math.prod(shape[axis] for axis in order[order.index(pooled[-1]) + 1 :])
    sizes = math.prod(shape) // (cells * inner), cells, entries, inner
    for values, placed in (source, target), (source.mask, target.mask):
        if values and placed:
            task = UnpoolTask(backward, values.dtype.size, indices.dtype, *sizes)
            dtype, launch = prepared("unpool", source.device, task)
            marks = dtype and call.temporary(math.prod(shape), dtype)
            call.launch(launch, [values, indices, placed, marks])
    return call.result(target)


def _widened(given: Arguments) -> Arguments:
    """Version 0.1.0 took a tensor of uint8 for indices."""
    narrow = dtype_named(given["indices"].dtype) is UNSIGNED[0]
    return given | {"indices": given["indices"].long()} if narrow else given


MAX_UNPOOL: Op[_Unpooling] = Op(
    name="max_unpool",
    arrays={"y": DATA, "indices": LABELS, "shape": SHAPE},
    parse=partial(_Unpooling, whole="shape", name="shape"),
    results=lambda parsed, specs: [specs["y"]._replace(shape=specs["shape"].shape)],
    run=partial(_unpool, False),
    saves=lambda parsed: Saved(("indices",)),
    gradient=lambda tape, key, grad: tape.apply(MAX_UNPOOL_BACKWARD, grad),
    reach="plane",
    keeps=None,
    restated=None,
    schema=Schema(
        "Tensor y, Tensor? indices, SymInt[]? shape, int[]? order, str options", migrate=_widened
    ),
)
MAX_UNPOOL_BACKWARD: Op[_Unpooling] = Op(
    name="max_unpool_backward",
    arrays={"grad": GRAD, "indices": LABELS},
    parse=partial(_Unpooling, whole="grad", name="the shape of grad"),
    results=lambda parsed, specs: [
        specs["grad"]._replace(shape=specs["indices"].shape, masked=False)
    ],
    run=partial(_unpool, True),
    saves=lambda parsed: Saved(("indices",)),
    gradient=lambda tape, key, grad: tape.apply(MAX_UNPOOL, grad, shape=tape.arrays["grad"]),
    reach="plane",
    keeps=None,
    restated=None,
    schema=Schema("Tensor grad, Tensor? indices, str options", migrate=_widened),
)
