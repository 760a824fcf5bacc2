"""Finds the cell that a label names, for gradients of a max that go over windows and not cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbapool._divider import DIVIDES_BELOW, UNKNOWN_DIVIDER, Divider
from numbapool._formulas.extreme import Routed
from numbapool._grid import Axis, idle_axis
from numbapool._lanes import Lanes
from numbapool._trees import leaves, refill
from numbapool._variant import Task

#: Of positions along one side. It wraps, so whatever lies before a range is beyond its end.
POSITION = np.dtype(np.uint32)


class Side(NamedTuple):
    """The first pooled axis, or one that comes after it in memory."""

    cells: Lanes
    windows: Divider
    taps: Lanes
    stride: Lanes
    before: Lanes
    dilation: Divider
    #: What a step along it adds to a label.
    weight: Divider
    #: From one window that holds a cell to the next: how far that is, and how many taps earlier.
    window_step: Divider
    tap_step: Divider

    @property
    def extent(self) -> Lanes:
        """The cells from a window's first one to its last."""
        return (self.taps - 1) * self.dilation.divisor + 1


class Winners(NamedTuple):
    """Along each side: the cell that a label names, and its tap."""

    cells: list[Lanes]
    taps: list[Lanes]
    #: Whether the label names a cell of its window at all.
    named: Lanes


class Router(NamedTuple):
    """What tells one such kernel from another."""

    formula: Routed
    by_indices: bool
    #: The pooled sides, from the one that weighs most in a label.
    digits: tuple[int, ...]
    #: None stands for a number that is passed at run time.
    baked: tuple[Side, ...]

    def winners(self, sides: tuple[Side, ...], windows: Sequence[Lanes], labels: Lanes) -> Winners:
        """Read the labels of the windows at some positions."""
        sides = refill(sides, (number.astype(POSITION) for number in leaves(sides)))
        cells = [window.astype(POSITION) for window in windows]
        taps, wide = (
            [cell * 0 for cell in cells],
            labels.astype(f"u{max(labels.dtype.itemsize, 4)}"),
        )
        named, rest = wide < DIVIDES_BELOW, wide.astype(POSITION) % DIVIDES_BELOW
        for at in self.digits:
            side, (digit, rest) = sides[at], sides[at].weight.split(rest)
            start = cells[at] * side.stride - side.before
            if self.by_indices:
                cells[at], (taps[at], gap) = (
                    digit,
                    side.dilation.split((digit - start) % DIVIDES_BELOW),
                )
                named = named & (digit - start < side.extent) & (gap == 0)
            else:
                cells[at], taps[at] = start + digit * side.dilation.divisor, digit
                named = named & (digit < side.taps)
            named = named & (cells[at] < side.cells)
        return Winners(cells, taps, named & (rest == 0))


class Routes(NamedTuple):
    """A task, with all that comes before its first pooled axis counted as planes."""

    router: Router
    planes: int
    sides: tuple[Side, ...]

    @property
    def cells(self) -> int:
        """How many there are in all planes."""
        return int(self.planes * math.prod(side.cells for side in self.sides))

    @property
    def windows(self) -> int:
        """How many there are in all planes."""
        return int(self.planes * math.prod(side.windows.divisor for side in self.sides))


def _side(axis: Axis) -> Side:
    weight = axis.tap_weight + axis.cell_weight or 1
    windows, dilation, weight = map(Divider.of, (axis.windows, axis.dilation, weight))
    steps = (Divider.of(length // axis.common) for length in (axis.dilation, axis.stride))
    return Side(axis.cells, windows, axis.taps, axis.stride, axis.before, dilation, weight, *steps)


def _baked(side: Side) -> Side:
    """Keep only the divisions by 1."""
    dividers = side.dilation, side.weight, side.window_step, side.tap_step
    dilation, weight, *steps = (one if one.divisor == 1 else UNKNOWN_DIVIDER for one in dividers)
    return Side(None, UNKNOWN_DIVIDER, None, None, None, dilation, weight, *steps)


def routes_of(task: Task) -> Routes | None:
    """Restate a task, if it is the gradient of a max whose labels and positions are small."""
    if type(task.formula) is not Routed or not task.worth_specialising:
        return None
    planes, axes = task.grid.outer, [*task.grid.axes, idle_axis(task.grid.inner)]
    while axes and axes[0].idle:
        planes *= axes.pop(0).cells
    axes = [axis for axis in axes if not axis.idle or axis.cells > 1]
    counts = [axis.cells if axis.cell_weight else axis.taps for axis in axes]
    sides = tuple(map(_side, axes))
    if not sides or any(
        max(
            count * side.weight.divisor,
            side.windows.divisor * side.stride + side.extent + side.before + side.cells,
        )
        >= DIVIDES_BELOW
        for count, side in zip(counts, sides, strict=True)
    ):
        return None
    # Of two equal weights, the one whose digit can only be 0 comes last.
    pooled = (at for at, axis in enumerate(axes) if not axis.idle)
    digits = sorted(pooled, key=lambda at: (-sides[at].weight.divisor, -counts[at]))
    by_indices = any(axis.cell_weight for axis in axes)
    router = Router(task.formula, by_indices, tuple(digits), tuple(map(_baked, sides)))
    return Routes(router, planes, sides)
