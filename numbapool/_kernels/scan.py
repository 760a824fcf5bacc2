"""Long windows that roll along one axis, at about three merges for each result.

A *block* of neighbouring windows shares its middle cells. One running state goes down from the end
of the block's first window, and passes through what each window has of it. A second goes up from
there, through the rest of each (van Herk, 1992; Gil and Werman, 1993). Nothing is subtracted. Lanes
lie across the axis, along the faster ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.base import Reduction, State, choose
from numbapool._formulas.extreme import Winner
from numbapool._geometry.border import UNKNOWN_BORDER, Border, no_border
from numbapool._geometry.grid import UNKNOWN_AXIS, Axis, ceil_divide, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast, baked_broadcast
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import unbaked
from numbapool._kernels.walk.borders import with_cval
from numbapool._kernels.walk.variant import Extras


class Frame(NamedTuple):
    """The numbers of one launch. An *item* is one block, for some lanes of one plane."""

    planes: Lanes
    #: It includes the border.
    axis: Axis
    inner: Lanes
    border: Border
    cval: tuple[Lanes, ...]
    broadcast: Broadcast
    #: The windows in a block.
    block: Lanes
    #: The blocks in a plane, and the items side by side.
    counts: tuple[Divider, ...]

    @property
    def cell_shape(self) -> tuple[Lanes, ...]:
        """The three lengths of the input."""
        return self.planes, self.border.cells, self.inner

    @property
    def window_shape(self) -> tuple[Lanes, ...]:
        """The three lengths of the result."""
        return self.planes, self.axis.windows, self.inner


class Job(NamedTuple):
    """A kernel's arguments."""

    arrays: Any
    parameter: Lanes
    frame: Frame


class Item(NamedTuple):
    """Where a block starts."""

    plane: Lanes
    window: Lanes
    channel: Lanes


@dataclass(frozen=True)
class ScanVariant:
    """Everything that tells one compiled scan from another, and the steps of both backends."""

    formula: Reduction
    #: None stands for a number that is passed at run time.
    baked: Frame
    lanes: int
    index: np.dtype[Any]

    @property
    def broadcast(self) -> Broadcast:
        """That of the mask, as it is baked."""
        return self.baked.broadcast

    def item(self, frame: Frame, number: Lanes) -> Item:
        """Find an item, in the order of the result."""
        plane, block, chunk = split_up(number.astype(self.index), frame.counts)
        return Item(
            *(
                at.astype(frame.block.dtype)
                for at in (plane, block * frame.block, chunk * self.lanes)
            )
        )

    def cells(self, job: Any, item: Item, tap: Lanes, load: Callable[..., list[Lanes]]) -> State:
        """Lift the cells at a tap of the block's first window, or beyond it.

        `load` takes the sources, their dtypes and a flat position.
        """
        frame, formula, border = job.frame, self.formula, job.frame.border
        position = item.window + tap.astype(item.window.dtype) - frame.axis.before - border.before
        cell = border.safe_source(position)
        dtypes = [dtype.stored for dtype in formula.dtypes.sources]
        place = offset_of(frame.cell_shape, (item.plane, cell, item.channel))
        sources = load((job.arrays.x, job.arrays.mask)[: len(dtypes)], dtypes, place)
        sources = with_cval(formula, frame.cval, sources, border.holds_cval(position))
        state = formula.lift_sources(sources, (), job.parameter)
        return choose(border.holds_data(position), state, formula.empty(self.lanes))

    def results(self, job: Job, item: Item, step: Lanes, state: State) -> tuple[Lanes, State]:
        """Return the flat position of a block's window, and what to store there."""
        frame, window = job.frame, item.window + step.astype(item.window.dtype)
        place = offset_of(frame.window_shape, (item.plane, window, item.channel))
        return place, self.formula.finish(state, [(frame.axis, window)], job.parameter)


def can_scan(task: Task, axes: int = 1) -> bool:
    """A scan takes a separable reduction without labels over a box of some `axes`, at stride 1."""
    formula, earlier, own = task.formula, task.grid.axes[:-axes], task.grid.axes[-axes:]
    return (
        isinstance(formula, Reduction)
        and formula.separable
        and not isinstance(formula, Winner)
        and task.work.stencil.is_box
        and not task.work.window.adaptive
        and all(axis.idle for axis in earlier)
        and all(axis.stride == axis.dilation == 1 for axis in own)
        and all(border.is_near for border in task.borders)
    )


def scans_pay(task: Task, axis: Axis) -> bool:
    """Tell whether a scan along an axis can beat the others, if its sizes suit a backend."""
    dear = cast(Reduction, task.formula).merges_dearly
    return dear and task.worth_specialising and axis.taps <= 2 * axis.cells


class ScanPlan(NamedTuple):
    """One launch."""

    variant: ScanVariant
    numbers: list[int]
    items: int

    @classmethod
    def of(cls, task: Task, lanes: int, block: int, bakes_block: bool) -> ScanPlan:
        """Plan items of some lanes, and blocks that are no longer than a window."""
        grid, extras = task.grid, Extras.of(task)
        border = task.borders[2] if task.borders else no_border(grid.width.cells)
        axis, planes = border.extended(grid.width), math.prod(grid.cell_shape[:3])
        counts = ceil_divide(axis.windows, block), ceil_divide(grid.inner, lanes)
        sizes = block, tuple(map(Divider.of, counts))
        frame = Frame(planes, axis, grid.inner, border, extras.cval, task.broadcast, *sizes)
        reach = max(axis.cells, axis.windows) + abs(axis.before) + axis.taps + block
        baked = Frame(
            None,
            UNKNOWN_AXIS._replace(stride=1, dilation=1),
            None,
            UNKNOWN_BORDER,
            (None,) * len(extras.cval),
            baked_broadcast(task.broadcast),
            block if bakes_block else None,
            (UNKNOWN_DIVIDER,) * 2,
        )
        index = index_dtype((planes + 1) * reach * (grid.inner + lanes), axis.counted_to)
        variant = ScanVariant(cast(Reduction, task.formula), baked, lanes, index)
        return cls(variant, unbaked(baked, frame), planes * math.prod(counts))
