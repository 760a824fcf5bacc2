"""Runs the work of one public call in the kernels that suit it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base.dtypes import WHERE
from numbapool._engine.dispatch import backend, family_for, plan, prepared, prepared_lines
from numbapool._engine.portions import Portion, View, portions
from numbapool._engine.postponing import most_passes, postponed, substitute_for
from numbapool._engine.replay import attempt, never_replay
from numbapool._engine.workspace import Workspace
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.pairwise import Pairwise
from numbapool._geometry import layout
from numbapool._geometry.grid import ceil_divide
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Shape
from numbapool._geometry.pitches import pitches_of
from numbapool._geometry.window import Window
from numbapool._jit.cache import NotCompiledError, without_compiling
from numbapool._kernels.broadcast import broadcast_of
from numbapool._kernels.distances import DistanceTask
from numbapool._kernels.family import Family, Plan
from numbapool._kernels.histogram import SUMS, HistogramTask
from numbapool._kernels.lines.stages import LinesTask
from numbapool._kernels.pairwise import PairwiseTask
from numbapool._kernels.task import Pass

#: A script keeps the tables of its launches, and there are many scripts.
_MOST_REPLAYED_ENTRIES = 2**15


def _broadcast_axes(shape: Shape, arrays: Sequence[Operand | None]) -> tuple[int, ...]:
    """Return the axes along which any `where` among some arrays is broadcast to a shape."""
    where = next((one.shape for one in arrays if one and one.dtype is WHERE), shape)
    return tuple(axis for axis, length in enumerate(where) if length < shape[axis])


class Call(Workspace):
    """A workspace, and the ways to run each kind of work in it."""

    def plan(self, work: Pass, instead: Family | None = None) -> Plan:
        """Return the way to run a pass."""
        return plan(self._lead.device, self.order, work, instead)

    def portion_count(
        self, window: Window, view: View, spare: Callable[[Window], int], least: int = 1
    ) -> int:
        """Return a count for `portions`, with which the backend has room for each one's `spare`."""
        size = math.prod(self.window.shape) * self._lead.dtype.size
        room, count = backend(self._lead.device).room_for(size), least
        # A smaller portion may get a plan that needs more for each cell, so look at each cut.
        while True:
            found = self.portions(window, view, count)
            most = max(map(spare, {one.window for one in found}))
            finer = ceil_divide(len(found) * most, room)
            if most <= room or len(self.portions(window, view, finer)) <= len(found):
                return count
            count = finer

    def portions(self, window: Window, view: View, count: int) -> Sequence[Portion]:
        """Cut the arrays of kernels into about so many portions."""
        return portions(window, self.order, count, view)

    def run(self, work: Pass, arrays: Sequence[Operand | None]) -> None:
        """Run one pass, on the arrays that its formula's `dtypes` lists."""
        if self._idle:
            return
        if axes := _broadcast_axes(work.window.shape, arrays):
            work = work._replace(broadcast=axes)
        if (cells := arrays[0]) and cells.is_view:
            steps = cells.steps
            if pitches_of(cells.shape, steps, layout.places_of(work.window, self.order)):
                work = work._replace(steps=steps)
        device, instead = self._lead.device, None
        substitute = most_passes() and substitute_for(device, self.order, work)
        if substitute and not self._is_captured:
            try:
                without_compiling(lambda: attempt(partial(self._run, work, arrays)))
            except NotCompiledError as error:
                waits = postponed(str(error), substitute, work, cast(Operand, arrays[0]))
                instead = substitute.family if waits else None
            else:
                return
        if instead:
            never_replay()
        self._run(work, arrays, instead)

    @property
    def _is_captured(self) -> bool:
        """Whether a CUDA graph will repeat the launches, which must then be the fastest."""
        device = self._lead.device
        return device is not None and bool(backend(device).is_recording(device, self.stream))

    def _in_place(self, work: Pass, instead: Family | None) -> Plan | None:
        """Return the way to run a pass with `steps` without a copy, if there is one."""
        if not (instead or family_for(self._lead.device, self.order, work)[0]).reads_views:
            return None
        found = self.plan(work, instead)
        return None if found.spare or found.portions > 1 else found

    def _run(
        self, work: Pass, arrays: Sequence[Operand | None], instead: Family | None = None
    ) -> None:
        weights = self.weights if work.stencil.weights else None
        if (cells := arrays[0]) and cells.is_view:
            if work.steps and (in_place := self._in_place(work, instead)):
                in_place.run([cells.lowest, *arrays[1:]], weights, self)
                return
            work, arrays = work._replace(steps=()), [self._unless_view(cells), *arrays[1:]]
        whole = self.plan(work, instead)
        if not whole.spare and whole.portions == 1:
            whole.run(arrays, weights, self)
            return

        def plan_for(window: Window) -> Plan:
            return self.plan(work._replace(window=window), instead)

        x, y, labels, mask = ForwardArrays(*arrays)
        by_indices = work.labelling is not None and work.labelling.name == "indices"
        view: View = "anchored" if by_indices or work.window.repeats_cells else "forward"
        count = self.portion_count(
            work.window, view, lambda window: plan_for(window).spare, whole.portions
        )
        for one in self.portions(work.window, view, count):
            own = one.cells(x), one.windows(y), labels and one.windows(labels)
            plan_for(one.window).run([*own, mask and one.cells(mask)], weights, self)

    def overflows(self, work: Pass, arrays: ForwardArrays) -> bool:
        """Run a pass on the host, and tell whether any of its arithmetic overflowed."""
        self._watching, self._overflowed = True, False
        self.run(work, arrays)
        self._watching = False
        if self._overflowed and arrays.x.is_view:  # Idle lanes may have added what is beside it.
            return self.overflows(work, arrays._replace(x=self._unless_view(arrays.x)))
        return self._overflowed

    def takes_slabs(self, work: Pass) -> bool:
        """Tell whether a pass would run in slabs, where its cost hardly grows with its window."""
        return not self._idle and family_for(self._lead.device, self.order, work)[0].name == "slabs"

    def lines(
        self, task: LinesTask, read: Sequence[Operand], y: Operand, weights: Sequence[Operand]
    ) -> None:
        """Run filters on some arrays, of which the last may be a `where`."""
        if not self._idle:
            (x, *masks), axes = read, _broadcast_axes(task.shape, read)
            task = task._replace(broadcast=axes, steps=x.steps if x.is_view else ())
            run, entries, in_place = prepared_lines(y.device, task)
            if entries > _MOST_REPLAYED_ENTRIES:
                never_replay()
            run([x.lowest if in_place else self._unless_view(x), *masks], y, weights, self)

    def distances(self, task: DistanceTask, x: Operand, results: Sequence[Operand]) -> None:
        """Find the nearest sites."""
        if not self._idle:
            prepared("distances", x.device, task)(self._unless_view(x), results, self)

    def pairwise(
        self, kind: type[Pairwise], a: Operand, b: Operand, result: Operand, *more: Any
    ) -> None:
        """Combine arrays element by element. The result may be either of them.

        The second may be a `where`. The formula may have `more` fields than the arrays' types.
        """
        if not self._idle:
            formula = kind(a.dtype, b.dtype, result.dtype, *more)
            broadcast = broadcast_of(result.shape, self.order, _broadcast_axes(result.shape, [b]))
            task = PairwiseTask(formula, math.prod(result.shape), broadcast)
            arrays = [*map(self._unless_view, (a, b)), result]
            self.launch(prepared("pairwise", result.device, task), arrays)

    def histogram(
        self, grad: Operand, offsets: Operand, sign: float, channel_axis: int | None
    ) -> Operand:
        """Sum dense gradients by their offsets, into a flat array with a row for each channel."""
        window, dtype = self.window.extended, grad.dtype
        if self._idle:
            zeros = np.zeros(math.prod(self.spec.shape), dtype.stored)
            return self._brought(read_array(zeros, "zeros"))._replace(dtype=dtype)
        places = layout.places_of(window, self.order, channel_axis)
        grid = layout.grid_of(window, places, False, Labelling("offsets", window))
        channel = layout.channel_of(window, places, channel_axis)
        task = HistogramTask(dtype, offsets.dtype, sign, grid, channel)
        count, launch = prepared("histogram", grad.device, task)
        sums, buckets = self.temporary(count, SUMS), self._allocate((task.buckets,), dtype, (0,))
        self.launch(launch, [grad, offsets, sums, buckets])
        return buckets
