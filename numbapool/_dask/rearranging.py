"""Space-to-batch, space-to-depth and their inverses, of a Dask array."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from dask.array.core import Array

from numbapool._base.dtypes import dtype_of
from numbapool._dask.graph import map_parts
from numbapool._dask.parts import Part, ranges, sliding
from numbapool._entry import DIRECT
from numbapool._geometry.blocks import Blocking, Cut
from numbapool._geometry.window import Span
from numbapool._ops.outline import Arguments, blocking_of, edges_of, lead_of, packs, parameters


@dataclass(frozen=True)
class _Rearranging:
    """The call on one block."""

    name: str
    arguments: Arguments
    axes: tuple[int, ...]

    def __call__(self, cells: Any, parts: tuple[Part, ...]) -> Any:
        arguments, edges = dict(self.arguments), edges_of(self.name)
        if edges in parameters(self.name):
            arguments[edges] = [parts[axis].edges for axis in self.axes]
        return DIRECT[self.name](cells, **arguments)


def _unchanged(cells: Any, parts: tuple[Part, ...]) -> Any:
    return cells


def _as_chunked(chunks: Sequence[int]) -> list[Part]:
    return sliding(Span(sum(chunks), sum(chunks)), chunks)


def _packed_parts(cut: Cut, blocking: Blocking, chunks: Sequence[int]) -> list[Part]:
    """Blocks are windows that do not overlap."""
    cells, blocks = blocking.spatial[cut.axis], blocking.packed[cut.axis]
    after = blocks * cut.block - cut.before - cells
    return sliding(Span(cells, blocks, cut.block, cut.block, 1, cut.before, after), chunks)


def _spatial_parts(cut: Cut, blocking: Blocking, chunks: Sequence[int]) -> list[Part]:
    """Each chunk gives its own cells, unless the crops take them all."""
    parts = []
    for first, stop in ranges(accumulate(chunks), sum(chunks)):
        low, high = first * cut.block - cut.before, stop * cut.block - cut.before
        crops = max(-low, 0), max(high - blocking.spatial[cut.axis], 0)
        if (length := high - low - sum(crops)) > 0:
            parts.append(Part(((first, stop),), length, edges=crops))
    return parts


def _unstacked_parts(blocking: Blocking, chunks: Sequence[int], places: int) -> list[Part]:
    """Gather all places of some items or channels."""
    count = blocking.spatial[blocking.stack]
    if not (blocking.places_first and count):
        return sliding(Span(count * places, count, places, places), chunks)
    shares = ranges(sorted(end % count for end in accumulate(chunks)), count)
    starts = range(0, places * count, count)
    return [Part(tuple((start + a, start + b) for start in starts), b - a) for a, b in shares]


def _by_place(packed: Array, stack: int, places: int) -> Array:
    """Put chunks that each hold all places of some items into the order of the places."""
    parts = [_as_chunked(chunks) for chunks in packed.chunks]
    shares = [(part.runs[0][0], part.length // places) for part in parts[stack]]
    parts[stack] = [
        Part(((start + place * count, start + (place + 1) * count),), count)
        for place in range(places)
        for start, count in shares
    ]
    return map_parts("by_place", _unchanged, packed, parts, packed.dtype)


def rearranged(name: str, array: Array, given: Arguments) -> Array:
    """Return the lazy result of a rearrangement, given its other arguments."""
    dtype_of(array.dtype, f"the dtype of {lead_of(name)}")
    blocking = blocking_of(name, array.shape, given)
    stack, places = blocking.stack, math.prod(cut.block for cut in blocking.cuts)
    parts = [_as_chunked(chunks) for chunks in array.chunks]
    for cut in blocking.cuts:
        cutting = _packed_parts if packs(name) else _spatial_parts
        parts[cut.axis] = cutting(cut, blocking, array.chunks[cut.axis])
    if packs(name):
        parts[stack] = [part._replace(length=part.length * places) for part in parts[stack]]
    else:
        parts[stack] = _unstacked_parts(blocking, array.chunks[stack], places)
    work = _Rearranging(name, copy.deepcopy(given), blocking.named)
    result = map_parts(name, work, array, parts, array.dtype.newbyteorder("="))
    interleaved = packs(name) and blocking.places_first and len(parts[stack]) > 1
    return _by_place(result, stack, places) if interleaved else result
