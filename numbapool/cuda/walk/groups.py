"""Treats neighbours in a row as channels, so that small elements are loaded several at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._formulas.extreme import Extreme
from numbapool._geometry.border import Border, no_border
from numbapool._geometry.grid import Axis, Spot, idle_axis, is_within
from numbapool._geometry.window import Span
from numbapool._kernels.task import Task
from numbapool._kernels.walk.tile import Sideways, Tile
from numbapool._kernels.walk.variant import fold_of
from numbapool.cuda.walk.strips import Job
from numbapool.cuda.walk.tiling import MOST_CHANNELS


def _border_of_groups(border: Border, groups: Axis) -> Border:
    """Where the cells turn back or stand still, the groups beside a row are its outer ones."""
    if not border.exists:
        return no_border(groups.cells)
    mode = "constant" if border.constant else "wrap" if border.way > 0 else "nearest"
    after = max(groups.windows + groups.taps - 1 - groups.before - groups.cells, 0)
    return Border.of(
        Span(groups.cells, groups.windows, before=groups.before, after=after, mode=mode)
    )


def _orders(border: Border, inner: int, group: int) -> tuple[tuple[int, ...], ...] | None:
    """Return the order before a row and after it, or None if one has more than the outer group."""
    if not border.exists or border.constant or border.way > 0:
        return ()
    length, lanes, orders = border.cells * inner, np.arange(group), []
    if max(border.before, border.after) * inner > group:
        return None
    for start, outer in (-group, 0), (length, length - group):
        position, channel = np.divmod(start + lanes, inner)
        shown = border.in_numpy.near_source(position) * inner + channel - outer
        order = np.where(border.in_numpy.holds_data(position), shown, lanes)
        if order.min() < 0 or order.max() >= group:
            return None
        orders.append(tuple(order.tolist()))
    return tuple(orders)


def regrouped(task: Task) -> tuple[Task, Sideways | None]:
    """Return the task on such groups and how its tile reads them, if that can be done."""
    formula, grid, width = task.formula, task.grid, task.grid.width
    cells, windows = width.cells * grid.inner, width.windows * grid.inner
    group = math.gcd(cells, windows, MOST_CHANNELS)
    before = -(-width.before * grid.inner // group)
    first, step = before * group - width.before * grid.inner, width.dilation * grid.inner
    shifts = range(first, first + width.taps * step, step)
    taps = -(-shifts[-1] // group) + 1
    if not (
        type(formula) is Extreme
        and not task.broadcast
        and formula.source.size <= 2
        and task.worth_specialising
        and width.stride == 1
        and group > max(2, math.gcd(grid.inner, group))
        and taps <= 3
        and fold_of(width)
    ):
        return task, None
    orders = _orders(task.borders[2], grid.inner, group) if task.borders else ()
    if orders is None or (orders and (windows > cells or before < 0)):
        return task, None
    orders = orders and (*orders[:1] * before, (), *orders[1:] * (taps - before - 1))
    groups = idle_axis(cells // group)._replace(
        windows=windows // group, taps=taps, before=before, overhangs=1
    )
    borders = task.borders and (*task.borders[:2], _border_of_groups(task.borders[2], groups))
    grid = grid._replace(width=groups, inner=group)
    return replace(task, grid=grid, borders=borders), Sideways(tuple(shifts), orders)


def in_order(tile: Tile, job: Job, spot: Spot, strips: Sequence[State]) -> Sequence[State]:
    """Reorder the groups in the strips of a row's taps, where they are in a border."""
    orders = cast(Sideways, tile.sideways).orders
    if not orders:
        return strips
    row, member = np.divmod(np.arange(tile.strip_lanes), tile.channels)
    found = list(strips)
    for tap, order in enumerate(orders):
        if order:
            beyond = ~is_within(spot.column + (tap - orders.index(())), job.extras.borders[2].cells)
            lanes = row * tile.channels + np.take(order, member)
            found[tap] = choose(beyond, tuple(part[lanes] for part in strips[tap]), strips[tap])
    return found
