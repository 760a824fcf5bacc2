"""What a kernel family is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Extent
from numbapool._base.memo import cached_property
from numbapool._formulas.base import Formula, Gradient
from numbapool._formulas.order.statistics import Statistic
from numbapool._geometry.border import Border
from numbapool._geometry.grid import Grid
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Order, borders_of, extended_grid, grid_of, places_of
from numbapool._geometry.pitches import Pitches, pitches_of
from numbapool._geometry.stencil import BOX, Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.broadcast import Broadcast, broadcast_of, mask_size

#: Below this many terms, a call is too short to be worth a compile of its own.
SPECIALISE_FROM = 2**11
NARROW_BELOW = 2**31


#: More than the idle lanes that can follow the last element of a flat array.
IDLE_LANES = 1024


def index_dtype(*largest: int) -> np.dtype[Any]:
    """Return the dtype for a kernel's index arithmetic, given bounds on all of its numbers."""
    return np.dtype(np.int32 if max(largest) < NARROW_BELOW else np.int64)


class Pass(NamedTuple):
    """One formula over one window."""

    formula: Formula | Statistic
    window: Window
    parameter: float = 1.0
    count_padding: bool = False
    labelling: Labelling | None = None
    stencil: Stencil = BOX
    #: The axes along which its mask has length 1. That is the last array of cells that it reads.
    broadcast: tuple[int, ...] = ()
    #: For a statistic: its `Settings` after the first, which is the parameter.
    settings: tuple[int, ...] = ()
    #: The strides of its cells in elements, if they are a view that a family reads in place.
    steps: tuple[int, ...] = ()


@dataclass(frozen=True)
class Task:
    """A pass over arrays in some order. A family may put equivalents in the later fields."""

    work: Pass
    order: Order
    #: The families of statistics read that of the `work`.
    formula: Formula
    grid: Grid
    parameter: float
    #: Which taps count, over depth, height and width. None is a full box.
    footprint: NDArray[np.bool_] | None
    #: One for each of these three, unless no padding is data.
    borders: tuple[Border, ...]
    broadcast: Broadcast
    pitches: Pitches

    @classmethod
    def of(cls, work: Pass, order: Order) -> Task:
        """Restate a pass for arrays in a `working_order`."""
        formula, window, parameter, count_padding, labelling, stencil, axes, _, steps = work
        places = places_of(window, order)
        grid = grid_of(window, places, count_padding, labelling)
        footprint, borders = stencil.cells(window, order, grid), borders_of(window, places, grid)
        if isinstance(formula, Gradient) and not window.repeats_cells:
            borders = ()  # What `cval` is given goes nowhere.
        broadcast = broadcast_of(window.shape, order, axes)
        own = cast(Formula, formula)
        pitches = cast(Pitches, pitches_of(window.shape, steps, places))
        return cls(work, order, own, grid, parameter, footprint, borders, broadcast, pitches)

    def worth_a_compile(self, times: int) -> bool:
        """Tell whether the pass is some times as long as one that gets a kernel of its own."""
        return self.terms >= times * SPECIALISE_FROM

    @property
    def backward(self) -> bool:
        """Whether the result has the shape of the cells, and not of the windows."""
        return isinstance(self.formula, Gradient)

    @property
    def is_filter(self) -> bool:
        """Whether there is no stride."""
        return all(axis.stride == 1 for axis in self.grid.axes)

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The five lengths of what is written."""
        return self.grid.cell_shape if self.backward else self.grid.window_shape

    @cached_property
    def most_cells(self) -> int:
        """A bound on the number of cells in one window."""
        axes = extended_grid(self.grid, self.borders).axes
        return int(math.prod(min(axis.taps, axis.cells) for axis in axes))

    @cached_property
    def terms(self) -> int:
        """Roughly how many terms the pass handles."""
        return int(
            max(math.prod(self.grid.window_shape) * self.most_cells, math.prod(self.result_shape))
        )

    @property
    def worth_specialising(self) -> bool:
        """Whether the pass is long enough to get a kernel of its own."""
        return self.worth_a_compile(1)

    @property
    def extents(self) -> list[Extent]:
        """The size and the dtype of each array."""
        cells, windows = self.pitches.size, math.prod(self.grid.window_shape)
        dtypes = self.formula.dtypes._asdict()
        sizes = {"x": cells, "mask": cells, "dx": cells}
        sizes["mask" if dtypes.get("mask") else "x"] = mask_size(self.broadcast, cells)
        return [
            dtype and (sizes.get(name, windows), dtype.stored) for name, dtype in dtypes.items()
        ]
