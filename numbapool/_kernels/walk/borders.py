"""How a walk reads padding that is data, and brings the gradient of that back to the cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._geometry.border import Copies
from numbapool._geometry.grid import Spot
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.variant import WalkVariant


def source_shape(job: Any) -> tuple[Lanes, ...]:
    """Return the five lengths of a forward kernel's input. Its grid includes the borders."""
    grid, borders = job.grid, job.extras.borders
    cells = [one.cells for one in borders or grid.axes]
    return grid.outer, *cells, grid.inner


def element_at(job: Any, spot: Spot) -> Lanes:
    """Return where a cell is in that input."""
    return job.extras.pitches.element(spot, job.grid.inner)


def shown(variant: WalkVariant, job: Any, spot: Spot, axes: int = 3) -> tuple[Spot, Lanes]:
    """Return the cell that a spot of the grid shows, and whether it holds `cval` instead.

    Along any but the first few `axes`, it may be beyond the array.
    """
    cells, holds_cval = list(spot[1:4]), np.False_
    for at, border in enumerate(job.extras.borders):
        if variant.has_border(at):
            cells[at] = position = cells[at] - border.before
            if at < axes:
                cells[at] = border.near_source(position)
                holds_cval = holds_cval | border.holds_cval(position)
    return spot._replace(layer=cells[0], row=cells[1], column=cells[2]), holds_cval


def stored_cval(formula: Reduction, words: Sequence[Lanes]) -> Lanes:
    """Put `cval` together, given as in `Extras`."""
    low, high = (word.astype(np.uint32).astype(np.uint64) for word in words)
    return (low | high << 32).astype(f"u{formula.source.size}").view(formula.source.stored)


def with_cval(
    formula: Reduction, words: Sequence[Lanes], sources: Sequence[Lanes], holds_cval: Lanes
) -> list[Lanes]:
    """Put `cval` into the lanes that hold it. No mask hides it."""
    if not words:
        return list(sources)
    value, mask = stored_cval(formula, words), formula.missing.mask
    values = [value, mask.encode(np.uint8(0))] if mask else [value]
    return [np.where(holds_cval, *pair) for pair in zip(values, sources, strict=True)]


def copy_gatherer(
    variant: WalkVariant,
    along: int,
    inline: Callable[[Any], Any],
    part_of_kernel: Callable[[Any], Any],
    gatherer: Callable[[WalkVariant], tuple[Any, Any]],
) -> Callable[..., Lanes]:
    """Return the part of a kernel that adds the gradients of a tile's copies to its own.

    A copy across the tile's axis is a whole tile elsewhere. Along it, they are taken a pixel at
    a time. `gatherer` gives the step that starts a tile, and what adds the shares of any spot.
    """
    if not variant.extras.borders:
        return inline(lambda job, spot, x, total: total)  # type: ignore[no-any-return]
    tile, own = variant.tile, along - 1
    order = *(at for at in range(3) if at != own), own
    pixel = replace(variant, tile=tile.pixel)
    (_, gather_tile), (start_pixel, gather_pixel) = gatherer(variant), gatherer(pixel)

    def cells(spot: Spot, at: int) -> tuple[Lanes, int]:
        return spot[1 + at], tile.length if at == own else 1

    def moved(spot: Spot, at: int, position: Lanes) -> Spot:
        return spot._replace(**{Spot._fields[1 + at]: position.astype(spot[1 + at].dtype)})

    @inline
    def find_laps(job: Any, spot: Spot) -> tuple[Any, ...]:
        """Count the laps along each axis, the tile's own last. Then tell if it has copies."""
        laps = [job.extras.borders[at].laps_with(*cells(spot, at)) for at in order]
        counts = [stop - first for first, stop in laps]
        return *counts, sum(counts) > len(counts)

    def finder(at: int) -> Any:
        def find_copies(job: Any, spot: Spot, turn: Lanes) -> Copies:
            """Lap 0 comes first, so that tiles at both edges take their copies in one turn."""
            border, turn = job.extras.borders[at], turn.astype(spot[1 + at].dtype)
            first, stop = border.laps_with(*cells(spot, at))
            lap = np.where(turn < stop, turn, turn - (stop - first))
            return border.copies(lap, *cells(spot, at))  # type: ignore[no-any-return]

        return inline(find_copies)

    find_outer, find_middle, find_pixels = map(finder, order)

    @inline
    def find_copy(spot: Spot, outer: Lanes, middle: Lanes) -> Spot:
        return moved(moved(spot, order[0], outer), order[1], middle)

    @inline
    def find_pixel(spot: Spot, copy: Spot, pixels: Copies, position: Lanes) -> tuple[Spot, Spot]:
        """Return a pixel's cell, and the spot that shows it."""
        cell = pixels.cell + pixels.way * (position - pixels.start)
        return moved(spot, own, cell), moved(copy, own, position)

    @inline
    def add_pixel(spot: Spot, cell: Spot, total: Lanes, shares: Lanes) -> Lanes:
        here = tile.positions == (cell[along] - spot[along]).astype(np.int32)
        return np.where(here, total + shares[np.arange(tile.lanes) % tile.channels], total)

    @part_of_kernel
    def gather_pixels(job: Any, spot: Spot, copy: Spot, laps: int, total: Lanes) -> Lanes:
        for turn in range(1, laps):
            pixels = find_pixels(job, spot, turn)
            for position in range(pixels.start, pixels.stop):
                cell, there = find_pixel(spot, copy, pixels, position)
                x, shares = start_pixel(job, cell)
                total = add_pixel(spot, cell, total, gather_pixel(job, there, x, shares))
        return total

    # Numba compiles even a call that is never reached, so one that is not needed is empty.
    add_pixels = gather_pixels if variant.has_border(own) else inline(lambda *given: given[-1])

    @part_of_kernel
    def gather_copies(job: Any, spot: Spot, x: Lanes, total: Lanes) -> Lanes:
        outer_laps, middle_laps, own_laps, has_copies = find_laps(job, spot)
        if has_copies:
            for outer_turn in range(outer_laps):
                outers = find_outer(job, spot, outer_turn)
                for outer in range(outers.start, outers.stop):
                    for middle_turn in range(middle_laps):
                        middles = find_middle(job, spot, middle_turn)
                        for middle in range(middles.start, middles.stop):
                            copy = find_copy(spot, outer, middle)
                            if outer_turn != 0 or middle_turn != 0:
                                total = gather_tile(job, copy, x, total)
                            total = add_pixels(job, spot, copy, own_laps, total)
        return total

    return gather_copies  # type: ignore[no-any-return]
