"""Pooling and morphology of a Dask array."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.array.core import Array

from numbapool._arrays.reading import ELEMENT, read_array
from numbapool._dask import parts as cutting
from numbapool._dask.graph import empty_like, map_parts, unpacked
from numbapool._dask.parts import Part
from numbapool._entry import DIRECT
from numbapool._geometry.layout import Shape
from numbapool._ops.element import structure_on
from numbapool._ops.outline import (
    COMPOUNDS,
    Arguments,
    from_the_end,
    parameters,
    shaping_of,
    window_of,
)


@dataclass(frozen=True)
class _Pooling:
    """The call on one block."""

    name: str
    arguments: Arguments
    #: Of the whole array.
    shape: Shape
    axes: tuple[int, ...]
    #: The axis along which the weights vary, if any.
    channel_axis: int | None

    def _whole_indices(self, local: Any, block: Shape, parts: tuple[Part, ...]) -> Any:
        """Turn positions within a block into positions within the array."""
        indices, rest, weight = 0, local, 1
        for axis in sorted(self.axes, reverse=True):
            rest, cell = np.divmod(rest, block[axis])
            indices += (cell + parts[axis].runs[0][0]) * weight
            weight *= self.shape[axis]
        return np.where(local < 0, local, indices)

    def __call__(self, cells: Any, parts: tuple[Part, ...]) -> Any:
        arguments = dict(self.arguments)
        if "output_size" in arguments:
            arguments["output_size"] = [parts[axis].length for axis in self.axes]
        elif self.name not in COMPOUNDS:
            arguments["padding"] = [parts[axis].edges for axis in self.axes]
        if self.channel_axis is not None:
            later = [slice(None)] * (cells.ndim - 1 - self.channel_axis)
            index = (..., slice(*parts[self.channel_axis].runs[0]), *later)
            arguments["weights"] = arguments["weights"][index]
        result = DIRECT[self.name](cells, **arguments)
        if not arguments.get("return_indices"):
            return result
        return result[0], self._whole_indices(result[1], cells.shape, parts), *result[2:]


def _own_copy(array: Any, name: str) -> Any:
    """Copy an element in C order: Dask gives an array and its transpose the same token."""
    array = read_array(array, name).array
    return array.copy(order="C") if hasattr(array, "copy") else array


def pooled(name: str, x: Array, given: Arguments) -> Any:
    """Return the lazy result of a forward function, given its other arguments."""
    given |= {key: _own_copy(given[key], key) for key in ELEMENT if given.get(key) is not None}
    # The caller may change a list or an array before the result is computed.
    given = copy.deepcopy(given)
    none = empty_like(x._meta, (0, *x.shape))
    if "footprint" in parameters(name):
        structure = structure_on(
            x.shape, shaping_of(name, given), read_array(none, "x", "keep"), "x"
        )
        window, channel_axis = structure.window, structure.channel_axis
    else:
        window, channel_axis = window_of(name, x.shape, given), None
    given |= from_the_end(window.named, x.ndim)
    # A batch of no such arrays checks all other arguments, and runs no kernel.
    dry = DIRECT[name](none, **given)

    wraps = given.get("mode") == "wrap"
    cut = cutting.twice_sliding if name in COMPOUNDS else cutting.sliding
    parts = [
        cutting.adaptive(span, chunks) if span.adaptive else cut(span, chunks, wraps)
        for span, chunks in zip(window.spans, x.chunks, strict=True)
    ]
    work = _Pooling(name, given, x.shape, window.named, channel_axis)
    if isinstance(dry, tuple):
        return unpacked(map_parts(name, work, x, parts, dry[0].dtype), [one.dtype for one in dry])
    return map_parts(name, work, x, parts, dry.dtype)
