"""Finds the cell that a label names, for gradients of a max that go over windows and not cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from numbapool._formulas.extreme import Routed
from numbapool._geometry.grid import Axis, idle_axis
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import DIVIDES_BELOW, UNKNOWN_DIVIDER, Divider
from numbapool._kernels.task import Task
from numbapool._kernels.trees import converted

#: Of positions along one axis. It wraps, so whatever lies before a range is beyond its end.
POSITION = np.dtype(np.uint32)


class ScatterAxis(NamedTuple):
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
    """Along each axis: the cell that a label names, and its tap."""

    cells: list[Lanes]
    taps: list[Lanes]
    #: Whether the label names a cell of its window at all.
    named: Lanes


class ScatterVariant(NamedTuple):
    """What tells one such kernel from another."""

    formula: Routed
    by_indices: bool
    #: The pooled axes, from the one that weighs most in a label.
    digits: tuple[int, ...]
    #: None stands for a number that is passed at run time.
    baked: tuple[ScatterAxis, ...]

    def winners(
        self, axes: tuple[ScatterAxis, ...], windows: Sequence[Lanes], labels: Lanes
    ) -> Winners:
        """Read the labels of the windows at some positions."""
        axes = converted(axes, POSITION)
        cells = [window.astype(POSITION) for window in windows]
        taps = [cell * 0 for cell in cells]
        wide = labels.astype(f"u{max(labels.dtype.itemsize, 4)}")
        named, rest = wide < DIVIDES_BELOW, wide.astype(POSITION) % DIVIDES_BELOW
        for at in self.digits:
            axis, (digit, rest) = axes[at], axes[at].weight.split(rest)
            start = cells[at] * axis.stride - axis.before
            if self.by_indices:
                cells[at] = digit
                (taps[at], gap) = axis.dilation.split((digit - start) % DIVIDES_BELOW)
                named = named & (digit - start < axis.extent) & (gap == 0)
            else:
                cells[at], taps[at] = start + digit * axis.dilation.divisor, digit
                named = named & (digit < axis.taps)
            named = named & (cells[at] < axis.cells)
        return Winners(cells, taps, named & (rest == 0))


class ScatterTask(NamedTuple):
    """A task, with all that comes before its first pooled axis counted as planes."""

    variant: ScatterVariant
    planes: int
    axes: tuple[ScatterAxis, ...]

    @property
    def cells(self) -> int:
        """How many there are in all planes."""
        return int(self.planes * math.prod(axis.cells for axis in self.axes))

    @property
    def windows(self) -> int:
        """How many there are in all planes."""
        return int(self.planes * math.prod(axis.windows.divisor for axis in self.axes))


def _scatter_axis(axis: Axis) -> ScatterAxis:
    weight = axis.tap_weight + axis.cell_weight or 1
    windows, dilation, weight = map(Divider.of, (axis.windows, axis.dilation, weight))
    steps = (Divider.of(length // axis.common) for length in (axis.dilation, axis.stride))
    return ScatterAxis(
        axis.cells, windows, axis.taps, axis.stride, axis.before, dilation, weight, *steps
    )


def _baked(axis: ScatterAxis) -> ScatterAxis:
    """Keep only the divisions by 1."""
    dividers = axis.dilation, axis.weight, axis.window_step, axis.tap_step
    dilation, weight, *steps = (one if one.divisor == 1 else UNKNOWN_DIVIDER for one in dividers)
    return ScatterAxis(None, UNKNOWN_DIVIDER, None, None, None, dilation, weight, *steps)


def _pooled_axes(task: Task) -> tuple[int, list[Axis]]:
    """Return the number of planes, and the axes from the first pooled one on."""
    planes, axes = task.grid.outer, [*task.grid.axes, idle_axis(task.grid.inner)]
    while axes and axes[0].idle:
        planes *= axes.pop(0).cells
    return planes, [axis for axis in axes if not axis.idle or axis.cells > 1]


def _digits(axis: Axis) -> int:
    """Return how many values an axis's digit of a label has."""
    return int(axis.cells if axis.cell_weight else axis.taps)


def can_scatter(task: Task) -> bool:
    """A scatter takes the gradient of a max over ordinary windows, if its numbers are small."""
    window, stencil = task.work.window, task.work.stencil
    if type(task.formula) is not Routed or window.adaptive or task.borders or not stencil.is_box:
        return False
    axes = _pooled_axes(task)[1]
    return bool(axes) and all(
        _digits(axis) * own.weight.divisor < DIVIDES_BELOW
        and axis.windows * axis.stride + own.extent + axis.before + axis.cells < DIVIDES_BELOW
        for axis, own in zip(axes, map(_scatter_axis, axes), strict=True)
    )


def scatter_task(task: Task) -> ScatterTask:
    """Restate a task that a scatter can do."""
    planes, axes = _pooled_axes(task)
    own = tuple(map(_scatter_axis, axes))
    # Of two equal weights, the one whose digit can only be 0 comes last.
    pooled = (at for at, axis in enumerate(axes) if not axis.idle)
    digits = sorted(pooled, key=lambda at: (-own[at].weight.divisor, -_digits(axes[at])))
    formula, by_indices = cast(Routed, task.formula), any(axis.cell_weight for axis in axes)
    variant = ScatterVariant(formula, by_indices, tuple(digits), tuple(map(_baked, own)))
    return ScatterTask(variant, planes, own)
