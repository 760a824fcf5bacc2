"""Numbers the taps of one window that hold data, and cuts the searches of a few into parts.

Each round of such a search is a launch. It hands on a *ledger* of each part's state and tally.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch, Operand
from numbapool._formulas.order.search import Bisection, Search
from numbapool._formulas.order.statistics import Found, Majority
from numbapool._geometry.grid import Spot
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Launcher, Plan
from numbapool._kernels.neighbourhoods.frame import Frame, Neighbourhood
from numbapool._kernels.trees import leaves

ENTRY = np.dtype(np.uint64)


class Box(NamedTuple):
    """The taps of a window that hold data. The tuples have an entry for each axis."""

    spot: Spot
    #: The first such tap, where it lies, and how many there are.
    first: tuple[Lanes, ...]
    starts: tuple[Lanes, ...]
    counts: tuple[Lanes, ...]

    @classmethod
    def at(cls, frame: Frame, spot: Spot) -> Box:
        """Find those of the window at a spot."""
        first, starts, counts = [], [], []
        for line, window in zip(frame.lines, spot[1:4], strict=True):
            start, border = line.start(window), line.border
            low, high = (
                np.minimum(line.taps_before(start, end), line.taps)
                for end in (-border.before, border.cells + border.after)
            )
            first.append(low)
            starts.append(start + low * line.dilation)
            counts.append(high - low)
        return cls(spot, tuple(first), tuple(starts), tuple(counts))

    def positions(self, frame: Frame, steps: Sequence[Lanes]) -> list[Lanes]:
        """Return where the tap that is some steps into the box lies."""
        along = zip(self.starts, steps, frame.lines, strict=True)
        return [start + step * line.dilation for start, step, line in along]

    def taps(self, steps: Sequence[Lanes]) -> list[Lanes]:
        """Return which tap of the window it is."""
        return [first + step for first, step in zip(self.first, steps, strict=True)]

    def labelled(self, frame: Frame, found: Found, split: Callable[[Lanes], Any]) -> Found:
        """Turn the ordinals that were found into labels. `split` takes one to its steps."""

        def label(ordinal: Lanes) -> Lanes:
            steps = split(ordinal)
            along = zip(self.positions(frame, steps), frame.lines, strict=True)
            return frame.offset(self.taps(steps)) + sum(at * line.cell_weight for at, line in along)

        return found.renamed(label)


def counter_for(own: Neighbourhood, cells: int) -> np.dtype[Any]:
    """Return the dtype in which a search counts so many cells, and their ordinals.

    Selects are cheapest at the width of the keys. One of 32 bits is also read as signed.
    """
    most = (cells + 1) * (1 + own.formula.labelled)
    least = np.min_scalar_type(most) if most < 2**31 else np.uint64
    return np.promote_types(least, own.formula.keys.dtype)


def entries_of(search: Search) -> int:
    """Return how many numbers a part has in a ledger."""
    return len(leaves((search.start(None), search.no_tally(None))))


def count_parts(own: Neighbourhood, wanted: int, least_cells: int) -> int:
    """Return the parts of a window, if all together should have so many.

    A majority may take any number of rounds, so it has one.
    """
    if isinstance(own.formula, Majority):
        return 1
    parts = min(wanted // own.windows, own.most_cells // least_cells)
    return parts if parts >= 4 else 1


def in_rounds(
    own: Neighbourhood, search: Search, parts: int, launch: Callable[[bool], Launch]
) -> Plan:
    """Return the plan of a search. A launch takes the last ledger and the next, after the job.

    `launch` is told whether there is a last one. With one part, it does all rounds.
    """
    first = launch(False)
    if parts == 1 or not isinstance(search, Bisection):
        return Plan(lambda arrays, weights, call: call.launch(first, [*arrays, None, None]))
    later, size = launch(True), own.windows * parts * entries_of(search)

    def run(arrays: Sequence[Operand | None], weights: Operand | None, call: Launcher) -> None:
        ledgers = [call.temporary(size, ENTRY) for _ in range(2)]
        for done in range(search.most_rounds + 1):
            call.launch(later if done else first, [*arrays, *ledgers])
            ledgers.reverse()

    return Plan(run)
