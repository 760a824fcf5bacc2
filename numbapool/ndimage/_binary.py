"""Morphology of masks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.torch_internals import must_see
from numbapool._base import checks
from numbapool._base.dtypes import BOOL
from numbapool._engine.replay import never_replay
from numbapool._ops.element import MOST_ITERATIONS
from numbapool._typing import Array
from numbapool.morphology import dilate, erode
from numbapool.ndimage import _arguments as read
from numbapool.ndimage._arguments import Element
from numbapool.ndimage._arrays import Job, beside, computed, converted, has_mask, is_tensor
from numbapool.ndimage._entry import stand_in
from numbapool.ndimage._front import can_follow, followed

#: A loop looks for a change after so many steps, as on a GPU that has to wait for them.
_UNWATCHED = 8
#: Fewer steps take less time than it does to start following the cells that change.
_FOLLOWED_FROM = 8


def generate_binary_structure(rank: int, connectivity: int) -> NDArray[np.bool_]:
    """Return the cells that are at most so many axes away from the centre of a box of 3.

    >>> generate_binary_structure(2, 1).astype(int)
    array([[0, 1, 0],
           [1, 1, 1],
           [0, 1, 0]])
    """
    return np.asarray(abs(np.indices([3] * rank) - 1).sum(0) <= max(connectivity, 1))


def iterate_structure(structure: Array, iterations: int, origin: Any = None) -> Any:
    """Return the element that does at once what one does so many times, and any `origin` for it.

    >>> iterate_structure([True, False, True], 2).astype(int)
    array([1, 0, 1, 0, 1])
    """
    if iterations < 2:
        return np.array(structure)
    grown = cells = read.flags(structure, "structure")
    for _ in range(iterations - 1):
        room = [(length // 2, (length - 1) // 2) for length in cells.shape]
        grown = binary_dilation(np.pad(grown, room), cells)
    if origin is None:
        return grown
    return grown, [iterations * one for one in read.each(origin, "origin", cells.ndim)]


_cross = cache(partial(generate_binary_structure, connectivity=1))


def _element(job: Job, structure: Any, origin: Any, axes: Any) -> Element:
    axes = read.axes_of(axes, job.rank)
    cells = _cross(len(axes)) if structure is None else read.flags(structure, "structure")
    lines = read.lines_of("structure", cells.shape, job.rank, axes, origin, "constant")
    return Element(lines, cells if axes else cells.reshape(1))


def _mask_for(job: Job, mask: Any) -> Any:
    if has_mask(job.x):
        raise TypeError("input must not be a masked array if there is a mask; fill it first")
    mask, shape = beside(mask, "mask", job.x), tuple(job.given.shape)
    if tuple(mask.shape) != shape:
        raise RuntimeError(f"mask must have the shape {shape} of input, not {tuple(mask.shape)}")
    return converted(mask, BOOL)


def _hides_its_cells(x: Any) -> bool:
    return must_see(x) if is_tensor(x) else checks.is_instance(x, "jax.core", "Tracer")


class _Binary:
    """The steps of one call."""

    def __init__(
        self, input: Any, output: Any, iterations: Any = 1, mask: Any = None, border: Any = 0
    ) -> None:
        job = self.job = Job(input, output, BOOL)
        self._iterations = checks.integer(
            int(iterations) if isinstance(iterations, bool) else iterations, "iterations"
        )
        self.x = converted(job.x, BOOL)
        self._border = bool(operator.index(border))
        self._mask = None if mask is None else _mask_for(job, mask)
        #: Whether a loop can see that a step has changed nothing.
        self._watched = not (checks.is_lazy(self.x) or has_mask(self.x) or _hides_its_cells(self.x))
        if self._iterations < 1 and not self._watched:
            raise TypeError(
                "iterations must be at least 1 for a lazy, a masked or a traced input, "
                "as there is no telling when it stops changing"
            )

    def morphed(self, largest: bool, x: Any, element: Element, last: bool = False) -> Any:
        """Dilate or erode by an element as it is."""
        job, mask, times, cells = self.job, self._mask, self._iterations, element.footprint
        where = read.placing(element.lines, self._border)
        if self._border != largest:  # It never wins, so it may as well not be there.
            where |= {"mode": "ignore", "cval": 0}
        function = dilate if largest else erode
        has_cells = bool(np.count_nonzero(cells))
        # Many steps are left to the loop, which can stop early, unless they make one box.
        is_box = where["mode"] == "ignore" and cells.all()
        most = 2 * _UNWATCHED if self._watched and not is_box else MOST_ITERATIONS
        in_one = times == 1 or (1 < times <= most and where["padding"] == "same_lower")
        if has_cells and mask is None and in_one:
            return job.step(function, x, cells, **where, iterations=times, last=last)
        never_replay()
        if not has_cells:
            return self._iterated(largest, x, element, lambda x: x & False if largest else x | True)
        return self._iterated(largest, x, element, lambda x: job.step(function, x, cells, **where))

    def _iterated(self, largest: bool, x: Any, element: Element, step: Callable[[Any], Any]) -> Any:
        """Take steps over the whole array, or where few cells change, only around those."""
        mask, left = self._mask, self._iterations if self._iterations > 0 else math.inf
        kept = None if mask is None else x & ~mask
        follows = self._watched and left > _FOLLOWED_FROM and can_follow(x, element)
        unwatched = 1 if follows else _UNWATCHED
        while left:
            before, x = x, step(x) if mask is None else (step(x) & mask) | kept
            left, unwatched = left - 1, unwatched - 1
            if self._watched and left and not unwatched:
                changed, unwatched = before ^ x, _UNWATCHED
                if not changed.any():
                    break
                if follows and left >= _FOLLOWED_FROM:
                    x, left = followed(largest, x, changed, mask, element, left)
        return x


@stand_in
def binary_erosion(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """Keep the cells around which an element fits. Below 1, `iterations` goes on until none change.

    >>> binary_erosion([1, 1, 1, 1, 0]).astype(int)
    array([0, 1, 1, 0, 0])
    """
    call = _Binary(input, output, iterations, mask, border_value)
    element = _element(call.job, structure, origin, axes)
    return call.job.result(call.morphed(False, call.x, element, last=True))


@stand_in
def binary_dilation(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """Stamp an element on each cell that is not 0. Only the cells in any `mask` can change.

    >>> binary_dilation([0, 0, 1, 0, 0]).astype(int)
    array([0, 1, 1, 1, 0])
    """
    call = _Binary(input, output, iterations, mask, border_value)
    element = _element(call.job, structure, origin, axes)
    return call.job.result(call.morphed(True, call.x, element.mirrored, last=True))


@stand_in
def binary_opening(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """Erode and then dilate, which removes small objects.

    >>> binary_opening([1, 0, 1, 1, 1]).astype(int)
    array([0, 0, 1, 1, 1])
    """
    call = _Binary(input, output, iterations, mask, border_value)
    element = _element(call.job, structure, origin, axes)
    eroded = call.morphed(False, call.x, element)
    return call.job.result(call.morphed(True, eroded, element.mirrored, last=True))


@stand_in
def binary_closing(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Any:
    """Dilate and then erode, which fills small holes.

    >>> binary_closing([0, 1, 0, 1, 0]).astype(int)
    array([0, 1, 1, 1, 0])
    """
    call = _Binary(input, output, iterations, mask, border_value)
    element = _element(call.job, structure, origin, axes)
    dilated = call.morphed(True, call.x, element.mirrored)
    return call.job.result(call.morphed(False, dilated, element, last=True))


@stand_in
def binary_hit_or_miss(
    input: Array,
    structure1: Any = None,
    structure2: Any = None,
    output: Any = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> Any:
    """Mark where one element fits the cells that are not 0, and another those that are.

    As in SciPy, nothing is returned if `output` is an array.

    >>> binary_hit_or_miss([0, 1, 0, 1, 1], [0, 1, 0]).astype(int)
    array([0, 1, 0, 0, 0])
    """
    call = _Binary(input, output)
    job, hit = call.job, _element(call.job, structure1, origin1, axes)
    if structure2 is None:
        structure2 = ~(
            _cross(len(read.axes_of(axes, job.rank)))
            if structure1 is None
            else read.flags(structure1, "structure1")
        )
    miss = _element(job, structure2, origin1 if origin2 is None else origin2, axes)
    fits, spoilt = call.morphed(False, call.x, hit), call.morphed(True, call.x, miss)
    found = job.result(computed(lambda a, b: a & ~b, fits, spoilt))
    return found if job.output is None else None
