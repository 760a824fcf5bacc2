"""The two ways to name a window's winner: `indices` and `offsets`."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from numbapool._base.dtypes import INT64, UNSIGNED, DType
from numbapool._geometry.window import Window

Kind: TypeAlias = Literal["indices", "offsets"]
#: In the order in which a call returns them.
KINDS: tuple[Kind, ...] = ("indices", "offsets")


def _smallest_unsigned(count: int) -> DType:
    """Return the smallest type that holds `count` labels and leaves its top value free."""
    return next(dtype for dtype in UNSIGNED if count <= dtype.limits[1])


class Labelling(NamedTuple):
    """Numbers the cells of the pooled axes (`indices`) or the taps of a window (`offsets`)."""

    name: Kind
    window: Window

    @classmethod
    def compact(cls, window: Window) -> Labelling:
        """Return the labelling for winners that the caller never sees."""
        return cls("offsets" if window.taps < 2**32 or window.bordered else "indices", window)

    @property
    def in_kernels(self) -> Labelling:
        """The labelling that kernels use in its place. In a border, a cell has several taps."""
        return self._replace(name="offsets") if self.window.bordered else self

    def _count_after(self, axis: int) -> int:
        spans = [self.window.spans[later] for later in self.window.pooled if later > axis]
        return math.prod(span.cells if self.name == "indices" else span.taps for span in spans)

    @property
    def positions(self) -> int:
        """How many positions the labels tell apart."""
        count = self._count_after(-1)
        if count >= 2**63:
            raise ValueError(f"a window of {count} taps is too large for offsets; use indices")
        return count

    @property
    def dtype(self) -> DType:
        """The type of the labels that a forward function returns."""
        return INT64 if self.name == "indices" else _smallest_unsigned(self.positions)

    def carried(self, source: DType) -> np.dtype[Any]:
        """Return the dtype for labels in registers: selects are cheapest at the values' width."""
        return np.dtype(f"u{max(_smallest_unsigned(self.positions).size, source.exact.itemsize)}")

    def weights(self, axis: int) -> tuple[int, int]:
        """Return what one tap and what one cell along an axis add to a label."""
        weight = self._count_after(axis)
        return (0, weight) if self.name == "indices" else (weight, 0)

    @property
    def shift(self) -> tuple[int, ...] | None:
        """What a step along each axis adds to a label besides what kernels count, if anything.

        Kernels know only the axes along which pooling does something; indices
        also count the other pooled axes.
        """
        spans = self.window.spans
        idle = [
            axis for axis in self.window.pooled if not spans[axis].active and spans[axis].cells > 1
        ]
        if self.name == "offsets" or not idle:
            return None
        return tuple(self._count_after(axis) if axis in idle else 0 for axis in range(len(spans)))

    def check(self, dtype: DType) -> None:
        """Refuse saved labels of a type that cannot have held them."""
        if dtype.kind not in "iu":
            raise TypeError(f"{self.name} must have an integer dtype, not {dtype}")
        fits = self.name == "indices" and dtype.size == 8
        if not fits and self.positions > dtype.limits[1] + (dtype.kind == "i"):
            raise TypeError(
                f"{self.name} of dtype {dtype} cannot tell {self.positions} positions apart; "
                f"the forward function returns {self.dtype}"
            )
