"""Puts the caller's weights into a stage's table, where they are: no call waits for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._base.dtypes import DType
from numbapool._jit.lanes import Lanes
from numbapool._kernels.lines.stages import LinesTask, Prepared
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.sweep import sweep_kernel

_INDEX = np.dtype(np.int64)


class PickingVariant(NamedTuple):
    """What tells one such kernel from another."""

    given: tuple[DType, ...]
    work: np.dtype[Any]


def picking_kernel(variant: PickingVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that writes an entry of the table for each item."""

    def pick(arrays: Any, sizes: Any, item: Lanes) -> None:
        *given, table, floats, picks = arrays
        entry = item.astype(_INDEX) + np.arange(1)
        value, position = gather(floats, variant.work, entry), gather(picks, _INDEX, entry)
        for array, dtype, size in zip(given, variant.given, sizes, strict=True):
            is_here = (position >= 0) & (position < size)
            weight = dtype.decode(gather(array, dtype.stored, position, is_here))
            value, position = np.where(is_here, weight.astype(variant.work), value), position - size
        scatter(table, entry, value)

    return sweep_kernel(pick, capability)


def picking(device: int, task: LinesTask, own: Prepared) -> Launch:
    """Return a launch that takes the arrays of weights, and the table."""
    (sizes, dtypes), tables = zip(*task.given, strict=True), [own.floats, np.asarray(own.picks)]
    source = driver.Source(picking_kernel, PickingVariant(dtypes, own.floats.dtype), _INDEX)
    extents = [(size, dtype.stored) for size, dtype in task.given]
    extents += [(one.size, one.dtype) for one in (own.floats, *tables)]
    run = driver.launcher(source, device, own.floats.size, 0.0, sizes, extents)
    resident = transfer.Resident(tables, device)
    return lambda addresses, stream: run([*addresses, *resident.addresses(stream)], stream)
