"""The gradient of a max or a min on a GPU, where a cell lies in many windows.

Then few cells win any window, and only those gather. A window *leads* if none just before
it has the same winner, as the first of that winner's windows must. Each leader sums all of
them in the same order, so two leaders of one cell store the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool import _variant
from numbapool._divider import split_up
from numbapool._grid import ceil_divide, offset_of
from numbapool._lanes import Lanes
from numbapool._operand import Launch
from numbapool._routes import Router, Routes, Side, routes_of
from numbapool._trees import bind, unbaked
from numbapool._variant import Task
from numbapool.cuda import driver, transfer
from numbapool.cuda.driver import WARP
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import gather, scatter

#: What a window and a cell cost here, in the tests of a cell against a window that a walk makes.
WINDOW_COST, _CELL_COST = 80, 2
#: A thread takes up to a word's bits of windows, so that most of a warp have a leader at once.
_MOST_TURNS, ENOUGH_THREADS = 32, 2**16
#: The most labels whose loads a leader has in flight.
_MOST_LANES = 16


class Kind(NamedTuple):
    """What tells one such kernel from another."""

    router: Router
    lanes: int
    index: np.dtype[Any]  # type: ignore[assignment]


class _Job(NamedTuple):
    grad: Any
    labels: Any
    dx: Any
    windows: Lanes
    #: The windows of a thread.
    turns: Lanes
    sides: tuple[Side, ...]


class _Chain(NamedTuple):
    """The windows along one side that hold a winner."""

    #: How many come before the one at hand, and how many there are.
    earlier: Lanes
    count: Lanes
    #: What each step adds to a window's flat position, and takes from the winner's label.
    place_step: Lanes
    label_step: Lanes


def scatter_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell that wins a window."""
    (router, lanes, index), inline = kind, inliner_for(capability)
    formula, in_memory = router.formula, sorted(router.digits)

    def label_at(job: _Job, places: Lanes, wanted: Lanes) -> Lanes:
        labels = gather(job.labels, formula.labels.stored, places, wanted)
        return labels.astype(np.int64 if formula.labels.size > 4 else np.int32)

    def winner_of(job: _Job, place: Lanes) -> tuple[Lanes, Lanes, Lanes, list[_Chain]]:
        """Return a window's label, its winner's flat position, if that exists, and its chains."""
        lengths = [side.windows for side in job.sides]
        (plane, *at), exists = split_up(place, lengths), place < job.windows
        label = label_at(job, place, exists)
        cells, taps, named = router.winners(job.sides, at, label)
        named, chains = named & exists, []
        for number in in_memory:
            side, tap = job.sides[number], np.where(named, taps[number], 0).astype(index)
            earlier, later = (
                np.minimum(spare // side.tap_step, room // side.window_step)
                for spare, room in [
                    (side.taps - 1 - tap, at[number]),
                    (tap, side.windows.divisor - 1 - at[number]),
                ]
            )
            pitch = math.prod(length.divisor for length in lengths[number + 1 :])
            label_step = side.tap_step * side.weight.divisor * int(not router.by_indices)
            chains.append(
                _Chain(earlier, earlier + later + 1, side.window_step * pitch, label_step)
            )
        spot = plane, *(np.where(named, cell, 0).astype(index) for cell in cells)
        return label, offset_of((None, *(side.cells for side in job.sides)), spot), named, chains

    def place_of(job: _Job, thread: Lanes, turn: Lanes) -> Lanes:
        return ((thread // WARP * job.turns + turn) * WARP + thread % WARP).astype(index)

    @inline
    def open_job(addresses: Any, numbers: Any) -> _Job:
        grad, labels, _, dx = addresses
        return _Job(grad, labels, dx, *bind((None, None, router.baked), numbers, index))

    @inline
    def bit_if_it_leads(job: _Job, thread: Lanes, turn: Lanes) -> Lanes:
        place = place_of(job, thread, turn)
        label, _, leads, chains = winner_of(job, place)
        follows = np.False_
        for chain in chains:
            exists = leads & (chain.earlier > 0)
            before = label_at(job, place - np.where(exists, chain.place_step, 0), exists)
            follows = follows | exists & (before == np.where(exists, label, 0) + chain.label_step)
        return (leads & ~follows).astype(np.int64) << turn

    @inline
    def start_winner(job: _Job, thread: Lanes, turn: Lanes) -> tuple[Any, ...]:
        """Return a leader's cell, its first window with its label there, three chains, and 0."""
        place = place_of(job, thread, turn)
        label, cell, _, chains = winner_of(job, place)
        for chain in chains:
            place, label = (
                place - chain.earlier * chain.place_step,
                label + chain.earlier * chain.label_step,
            )
        single = _Chain(*np.array([0, 1, 0, 0], index))
        return cell, (place, label), (*[single] * (3 - len(chains)), *chains), formula.work.type(0)

    @inline
    def add_windows(job: _Job, first: Any, chains: Any, turn: Any, total: Lanes) -> Lanes:
        (place, label), steps = first, [one.astype(index) for one in turn]
        steps[2] = steps[2] + np.arange(lanes, dtype=index)
        for chain, step in zip(chains, steps, strict=True):
            place, label = place + step * chain.place_step, label - step * chain.label_step
        exists = steps[2] < chains[2].count
        # Loading only the gradients that are wanted would wait for the labels first.
        grads = formula.grad.decode(gather(job.grad, formula.grad.stored, place, exists))
        shares = np.where(label_at(job, place, exists) == label, grads, 0)
        return sum((shares[lane].astype(formula.work) for lane in range(lanes)), start=total)

    @inline
    def store_winner(job: _Job, cell: Lanes, total: Lanes) -> None:
        scatter(job.dx, cell, formula.finish(total, None))

    def leaders(addresses: Any, threads: int, parameter: float, numbers: Any) -> None:
        """Find which of a thread's windows lead, and then gather for one of them at a time."""
        job = open_job(addresses, numbers)
        thread = cuda.grid(1)
        while thread < threads:
            leading = 0
            for turn in range(job.turns):
                leading |= bit_if_it_leads(job, thread, turn)
            while leading:
                lowest = cuda.ffs(leading) - 1
                leading &= leading - 1
                cell, first, chains, total = start_winner(job, thread, lowest)
                for layer in range(chains[0].count):
                    for row in range(chains[1].count):
                        for column in range(0, chains[2].count, lanes):
                            total = add_windows(job, first, chains, (layer, row, column), total)
                store_winner(job, cell, total)
            thread += cuda.gridsize(1)

    return leaders


def _pays(routes: Routes) -> bool:
    """Tell whether this kernel beats a walk."""
    tests = math.prod(min(side.taps / side.tap_step, side.windows.divisor) for side in routes.sides)
    return bool(WINDOW_COST * routes.windows < (tests - _CELL_COST) * routes.cells)


def prepare_scatter(task: Task, device: int) -> Launch | None:
    """Return a function that runs a task on the arrays at some addresses, if that pays."""
    routes = routes_of(task)
    if routes is None or not _pays(routes):
        return None
    router, windows = routes.router, routes.windows
    turns = min(ceil_divide(windows, ENOUGH_THREADS), _MOST_TURNS)
    last = routes.sides[max(router.digits)]
    lanes = min(ceil_divide(last.taps, 4 * last.tap_step) * 4, _MOST_LANES)
    # An idle lane may be a few steps beyond the last window, or the first tap.
    further = max(
        max(
            windows // routes.planes // side.windows.divisor * side.window_step,
            side.tap_step * side.weight.divisor,
        )
        for side in routes.sides
    )
    largest = max(routes.cells, windows + WARP * turns) + lanes * further
    index = np.dtype(np.int32 if largest < _variant.NARROW_BELOW else np.int64)
    numbers = [windows, turns, *unbaked(router.baked, routes.sides)]
    source = driver.Source(scatter_kernel, Kind(router, lanes, index), 4, index, len(numbers))
    threads = ceil_divide(windows, WARP * turns) * WARP
    run = driver.launcher(source, device, threads, 0.0, numbers, task.extents)
    size = routes.cells * router.formula.grad.size

    def launch(addresses: Sequence[int], stream: int) -> None:
        transfer.clear(addresses[3], size, device, stream)
        run(addresses, stream)

    return launch
