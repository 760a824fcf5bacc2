"""Finds a cell's element in a dense mask that has length 1 along some axes of the cells.

It works on flat positions, so it does not matter how a kernel groups the axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbapool._geometry.layout import Order, Shape
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider


class Repeat(NamedTuple):
    """Neighbouring axes along which the mask stays the same."""

    #: The elements that are repeated, and the positions that all of their repeats take.
    stretch: Divider
    period: Divider


#: From the fastest in memory. Each counts in what the ones before it have left.
Broadcast: TypeAlias = tuple[Repeat, ...]


def broadcast_of(shape: Shape, order: Order, axes: Sequence[int]) -> Broadcast:
    """Describe a mask that is the same along some axes of the cells."""
    if not axes:
        return ()
    repeats, stretch = [], 1
    present = (axis for axis in reversed(order) if shape[axis] > 1)
    for repeated, group in itertools.groupby(present, axes.__contains__):
        length = math.prod(shape[axis] for axis in group)
        if repeated:
            repeats.append(Repeat(Divider.of(stretch), Divider.of(stretch * length)))
        else:
            stretch *= length
    return tuple(repeats)


def baked_broadcast(broadcast: Broadcast) -> Broadcast:
    """Return a kernel's constants: the number of repeats, and whether single elements repeat."""
    return tuple(
        Repeat(stretch if stretch.divisor == 1 else UNKNOWN_DIVIDER, UNKNOWN_DIVIDER)
        for stretch, _ in broadcast
    )


def mask_size(broadcast: Broadcast, cells: int) -> int:
    """Return the number of elements in the mask of some cells."""
    for stretch, period in broadcast:
        cells = cells // period.divisor * stretch.divisor
    return cells


def for_each_source(broadcast: Broadcast, sources: int) -> list[Broadcast]:
    """Return the broadcast of each array of cells that a kernel reads. A mask comes last."""
    return [*[()] * (sources - 1), broadcast]


def source_extents(
    cells: int, dtypes: Sequence[np.dtype[Any]], broadcast: Broadcast
) -> list[tuple[int, np.dtype[Any]]]:
    """Return the size and the dtype of each of those."""
    pairs = zip(for_each_source(broadcast, len(dtypes)), dtypes, strict=True)
    return [(mask_size(own, cells), dtype) for own, dtype in pairs]


def element_of(broadcast: Broadcast, position: Lanes) -> Lanes:
    """Return the element for a cell. An int32 position needs no division."""
    for stretch, period in broadcast:
        whole, within = period.divide(position)[0], stretch.divide(position)[1]
        position = whole * stretch.divisor.astype(position.dtype) + within
    return position.astype(np.int64)
