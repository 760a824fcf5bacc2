"""How a GPU thread loads the cells of a strip: from the array, from its borders and from a mask."""

from __future__ import annotations

from typing import cast

import numpy as np

from numbapool._formulas.base import Links, Reduction, State, choose
from numbapool._geometry.grid import Spot, is_within
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.borders import element_at, shown, stored_cval, with_cval
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cuda.runtime.memory import Access, load
from numbapool.cuda.walk.strips import Column, Job


def _on_data(variant: WalkVariant, job: Job, row: Lanes, exists: Lanes) -> tuple[Lanes, Lanes]:
    """Return a strip's row, and whether it holds data."""
    rows = job.grid.height.cells
    if variant.always_on_data:  # Then only the idle lanes of a last tile reach beyond it.
        return np.minimum(row, rows - 1), np.True_
    return row, exists & is_within(row, rows)


def _with_borders(variant: WalkVariant, job: Job, top: Spot, exists: Lanes) -> Lanes:
    """Load the cells that a strip's rows show. One that shows none is filled in their place."""
    reduction, starts, wanted, fills = cast(Reduction, variant.formula), [], [], []
    words, neutral = job.extras.cval, reduction.neutral
    for at in range(variant.tile.span):
        row, inside = _on_data(variant, job, top.row + at, exists)
        spot, cval = shown(variant, job, top._replace(row=row))
        starts.append(element_at(job, spot))
        wanted.append(inside & ~cval)
        fills.append(np.where(inside, stored_cval(reduction, words), neutral) if words else neutral)
    return load(job.arrays.x, starts, wanted, variant.tile.channels, fills)


def _lift_anywhere(variant: WalkVariant, job: Job, top: Spot, exists: Lanes, links: Links) -> State:
    """Do without a `neutral` value, as a mask needs."""
    reduction, tile = cast(Reduction, variant.formula), variant.tile
    rows, row_of = np.arange(tile.span, dtype=variant.index), np.arange(tile.strip_lanes)
    (rows, inside), row_of = _on_data(variant, job, top.row + rows, exists), row_of // tile.channels
    inside = inside & np.ones(tile.span, bool)
    spot, cval = shown(variant, job, top._replace(row=rows))
    dtypes = [one.stored for one in reduction.dtypes.sources]
    arrays = (job.arrays.x, job.arrays.mask)[: len(dtypes)], dtypes, job.extras.broadcast
    places = element_at(job, spot)
    sources = Access(tile.channels, True).gather_sources(*arrays, places, inside)
    sources = with_cval(reduction, job.extras.cval, sources, (cval & inside)[row_of])
    state = reduction.lift_sources(sources, links, job.parameter)
    return choose(inside[row_of], state, reduction.empty(tile.strip_lanes))


def lift(
    variant: WalkVariant, job: Job, top: Spot, source: Column, exists: Lanes, links: Links
) -> State:
    """Return the states of a strip. `source` is from `strip_at`."""
    reduction = cast(Reduction, variant.formula)
    if variant.pads_with_cval and not (reduction.missing.mask or variant.broadcast):
        fill = stored_cval(reduction, job.extras.cval)
        cells = load(job.arrays.x, *source, variant.tile.channels, fill)
    elif variant.broadcast or not reduction.pads_with_neutral:
        return _lift_anywhere(variant, job, top, exists, links)
    elif variant.extras.borders:
        cells = _with_borders(variant, job, top, exists)
    else:
        cells = load(job.arrays.x, *source, variant.tile.channels, reduction.neutral)
    return reduction.lift(cells, links, job.parameter)
