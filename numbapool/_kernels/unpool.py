"""What an unpooling kernel is asked to do."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Extent
from numbapool._base.dtypes import DType


class UnpoolTask(NamedTuple):
    """Pooled arrays are ``(outer, entries, inner)``, and others have `cells` in the middle.

    A kernel takes the source, the indices, the target, and a mark for each cell.
    """

    #: Whether values go from the cells to the entries.
    backward: bool
    #: Values are only moved, so their size in bytes is all that matters.
    size: int
    indices: DType
    outer: int
    cells: int
    entries: int
    inner: int

    @property
    def bits(self) -> np.dtype[Any]:
        """The dtype to move values as."""
        return np.dtype(f"u{self.size}")

    def extents(self, marks: np.dtype[Any] | None) -> list[Extent]:
        """Return the size and the dtype of each array."""
        cells, entries = (self.outer * count * self.inner for count in (self.cells, self.entries))
        source, target = (cells, entries) if self.backward else (entries, cells)
        arrays = (source, self.bits), (entries, self.indices.stored), (target, self.bits)
        return [*arrays, None if marks is None else (cells, marks)]
