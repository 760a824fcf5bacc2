"""Restates a pass for bin kernels, and turns it into their launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbapool import _variant
from numbapool._bins.frame import Bins, BinVariant, Frame
from numbapool._divider import UNKNOWN_DIVIDER, Divider
from numbapool._grid import Axis, ceil_divide, idle_axis
from numbapool._layout import Order, places_of
from numbapool._operand import Extent
from numbapool._trees import leaves, unbaked
from numbapool._variant import Task
from numbapool._window import Window

#: Bins beat a walk if a window covers whole rows of this many cells, or has more cells than this.
WHOLE_FROM, _LARGE_ABOVE = 9, 4096


class Side(NamedTuple):
    """One of the three axes."""

    axis: Axis
    adaptive: bool = False

    @property
    def longest(self) -> int:
        """The most cells in a window."""
        return int(min(self.axis.taps, self.axis.cells))


@dataclass(frozen=True)
class BinTask:
    """A pass for bin kernels."""

    task: Task
    outer: int
    sides: tuple[Side, ...]
    inner: int


def _is_whole(axis: Axis) -> bool:
    return bool((axis.windows, axis.taps, axis.before) == (1, axis.cells, 0))


def suits_bins(task: Task, long_from: float, overlapping_from: float) -> bool:
    """Tell whether an ordinary window that does not suit slabs is better off in bins.

    `long_from` is the number of taps along a row at which the backend's walk slows down.
    Windows that overlap by more than half need `overlapping_from` taps instead.
    """
    axes = task.grid.axes
    if not task.worth_specialising or any(axis.dilation > 1 for axis in axes):
        return False
    if any(axis.taps > 2 * axis.stride and axis.windows > 2 for axis in axes):
        return bool(min(axes[2].taps, axes[2].cells) >= overlapping_from)
    row = 1
    for axis in axes[::-1]:
        row *= min(axis.taps, axis.cells)
        if not _is_whole(axis):
            break
    if _is_whole(axes[2]) and row >= WHOLE_FROM:
        return True
    return row >= long_from or (task.most_cells > _LARGE_ABOVE and not task.backward)


def _joined(a: Axis, b: Axis) -> Axis | None:
    """Return one axis for two neighbours, if a window covers both and its labels run on."""
    if not (_is_whole(a) and _is_whole(b)) or (a.tap_weight, a.cell_weight) != (
        b.tap_weight * b.cells,
        b.cell_weight * b.cells,
    ):
        return None
    cells = a.cells * b.cells
    return b._replace(cells=cells, taps=cells, stride=cells, counted_from=0, counted_to=cells)


def bin_task(task: Task, window: Window, order: Order) -> BinTask:
    """Count all that comes before the pooled axes as planes, and make rows as long as can be."""
    outer, sides = task.grid.outer, list[Side]()
    for axis, axes in task.grid.along(places_of(window, order)[1:4]):
        side = Side(axis, bool(axes) and window.spans[axes[0]].adaptive)
        if axis.idle and not sides:
            outer *= axis.cells
        elif sides and (joined := _joined(sides[-1].axis, axis)):
            sides[-1] = Side(joined)
        else:
            sides.append(side)
    sides = [Side(idle_axis(1))] * (3 - len(sides)) + sides
    return BinTask(task, outer, tuple(sides), task.grid.inner)


def cut_up(task: BinTask, wanted: int, grain: int) -> tuple[int, ...]:
    """Return the cells along each axis of the parts, if a window is to have about so many.

    The slowest axes are cut first, which keeps rows long. A row is cut at multiples of `grain`.
    """
    lengths = []
    for side, multiple in zip(task.sides, (1, 1, grain), strict=True):
        length = ceil_divide(side.longest, wanted * multiple) * multiple
        lengths.append(min(length, side.longest))
        wanted = max(1, round(wanted / ceil_divide(side.longest, length)))
    return tuple(lengths)


def _bins(side: Side, part_cells: int) -> Bins:
    axis, parts = side.axis, ceil_divide(side.longest, part_cells)
    # A single window needs no stride, and one of 1 needs no division.
    step, over = axis.stride if axis.windows > 1 else 1, 1
    if side.adaptive:
        common = math.gcd(axis.cells, axis.windows)
        step, over = axis.cells // common, axis.windows // common
    return Bins(
        axis.cells,
        axis.windows,
        Divider.of(step),
        Divider.of(over),
        0 if side.adaptive else axis.taps - step,
        axis.before,
        0 if side.adaptive else axis.overhangs,
        axis.counted_from,
        axis.counted_to,
        axis.tap_weight,
        axis.cell_weight,
        Divider.of(parts),
        part_cells,
    )


def _trivial(tree: Any, keep: bool) -> Any:
    """Return the numbers to bake in: those that are 0 or 1, if any are to be kept."""
    if isinstance(tree, Divider):
        return tree if keep and tree.divisor == 1 else UNKNOWN_DIVIDER
    if isinstance(tree, tuple):
        members = [_trivial(one, keep) for one in tree]
        return tuple(members) if type(tree) is tuple else type(tree)(*members)
    return tree if keep and tree in (0, 1) else None


def _index_dtype(frame: Frame, room: int) -> np.dtype[Any]:
    """Return int32 if no position overflows it, even with `room` idle lanes along each axis."""
    size, products = 2 * frame.outer * frame.inner, [0]
    for bins in frame.axes:
        size *= max(bins.cells, bins.windows * bins.parts.divisor)
        reach = bins.cells + bins.before + abs(bins.extra) + bins.part_cells + room
        products.append(reach * bins.over.divisor + (bins.windows + 2) * bins.step.divisor)
    row = frame.inner * frame.axes[2].cells
    largest = max(
        size + room * (frame.inner + 1) + room * row * (frame.axes[1].cells > 1),
        *products,
        *leaves(frame),
    )
    return np.dtype(np.int32 if largest < _variant.NARROW_BELOW else np.int64)


def planes_for(task: BinTask, wanted: int) -> int:
    """Return how many planes an item can have, without many of them being done twice."""
    while wanted > 1 and task.outer % wanted and task.outer < 3 * wanted:
        wanted //= 2
    return wanted if task.task.worth_specialising else 1


def _stacks(outer: int, planes: int, apart: int) -> tuple[int, int]:
    """Return the number of stacks, and the distance between an item's planes: `apart` at most."""
    if planes == 1:
        return 1, outer
    stacks = max(ceil_divide(outer, planes * apart), 2 if outer % planes else 1)
    return stacks, ceil_divide(outer, planes * stacks)


class Share(NamedTuple):
    """How a backend shares a launch out."""

    #: The planes of an item, and about how far apart they should be.
    planes: int
    apart: int
    extent: tuple[int, int, int]
    #: The most by which a lane that is idle may overshoot, along any axis.
    room: int
    layout: Any


@dataclass(frozen=True)
class Stage:
    """One launch."""

    variant: BinVariant
    frame: Frame
    items: int

    @classmethod
    def of(
        cls, task: BinTask, part: Sequence[int], lifts: bool, finishes: bool, share: Share
    ) -> Stage:
        """Plan a launch on windows that are cut into parts of some lengths."""
        axes = tuple(map(_bins, task.sides, part))
        stacks, apart = _stacks(task.outer, share.planes, share.apart)
        last = task.outer - apart * share.planes
        frame = Frame(task.outer, axes, task.inner, Divider.of(apart), last, (), share.extent)
        shape = frame.window_shape if finishes else frame.part_shape
        lengths = (frame.cell_shape if task.task.backward else shape)[1:]
        counts = list(map(ceil_divide, lengths, (1, *share.extent)))
        frame = frame._replace(counts=tuple(map(Divider.of, counts)))
        baked = _trivial(frame, task.task.worth_specialising)
        baked = baked._replace(outer=None, apart=UNKNOWN_DIVIDER, last_stack=None)
        index = _index_dtype(frame, share.room)
        variant = BinVariant(
            task.task.formula, lifts, finishes, baked, index, share.planes, share.layout
        )
        return cls(variant, frame, stacks * apart * math.prod(counts))

    @property
    def numbers(self) -> list[int]:
        """What of the frame is passed at run time."""
        return unbaked(self.variant.baked, self.frame)

    @property
    def written(self) -> list[Extent]:
        """The size and the dtype of each array that a forward kernel writes."""
        size = math.prod(self.variant.target_shape(self.frame))
        return [(size, dtype) for dtype in self.variant.dtypes[1]]

    @property
    def extents(self) -> list[Extent]:
        """The same for all of its arrays."""
        size = math.prod(self.variant.source_shape(self.frame))
        return [*((size, dtype) for dtype in self.variant.dtypes[0]), *self.written]
