"""Turns a task into the launches of segmented kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Extent
from numbapool._geometry.grid import Axis, ceil_divide
from numbapool._kernels.broadcast import baked_broadcast, source_extents
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider
from numbapool._kernels.segmented.frame import Frame, SegmentAxis, SegmentVariant
from numbapool._kernels.segmented.task import SegmentTask
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import leaves, unbaked
from numbapool._kernels.walk.variant import Extras, baked_border


def cut_up(task: SegmentTask, wanted: int, grain: int) -> tuple[int, ...]:
    """Return the cells along each axis of the parts, if a window is to have about so many.

    The slowest axes are cut first, which keeps rows long. A row is cut at multiples of `grain`.
    """
    lengths = []
    for longest, multiple in zip(task.longest, (1, 1, grain), strict=True):
        length = ceil_divide(longest, wanted * multiple) * multiple
        lengths.append(min(length, longest))
        wanted = max(1, round(wanted / ceil_divide(longest, length)))
    return tuple(lengths)


def _segment_axis(axis: Axis, adaptive: bool, part_cells: int) -> SegmentAxis:
    parts = ceil_divide(min(axis.taps, axis.cells), part_cells)
    # A single window needs no stride, and one of 1 needs no division.
    step, over = axis.stride if axis.windows > 1 else 1, 1
    if adaptive:
        common = math.gcd(axis.cells, axis.windows)
        step, over = axis.cells // common, axis.windows // common
    return SegmentAxis(
        axis.cells,
        axis.windows,
        Divider.of(step),
        Divider.of(over),
        0 if adaptive else axis.taps - step,
        axis.before,
        0 if adaptive else axis.overhangs,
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
    for axis in frame.axes:
        size *= max(axis.cells, axis.windows * axis.parts.divisor)
        reach = axis.cells + axis.before + abs(axis.extra) + axis.part_cells + room
        products.append(reach * axis.over.divisor + (axis.windows + 2) * axis.step.divisor)
    row = frame.inner * frame.axes[2].cells
    overshoot = room * (frame.inner + 1) + room * row * (frame.axes[1].cells > 1)
    return index_dtype(size + overshoot, *products, *leaves(frame))


def planes_for(task: SegmentTask, wanted: int) -> int:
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

    variant: SegmentVariant
    frame: Frame
    items: int

    @classmethod
    def of(
        cls, task: SegmentTask, part: Sequence[int], lifts: bool, finishes: bool, share: Share
    ) -> Stage:
        """Plan a launch on windows that are cut into parts of some lengths."""
        axes = tuple(map(_segment_axis, task.axes, task.adaptive, part))
        stacks, apart = _stacks(task.outer, share.planes, share.apart)
        last = task.outer - apart * share.planes
        _, cval, broadcast = Extras.of(task.task)[:3] if lifts else ((), (), ())
        borders = task.borders if lifts else ()
        sizes = Divider.of(apart), last, (), share.extent
        frame = Frame(task.outer, axes, task.inner, *sizes, broadcast, borders, cval)
        shape = frame.window_shape if finishes else frame.part_shape
        lengths = (frame.cell_shape if task.task.backward else shape)[1:]
        counts = list(map(ceil_divide, lengths, (1, *share.extent)))
        frame = frame._replace(counts=tuple(map(Divider.of, counts)))
        baked = _trivial(frame, task.task.worth_specialising)
        baked = baked._replace(
            outer=None,
            apart=UNKNOWN_DIVIDER,
            last_stack=None,
            broadcast=baked_broadcast(broadcast),
            borders=tuple(map(baked_border, borders)),
            cval=(None,) * len(cval),
        )
        index = _index_dtype(frame, share.room)
        variant = SegmentVariant(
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
        return [*source_extents(size, self.variant.dtypes[0], self.frame.broadcast), *self.written]
