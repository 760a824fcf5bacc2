"""Taps that are loaded together, and a window of cells that slides past them in registers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.base import State
from numbapool._formulas.linear import add_term
from numbapool._geometry.filters import NO_WEIGHT
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.lines.frame import ALIGNED


def chunk_entries(chunk: int) -> int:
    """Return what a chunk takes in a table, so that the next is aligned too."""
    return chunk + -chunk % ALIGNED


def in_chunks(weights: NDArray[Any], chunk: int) -> NDArray[Any]:
    """Lay out weights whose last axis is their taps, unless the chunk is 0."""
    if not chunk:
        return weights
    *others, taps = weights.shape
    shape = *others, ceil_divide(taps, chunk) * chunk_entries(chunk)
    table = np.full(shape, NO_WEIGHT if weights.dtype.kind == "i" else 0, weights.dtype)
    chunks, places = np.divmod(np.arange(taps), chunk)
    table[..., chunks * chunk_entries(chunk) + places] = weights
    return table


def add_taps(state: State, window: State, weights: Any, step: int, factor: Lanes = 1) -> State:
    """Add the terms of a chunk's taps, each of which lies `step` lanes further into a window.

    The window may hold its floats as integers of the same bits.
    """
    lanes = np.arange(len(state[0]))

    def added(state: State, tap: int) -> list[Lanes]:
        term = [part[tap * step + lanes].view(state[0].dtype) for part in window]
        return list(add_term(state, weights[tap] * factor, term))

    for tap in range(len(weights)):
        state = either(weights[tap] != 0, partial(added, state, tap), partial(list, state))
    return tuple(state)


def slide(
    state: State, kept: State, more: State, weights: Any, step: int, factor: Lanes = 1
) -> tuple[State, State]:
    """Do the same, given the cells that are `kept` and one `more` for each tap.

    Return those to keep for the next chunk, and the state.
    """
    window = tuple(np.concatenate(pair) for pair in zip(kept, more, strict=True))
    later = len(weights) * step + np.arange(len(kept[0]))
    return tuple(part[later] for part in window), add_taps(state, window, weights, step, factor)
