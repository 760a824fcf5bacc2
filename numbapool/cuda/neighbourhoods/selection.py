"""The GPU's selection: the general family for statistics, which searches each window by itself.

A *team* of a block's threads shares a window, and merges its tallies in shared memory. Each member
has a *chunk* of keys in its registers. If the window has more, they are loaded in every round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._arrays.gpu import SIMULATED
from numbapool._arrays.operand import Launch
from numbapool._formulas.order.search import Tally, search_for
from numbapool._formulas.order.statistics import Majority, Statistic
from numbapool._geometry.grid import Spot, ceil_divide, offset_of
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.family import Family, Plan
from numbapool._kernels.neighbourhoods import selection
from numbapool._kernels.neighbourhoods.frame import ARRAYS, Job, Neighbourhood, Reader
from numbapool._kernels.neighbourhoods.selection import ENTRY, Box
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import leaves, refill
from numbapool.cuda.neighbourhoods import cells
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.scratch import Scratch

#: The threads in a block, of which the simulator has two, and the keys in a chunk.
THREADS, CHUNK = 2 if SIMULATED else 256, 16
#: Windows are cut into about so many parts in all, of at least so many cells.
PARTS, PART_CELLS = 1024, 2**14
#: So many threads fill a GPU.
FULL_THREADS = 132 * 1024
#: With so many channels, neighbouring threads take neighbouring windows.
_CHANNELS = 4
#: In instructions: to load a key, to count it, and for the rest of a round in each thread.
_LOAD_COST, _TALLY_COST, _ROUND_COST = 45, 7, 120
_BYTE, _SHARED = np.dtype(np.uint8), Scratch(shared=True)


class _Shares(NamedTuple):
    """How the work is shared out."""

    #: The members of a team, and how many threads apart they are. Both are powers of two.
    team: Divider
    apart: Divider
    parts: Divider
    #: The chunks of each member.
    chunks: Lanes
    #: 1 if there is an earlier round's ledger.
    resumes: Lanes
    #: All but the first length of the result, and `most_steps`.
    lengths: tuple[Divider, ...]
    steps: tuple[Divider, ...]


class _Bench(NamedTuple):
    job: Job
    shares: _Shares
    earlier: Any
    ledger: Any
    #: A byte for each tap of the box, 1 if it counts.
    footprint: Any
    #: For each number of a tally, an element for each thread.
    exchange: tuple[Any, ...]


class _Member(NamedTuple):
    """A thread's share. Beyond the last window, threads repeat it and store nothing."""

    window: Lanes
    part: Lanes
    number: Lanes
    #: Whether it stores for its team.
    leads: Lanes
    box: Box


class SelectionVariant(NamedTuple):
    """What tells one such kernel from another."""

    reader: Reader
    counter: np.dtype[Any]
    hollow: bool


_ANY = UNKNOWN_DIVIDER
_UNKNOWN = _Shares(_ANY, _ANY, _ANY, None, None, (_ANY,) * 4, (_ANY,) * 3)


def selection_kernel(
    variant: SelectionVariant, capability: driver.Capability
) -> Callable[..., None]:
    """Return the kernel that searches every window."""
    (reader, counter, hollow), inline = variant, inliner_for(capability)
    formula, index, search = reader.formula, reader.index, search_for(reader.formula, counter)
    entries, blank = selection.entries_of(search), (search.start(None), search.no_tally(None))
    start, no_tally = inline(constant(blank[0])), inline(constant(blank[1]))
    no_chunk = inline(constant((np.zeros(CHUNK, formula.keys.dtype), np.zeros(CHUNK, np.bool_))))

    @inline
    def open_bench(arrays: Any, q: Lanes, numbers: Any) -> _Bench:
        earlier, ledger, footprint, *exchange = arrays[ARRAYS:]
        job, shares = reader.open(arrays, q, numbers, _UNKNOWN)
        return _Bench(job, shares, earlier, ledger, footprint, tuple(exchange))

    @inline
    def open_member(bench: _Bench, block: Lanes, thread: Lanes) -> _Member:
        shares, frame, thread = bench.shares, bench.job.frame, thread.astype(index)
        high, number, low = split_up(thread, [shares.team, shares.apart])
        group, part = shares.parts.divide(block.astype(index))
        teams, last = shares.team.divide(index.type(THREADS))[0], math.prod(frame.window_shape) - 1
        window = group * teams + high * shares.apart.divisor + low
        leads, window = (window <= last) & (number == 0), np.minimum(window, last)
        return _Member(
            window, part, number, leads, Box.at(frame, Spot(*split_up(window, shares.lengths)))
        )

    def ordinals_of(bench: _Bench, member: _Member, chunk: Lanes) -> Lanes:
        first = (member.part * bench.shares.chunks + chunk.astype(index)) * CHUNK
        return (first + np.arange(CHUNK, dtype=index)) * bench.shares.team.divisor + member.number

    @inline
    def load_chunk(bench: _Bench, member: _Member, chunk: Lanes) -> tuple[Lanes, Lanes]:
        """Return some keys, and which of them are cells."""
        box, frame = member.box, bench.job.frame
        steps = split_up(ordinals_of(bench, member, chunk), bench.shares.steps[1:])
        inside = (
            (steps[0] < box.counts[0]) & (steps[1] < box.counts[1]) & (steps[2] < box.counts[2])
        )
        steps = [np.where(inside, step, 0) for step in steps]
        place = frame.place(
            box.spot.plane, box.positions(frame, steps), box.spot.channel, reader.reach
        )
        key, absent = cells.keys_under(reader, bench.job, place)
        if hollow:
            tap = offset_of(tuple(line.taps for line in frame.lines), box.taps(steps))
            inside = gather(bench.footprint, _BYTE, tap, inside) != 0
        return key, inside & ~absent

    @inline
    def count_chunk(
        bench: Any, member: Any, chunk: Any, held: Any, state: Any, seen: Tally
    ) -> Tally:
        (keys, present), ordinals = held, ordinals_of(bench, member, chunk)
        for lane in range(CHUNK):
            seen = search.tally(state, seen, keys[lane], present[lane], ordinals[lane])
        return seen

    @inline
    def offer(bench: _Bench, thread: Lanes, seen: Tally) -> None:
        for array, number in zip(bench.exchange, seen, strict=True):
            _SHARED.put(array, thread, number)

    @inline
    def take(bench: _Bench, thread: Lanes, seen: Tally) -> Tally:
        pairs = zip(bench.exchange, seen, strict=True)
        return seen.merged(Tally(*(_SHARED.get(array, one.dtype, thread) for array, one in pairs)))

    @inline
    def advance(bench: _Bench, state: Any, seen: Tally) -> Any:
        return search.advance(state, seen, bench.job.settings)

    def first_entry(bench: _Bench, member: _Member, part: Lanes) -> Lanes:
        return (member.window * bench.shares.parts.divisor + part.astype(index)) * entries

    @inline
    def read_part(bench: _Bench, member: _Member, part: Lanes) -> tuple[Any, Tally]:
        first, numbers = first_entry(bench, member, part), enumerate(leaves(blank))
        values = (gather(bench.earlier, ENTRY, first + at).astype(one.dtype) for at, one in numbers)
        return refill(blank, values)

    merged = inline(Tally.merged)

    @inline
    def write_part(bench: _Bench, member: _Member, state: Any, seen: Tally) -> None:
        first = first_entry(bench, member, member.part)
        for at, one in enumerate(leaves((state, seen))):
            scatter(bench.ledger, first + at, one.astype(ENTRY), member.leads)

    @inline
    def finish(bench: _Bench, member: _Member, state: Any) -> None:
        job, steps, found = bench.job, bench.shares.steps, search.found(state, bench.job.settings)
        if formula.labelled:
            last = (steps[0].divisor * steps[1].divisor * steps[2].divisor - 1).astype(counter)
            found = member.box.labelled(
                job.frame, found, lambda at: split_up(np.minimum(at, last).astype(index), steps[1:])
            )
        wanted = member.leads & (member.part == 0) & (state.done != 0)
        cells.store(job, member.window, formula.finish(found, job.settings), wanted)

    @part_of_kernel
    def of_team(bench: _Bench, seen: Tally) -> Tally:
        """Give each member the tally of all."""
        distance, thread = bench.shares.apart.divisor, cuda.threadIdx.x
        while distance < bench.shares.apart.divisor * bench.shares.team.divisor:
            offer(bench, thread, seen)
            cuda.syncthreads()
            seen = take(bench, thread ^ distance, seen)
            cuda.syncthreads()
            distance += distance
        return seen

    def select(arrays: Any, blocks: int, q: float, numbers: Any) -> None:
        bench, block = open_bench(arrays, q, numbers), cuda.blockIdx.x
        shares = bench.shares
        while block < blocks:
            member, state, seen = open_member(bench, block, cuda.threadIdx.x), start(), no_tally()
            if shares.resumes:
                state, part = read_part(bench, member, 0)[0], member.number
                while part < shares.parts.divisor:
                    seen = merged(seen, read_part(bench, member, part)[1])
                    part += shares.team.divisor
                seen = of_team(bench, seen)
                if not state.done:
                    state = advance(bench, state, seen)
            held, loaded = no_chunk(), False
            while cuda.syncthreads_or(np.int32(state.done == 0)):
                seen = no_tally()
                for chunk in range(shares.chunks):
                    if not loaded:
                        held = load_chunk(bench, member, chunk)
                    seen = count_chunk(bench, member, chunk, held, state, seen)
                seen, loaded = of_team(bench, seen), shares.chunks == 1
                if shares.parts.divisor > 1:
                    break
                state = advance(bench, state, seen)
            if shares.parts.divisor > 1:
                write_part(bench, member, state, seen)
            finish(bench, member, state)
            block += cuda.gridDim.x

    return select


def _team(own: Neighbourhood) -> int:
    members = ceil_divide(own.most_cells, CHUNK)
    return min(1 << (members - 1).bit_length(), THREADS)


def cost(own: Neighbourhood) -> float:
    """Return the instructions for all windows, with those that idle threads could have done."""
    team, values = _team(own), min(own.taps, 256**own.formula.source.size) + 1
    chunks = ceil_divide(own.most_cells, team * CHUNK)
    # A majority takes few rounds on labels, and many on noise.
    rounds = 2 + values / 8 if isinstance(own.formula, Majority) else math.log2(values) + 5
    loads = chunks * CHUNK * _LOAD_COST * (rounds if chunks > 1 else 1)
    parts = selection.count_parts(own, PARTS, PART_CELLS)
    threads = max(own.windows * team, FULL_THREADS / parts)
    return float(threads * (loads + rounds * (chunks * CHUNK * _TALLY_COST + _ROUND_COST)))


def _prepare(task: Task, device: int) -> Plan:
    own = Neighbourhood.of(task)
    frame, steps, team = own.frame, own.most_steps, _team(own)
    parts = selection.count_parts(own, PARTS, PART_CELLS)
    chunks = ceil_divide(math.prod(steps), parts * team * CHUNK)
    apart = THREADS // team if frame.inner >= _CHANNELS else 1
    counter = np.promote_types(selection.counter_for(own, own.most_cells), np.uint32)
    search = search_for(own.formula, counter)
    entries = own.windows * parts * selection.entries_of(search) if parts > 1 else 0
    index = index_dtype(own.largest_number() + THREADS, parts * chunks * team * CHUNK, entries)
    variant = SelectionVariant(own.reader(index), counter, own.footprint is not None)
    footprint = (own.members if variant.hollow else np.ones(1)).astype(_BYTE).ravel()
    exchange = [
        (at * THREADS * 8, (THREADS, one.dtype)) for at, one in enumerate(search.no_tally(None))
    ]
    lengths = (tuple(map(Divider.of, one)) for one in (frame.window_shape[1:], steps))
    shares = _Shares(Divider.of(team), Divider.of(apart), Divider.of(parts), chunks, 0, *lengths)

    def launch(resumes: bool) -> Launch:
        return cells.launcher(
            own,
            device,
            (selection_kernel, variant),
            ceil_divide(own.windows, THREADS // team) * parts,
            (_UNKNOWN, shares._replace(resumes=int(resumes))),
            driver.Team(THREADS, len(exchange) * THREADS * 8, len(exchange)),
            (THREADS, 2),
            [(entries, ENTRY) if entries else None] * 2,
            [footprint],
            exchange,
        )

    return selection.in_rounds(own, search, parts, launch)


SELECTION = Family(
    "selection", lambda task: True, lambda task: True, _prepare, (Statistic,), reads_views=True
)
