"""What both backends need to find a window's cells among the sorted cells of a tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.order.statistics import Majority, Statistic
from numbapool._geometry.grid import ceil_divide, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.tiles import Cut, cheapest, lengths_to_try
from numbapool._kernels.task import Task

#: The most cells in a tile. Their positions leave a few of 32 bits for flags.
MOST_CELLS = 2**29
#: A tile has room for every tap. It may have so many for each that can lie on a cell, or so few.
_MOST_PADDING, _FEW_TAPS = 8, 2**12


def fits_a_tile(own: Neighbourhood) -> bool:
    """Tell whether a window fits in a tile that is not mostly padding."""
    most = min(max(_MOST_PADDING * own.most_cells, _FEW_TAPS), MOST_CELLS)
    return own.by_offsets and own.taps > 0 and math.prod(own.box) <= most


def ranked_task(task: Task) -> Neighbourhood:
    """Restate a task for ranks.

    Selection is slow for a majority of many values. So a box that is mostly padding is cut down
    to the taps that can hold data, though then its windows cannot share a tile.
    """
    own = Neighbourhood.of(task)
    if fits_a_tile(own) or not isinstance(own.formula, Majority) or own.footprint is not None:
        return own
    pairs = zip(own.frame.lines, own.most_steps, strict=True)
    lines = tuple(line._replace(taps=steps, spare=line.taps - steps) for line, steps in pairs)
    return replace(own, frame=own.frame._replace(lines=lines))


def can_rank(task: Task) -> bool:
    """Tell whether ranks can do a task."""
    return fits_a_tile(ranked_task(task))


def cut_tiles(own: Neighbourhood, cost: Callable[[Sequence[Cut]], Any]) -> tuple[Cut, ...]:
    """Return the cuts of the least cost. Windows that share no cell gain nothing from a tile."""
    lines, options = own.frame.lines, []
    for line in lines:
        cut = Cut.of(line, 1)
        shares = line.taps > 1 and cut.step <= line.taps and not line.spare
        count = ceil_divide(line.windows, cut.apart) if shares else 1
        lengths = lengths_to_try(count, 1.1)
        options.append(lengths[lengths <= max(8 * line.taps, 2**12)])

    def bounded(*lengths: Any) -> Any:
        cuts = list(map(Cut.of, lines, lengths))
        return np.where(cells_in(cuts) <= MOST_CELLS, cost(cuts), np.inf)

    return tuple(map(Cut.of, lines, cheapest(options, bounded)))


def cells_in(cuts: Sequence[Cut]) -> Any:
    """Return the number of cells in a tile."""
    return math.prod(cut.cells for cut in cuts)


def windows_in(cuts: Sequence[Cut]) -> Any:
    """Return the most windows in a tile."""
    return math.prod(cut.length for cut in cuts)


def position_in(cuts: Sequence[Cut], cells: Sequence[Lanes]) -> Lanes:
    """Return the flat position of a cell in a tile."""
    return offset_of(tuple(cut.cells for cut in cuts), cells)


def members_in(own: Neighbourhood, cuts: Sequence[Cut]) -> NDArray[np.bool_]:
    """Tell for each cell of a tile, up to the last that does, whether its first window has it."""
    members = np.zeros([own.box[0], cuts[1].cells, cuts[2].cells], np.bool_)
    members[:, : own.box[1], : own.box[2]] = own.members
    return members.ravel()[: position_in(cuts, [taps - 1 for taps in own.box]) + 1]


def edge_sizes(own: Neighbourhood) -> list[int]:
    """Return about how many cells leave in a move along each axis."""
    steps = [Cut.of(line, 1).step for line in own.frame.lines]
    if own.footprint is None:
        return [
            own.taps // taps * min(step, taps) for step, taps in zip(steps, own.box, strict=True)
        ]
    starts = (np.diff(own.footprint.view(np.int8), axis=axis, prepend=0) > 0 for axis in range(3))
    return [min(int(one.sum()) * step, own.taps) for one, step in zip(starts, steps, strict=True)]


def edges_of(members: NDArray[np.bool_], cuts: Sequence[Cut], axis: int) -> tuple[int, Any, Any]:
    """Return how far a move along an axis goes, and the positions that leave, and that enter."""
    cells = [cut.step * (at == axis and cut.length > 1) for at, cut in enumerate(cuts)]
    step = position_in(cuts, cells)
    before, after = np.pad(members, (0, step)), np.pad(members, (step, 0))
    return step, np.flatnonzero(before & ~after), np.flatnonzero(after & ~before)


def name_of(
    formula: Statistic, job: Job, taps: Sequence[Lanes], position: Lanes, key: Lanes
) -> Lanes:
    """Return what a formula wants of a cell that was found: its label, or else its key.

    A position of -1 stands for the value that a majority ignores.
    """
    if formula.labelled:
        return job.frame.offset(taps)
    if isinstance(formula, Majority):
        return np.where(position < 0, formula.ignored(job.settings), key)
    return key


def nth_bit(word: Lanes, rank: Lanes, bits: int) -> Lanes:
    """Return the place of the set bit that has so many below it, among a word's lowest `bits`."""
    place, rank = word.dtype.type(0), rank.astype(word.dtype)
    while bits := bits // 2:
        below = np.bitwise_count(word >> place & (1 << bits) - 1).astype(word.dtype)
        beyond = rank >= below
        place, rank = np.where(beyond, place + bits, place), np.where(beyond, rank - below, rank)
    return place
