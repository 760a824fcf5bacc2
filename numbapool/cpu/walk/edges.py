"""What the CPU's forward walk does where a strip meets a border that is not baked into its tile.

Along the depth and the height, a whole strip shows other cells. Along the width, the border's
pixels are reduced by themselves, and *patched* into the strip.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._geometry.grid import Spot, first_cells, is_within
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.tile import Tile
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.walk.bands import Job, position_dtype

#: The bytes of a plane up to which one wait for memory is a large part of its time.
_SMALL_PLANE = 2**16


def mapped_axes(tile: Tile) -> int:
    """Count the first axes, along which a whole strip is in the border or is not."""
    return 3 if tile.span == 1 else 2


def needs_patches(variant: WalkVariant) -> bool:
    """Tell whether a strip can be partly in a border."""
    return variant.has_border(2) and variant.tile.span > 1


def meets_border(variant: WalkVariant, job: Job, spot: Spot, column: Lanes, axes: int = 3) -> Lanes:
    """Tell whether a tile's strips at some column reach a border of the first few `axes`."""
    extents = job.grid.depth.extent, job.grid.height.extent, variant.tile.span
    firsts, meets = (*first_cells(job.grid, spot)[:2], column), np.False_
    for at in filter(variant.has_border, range(axes)):
        border = job.extras.borders[at]
        first = firsts[at] - border.before
        meets = meets | (first < 0) | (first + extents[at] > border.cells)
    return meets


def prefetch_distance(variant: WalkVariant, job: Job, at_edge: bool) -> Lanes:
    """Return how many bytes ahead to ask for memory.

    A plane that wraps around starts with its last rows. So at the edge, a small one asks for the
    next plane.
    """
    if not at_edge or not variant.has_border(1) or variant.extras.borders[1].constant:
        return job.ahead
    grid, (_, height, width) = job.grid, job.extras.borders
    plane = height.cells * width.cells * grid.inner * variant.formula.dtypes[0].size
    return job.ahead + np.where((height.way > 0) & (plane <= _SMALL_PLANE), plane, 0)


class Patch(NamedTuple):
    """Columns of the border that all show one pixel. None is left once `column` reaches `stop`."""

    column: Lanes
    end: Lanes
    #: Where the strip's data end.
    stop: Lanes


def _patch_from(job: Job, column: Lanes, stop: Lanes) -> Patch:
    border = job.extras.borders[2]
    beyond = border.before + border.cells
    column = np.where(is_within(column - border.before, border.cells), beyond, column)
    whole_side = np.where(column < beyond, np.minimum(border.before, stop), stop)
    return Patch(column, np.where(border.way == 0, whole_side, column + 1), stop)


def first_patch(variant: WalkVariant, job: Job, first: Lanes) -> Patch:
    """Return the first patch of the strip that starts at a column."""
    if not needs_patches(variant):
        return Patch(*[np.int64(0)] * 3)
    stop = np.minimum(first + variant.tile.span, job.grid.width.cells)
    return _patch_from(job, np.maximum(first, 0), stop)


def next_patch(variant: WalkVariant, job: Job, patch: Patch) -> Patch:
    """Return the one after another."""
    return _patch_from(job, patch.end, patch.stop) if needs_patches(variant) else patch


def patched(variant: WalkVariant, strip: State, first: Lanes, patch: Patch, pixel: State) -> State:
    """Put a pixel into the strip that starts at column `first`."""
    if not needs_patches(variant):
        return strip
    tile, unsigned = variant.tile, position_dtype(variant, strip[0].dtype)
    start, count = (
        one.astype(unsigned) for one in (patch.column - first, patch.end - patch.column)
    )
    here, lanes = tile.strip_positions.astype(unsigned) - start < count, np.arange(tile.strip_lanes)
    return choose(here, tuple(part[lanes % tile.channels] for part in pixel), strip)
