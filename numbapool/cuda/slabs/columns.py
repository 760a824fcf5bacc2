"""How a block's threads share out a tile or a slab.

A thread takes a *column* at a time: a few cells that are evenly spaced along one
axis. It works out where it is once for the column, and neighbouring threads
take neighbouring cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.slabs.frame import SlabAxis, unknown_axis

_WIDTH = 2


def column_length(formula: Reduction, group: int) -> int:
    """Return the cells in a column, if each is a group of some elements."""
    # Then finding a column is the least of it, and registers and idle threads matter.
    if formula.lifts_dearly or formula.merges_dearly:
        return 4 if sum(part.dtype.itemsize for part in formula.empty(1)) <= 8 else 2
    return 8 if group == 1 else 4


class Columns(NamedTuple):
    """The columns of a box with a depth, a height, a width and channels."""

    dimension: Lanes
    axis: SlabAxis
    #: Along that axis: the distance between a column's cells, and between columns.
    step: Lanes
    jump: Lanes
    #: The distance between neighbours along it, in the slab and in the array.
    slab_pitch: Lanes
    array_pitch: Lanes
    count: Lanes
    #: For the columns along the height, the width and the channels.
    dividers: tuple[Divider, ...]

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dimension: int,
        length: int,
        axes: Sequence[SlabAxis],
        array: Sequence[int],
    ) -> Columns:
        """Cover a shape with columns of a length along an axis. `array` has four axes too."""
        counts = [
            -(-cells // length) if at == dimension else cells for at, cells in enumerate(shape)
        ]
        step, jump = (counts[dimension], 1) if dimension == _WIDTH else (1, length)
        pitches = (
            math.prod(axis.slab for axis in axes[dimension + 1 :]),
            math.prod(array[dimension + 1 :]),
        )
        dividers = tuple(map(Divider.of, counts[1:]))
        return cls(dimension, axes[dimension], step, jump, *pitches, math.prod(counts), dividers)

    def first(self, number: Lanes, one_channel: bool) -> list[Lanes]:
        """Return the layer, the row, the column and the channel of a column's first cell."""
        number = number.astype(self.count.dtype)
        found = (
            [*split_up(number, self.dividers[:2]), number * 0]
            if one_channel
            else split_up(number, self.dividers)
        )
        return [
            np.where(self.dimension == dimension, at * self.jump, at)
            for dimension, at in enumerate(found[:3])
        ] + found[3:]

    def pick(self, values: Sequence[Lanes]) -> Lanes:
        """Return the one of a layer, a row and a column that is along the columns' axis."""
        return np.where(
            self.dimension == 0, values[0], np.where(self.dimension == 1, values[1], values[2])
        )


def unknown_columns(bordered: bool) -> Columns:
    """Return columns whose numbers are all passed at run time."""
    axis = unknown_axis(bordered)
    return Columns(None, axis, None, None, None, None, None, (UNKNOWN_DIVIDER,) * 3)
