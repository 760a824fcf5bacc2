"""Long windows that roll along one axis, at about three merges for each result.

A *block* of neighbouring windows shares its middle cells. One running state goes down from the end
of the block's first window, and passes through what each window has of it. A second goes up from
there, through the rest of each (van Herk, 1992; Gil and Werman, 1993). Nothing is subtracted. Lanes
lie across the axis, along the faster ones.

A box takes a *stage* for each axis, from the fastest. Each hands the states of its windows on to
the next. The first reads all borders, so a later one knows none.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.base import Reduction, State, Windows, choose
from numbapool._formulas.extreme import Winner
from numbapool._geometry.border import UNKNOWN_BORDER, Border, no_border
from numbapool._geometry.grid import UNKNOWN_AXIS, Axis, ceil_divide, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast, baked_broadcast, source_extents
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.walk.borders import with_cval
from numbapool._kernels.walk.variant import Extras


class Slower(NamedTuple):
    """An axis that is left to a later stage, and its positions that hold data for some window."""

    positions: Divider
    #: Counted from its first cell.
    first: Lanes
    border: Border

    @classmethod
    def of(cls, axis: Axis, border: Border) -> Slower:
        """Describe an axis. There is always a position."""
        end = border.cells + border.after
        first = min(max(-axis.before, -border.before), end - 1)
        stop = min(axis.windows + axis.taps - 1 - axis.before, end)
        return cls(Divider.of(max(stop - first, 1)), first, border)


class Stage(NamedTuple):
    """What one launch scans."""

    #: Those of the source.
    planes: int
    axis: Axis
    inner: int
    border: Border
    slower: tuple[Slower, ...] = ()
    #: Whether it reads cells, and whether it writes results. If not, those are states.
    lifts: bool = False
    finishes: bool = False

    @property
    def target_planes(self) -> int:
        """The planes that it writes."""
        own = self.planes // math.prod(one.border.cells for one in self.slower)
        return int(own * math.prod(one.positions.divisor for one in self.slower))

    @property
    def cells(self) -> int:
        """The elements that it reads."""
        return int(self.planes * self.axis.cells * self.inner)

    @property
    def windows(self) -> int:
        """The elements that it writes, if it pools no other axis."""
        return int(self.target_planes * self.axis.windows * self.inner)


def stages_of(task: Task, first: int = 2) -> list[Stage]:
    """List the stages, the first of which scans one of depth, height and width."""
    axes = task.grid.axes
    borders = task.borders or [no_border(axis.cells) for axis in axes]
    slowest = next((at for at in range(first) if not axes[at].idle), first)
    slower = tuple(map(Slower.of, axes[slowest:first], borders[slowest:first]))
    planes = math.prod(task.grid.cell_shape[: first + 1])
    row = math.prod(task.grid.cell_shape[first + 2 :])
    stages = [Stage(planes, axes[first], row, borders[first], slower, lifts=True)]
    planes = stages[0].target_planes
    for at in reversed(range(slowest, first)):
        (count, *_), start, _ = slower[at - slowest]
        axis, planes = (
            axes[at]._replace(cells=count, before=axes[at].before + start),
            planes // count,
        )
        if not axes[at].idle:
            row = math.prod(task.grid.window_shape[at + 2 :])
            stages.append(Stage(planes, axis, row, no_border(count)))
    return [*stages[:-1], stages[-1]._replace(finishes=True)]


class Frame(NamedTuple):
    """The numbers of one launch. An *item* is one block, for some lanes of one plane."""

    planes: Lanes
    #: It includes the border.
    axis: Axis
    inner: Lanes
    border: Border
    slower: tuple[Slower, ...]
    cval: tuple[Lanes, ...]
    broadcast: Broadcast
    #: The windows in a block.
    block: Lanes
    #: The blocks in a plane, and the items side by side.
    counts: tuple[Divider, ...]

    @property
    def cell_shape(self) -> tuple[Lanes, ...]:
        """The three lengths of the source."""
        return self.planes, self.border.cells, self.inner

    @property
    def window_shape(self) -> tuple[Lanes, ...]:
        """The three lengths of the target, of which the first does not matter."""
        return self.planes, self.axis.windows, self.inner

    def source_of(self, plane: Lanes) -> tuple[Lanes, Lanes]:
        """Return the source's plane for one of the target, and whether all of it holds `cval`."""
        source, *steps = split_up(plane, [one.positions for one in self.slower])
        holds_cval = np.False_
        for (_, first, border), step in zip(self.slower, steps, strict=True):
            source = source * border.cells + border.near_source(first + step)
            holds_cval = holds_cval | border.holds_cval(first + step)
        return source, holds_cval


class Job(NamedTuple):
    """A kernel's arguments."""

    sources: Any
    targets: Any
    parameter: Lanes
    frame: Frame


class Item(NamedTuple):
    """Where a block starts."""

    plane: Lanes
    window: Lanes
    channel: Lanes
    #: From `Frame.source_of`.
    source: Lanes
    holds_cval: Lanes


@dataclass(frozen=True)
class ScanVariant:
    """Everything that tells one compiled scan from another, and the steps of both backends."""

    formula: Reduction
    #: None stands for a number that is passed at run time.
    baked: Frame
    lanes: int
    index: np.dtype[Any]
    lifts: bool
    finishes: bool

    @property
    def broadcast(self) -> Broadcast:
        """That of the mask, as it is baked."""
        return self.baked.broadcast

    @property
    def dtypes(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Those of what it reads, and of what it writes."""
        return self.formula.stage_dtypes(self.lifts, self.finishes)

    def item(self, frame: Frame, number: Lanes) -> Item:
        """Find an item, in the order of the result."""
        found = split_up(number.astype(self.index), frame.counts)
        plane, block, across = (at.astype(frame.block.dtype) for at in found)
        return Item(plane, block * frame.block, across * self.lanes, *frame.source_of(plane))

    def cells(self, job: Any, item: Item, tap: Lanes, load: Callable[[Lanes], Any]) -> State:
        """Return the states at a tap of the block's first window, or beyond it.

        `load` reads the sources at a flat position.
        """
        frame, formula, border = job.frame, self.formula, job.frame.border
        start = item.window * frame.axis.stride - frame.axis.before - border.before
        position = start + tap.astype(start.dtype)
        holds_data = border.holds_data(position)
        spot = item.source, np.where(holds_data, border.near_source(position), 0), item.channel
        state = tuple(load(offset_of(frame.cell_shape, spot)))
        if self.lifts:
            holds_cval = item.holds_cval | border.holds_cval(position)
            sources = with_cval(formula, frame.cval, state, holds_cval)
            if formula.pads_with_neutral:
                stored = np.where(holds_data, sources[0], formula.neutral)
                return formula.lift(stored, (), job.parameter)
            state = formula.lift_sources(sources, (), job.parameter)
        return choose(holds_data, state, formula.empty(self.lanes))

    def add(self, state: State, more: State, parameter: Lanes) -> State:
        """Add what `cells` gave to a state."""
        merge = self.formula.add_cell if self.lifts else self.formula.combine
        return merge(state, more, parameter)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> State:
        """Return what to store."""
        return self.formula.finish(state, windows, parameter) if self.finishes else state

    def results(self, job: Job, item: Item, step: Lanes, state: State) -> tuple[Lanes, State]:
        """Return the flat position of a block's window, and what to store there."""
        frame, window = job.frame, item.window + step.astype(item.window.dtype)
        place = offset_of(frame.window_shape, (item.plane, window, item.channel))
        return place, self.finish(state, [(frame.axis, window)], job.parameter)


def can_scan(task: Task, together: int) -> bool:
    """A scan takes a separable reduction without labels over a box, at stride 1.

    A stage knows where its windows are only along its own axes. The first does some `together`.
    """
    formula, axes = task.formula, task.grid.axes
    return (
        isinstance(formula, Reduction)
        and formula.separable
        and not isinstance(formula, Winner)
        and task.work.stencil.is_box
        and not task.work.window.adaptive
        and all(axis.stride == axis.dilation == 1 for axis in axes)
        and (not formula.reads_windows or all(axis.idle for axis in axes[:-together]))
        and all(border.is_near for border in task.borders)
    )


def scans_pay(task: Task) -> bool:
    """Tell whether a scan can beat the others, if its sizes suit a backend."""
    dear = cast(Reduction, task.formula).merges_dearly
    fits = all(axis.taps <= 2 * axis.cells for axis in task.grid.axes)
    return dear and task.worth_specialising and fits


class ScanPlan(NamedTuple):
    """One launch."""

    variant: ScanVariant
    frame: Frame
    items: int
    #: Those of the arrays that it reads and writes, with one for each part of a state.
    read: list[tuple[int, np.dtype[Any]]]
    written: list[tuple[int, np.dtype[Any]]]

    @classmethod
    def of(cls, task: Task, stage: Stage, lanes: int, block: int) -> ScanPlan:
        """Plan items of some lanes, and blocks that are no longer than a window."""
        planes, axis, inner, border, slower, lifts, finishes = stage
        _, cval, broadcast = Extras.of(task)[:3] if lifts else ((), (), ())
        axis = border.extended(axis)
        counts = ceil_divide(axis.windows, block), ceil_divide(inner, lanes)
        sizes = block, tuple(map(Divider.of, counts))
        frame = Frame(planes, axis, inner, border, slower, cval, broadcast, *sizes)
        reach = max(axis.cells, axis.windows * axis.stride) + abs(axis.before) + axis.taps + block
        baked = Frame(
            None,
            UNKNOWN_AXIS._replace(stride=axis.stride, dilation=1),
            None,
            UNKNOWN_BORDER,
            (Slower(UNKNOWN_DIVIDER, None, UNKNOWN_BORDER),) * len(slower),
            (None,) * len(cval),
            baked_broadcast(broadcast),
            None,
            (UNKNOWN_DIVIDER,) * 2,
        )
        most = (max(planes, stage.target_planes) + 1) * reach * (inner + lanes)
        formula, index = cast(Reduction, task.formula), index_dtype(most, axis.counted_to)
        variant = ScanVariant(formula, baked, lanes, index, lifts, finishes)
        sources, targets = variant.dtypes
        read = source_extents(stage.cells, sources, broadcast)
        written = [(stage.windows, dtype) for dtype in targets]
        return cls(variant, frame, stage.target_planes * math.prod(counts), read, written)
