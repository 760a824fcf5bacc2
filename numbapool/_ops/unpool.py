"""Max unpooling and its gradient as passes over arrays."""

from __future__ import annotations

import math
from typing import Any

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import UINT64, UNSIGNED, DType
from numbapool._engine.call import Call, host_values
from numbapool._engine.dispatch import backend, plan, prepared
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.extreme import Furthest
from numbapool._geometry.layout import Shape
from numbapool._geometry.parsing import check_not_empty, named_axes
from numbapool._geometry.window import unpooled, whole
from numbapool._kernels.task import Pass
from numbapool._kernels.unpool import UnpoolTask
from numbapool._ops.gradients import read_grad


def check_indices(dtype: DType) -> None:
    """Refuse the types that `indices` to unpool do not have."""
    if dtype.kind not in "iu":
        raise TypeError(f"indices must have an integer dtype, not {dtype}")
    if dtype is UNSIGNED[0]:
        raise TypeError(
            "indices has the dtype uint8, as offsets do, which count within each window. Unpooling "
            "needs the indices of return_indices=True; to place values by their offsets, use "
            "max_pool_backward(y, shape, ..., offsets=offsets). If these are true indices, cast "
            "them first: indices.astype(np.int64), or indices.long() for a tensor"
        )


def _read_indices(indices: Any) -> Operand:
    operand = read_array(indices, "indices")
    check_indices(operand.dtype)
    return operand


def axes_of(name: str, shape: Shape, indices: Shape, axes: Any, layout: Any) -> tuple[int, ...]:
    """Return the pooled axes in ascending order, if `indices` suit the `shape` that was pooled."""
    if len(indices) == 1 and axes is None and layout is None:
        axes = 0
    pooled = tuple(sorted(named_axes(len(indices), axes, layout, "unpooling")))
    others = [axis for axis in range(len(indices)) if axis not in pooled]
    if len(shape) != len(indices) or any(shape[axis] != indices[axis] for axis in others):
        raise ValueError(
            f"{name} must be the whole shape that was pooled, which differs from the shape "
            f"{indices} of indices only along the axes {pooled}, not {shape}"
        )
    for axis in pooled:
        check_not_empty(axis, min(shape[axis], indices[axis]))
    return pooled


def _check_range(call: Call, indices: Operand, cells: int) -> None:
    """Find the index that is furthest out, in one pass, and refuse it if it names no cell."""
    device = indices.device
    call.never_replay()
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


def _unpool(
    backward: bool,
    inputs: dict[str, Operand],
    shape: Shape,
    pooled: tuple[int, ...],
    out: Any,
) -> Any:
    source, indices = inputs.values()
    result = indices.shape if backward else shape
    call = Call(unpooled(result), inputs, out, result, source.dtype, like=source, together=pooled)
    cells, entries = (math.prod(one[axis] for axis in pooled) for one in (shape, indices.shape))
    with call:
        source, indices, target = call.dense(source), call.dense(indices), call.target()
        target = target._replace(mask=source.mask and call.allocate(result, source.mask.dtype))
        if 0 in result:
            return call.result(target)
        _check_range(call, indices, cells)
        inner = math.prod(shape[axis] for axis in call.axes_after(pooled[-1]))
        outer = math.prod(shape) // (cells * inner)
        for values, placed in (source, target), (source.mask, target.mask):
            if values and placed:
                task = UnpoolTask(
                    backward, values.dtype.size, indices.dtype, outer, cells, entries, inner
                )
                dtype, launch = prepared("unpool", source.device, task)
                marks = dtype and call.temporary(math.prod(shape), dtype)
                call.launch(launch, [values, indices, placed, marks])
        return call.result(target)


def forward(y: Any, indices: Any, shape: Any, axes: Any, layout: Any, out: Any) -> Any:
    """Max unpooling."""
    source, labels = read_array(y, "y", masks="keep"), _read_indices(indices)
    if labels.shape != source.shape:
        raise ValueError(f"indices must have the shape {source.shape} of y, not {labels.shape}")
    shape = checks.shape_of(shape, "shape")
    pooled = axes_of("shape", shape, labels.shape, axes, layout)
    return _unpool(False, {"y": source, "indices": labels}, shape, pooled, out)


def backward(grad: Any, indices: Any, axes: Any, layout: Any, out: Any) -> Any:
    """The gradient of max unpooling."""
    source, labels = read_grad(grad), _read_indices(indices)
    pooled = axes_of("the shape of grad", source.shape, labels.shape, axes, layout)
    return _unpool(True, {"grad": source, "indices": labels}, source.shape, pooled, out)
