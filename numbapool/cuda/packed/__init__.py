"""Plans and runs the GPU's packed filters: maxima and minima of integers of one or two bytes.

They are to a GPU what narrow lanes are to the CPU's walk, which needs no such family.
"""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from numbapool._formulas.extreme import Extreme
from numbapool._geometry.border import no_border
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import leaves
from numbapool.cuda.packed.kernel import Frame, PackedVariant, packed_kernel
from numbapool.cuda.runtime import driver
from numbapool.cuda.walk.groups import regrouped

#: The most taps along the height, each of which holds registers; the most elements in a row of
#: a window; and the most in all of its layers.
_MOST_ROWS, _MOST_ELEMENTS, _MOST_LOADED = 25, 32, 128
#: The words that a thread loads at once, in so many rows at most.
WORDS_IN_FLIGHT, _MOST_ROWS_AT_ONCE = 32, 4
#: A band is so many times as tall as its halo, or has so many rows, if that leaves enough threads.
HALOS, LEAST_ROWS, FULL_THREADS = 12, 16, 2**18
#: It pays from so many results, in rows of so many bytes.
_PAYS_FROM, _LONG_ROW = 2**22, 256
#: Up to so many taps, a walk is faster where it can load aligned groups of cells.
_WALKED_TAPS = 27


def _can(task: Task) -> bool:
    formula, grid, stencil = task.formula, task.grid, task.work.stencil
    if not (isinstance(formula, Extreme) and formula.is_plain):
        return False
    plain = not (formula.missing.mask or stencil.weights or task.work.window.adaptive)
    row = (grid.width.taps - 1) * grid.inner + 1
    return bool(
        plain
        and formula.source.kind != "f"
        and formula.source.size <= 2
        and task.is_filter
        and all(axis.dilation == 1 for axis in grid.axes)
        and all(border.is_near for border in task.borders)
        and grid.height.taps <= _MOST_ROWS
        and row <= _MOST_ELEMENTS
        and row * grid.depth.taps <= _MOST_LOADED
    )


def _pays(task: Task) -> bool:
    row = task.grid.width.cells * task.grid.inner * task.formula.dtypes[0].size
    is_small = math.prod(axis.taps for axis in task.grid.axes) <= _WALKED_TAPS
    if is_small and not task.work.steps and regrouped(task)[1]:
        return False
    return bool(math.prod(task.result_shape) >= _PAYS_FROM and row >= _LONG_ROW)


def _variant(task: Task, index: np.dtype[np.integer]) -> PackedVariant:
    box = [axis.taps for axis in task.grid.axes]
    footprint = np.ones(box, np.bool_) if task.footprint is None else task.footprint
    taps = tuple(tuple(tuple(np.flatnonzero(row).tolist()) for row in one) for one in footprint)
    variant = PackedVariant(cast(Extreme, task.formula), taps, box[2], task.grid.inner, 1, index)
    rows = WORDS_IN_FLIGHT // (box[0] * (variant.words + 1))
    return variant._replace(rows=min(max(rows, 1), _MOST_ROWS_AT_ONCE))


def _cval_word(task: Task) -> int:
    size = task.formula.dtypes[0].size
    return int.from_bytes(
        task.work.stencil.cval.ljust(size, b"\0") * (4 // size), "little", signed=True
    )


def _prepare(task: Task, device: int) -> Plan:
    grid, variant = task.grid, _variant(task, np.dtype(np.int32))
    (depth, height, width), group = grid.axes, variant.group
    length, sheets = width.windows * grid.inner, grid.outer * depth.windows
    threads, halo = ceil_divide(length, group), height.taps - 1
    # A thread is inside if it has a word to spare on both sides of its cells, and a whole result.
    left = min(ceil_divide(width.before * grid.inner + group, group), threads)
    beyond = (width.cells + width.before) * grid.inner // group - variant.words
    right = max(min(beyond, length // group), left)
    most = max(sheets * height.windows * threads // FULL_THREADS, halo, 1)
    band = min(max(HALOS * halo, LEAST_ROWS), most)
    band += -(band + halo) % variant.rows
    bands, at_edges = ceil_divide(height.windows, band), threads - (right - left)
    edge_items = sheets * bands * at_edges
    frame = Frame(
        (Divider.of(depth.windows), Divider.of(bands)),
        Divider.of(threads),
        Divider.of(at_edges),
        edge_items,
        left,
        right,
        band,
        height.windows,
        length,
        tuple(axis.before for axis in grid.axes),
        task.borders or tuple(no_border(axis.cells) for axis in grid.axes),
        task.pitches,
        _cval_word(task),
    )
    items = edge_items + sheets * bands * threads
    reaches = (2 * (axis.cells + axis.windows + axis.before + band) for axis in grid.axes)
    sizes = task.pitches.size, math.prod(task.result_shape), items, max(reaches) * grid.inner
    variant = variant._replace(index=index_dtype(2 * max(sizes)))
    source = driver.Source(packed_kernel, variant, variant.index)
    return single(driver.launcher(source, device, items, 0.0, leaves(frame), task.extents))


PACKED = Family("packed", _can, _pays, _prepare, reads_views=True)
