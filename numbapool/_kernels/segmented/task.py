"""Restates a pass for segmented kernels, and says what they can do and when they pay."""

from __future__ import annotations

import math
from dataclasses import dataclass

from numbapool._geometry.border import Border, no_border
from numbapool._geometry.grid import Axis, idle_axis
from numbapool._geometry.layout import extended_grid, places_of
from numbapool._kernels.task import Task

#: They beat a walk if a window covers whole rows of this many cells, or has more cells than this.
_WHOLE_FROM, _LARGE_ABOVE = 9, 4096


@dataclass(frozen=True)
class SegmentTask:
    """A pass for segmented kernels."""

    task: Task
    outer: int
    axes: tuple[Axis, ...]
    #: Which of these three have adaptive bins.
    adaptive: tuple[bool, ...]
    inner: int
    #: One for each of the three, or none. A forward task's axes include them.
    borders: tuple[Border, ...]

    @property
    def longest(self) -> tuple[int, ...]:
        """The most cells in a window, along each axis."""
        return tuple(min(axis.taps, axis.cells) for axis in self.axes)


def _is_whole(axis: Axis) -> bool:
    return bool((axis.windows, axis.taps, axis.before) == (1, axis.cells, 0))


def can_segment(task: Task) -> bool:
    """These kernels take any formula over a box without gaps, adaptive or not.

    Borders must be no wider than the array. In them taps are not told apart, as labels need.
    """
    near = not task.work.labelling and all(border.is_near for border in task.borders)
    plain = task.work.stencil.is_box and (near or not task.borders)
    return plain and all(axis.dilation == 1 for axis in task.grid.axes)


def segments_pay(task: Task, long_from: float, overlapping_from: float = math.inf) -> bool:
    """Tell whether they beat a walk.

    `long_from` is the number of taps along a row at which the backend's walk slows down.
    Windows that overlap by more than half need `overlapping_from` taps instead.
    """
    axes = task.grid.axes
    if not task.worth_specialising:
        return False
    if any(axis.taps > 2 * axis.stride and axis.windows > 2 for axis in axes):
        return bool(min(axes[2].taps, axes[2].cells) >= overlapping_from)
    row = 1
    for axis in axes[::-1]:
        row *= min(axis.taps, axis.cells)
        if not _is_whole(axis):
            break
    if _is_whole(axes[2]) and row >= _WHOLE_FROM:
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


def segment_task(task: Task) -> SegmentTask:
    """Count all that comes before the pooled axes as planes, and make rows as long as can be."""
    window, outer, kept = task.work.window, task.grid.outer, list[tuple[Axis, bool]]()
    grid = task.grid if task.backward else extended_grid(task.grid, task.borders)
    for at, (axis, place) in enumerate(grid.along(places_of(window, task.order)[1:4])):
        if axis.idle and not kept and not (task.borders and task.borders[at].exists):
            outer *= axis.cells
        elif kept and not task.borders and (joined := _joined(kept[-1][0], axis)):
            kept[-1] = joined, False
        else:
            kept.append((axis, bool(place) and window.spans[place[0]].adaptive))
    idle = 3 - len(kept)
    axes, adaptive = zip(*[(idle_axis(1), False)] * idle, *kept, strict=True)
    borders = task.borders and (*[no_border(1)] * idle, *task.borders[idle:])
    return SegmentTask(task, outer, axes, adaptive, task.grid.inner, borders)
