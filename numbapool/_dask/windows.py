"""An operation whose results each read one window of a Dask array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from dask.array.core import Array

from numbapool._dask.graph import map_parts, unpacked
from numbapool._dask.parts import Part, adaptive_parts, sliding_parts
from numbapool._geometry.layout import Shape
from numbapool._ops.function import FUNCTIONS
from numbapool._ops.record import Arguments, Local, Parsed


@dataclass(frozen=True)
class OnBlock:
    """The call on one block."""

    name: str
    arguments: Arguments
    #: The pooled axes, in the caller's order.
    axes: tuple[int, ...]
    reach: Local
    #: That of the whole array, if the call returns indices.
    shape: Shape | None = None
    #: The parameters of any arrays that are cut up as the cells are.
    alike: tuple[str, ...] = ()

    def _whole_indices(self, local: Any, block: Shape, parts: tuple[Part, ...]) -> Any:
        """Turn positions within a block into positions within the array."""
        indices, rest, weight = 0, local, 1
        for axis in sorted(self.axes, reverse=True):
            rest, cell = np.divmod(rest, block[axis])
            cells = cast(Shape, self.shape)[axis]
            indices += (cell + parts[axis].runs[0][0]) % cells * weight
            weight *= cells
        return np.where(local < 0, local, indices)

    def __call__(self, cells: Any, parts: tuple[Part, ...], *alike: Any) -> Any:
        arguments, reach = self.arguments | dict(zip(self.alike, alike, strict=True)), self.reach
        if reach.lengths:
            arguments[reach.lengths] = [parts[axis].length for axis in self.axes]
        if reach.edges:
            arguments[reach.edges] = [parts[axis].edges for axis in self.axes]
        if reach.varying:
            name, axis = reach.varying
            later = [slice(None)] * (cells.ndim - 1 - axis)
            arguments[name] = arguments[name][(..., slice(*parts[axis].runs[0]), *later)]
        result = FUNCTIONS[self.name].call((cells,), arguments)
        if self.shape is None:
            return result
        return result[0], self._whole_indices(result[1], cells.shape, parts), *result[2:]


def pooled(
    name: str,
    x: Array,
    alike: dict[str, Array],
    arguments: Arguments,
    parsed: Parsed,
    reach: Local,
    dtypes: Sequence[Any],
) -> Any:
    """Return the lazy result and any labels, which have these dtypes.

    The arrays that are `alike` have each length of `x`, or else 1.
    """
    parts = [
        adaptive_parts(span, chunks) if span.adaptive else sliding_parts(span, chunks, reach.steps)
        for span, chunks in zip(parsed.window.spans, x.chunks, strict=True)
    ]
    shape = x.shape if "indices" in parsed.labels else None
    work = OnBlock(name, arguments, parsed.window.named, reach, shape, tuple(alike))
    result = map_parts(name, work, x, parts, dtypes[0], *alike.values())
    return unpacked(result, dtypes) if parsed.labels else result
