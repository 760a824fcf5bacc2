"""Builds the graph that gathers the cells of each block from the chunks, and works on them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from operator import getitem
from typing import Any, NamedTuple, TypeAlias

import dask
import numpy as np
from dask.array.core import Array, PerformanceWarning
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import format_bytes, parse_bytes

from numbapool._arrays.masks import is_masked, with_mask
from numbapool._base.checks import warn
from numbapool._dask.parts import Part
from numbapool._geometry.layout import Shape
from numbapool.cpu.runtime.threads import on_this_thread

#: Takes a block's cells and its part of each axis, then those of any other arrays.
#: It returns one array or several.
Work: TypeAlias = Callable[..., Any]

#: A block that needs more than so many chunks' worth of memory is worth a warning.
_MANY_CHUNKS = 8


class _Piece(NamedTuple):
    """Some cells of one chunk, along one axis."""

    chunk: int
    start: int
    stop: int


def _pieces(part: Part, starts: Sequence[int]) -> list[_Piece]:
    """Find a part's cells in the chunks. `starts` ends with the length of the axis."""
    pieces = []
    for low, high in part.runs:
        while low < high:
            chunk = bisect_right(starts, low) - 1
            stop = min(high, starts[chunk + 1])
            pieces.append(_Piece(chunk, low - starts[chunk], stop - starts[chunk]))
            low = stop
    return pieces or [_Piece(0, 0, 0)]


def empty_like(model: Any, shape: Shape, dtype: Any = None) -> Any:
    """Allocate an array of the kind of `model`, such as a masked one or one on a GPU."""
    if not is_masked(model):
        return np.empty_like(model, dtype, shape=shape)
    data = np.empty_like(model.data, dtype, shape=shape)
    return with_mask(data, np.zeros_like(data, bool), model)


def _cut_out(chunk: Any, index: tuple[slice, ...]) -> Any:
    # A view would keep the whole chunk alive.
    return chunk[index].copy(order="K")


@dataclass(frozen=True)
class _Join:
    """The task that joins the pieces of a block."""

    #: Along each axis, the lengths of the pieces, which come in C order.
    lengths: tuple[Shape, ...]
    masked: bool

    def __call__(self, *pieces: Any) -> Any:
        model = max(pieces, key=lambda piece: (is_masked(piece), piece.size))
        if self.masked and not is_masked(model):
            model = np.ma.asarray(model)
        if len(pieces) == 1:
            return model
        cells = empty_like(model, tuple(map(sum, self.lengths)))
        places = [
            [slice(end - n, end) for n, end in zip(axis, accumulate(axis), strict=True)]
            for axis in self.lengths
        ]
        for index, piece in zip(product(*places), pieces, strict=True):
            cells[index] = piece
        return cells


@dataclass(frozen=True)
class _Block:
    """The task that works on a block."""

    work: Work
    parts: tuple[Part, ...]

    def __call__(self, cells: Any, *others: Any) -> Any:
        with on_this_thread():
            result = self.work(cells, self.parts, *others)
        kept = tuple(slice(part.skipped, part.skipped + part.length) for part in self.parts)
        return tuple(one[kept] for one in result) if type(result) is tuple else result[kept]


def _warn_if_large(label: str, array: Array, parts: Sequence[Sequence[Part]]) -> None:
    shape = tuple(max(sum(b - a for a, b in part.runs) for part in axis) for axis in parts)
    size = math.prod(shape) * array.itemsize
    chunk = math.prod(array.chunksize) * array.itemsize
    if size > _MANY_CHUNKS * max(chunk, parse_bytes(dask.config.get("array.chunk-size"))):
        warn(
            f"{label} must join chunks of {array.chunksize} into blocks of {shape}, which take "
            f"{format_bytes(size)} each; rechunk to shorter chunks along the other axes, "
            "or pool in several steps",
            PerformanceWarning,
        )


def _joins(
    name: str, array: Array, parts: Sequence[Sequence[Part]], tasks: dict[Any, Any]
) -> Iterator[Task]:
    """Yield what gathers each block of an array, in C order. Its halos are added to `tasks`."""
    axes = []
    for chunks, axis in zip(array.chunks, parts, strict=True):
        starts = [0, *accumulate(chunks)]
        axes.append([_pieces(part, starts) for part in axis])

    def source(pieces: tuple[_Piece, ...]) -> Any:
        """Refer to some cells. A halo is a task of its own, so that it alone travels."""
        chunk = TaskRef((array.name, *(piece.chunk for piece in pieces)))
        index = tuple(slice(piece.start, piece.stop) for piece in pieces)
        cells = math.prod(piece.stop - piece.start for piece in pieces)
        whole = math.prod(
            axis[piece.chunk] for axis, piece in zip(array.chunks, pieces, strict=True)
        )
        if 2 * cells > whole:
            return chunk if cells == whole else Task(None, getitem, chunk, index)
        key: Any = (f"halo-{name}", *(number for piece in pieces for number in piece))
        if key not in tasks:
            tasks[key] = Task(key, _cut_out, chunk, index)
        return TaskRef(key)

    for pieces in product(*axes):
        lengths = tuple(tuple(piece.stop - piece.start for piece in axis) for axis in pieces)
        yield Task(None, _Join(lengths, is_masked(array._meta)), *map(source, product(*pieces)))


def map_parts(
    label: str,
    work: Work,
    array: Array,
    parts: Sequence[Sequence[Part]],
    dtype: Any,
    *others: Array,
) -> Array:
    """Return the lazy result of `work` on each combination of parts.

    The `others` are cut alike, but not along an axis where they are broadcast.
    """
    _warn_if_large(label, array, parts)
    name, tasks = f"{label}-{tokenize(work, array, parts, *others)}", dict[Any, Any]()
    joins = [_joins(name, array, parts, tasks)]
    for at, other in enumerate(others):
        own = [
            [Part(((0, 1),), 1)] * len(axis) if length == 1 else axis
            for axis, length in zip(parts, other.shape, strict=True)
        ]
        joins.append(_joins(f"{at}-{name}", other, own, tasks))
    for block, *sources in zip(product(*map(enumerate, parts)), *joins, strict=True):
        position, its_parts = zip(*block, strict=True)
        tasks[(name, *position)] = Task((name, *position), _Block(work, its_parts), *sources)

    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[array, *others])  # type: ignore[list-item]
    chunks = tuple(tuple(part.length for part in axis) for axis in parts)
    return Array(graph, name, chunks, meta=empty_like(array._meta, (0,) * array.ndim, dtype))


def unpacked(tuples: Array, dtypes: Sequence[Any]) -> tuple[Array, ...]:
    """Split an array whose blocks are tuples of a result and its labels, which have no mask."""
    meta, results = tuples._meta, []
    for at, dtype in enumerate(dtypes):
        model = meta.data if at and is_masked(meta) else meta
        results.append(tuples.map_blocks(getitem, at, meta=empty_like(model, meta.shape, dtype)))
    return tuple(results)
