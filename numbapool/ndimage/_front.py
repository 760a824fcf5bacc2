"""Takes the steps of binary morphology in which few cells change, without passes over the others.

If an element holds its centre, no cell ever changes back. So a step can change only the cells
whose windows hold one that the last step changed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numbapool._jit.first_use import imported
from numbapool.ndimage._arguments import Element
from numbapool.ndimage._arrays import beside, is_tensor

#: A pass takes as long as a visit to one cell in so many, and as so many visits besides.
CELLS_PER_VISIT, VISITS_PER_PASS = 4, 2**14


def can_follow(x: Any, element: Element) -> bool:
    """Tell whether the steps on an array that shows its cells can be taken this way."""
    on_host = x.is_cpu if is_tensor(x) else isinstance(x, np.ndarray)
    return bool(on_host and element.footprint[tuple(one.padding[0] for one in element.lines)])


def followed(
    largest: bool, x: Any, changed: Any, mask: Any, element: Element, steps: float
) -> tuple[Any, float]:
    """Go on after a step that `changed` some cells, while that pays. Also return the steps left."""
    cells, changed = np.asarray(x), np.asarray(changed)
    visits = cells.size // CELLS_PER_VISIT + VISITS_PER_PASS
    longest = visits // int(np.count_nonzero(element.footprint))
    if 2 * np.count_nonzero(changed) > longest:  # A front must have room to grow.
        return x, steps

    # In a margin of cells that are not free, no neighbour needs a check of its position.
    shape, inner = list(cells.shape), [slice(0, length) for length in cells.shape]
    for axis, length, (_, after), _ in element.lines:
        shape[axis], inner[axis] = shape[axis] + length - 1, slice(after, after + shape[axis])
    free = np.zeros(shape, np.bool_)
    could_change = cells != largest
    if mask is not None:
        could_change &= np.asarray(mask)
    free[tuple(inner)] = could_change

    spots = zip(np.unravel_index(np.flatnonzero(changed), cells.shape), inner, strict=True)
    front = np.dot(free.strides, [at + own.start for at, own in spots])
    taps = zip(element.lines, np.nonzero(element.footprint), strict=True)
    offsets = np.sum([(one.padding[0] - at) * free.strides[one.axis] for one, at in taps], 0)
    spread = imported("numbapool.cpu.front").spread
    steps = spread(free, front, offsets[offsets != 0], steps, longest)
    could_change ^= free[tuple(inner)]
    return x ^ beside(could_change, "input", x), steps
