"""Fits a window into one of a few networks. Spare inputs count as missing cells."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numbapool._formulas.order.comparators import middle
from numbapool._formulas.order.statistics import Quantile, Statistic
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.task import Task

#: The inputs of the networks: squares, cubes, the cross, and a month. Each takes a compile.
SIZES = (4, 5, 8, 9, 16, 25, 27, 32, 49, 64)
#: A network that is larger by more inputs than these takes longer than sorting does.
_MOST_SPARE = 2


class Fit(NamedTuple):
    """The network for a window."""

    size: int
    #: Whether a window that lacks no cell can go through it as it is.
    exact: bool
    #: Whether it sorts all inputs for a quantile, and does not only find the middle ones.
    sorts: bool = False


def fit(own: Neighbourhood) -> Fit | None:
    """Return a network whose absent inputs can centre any wanted rank, or else one that sorts."""
    if not (0 < own.taps <= SIZES[-1] and own.by_offsets):
        return None
    return _fit(own.formula, own.taps, own.task.parameter)


@lru_cache(maxsize=256)
def _fit(formula: Statistic, taps: int, q: float) -> Fit:
    least = next(size for size in SIZES if size >= taps)
    if not isinstance(formula, Quantile):
        return Fit(least, least == taps)
    counts = np.arange(1, taps + 1)
    ranks, _ = formula.rank(counts, np.float64(q))
    for size in (size for size in SIZES if least <= size <= least + _MOST_SPARE):
        first = middle(size) - ranks
        if (first >= 0).all() and (first <= size - counts).all():
            return Fit(size, size == taps)
    return Fit(least, least == taps, True)


def has_network(task: Task) -> bool:
    """Tell whether any network can do a task."""
    return fit(Neighbourhood.of(task)) is not None


def taps_of(own: Neighbourhood, size: int) -> np.ndarray[tuple[int, int], np.dtype[np.int64]]:
    """Return each input's tap along the three axes, one row for each. Spare ones repeat a tap."""
    return np.resize(np.argwhere(own.members), (size, 3)).T.astype(np.int64)
