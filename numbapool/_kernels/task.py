"""What a kernel family is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Extent
from numbapool._formulas.base import Formula, Gradient
from numbapool._geometry.grid import Grid
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Order, grid_of, places_of
from numbapool._geometry.stencil import BOX, Stencil
from numbapool._geometry.window import Window

#: Below this many terms, a call is too short to be worth a compile of its own.
SPECIALISE_FROM = 2**11
NARROW_BELOW = 2**31


def index_dtype(*largest: int) -> np.dtype[Any]:
    """Return the dtype for a kernel's index arithmetic, given bounds on all of its numbers."""
    return np.dtype(np.int32 if max(largest) < NARROW_BELOW else np.int64)


class Pass(NamedTuple):
    """One formula over one window."""

    formula: Formula
    window: Window
    parameter: float = 1.0
    count_padding: bool = False
    labelling: Labelling | None = None
    stencil: Stencil = BOX


@dataclass(frozen=True)
class Task:
    """A pass over dense arrays in some order. A family may put equivalents in the later fields."""

    work: Pass
    order: Order
    formula: Formula
    grid: Grid
    parameter: float
    #: Which taps count, over depth, height and width. None is a full box.
    footprint: NDArray[np.bool_] | None

    @classmethod
    def of(cls, work: Pass, order: Order) -> Task:
        """Restate a pass for arrays in a `working_order`."""
        formula, window, parameter, count_padding, labelling, stencil = work
        grid = grid_of(window, places_of(window, order), count_padding, labelling)
        return cls(work, order, formula, grid, parameter, stencil.cells(window, order, grid))

    def worth_a_compile(self, times: int) -> bool:
        """Tell whether the pass is some times as long as one that gets a kernel of its own."""
        return self.terms >= times * SPECIALISE_FROM

    @property
    def backward(self) -> bool:
        """Whether the result has the shape of the cells, and not of the windows."""
        return isinstance(self.formula, Gradient)

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The five lengths of what is written."""
        return self.grid.cell_shape if self.backward else self.grid.window_shape

    @property
    def most_cells(self) -> int:
        """A bound on the number of cells in one window."""
        return int(math.prod(min(axis.taps, axis.cells) for axis in self.grid.axes))

    @property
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
        cells, windows = math.prod(self.grid.cell_shape), math.prod(self.grid.window_shape)
        return [
            dtype and (cells if name in ("x", "mask", "dx") else windows, dtype.stored)
            for name, dtype in self.formula.dtypes._asdict().items()
        ]
