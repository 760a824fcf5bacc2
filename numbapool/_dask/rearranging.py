"""Space-to-batch, space-to-depth and their inverses, of a Dask array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from dask.array.core import Array

from numbapool._dask.graph import map_parts
from numbapool._dask.parts import Part, ranges, sliding_parts
from numbapool._dask.windows import OnBlock
from numbapool._geometry.blocks import Blocking, Cut
from numbapool._geometry.window import Span
from numbapool._ops.record import Arguments, Local, Restacked


def _unchanged(cells: Any, parts: tuple[Part, ...]) -> Any:
    return cells


def _as_chunked(chunks: Sequence[int]) -> list[Part]:
    return sliding_parts(Span(sum(chunks), sum(chunks)), chunks)


def _packed_parts(cut: Cut, blocking: Blocking, chunks: Sequence[int]) -> list[Part]:
    """Blocks are windows that do not overlap."""
    cells, blocks = blocking.spatial[cut.axis], blocking.packed[cut.axis]
    return sliding_parts(
        Span(cells, blocks, cut.block, cut.block, 1, cut.before, cut.after), chunks
    )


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
        return sliding_parts(Span(count * places, count, places, places), chunks)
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


def rearranged(
    name: str, array: Array, arguments: Arguments, reach: Restacked, dtype: Any
) -> Array:
    """Return the lazy result of a rearrangement, given its other arguments."""
    blocking, packs, edges = reach
    stack, places = blocking.stack, math.prod(cut.block for cut in blocking.cuts)
    parts = [_as_chunked(chunks) for chunks in array.chunks]
    for cut in blocking.cuts:
        cutting = _packed_parts if packs else _spatial_parts
        parts[cut.axis] = cutting(cut, blocking, array.chunks[cut.axis])
    if packs:
        parts[stack] = [part._replace(length=part.length * places) for part in parts[stack]]
    else:
        parts[stack] = _unstacked_parts(blocking, array.chunks[stack], places)
    work = OnBlock(name, arguments, blocking.named, Local(edges))
    result = map_parts(name, work, array, parts, dtype)
    interleaved = packs and blocking.places_first and len(parts[stack]) > 1
    return _by_place(result, stack, places) if interleaved else result
