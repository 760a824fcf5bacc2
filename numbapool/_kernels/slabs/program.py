"""Programs: the steps that turn a slab into the states of its windows.

Table ``n`` holds, at each position, the reduction of the ``n`` taps that start
there. A few shifted copies of one table make a table several times as long, so
a run of taps costs the logarithm of its length. Nothing is ever subtracted.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbapool._base.memo import SizedCache
from numbapool._jit.lanes import Lanes
from numbapool._kernels.trees import leaves

#: The kinds of step: fill buffer 0 from the array; make a longer table; add to the windows.
LOAD, BUILD, GATHER = range(3)

#: The taps along depth, height and width that one slab serves.
Piece: TypeAlias = tuple[range, ...]

#: A step costs about this many terms besides its own, for its loop and its stores.
STEP_COST = 2
#: A table also covers the halo, so its terms cost more than those of the windows.
_HALO_COST = 2
_MOST_TERMS = 8


class Step(NamedTuple):
    """One sweep over a slab."""

    kind: int
    #: One row for each term: a buffer, and a shift in taps along each of the three axes.
    terms: NDArray[np.int64]
    #: The taps along each axis that one position of the result covers.
    covered: tuple[int, ...] = (1, 1, 1)
    #: The buffer that is written. Gathering steps share one of their own.
    target: int = 0
    #: For each term, how many taps below each other it stands for. None is one each.
    joined: NDArray[np.int64] | None = None

    @property
    def taps(self) -> NDArray[np.int64]:
        """The taps of each term."""
        return np.ones(len(self.terms), np.int64) if self.joined is None else self.joined


_LOADING = Step(LOAD, np.zeros((0, 4), np.int64))


def _along(axis: int, terms: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    """Turn pairs of a buffer and a shift along one axis into a step's terms."""
    rows = np.zeros((len(terms), 4), np.int64)
    rows[:, 0], rows[:, 1 + axis] = zip(*terms, strict=True)
    return rows


def _cover(length: int, table: int) -> list[int]:
    """Return the shifts at which a table covers a run. The last copy may overlap another."""
    return [min(shift, length - table) for shift in range(0, length, table)]


def _terms(length: int, table: int, buffer: int, singles: int | None) -> list[tuple[int, int]]:
    """Return the buffers and the shifts that cover a run, with a table that is in a `buffer`.

    Where copies may not overlap, the taps that are left over come from the buffer of `singles`.
    """
    if singles is None:
        return [(buffer, shift) for shift in _cover(length, table)]
    whole = length - length % table
    copies = [(buffer, shift) for shift in range(0, whole, table)]
    return copies + [(singles, shift) for shift in range(whole, length)]


def _spare(*busy: int) -> int:
    return min({0, 1, 2} - set(busy))


@lru_cache(maxsize=4096)
def _ladder(length: int, overlap: bool) -> tuple[int, tuple[int, ...]]:
    """Return the cost and the lengths of the cheapest tables that lead from 1 to `length`."""
    if length == 1:
        return 0, (1,)
    ladders = []
    for copies in range(2, min(length, _MOST_TERMS) + 1):
        # Copies that may not overlap leave some taps over, which are added singly.
        shorter, singles = (-(-length // copies), 0) if overlap else divmod(length, copies)
        cost, lengths = _ladder(shorter, overlap)
        ladders.append((cost + copies + singles + STEP_COST, (*lengths, length)))
    return min(ladders)


def box_steps(shape: tuple[int, ...], overlap: bool, in_place: bool) -> Iterator[Step]:
    """Reduce a box one axis after another.

    `overlap` says that a cell may be counted twice, and `in_place` that a step
    may write the buffer that it reads.
    """
    step, table, covered = _LOADING, 0, [1, 1, 1]
    for axis, taps in enumerate(shape):
        singles = table
        for shorter, length in itertools.pairwise(_ladder(taps, overlap)[1]):
            yield step
            terms = _terms(length, shorter, table, None if overlap else singles)
            needed_later = [] if overlap or length == taps else [singles]
            table = _spare(*needed_later, *([] if in_place else [buffer for buffer, _ in terms]))
            covered[axis] = length
            step = Step(BUILD, _along(axis, terms), tuple(covered), table)
    if step.kind == LOAD:
        yield step
        step = Step(BUILD, _along(0, [(0, 0)]))
    yield step._replace(kind=GATHER, target=0)


def _runs(footprint: NDArray[np.bool_], axis: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the first tap and the length of each unbroken run along an axis."""
    edges = np.diff(np.moveaxis(footprint, axis, -1).astype(np.int8), prepend=0, append=0)
    starts, ends = np.argwhere(edges > 0), np.argwhere(edges < 0)
    return np.insert(starts[:, :2], axis, starts[:, 2], axis=1), ends[:, 2] - starts[:, 2]


def _tables_for(runs: Counter[int], overlap: bool) -> tuple[int, ...]:
    """Choose the tables that cover runs, counted by their length, with the fewest terms."""
    longest = max(runs)
    sizes = {size << power for size in (1, 3, 5, 7) for power in range(longest.bit_length())}
    # Without overlap, a table that is just as long as a run saves its single taps.
    choices = sorted(size for size in sizes.union(() if overlap else runs) if size <= longest)

    def terms(length: int, table: int) -> int:
        return -(-length // table) if overlap else sum(divmod(length, table))

    best: dict[int, tuple[int, tuple[int, ...]]] = {}
    for table in reversed(choices):
        options, served = [], 0
        for length in sorted(length for length in {*runs, *best} if length >= table):
            if length in best:
                cost, rest = best[length]
                built = _HALO_COST * (terms(length, table) + STEP_COST)
                options.append((served + built + cost, rest))
            served += runs[length] * terms(length, table)
        cost, rest = min([(served, ()), *options])
        best[table] = cost + STEP_COST, (table, *rest)
    return best[1][1]


def run_steps(footprint: NDArray[np.bool_], overlap: bool, in_place: bool) -> Iterator[Step]:
    """Cover each run of a footprint with the longest table that fits. The rest is as for a box."""
    by_axis = {axis: _runs(footprint, axis) for axis in (2, 1, 0)}
    axis = min(by_axis, key=lambda axis: len(by_axis[axis][1]))
    (starts, lengths), buffer, singles = by_axis[axis], 0, None if overlap else 0
    tables = _tables_for(Counter(lengths.tolist()), overlap)
    # The terms that are not gathered yet, for each buffer. A gather waits while it can.
    waiting: dict[int, list[NDArray[np.int64]]] = {}

    def gathered() -> Iterator[Step]:
        terms = list(itertools.chain(*waiting.values()))
        waiting.clear()
        if terms:
            yield Step(GATHER, np.concatenate(terms), footprint.shape)

    yield _LOADING
    for table, longer in itertools.zip_longest(tables, tables[1:]):
        waiting[buffer] = [
            _along(axis, _terms(lengths[run], table, buffer, singles)) + np.r_[0, starts[run]]
            for run in np.flatnonzero((table <= lengths) & (lengths < (longer or np.inf)))
        ]
        if longer:
            copies = _along(axis, _terms(longer, table, buffer, singles))
            buffer = _spare(*[0] * (not overlap), *[buffer] * (not in_place))
            if waiting.get(buffer):
                yield from gathered()
            covered = tuple(longer if at == axis else 1 for at in range(3))
            yield Step(BUILD, copies, covered, buffer)
    yield from gathered()


def tap_steps(footprint: NDArray[np.bool_], joined: int) -> Iterator[Step]:
    """Gather every tap by itself, as weights need. A term takes up to `joined` below each other."""
    (starts, lengths), terms, taps = _runs(footprint, 1), [], []
    for skipped in range(0, lengths.max(), joined):
        left = lengths > skipped
        terms.append(np.insert(starts[left] + np.array([0, skipped, 0]), 0, 0, axis=1))
        taps.append(np.minimum(lengths[left] - skipped, joined))
    yield _LOADING
    yield Step(GATHER, np.concatenate(terms), footprint.shape, 0, np.concatenate(taps))


def _steps_for(
    shape: tuple[int, ...], cells: bytes | None, overlap: bool, in_place: bool, joined: int
) -> tuple[Step, ...]:
    """Return the program of a box, or of some of its cells. Only weighted taps are `joined`."""
    if cells is None:
        return tuple(box_steps(shape, overlap, in_place))
    footprint = np.frombuffer(cells, np.bool_).reshape(shape)
    if not footprint.any():
        return ()
    if joined:
        return tuple(tap_steps(footprint, joined))
    return tuple(run_steps(footprint, overlap, in_place))


def _size(steps: Sequence[Step]) -> int:
    """Count the words of a program and the cells of its piece, and some more."""
    return sum(step.terms.size + math.prod(step.covered) for step in steps) + 2**10


#: No program depends on the array's shape.
steps_for = SizedCache(_steps_for, _size, 2**18)


class Command(NamedTuple):
    """A step as a program's words hold it. The `Term`s of all steps follow the last one."""

    kind: Lanes
    #: Where the step writes in scratch memory, and 1 if it adds to what is there.
    target: Lanes
    resumes: Lanes
    #: The words of its terms.
    first: Lanes
    stop: Lanes
    #: For a load, the shift of the slab in cells. Else `Machine.region` says what to compute.
    numbers: tuple[Lanes, Lanes, Lanes]


class Term(NamedTuple):
    """One shifted copy of a table."""

    #: Where it starts in scratch memory.
    start: Lanes
    #: What the shift adds to a winner's label.
    label: Lanes
    #: Where the tap's weight is.
    weight: Lanes
    #: How many taps below each other it stands for: at most `Machine.joined_taps`.
    taps: Lanes


BLANK_COMMAND = Command(0, 0, 0, 0, 0, (0, 0, 0))
COMMAND_WORDS, TERM_WORDS = len(leaves(BLANK_COMMAND)), len(Term._fields)
