"""Groups the filters of a task into stages, each of which is one launch, and chains those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Extent, Launch, Operand
from numbapool._base.dtypes import DType
from numbapool._formulas.linear import Linear, Scalars
from numbapool._geometry.filters import Filter, idle
from numbapool._geometry.layout import Order, Shape, lengths_in, places_of, working_order
from numbapool._geometry.pitches import Pitches, pitches_of
from numbapool._geometry.window import Span, Window
from numbapool._kernels import task as tasks
from numbapool._kernels.broadcast import Broadcast, broadcast_of, source_extents
from numbapool._kernels.family import Launcher

#: Tables can be as long as an axis. So many of their entries are kept between calls, and each
#: task counts as having a few more.
KEPT_ENTRIES, LEAST_ENTRIES = 2**22, 2**12


#: In units of `SPECIALISE_FROM`.
_SPECIALISED_FROM = 2**8


class Run(NamedTuple):
    """The way to run a task."""

    #: Takes the arrays that it reads, its result, the caller's weights, and the call.
    run: Callable[[Sequence[Operand], Operand, Sequence[Operand], Launcher], None]
    #: Those of the tables that its launches hold.
    entries: int
    #: Whether it reads the cells where the task's `steps` say. Otherwise they must be dense.
    in_place: bool


class Dense(NamedTuple):
    """Says that a weight is at the sum of the positions that its axes' filters give."""

    #: The axis along which weights vary, and the distance between those of two channels.
    channel_axis: int | None = None
    channel_pitch: int = 0


class LinesTask(NamedTuple):
    """Some filters on arrays in some order."""

    formula: Linear
    scalars: Scalars
    shape: Shape
    order: Order
    #: Each round has filters with their axes. Only the first may have borders.
    rounds: tuple[tuple[tuple[int, Filter], ...], ...]
    #: The axes along which a mask has length 1.
    broadcast: tuple[int, ...] = ()
    #: The size and the dtype of each array of the caller's weights. Positions run through all.
    given: tuple[tuple[int, DType], ...] = ()
    dense: Dense | None = None
    #: As in a `Pass`.
    steps: Shape = ()


class Channels(NamedTuple):
    """Result `i` of the flat array has the weights of channel ``i // pitch % length``."""

    pitch: int = 1
    length: int = 1
    #: As in `Dense`.
    apart: int = 0


class Stage(NamedTuple):
    """One launch, on arrays of the shape ``(outer, depth, height, width, inner)``."""

    formula: Linear
    scalars: Scalars
    outer: int
    filters: tuple[Filter, ...]
    inner: int
    broadcast: Broadcast
    #: None if the weights are separable.
    channels: Channels | None
    #: Those of the cells, if they are a view.
    view: Pitches | None = None

    @property
    def pitches(self) -> Pitches:
        """Where the rows that it reads are."""
        lengths = (one.span.cells for one in self.filters)
        return self.view or Pitches.dense([self.outer, *lengths, self.inner])

    @property
    def cells(self) -> int:
        """The elements that it reads."""
        depth, height, width = self.filters
        return self.outer * depth.span.cells * height.span.cells * width.span.cells * self.inner

    @property
    def results(self) -> int:
        """The elements that it writes."""
        depth, height, width = self.filters
        layers, rows, columns = depth.span.windows, height.span.windows, width.span.windows
        return self.outer * layers * rows * columns * self.inner

    @property
    def terms(self) -> int:
        """Roughly how many terms it handles."""
        taps = [one.taps for one in self.filters]
        return max(self.results * (math.prod(taps) if self.channels else sum(taps)), self.cells)

    @property
    def is_specialised(self) -> bool:
        """Whether it is long enough for a kernel of its own. Shorter ones share the general one."""
        return self.terms >= _SPECIALISED_FROM * tasks.SPECIALISE_FROM

    @property
    def extents(self) -> list[Extent]:
        """The size and the dtype of the arrays that it reads, and then of those that it writes."""
        read = source_extents(self.pitches.size, self.formula.read, self.broadcast)
        return [*read, *((self.results, dtype) for dtype in self.formula.written)]

    @property
    def turned(self) -> Stage:
        """The same with the inner axis as the width, if there is room for that."""
        depth, height, width = self.filters
        if not depth.idle:
            return self
        outer, view = self.outer * depth.span.cells, self.view
        if height.idle:
            outer, height = outer * height.span.cells, idle(1)
            view = view and view._replace(plane=view.row)
        view = view and view._replace(layer=view.row, row=self.inner)
        filters = height, width, idle(self.inner)
        return self._replace(outer=outer, filters=filters, inner=1, view=view)


class Prepared(NamedTuple):
    """A stage's launch. It takes the `extents`, and then a table if it has the caller's weights."""

    launch: Launch
    #: That table before the weights are in it, and the position of each entry's weight.
    floats: NDArray[Any]
    picks: NDArray[np.int64] | None


def _marking(shape: Shape, axes: Sequence[int]) -> Window:
    """Return a window that acts on some axes. Of a length, only whether it is 1 counts."""
    return _marked(tuple([n == 1 for n in shape]), tuple(axes))


@lru_cache(maxsize=256)
def _marked(lone: tuple[bool, ...], axes: tuple[int, ...]) -> Window:
    spans = (Span(2 - one, 2 - one, 1 + (axis in axes)) for axis, one in enumerate(lone))
    return Window(tuple(spans), axes)


def order_for(shape: Shape, axes: Sequence[int], order: Order) -> Order:
    """Return a memory order in which kernels can filter some axes."""
    return working_order(_marking(shape, axes), order)


def _stage(task: LinesTask, shape: Shape, filters: Mapping[int, Filter]) -> Stage:
    places = places_of(_marking(shape, list(filters)), task.order)
    outer, *lengths, inner = lengths_in(shape, places)
    placed = tuple(
        filters[axes[0]] if axes and axes[0] in filters else idle(length)
        for axes, length in zip(places[1:4], lengths, strict=True)
    )
    channels = task.dense and Channels()
    if task.dense and (axis := task.dense.channel_axis) is not None:
        later = task.order[task.order.index(axis) + 1 :]
        pitch = math.prod(_filtered(shape, filters)[one] for one in later)
        channels = Channels(pitch, shape[axis], task.dense.channel_pitch)
    return Stage(task.formula, task.scalars, outer, placed, inner, (), channels)


def _view(task: LinesTask, filters: Mapping[int, Filter]) -> Pitches | None:
    """Describe the cells for a first stage, if it can read them in place, even when `turned`."""
    if not task.steps or any(one.idle for one in filters.values()):
        return None
    places = places_of(_marking(task.shape, list(filters)), task.order)
    return pitches_of(task.shape, task.steps, places)


def _filtered(shape: Shape, filters: Mapping[int, Filter]) -> Shape:
    return tuple(
        filters[axis].span.windows if axis in filters else n for axis, n in enumerate(shape)
    )


def _groups(task: LinesTask, fuses: Callable[[Stage], bool]) -> Iterator[dict[int, Filter]]:
    """Yield the filters of each stage. The fastest axes are the first to be fused."""
    shape = task.shape
    for pairs in task.rounds:
        groups: list[dict[int, Filter]] = []
        for axis, own in sorted(pairs, key=lambda pair: -task.order.index(pair[0])):
            if groups and (task.dense or fuses(_stage(task, shape, groups[0] | {axis: own}))):
                groups[0][axis] = own
            else:
                groups.insert(0, {axis: own})
        # Constant padding must pass through the earlier filters, as cells do.
        for later in groups[1:] if any(task.scalars[:2]) else ():
            for axis, own in later.items():
                if own.span.mode == "constant":
                    groups[0][axis], later[axis] = own.margin, own.after_margin
        yield from groups
        shape = _filtered(shape, dict(pairs))


def stages_of(task: LinesTask, fuses: Callable[[Stage], bool]) -> list[Stage]:
    """Cut a task into stages, given a test for whether several axes pay in one."""
    groups, shape, stages = list(_groups(task, fuses)), task.shape, []
    for at, filters in enumerate(groups):
        first, last = at == 0, at == len(groups) - 1
        formula, scalars = replace(task.formula, lifts=first, finishes=last), task.scalars
        broadcast = broadcast_of(shape, task.order, task.broadcast if first else ())
        scalars = scalars if first else Scalars(scale=scalars.scale, limit=scalars.limit)
        stage = _stage(task, shape, filters)._replace(view=_view(task, filters) if first else None)
        if not stage.is_specialised:  # Then blurs and correlations share their kernel.
            formula = replace(formula, limited=True)
        stages.append(stage._replace(formula=formula, scalars=scalars, broadcast=broadcast))
        shape = _filtered(shape, filters)
    return stages


def chained(
    task: LinesTask,
    fuses: Callable[[Stage], bool],
    prepare: Callable[[Stage], Prepared],
    picking: Callable[[LinesTask, Prepared], Launch],
) -> Run:
    """Return the way to run a task. `picking` makes a table from the caller's weights."""
    stages = [(stage, prepare(stage)) for stage in stages_of(task, fuses)]
    steps = [
        (stage.results, own.launch, own.floats.size, own.picks is not None and picking(task, own))
        for stage, own in stages
    ]
    work, parts = task.formula.work, task.formula.parts

    def run(read: Sequence[Operand], y: Operand, given: Sequence[Operand], call: Launcher) -> None:
        for at, (results, launch, entries, pick) in enumerate(steps, 1):
            tables = [call.temporary(entries, work)] if pick else []
            if pick:
                call.launch(pick, [*given, *tables])
            last = at == len(steps)
            written = [y] if last else [call.temporary(results, work) for _ in range(parts)]
            call.launch(launch, [*read, *written, *tables])
            read = written

    return Run(run, sum(own.floats.size for _, own in stages), bool(stages[0][0].view))
