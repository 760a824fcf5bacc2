"""The gradient of a max or a min on the CPU, where windows are few beside the tests of a gather.

A thread owns a band of cells. It adds the gradient of each window that reaches them to
the winner, in a *ring* of sums that is as deep as a window, and stores the cells that no
later window can reach. A cell meets its windows in their memory order, whatever the bands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._divider import DIVIDES_BELOW, UNKNOWN_DIVIDER, Divider
from numbapool._formulas.extreme import Routed
from numbapool._grid import Axis, ceil_divide, idle_axis
from numbapool._lanes import Lanes
from numbapool._operand import Launch, address_of
from numbapool._trees import bind, leaves, refill, unbaked
from numbapool._variant import Task
from numbapool.cpu import driver
from numbapool.cpu.instructions import REGISTER_BYTES, inliner_for, keep_loops_as_written
from numbapool.cpu.memory import advance, aligned, load, peek, poke, store
from numbapool.cpu.threads import band_count

#: The cells that are stored at a time, and the windows whose winners are found at a time.
CHUNK, _BATCH = 2048, 256
LANES, _PLACE = REGISTER_BYTES // 4, np.dtype(np.uint32)
#: Cycles for each window, and for each cell.
WINDOW_COST, _CELL_COST = 5, 0.2


class _Side(NamedTuple):
    """The first pooled axis, or one that comes after it in memory."""

    cells: Lanes
    windows: Divider
    taps: Lanes
    stride: Lanes
    before: Lanes
    dilation: Divider
    #: What a step along it adds to a label.
    weight: Divider

    @property
    def extent(self) -> Lanes:
        """The cells from a window's first one to its last."""
        return (self.taps - 1) * self.dilation.divisor + 1


class _Job(NamedTuple):
    grad: Any
    labels: Any
    dx: Any
    ring: Any
    places: Any
    planes: Lanes
    sides: tuple[_Side, ...]
    capacity: Lanes
    #: The cell at which the band ends.
    stop: Lanes

    @property
    def pitches(self) -> tuple[Lanes, Lanes]:
        """The cells and the windows in a *slice*, which is one position on the first side."""
        one, later = np.int64(1), self.sides[1:]
        cells = math.prod((side.cells for side in later), start=one)
        return cells, math.prod((side.windows.divisor for side in later), start=one)


class Kind(NamedTuple):
    """What tells one scatter kernel from another."""

    formula: Routed
    by_indices: bool
    #: The pooled sides, from the one that weighs most in a label.
    digits: tuple[int, ...]
    #: None stands for a number that is passed at run time.
    baked: tuple[_Side, ...]


def _winners(kind: Kind, sides: Sequence[_Side], windows: Sequence[Lanes], labels: Lanes) -> Any:
    """Return the cells that labels name along each side, and whether they are in their windows."""
    cells, wide = list(windows), labels.astype(f"u{max(labels.dtype.itemsize, 4)}")
    named, rest = wide < DIVIDES_BELOW, wide.astype(_PLACE) % DIVIDES_BELOW
    for at in kind.digits:
        side, (digit, rest) = sides[at], sides[at].weight.split(rest)
        # Unsigned numbers wrap, so whatever lies before a range is beyond its end.
        start = windows[at] * side.stride - side.before
        cells[at] = digit if kind.by_indices else start + digit * side.dilation.divisor
        if kind.by_indices:
            named = named & (digit - start < side.extent)
            named = named & (side.dilation.split((digit - start) % DIVIDES_BELOW)[1] == 0)
        else:
            named = named & (digit < side.taps)
        named = named & (cells[at] < side.cells)
    return cells, named & (rest == 0)


def _rings(bands: Lanes, depth: Lanes, cells: Lanes) -> Lanes:
    """Return the room for the rings of some bands, with a gap that keeps threads apart."""
    return np.minimum(bands * depth, cells) + bands * 4 * LANES


def scatter_kernel(kind: Kind) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of chunks."""
    formula, blank = kind.formula, (None, kind.baked, None, None)
    inline, one_by_one = inliner_for(LANES), inliner_for(1)

    @inline
    def open_job(packet: Any, band: Lanes, first: Lanes, last: Lanes) -> tuple[_Job, Lanes, Lanes]:
        """Also return the cells in a chunk, and the first window that can reach the band."""
        keep_loops_as_written(band)
        arrays, _, numbers = driver.unpack(packet, 6, leaves(blank).count(None))
        grad, labels, _, dx, rings, places = arrays
        planes, sides, chunk, depth = bind(blank, numbers, np.dtype(np.int64))
        capacity = np.minimum(depth, (last - first) * chunk)
        ring = advance(rings, formula.work, _rings(band, depth, first * chunk))
        stop = np.minimum(last * chunk, planes * math.prod(side.cells for side in sides))
        places = advance(places, _PLACE, band * _BATCH)
        job = _Job(grad, labels, dx, ring, places, planes, sides, capacity, stop)
        return job, chunk, windows_from(job, first * chunk, sides[0].extent)

    def windows_from(job: _Job, cell: Lanes, behind: Lanes) -> Lanes:
        """Return the first window that starts less than some slices `behind` that of a cell."""
        (cells, windows), side = job.pitches, job.sides[0]
        plane, at = cell // cells // side.cells, cell // cells % side.cells
        earlier = ceil_divide(np.maximum(at + side.before + 1 - behind, 0), side.stride)
        return (plane * side.windows.divisor + np.minimum(earlier, side.windows.divisor)) * windows

    @inline
    def start_chunk(job: _Job, start: Lanes, chunk: Lanes, window: Lanes) -> tuple[Lanes, ...]:
        """Return where a chunk ends, and the windows that can reach it; then an `origin`."""
        end, (cells, windows), side = np.minimum(start + chunk, job.stop), job.pitches, job.sides[0]
        in_plane = windows * side.windows.divisor
        plane, layer = window // in_plane, window % in_plane // windows
        origin = plane * in_plane + layer * windows, layer, plane * side.cells * cells - start
        return end, windows_from(job, end - 1, 0), origin

    @inline
    def find_places(
        job: _Job, start: Lanes, head: Lanes, origin: Any, batch: Lanes, lane: Lanes
    ) -> None:
        """Note where in the ring some windows' winners are. `head` is where cell `start` is.

        Counted from the `origin`, all numbers fit in 32 bits.
        """
        count = job.planes * job.sides[0].windows.divisor * job.pitches[1]
        labels = load(job.labels, formula.labels.stored, count, batch + lane, LANES)
        sides = refill(job.sides, (number.astype(_PLACE) for number in leaves(job.sides)))
        rest = (batch + lane - origin[0]).astype(_PLACE) + np.arange(LANES, dtype=_PLACE)
        windows: list[Lanes] = []
        for side in sides[::-1]:
            rest, at = side.windows.split(
                rest + origin[1].astype(_PLACE) if side is sides[0] else rest
            )
            windows.insert(0, at)
        cells, named = _winners(kind, sides, windows, labels)
        for side, cell in zip(sides, cells, strict=True):
            rest = rest * side.cells + cell
        ahead, capacity = rest + origin[2].astype(_PLACE), job.capacity.astype(_PLACE)
        named = named & (ahead < np.minimum(job.stop - start, job.capacity).astype(_PLACE))
        place = ahead + head.astype(_PLACE)
        # Without a branch to mispredict, any other gradient is added to a cell beyond the ring.
        poke(job.places, lane, np.where(named, np.minimum(place, place - capacity), capacity))

    @one_by_one
    def add_window(job: _Job, batch: Lanes, at: Lanes) -> None:
        place = peek(job.places, _PLACE, at).astype(np.int64)
        grad = formula.grad.decode(peek(job.grad, formula.grad.stored, batch + at))
        poke(job.ring, place, peek(job.ring, formula.work, place) + grad.astype(formula.work))

    @inline
    def store_cells(job: _Job, cell: Lanes, end: Lanes, place: Lanes) -> None:
        store(job.dx, end, cell, formula.finish(peek(job.ring, formula.work, place, LANES), None))
        poke(job.ring, place, np.zeros(LANES, formula.work))

    def scatter(packet: Any, band: int, first: int, last: int) -> None:
        """Add the windows that can reach a chunk of cells, then round and store it."""
        (job, chunk, window), head = open_job(packet, band, first, last), 0
        for start in range(first * chunk, job.stop, chunk):
            end, beyond, origin = start_chunk(job, start, chunk, window)
            while window < beyond:
                count = beyond - window if beyond - window < _BATCH else _BATCH
                for lane in range(0, count, LANES):
                    find_places(job, start, head, origin, window, lane)
                for at in range(count):
                    add_window(job, window, at)
                window += count
            for cell in range(start, end, LANES):
                store_cells(job, cell, end, head + cell - start)
            head = 0 if head + chunk == job.capacity else head + chunk

    return scatter


def _axes(task: Task) -> tuple[int, list[Axis]]:
    """Return the number of planes, and the axes from the first pooled one on."""
    planes, axes = task.grid.outer, [*task.grid.axes, idle_axis(task.grid.inner)]
    while axes and axes[0].idle:
        planes *= axes.pop(0).cells
    return planes, [axis for axis in axes if not axis.idle or axis.cells > 1]


def _depth(axes: Sequence[Axis]) -> int:
    """Return the cells in a ring that is ahead of any chunk by a window."""
    slices = min((axes[0].taps - 1) * axes[0].dilation + 1, axes[0].cells)
    return (ceil_divide(slices * math.prod(axis.cells for axis in axes[1:]), CHUNK) + 1) * CHUNK


def scatter_cost(task: Task) -> float:
    """Estimate the cycles for a task, which are infinite if this kernel cannot do it."""
    axes = _axes(task)[1]
    if type(task.formula) is not Routed or not task.worth_specialising or not axes:
        return math.inf
    slice_windows = math.prod(axis.windows for axis in axes[1:])
    largest = max(
        2 * _depth(axes),
        # The windows of one round, of which most may lie in the padding.
        (CHUNK + 2) * (axes[0].windows + axes[0].cells) // axes[0].cells * 2 * slice_windows,
        *(axis.taps * axis.tap_weight + axis.cells * axis.cell_weight for axis in axes),
        *(axis.windows * axis.stride + axis.taps * axis.dilation + axis.before for axis in axes),
    )
    if largest >= DIVIDES_BELOW:
        return math.inf
    windows, cells = math.prod(task.grid.window_shape), math.prod(task.grid.cell_shape)
    return WINDOW_COST * windows + _CELL_COST * cells


def _side(axis: Axis) -> tuple[_Side, _Side]:
    """Return a side, and what of it is baked in: the divisions by 1."""
    weight = axis.tap_weight + axis.cell_weight or 1
    windows, dilation, weight = map(Divider.of, (axis.windows, axis.dilation, weight))
    plain = [one if one.divisor == 1 else UNKNOWN_DIVIDER for one in (dilation, weight)]
    return (
        _Side(axis.cells, windows, axis.taps, axis.stride, axis.before, dilation, weight),
        _Side(None, UNKNOWN_DIVIDER, None, None, None, *plain),
    )


def prepare_scatter(task: Task) -> Launch:
    """Return a function that runs a task on the arrays at some addresses."""
    formula, (planes, axes), chunk = cast(Routed, task.formula), _axes(task), CHUNK
    (sides, baked), depth = zip(*map(_side, axes), strict=True), _depth(axes)
    pooled = [at for at, axis in enumerate(axes) if not axis.idle]
    # Of two equal weights, the one on an axis with a single digit comes first in a label.
    digits = sorted(
        pooled,
        key=lambda at: (
            -sides[at].weight.divisor,
            -(axes[at].taps if axes[at].tap_weight else axes[at].cells),
        ),
    )
    kind = Kind(formula, any(axis.cell_weight for axis in axes), tuple(digits), baked)
    chunks, windows = (
        ceil_divide(math.prod(task.result_shape), chunk),
        math.prod(task.grid.window_shape),
    )
    extents = [*task.extents, (_rings(1, depth, chunks * chunk), formula.work), (_BATCH, _PLACE)]
    numbers = [planes, *unbaked(baked, sides), chunk, depth]
    run = driver.launcher(scatter_kernel, kind, chunks, 0.0, numbers, extents)

    def launch(addresses: Sequence[int], stream: object) -> None:
        bands = band_count(chunks, 16 * windows + chunks * chunk)
        rings = np.zeros(_rings(bands, depth, chunks * chunk) + LANES, formula.work)
        places = np.empty(bands * _BATCH, _PLACE)
        run([*addresses, aligned(rings), address_of(places)], bands)

    return launch
