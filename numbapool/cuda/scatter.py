"""The gradient of a max or a min on a GPU, where a cell lies in many windows.

Then few cells win any window, and only those gather. A window *leads* if none just before
it has the same winner, as the first of that winner's windows must. Each leader sums all of
them in the same order, so two leaders of one cell store the same bits.

Where a winner's windows are `strewn`, most would lead. There an earlier launch lets each *bid* for
its winner with an atomic maximum of their positions, and only the highest bidder leads.

A *team* of neighbours in a warp shares a word's bits of windows, and the sum for each leader.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._arrays.gpu import SIMULATED
from numbapool._arrays.operand import Launch, Operand
from numbapool._formulas.base import BackwardArrays
from numbapool._geometry.grid import ceil_divide, offset_of, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.family import Family, Launcher, Plan, single
from numbapool._kernels.scatter import (
    ScatterAxis,
    ScatterTask,
    ScatterVariant,
    can_scatter,
    scatter_task,
)
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import bind, unbaked
from numbapool.cuda.runtime import driver, transfer
from numbapool.cuda.runtime.driver import WARP
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import gather, raise_to, scatter
from numbapool.cuda.runtime.sweep import strip_of, strips_in, sweep_kernel

#: What a window and a cell cost here, in the tests of a cell against a window that a walk makes.
_WINDOW_COST, _CELL_COST = 80, 2
#: The most labels whose loads a thread has in flight.
_MOST_LANES = 16
#: Teams grow until a member has so few turns for a leader, and there are this many threads.
_TURNS, _ENOUGH_THREADS = 2, 2**16


class Kind(NamedTuple):
    """What tells one such kernel from another."""

    variant: ScatterVariant
    lanes: int
    index: np.dtype[Any]  # type: ignore[assignment]
    #: Whether it only makes the bids.
    bids: bool = False


class _Job(NamedTuple):
    grad: Any
    labels: Any
    bids: Any
    dx: Any
    windows: Lanes
    #: The threads in a team, which is a power of two.
    team: Divider
    axes: tuple[ScatterAxis, ...]


class _Chain(NamedTuple):
    """The windows along one axis that hold a winner."""

    #: How many come before the one at hand, and how many there are.
    earlier: Lanes
    count: Lanes
    #: What each step adds to a window's flat position, and takes from the winner's label.
    place_step: Lanes
    label_step: Lanes


def scatter_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell that wins a window."""
    (variant, lanes, index, bids), inline = kind, inliner_for(capability)
    formula, in_memory = variant.formula, sorted(variant.digits)

    def label_at(job: _Job, places: Lanes, wanted: Lanes) -> Lanes:
        labels = gather(job.labels, formula.labels.stored, places, wanted)
        return labels.astype(np.int64 if formula.labels.size > 4 else np.int32)

    def winner_of(job: _Job, place: Lanes) -> tuple[Lanes, Lanes, Lanes, list[_Chain]]:
        """Return a window's label, its winner's flat position, if that exists, and its chains."""
        lengths = [axis.windows for axis in job.axes]
        (plane, *at), exists = split_up(place, lengths), place < job.windows
        label = label_at(job, place, exists)
        cells, taps, named = variant.winners(job.axes, at, label)
        named, chains = named & exists, []
        for number in in_memory:
            axis, tap = job.axes[number], np.where(named, taps[number], 0).astype(index)
            earlier, later = (
                np.minimum(axis.tap_step.split(spare)[0], axis.window_step.split(room)[0])
                for spare, room in [
                    (axis.taps - 1 - tap, at[number]),
                    (tap, axis.windows.divisor - 1 - at[number]),
                ]
            )
            pitch = math.prod(length.divisor for length in lengths[number + 1 :])
            label_step = axis.tap_step.divisor * axis.weight.divisor * int(not variant.by_indices)
            chains.append(
                _Chain(earlier, earlier + later + 1, axis.window_step.divisor * pitch, label_step)
            )
        spot = plane, *(np.where(named, cell, 0).astype(index) for cell in cells)
        return label, offset_of((None, *(axis.cells for axis in job.axes)), spot), named, chains

    def place_of(job: _Job, thread: Lanes, bit: Lanes) -> Lanes:
        """Return one of a team's windows. In each turn, a warp has neighbouring ones."""
        thread, bit = thread.astype(index), bit.astype(index)
        turn, member = job.team.split(bit)
        first = thread // WARP * job.team.split(index.type(WARP))[0] * WARP
        return first + turn * WARP + (thread % WARP & -job.team.divisor) + member

    def job_of(addresses: Any, numbers: Any) -> _Job:
        return _Job._make(
            [*addresses, *bind((None, UNKNOWN_DIVIDER, variant.baked), numbers, index)]
        )

    @inline
    def bit_if_it_leads(job: _Job, thread: Lanes, bit: Lanes) -> Lanes:
        place = place_of(job, thread, bit)
        label, cell, leads, chains = winner_of(job, place)
        if formula.strewn:
            return (leads & (gather(job.bids, index, cell, leads) == place)).astype(np.int64) << bit
        follows = np.False_
        for chain in chains:
            exists = leads & (chain.earlier > 0)
            before = label_at(job, place - np.where(exists, chain.place_step, 0), exists)
            follows = follows | exists & (before == np.where(exists, label, 0) + chain.label_step)
        return (leads & ~follows).astype(np.int64) << bit

    @inline
    def start_winner(job: _Job, thread: Lanes, bit: Lanes) -> tuple[Any, ...]:
        """Return a leader's cell, its first window and label there, three chains, and turns."""
        place = place_of(job, thread, bit)
        label, cell, _, chains = winner_of(job, place)
        for chain in chains:
            place = place - chain.earlier * chain.place_step
            label = label + chain.earlier * chain.label_step
        single = _Chain(*np.array([0, 1, 0, 0], index))
        layers, rows, columns = [single, single, *chains][-3:]
        turns = layers.count * rows.count * ceil_divide(columns.count, lanes)
        return cell, (place, label), (layers, rows, columns), turns

    @inline
    def add_windows(job: _Job, first: Any, chains: Any, turn: Lanes, total: Lanes) -> Lanes:
        place, label = first
        lengths = None, chains[1].count, ceil_divide(chains[2].count, lanes)
        layer, row, stretch = position_of(lengths, turn.astype(index))
        columns = stretch * lanes + np.arange(lanes, dtype=index)
        for chain, step in zip(chains, (layer, row, columns), strict=True):
            place, label = place + step * chain.place_step, label - step * chain.label_step
        exists = columns < chains[2].count
        won = exists & (label_at(job, place, exists) == label)
        shares = formula.grad.decode(gather(job.grad, formula.grad.stored, place, won))
        return sum((shares[lane].astype(formula.work) for lane in range(lanes)), start=total)

    @inline
    def store_winner(job: _Job, cell: Lanes, total: Lanes, member: Lanes) -> None:
        scatter(job.dx, cell, formula.finish(total, None), member == 0)

    @part_of_kernel
    def team_sum(team: Any, thread: Any, value: Any) -> Any:
        """Give each member the sum of all their values, with the same bits."""
        members, distance = (1 << team) - 1 << (thread % WARP & -team), 1
        while distance < team:
            value += cuda.shfl_xor_sync(members, value, distance)
            distance *= 2
        return value

    open_job, zero = inline(job_of), formula.work.type(0)

    def leaders(addresses: Any, threads: int, parameter: float, numbers: Any) -> None:
        """Find which of a team's windows lead, and then gather for one of them at a time."""
        job = open_job(addresses, numbers)
        thread, team = cuda.grid(1), job.team.divisor
        while thread < threads:
            leading = 0
            bit = member = thread & team - 1
            while bit < WARP:  # A range with this step would take a division.
                leading |= bit_if_it_leads(job, thread, bit)
                bit += team
            leading = team_sum(team, thread, leading)
            while leading:
                cell, first, chains, turns = start_winner(job, thread, cuda.ffs(leading) - 1)
                leading, total, turn = leading & leading - 1, zero, member
                while turn < turns:
                    total = add_windows(job, first, chains, turn, total)
                    turn += team
                store_winner(job, cell, team_sum(team, thread, total), member)
            thread += cuda.gridsize(1)

    def bid(addresses: Any, numbers: Any, item: Lanes) -> None:
        job, places = job_of(addresses, numbers), strip_of(item.astype(index))
        _, cells, named, _ = winner_of(job, places)
        raise_to(job.bids, cells, places, named, shared=False)

    return sweep_kernel(bid, capability) if bids else leaders


def _team(own: ScatterTask, turns: int) -> int:
    """Return the threads in a team, given the most turns that a leader takes."""
    wanted = max(turns // _TURNS, _ENOUGH_THREADS * WARP // own.windows, 1)
    # The simulator has no shuffles.
    return 1 if SIMULATED else min(1 << wanted.bit_length() - 1, WARP)


def _tests(own: ScatterTask) -> float:
    """Return about how many windows hold a cell."""
    along = (min(one.taps / one.tap_step.divisor, one.windows.divisor) for one in own.axes)
    return float(math.prod(along))


def _pays(task: Task) -> bool:
    own = scatter_task(task)
    cheaper = _WINDOW_COST * own.windows < (_tests(own) - _CELL_COST) * own.cells
    return task.worth_specialising and cheaper


def _prepare(task: Task, device: int) -> Plan:
    own = scatter_task(task)
    variant, windows = own.variant, own.windows
    last = own.axes[max(variant.digits)]
    lanes = min(ceil_divide(last.taps, 4 * last.tap_step.divisor) * 4, _MOST_LANES)
    team = _team(own, ceil_divide(math.ceil(_tests(own)), lanes))
    # An idle lane may be a few steps beyond the last window, or the first tap.
    pitches = (windows // own.planes // axis.windows.divisor for axis in own.axes)
    further = max(
        max(pitch * axis.window_step.divisor, axis.tap_step.divisor * axis.weight.divisor)
        for pitch, axis in zip(pitches, own.axes, strict=True)
    )
    index = index_dtype(max(own.cells, windows + WARP * WARP) + lanes * further)
    numbers = [windows, *Divider.of(team), *unbaked(variant.baked, own.axes)]
    threads, strewn = ceil_divide(windows, WARP // team * WARP) * WARP, variant.formula.strewn
    extents = [*task.extents[:2], (own.cells, index) if strewn else None, task.extents[3]]

    def launcher(bids: bool, items: int, cleared: int, size: int) -> Launch:
        """Return a launch that first clears one of its arrays, given the size of an element."""
        source = driver.Source(scatter_kernel, Kind(variant, lanes, index, bids), index)
        run = driver.launcher(source, device, items, 0.0, numbers, extents)

        def launch(addresses: Sequence[int], stream: int) -> None:
            transfer.clear(addresses[cleared], own.cells * size, device, stream)
            run(addresses, stream)

        return launch

    add_up = launcher(False, threads, 3, variant.formula.grad.size)
    if not strewn:
        return single(add_up)
    bid = launcher(True, strips_in(windows), 2, index.itemsize)

    def run(given: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        arrays = BackwardArrays(*given)._replace(x=call.temporary(own.cells, index))
        call.launch(bid, arrays)
        call.launch(add_up, arrays)

    return Plan(run)


SCATTER = Family("scatter", can_scatter, _pays, _prepare)
