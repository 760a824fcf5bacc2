"""Where the rows of a kernel's input lie. So a crop, or every other row, is read in place."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from numbapool._geometry.layout import Places, Shape, lengths_in
from numbapool._jit.lanes import Lanes


class Pitches(NamedTuple):
    """The elements from one plane, layer and row to the next. A row itself has no gaps."""

    plane: Lanes
    layer: Lanes
    row: Lanes
    #: Where the first cell is, counted from the lowest one, and the elements up to the highest.
    first: Lanes
    size: Lanes

    @classmethod
    def dense(cls, shape: Sequence[Lanes]) -> Pitches:
        """Return those of an array without gaps, given its five lengths."""
        size, plane, layer, row = (math.prod(shape[at:]) for at in range(4))
        return cls(plane, layer, row, 0, size)

    def step(self, steps: Sequence[Lanes], inner: Lanes) -> Lanes:
        """Return the elements that some steps along the first few of the five axes cover."""
        return sum(at * pitch for at, pitch in zip(steps, (*self[:3], inner, 1), strict=False))

    def element(self, spot: Sequence[Lanes], inner: Lanes) -> Lanes:
        """Return where a cell is."""
        return self.first + self.step(spot, inner)


UNKNOWN_PITCHES = Pitches(None, None, None, None, None)


@lru_cache(maxsize=64)
def pitches_of(shape: Shape, steps: Shape, places: Places) -> Pitches | None:
    """Describe an array whose axes are in five places, unless one or a row has gaps within it.

    Its `steps` are strides in elements. Without any, the array is dense.
    """
    lengths = lengths_in(shape, places)
    if not steps:
        return Pitches.dense(lengths)
    pitches = []
    for axes in *places[:3], (*places[3], *places[4]):
        moving = [axis for axis in axes if shape[axis] > 1]
        if any(steps[a] != steps[b] * shape[b] for a, b in itertools.pairwise(moving)):
            return None
        pitches.append(steps[moving[-1]] if moving else 0)
    if pitches[3] != 1 and lengths[3] * lengths[4] > 1:
        return None
    reaches = [(length - 1) * step for length, step in zip(shape, steps, strict=True)]
    first, size = -sum(min(one, 0) for one in reaches), sum(map(abs, reaches)) + 1
    return Pitches(pitches[0], pitches[1], pitches[2], first, size)
