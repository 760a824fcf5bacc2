"""The loop of every kernel whose work items need no loop of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool.cuda.runtime.driver import WARP, Capability
from numbapool.cuda.runtime.instructions import inliner_for

#: The elements that a thread has in flight.
LANES = 8


def sweep_kernel(step: Callable[..., None], capability: Capability) -> Callable[..., None]:
    """Return the kernel that calls a step with the arrays, the numbers and each item."""
    take_step = inliner_for(capability)(step)

    def sweep(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        """Stride over the items with the whole grid."""
        item = cuda.grid(1)
        while item < items:
            take_step(arrays, numbers, item)
            item += cuda.gridsize(1)

    return sweep


def strip_of(item: Lanes, lanes: int = LANES) -> Lanes:
    """Return a thread's elements of a flat array. In each lane, a warp takes consecutive ones."""
    return item // WARP * (WARP * lanes) + item % WARP + WARP * np.arange(lanes, dtype=item.dtype)


def strips_in(count: Lanes) -> Lanes:
    """Return how many items cover a flat array."""
    return ceil_divide(count, WARP * LANES) * WARP
