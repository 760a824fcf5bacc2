"""Copies between GPU arrays of any strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._grid import position_of
from numbapool._lanes import Lanes
from numbapool._operand import Operand
from numbapool.cuda import driver
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import load, store


class _Axis(NamedTuple):
    length: Lanes
    #: Strides, in the units that are copied.
    source: Lanes
    target: Lanes
    weight: Lanes


class Copy(NamedTuple):
    """What tells one copy kernel from another."""

    source: np.dtype[Any]
    target: np.dtype[Any]
    rank: int
    shifted: bool


def copy_kernel(kind: Copy, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel for one kind of copy."""

    @inliner_for(capability)
    def copy_one(addresses: Any, numbers: Any, number: Lanes) -> None:
        source_start, target_start, *rest = numbers
        axes = _Axis(*(tuple(rest[field::4]) for field in range(4)))
        position = position_of(axes.length, number)
        source, target, shift = (sum(map(np.multiply, position, steps)) for steps in axes[1:])
        always = [number >= 0]
        value = load(addresses[0], [source_start + source], always, 1, kind.source.type(0)).astype(
            kind.target
        )
        if kind.shifted:
            value = np.where(value < 0, value, value + shift)
        store(addresses[1], [target_start + target], always, 1, value)

    def copy(addresses: Any, count: int, parameter: float, numbers: Any) -> None:
        """Copy one element per turn, in the order of the target's memory."""
        number = cuda.grid(1)
        while number < count:
            copy_one(addresses, numbers, number)
            number += cuda.gridsize(1)

    return copy


def copy_source(kind: Copy) -> driver.Source:
    """Describe the kernel for one kind of copy."""
    return driver.Source(copy_kernel, kind, 2, np.dtype(np.int64), 2 + 4 * kind.rank)


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Sort axes as the target's memory has them, and join those that continue each other."""
    merged = [_Axis(1, 0, 0, 0)]
    for axis in sorted(
        (axis for axis in axes if axis.length > 1), key=lambda axis: -abs(axis.target)
    ):
        last = merged[-1]
        if last.length == 1 or last[1:] == tuple(step * axis.length for step in axis[1:]):
            merged[-1] = axis._replace(length=last.length * axis.length)
        else:
            merged.append(axis)
    return merged


def copy(source: Operand, target: Operand, stream: int, shift: Sequence[int] | None = None) -> None:
    """Copy an array to one of the same shape that does not overlap it.

    With `shift`, one weight per axis, the arrays hold indices: the weighted sum
    of its own coordinates is added to each one that is not negative.
    """
    pair, size = (source, target), source.element.size
    if shift is None:
        # Elements that are not aligned move in smaller pieces.
        unit = math.gcd(size, source.address, target.address, *source.strides, *target.strides)
        dtypes = [np.dtype(f"u{unit}")] * 2
    else:
        dtypes = [source.element.stored, target.element.stored]
    steps = [
        [stride // dtype.itemsize for stride in one.strides]
        for one, dtype in zip(pair, dtypes, strict=True)
    ]
    axes = list(map(_Axis, source.shape, *steps, shift or [0] * len(source.shape)))
    axes = _merged([*axes, _Axis(size // dtypes[0].itemsize, 1, 1, 0)])
    # Kernels count from an array's lowest address, which a reversed array does not start at.
    ranges = [one.byte_range() for one in pair]
    starts = [
        (one.address - low) // dtype.itemsize
        for one, (low, _), dtype in zip(pair, ranges, dtypes, strict=True)
    ]
    extents = [
        ((high - low) // dtype.itemsize, dtype)
        for (low, high), dtype in zip(ranges, dtypes, strict=True)
    ]
    kernel = copy_source(Copy(dtypes[0], dtypes[1], len(axes), shift is not None))
    count, numbers = (
        math.prod(axis.length for axis in axes),
        [*starts, *(n for axis in axes for n in axis)],
    )
    driver.launcher(kernel, source.device, count, 0.0, numbers, extents)(
        [low for low, _ in ranges], stream
    )
