"""What both backends' kernels for `Pairwise` formulas are given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Extent
from numbapool._formulas.pairwise import Pairwise
from numbapool._kernels.broadcast import Broadcast, baked_broadcast, source_extents
from numbapool._kernels.task import IDLE_LANES, index_dtype
from numbapool._kernels.trees import unbaked


@dataclass(frozen=True)
class PairwiseVariant:
    """What tells one such kernel from another."""

    formula: Pairwise
    #: As it is baked, and the dtype of the positions that it divides.
    broadcast: Broadcast
    index: np.dtype[Any]


class PairwiseTask(NamedTuple):
    """Arrays of so many elements, of which the second may be a mask that is broadcast."""

    formula: Pairwise
    elements: int
    broadcast: Broadcast

    @property
    def variant(self) -> PairwiseVariant:
        """Its kernel."""
        index = index_dtype(self.elements + IDLE_LANES) if self.broadcast else np.dtype(np.int64)
        return PairwiseVariant(self.formula, baked_broadcast(self.broadcast), index)

    @property
    def numbers(self) -> list[int]:
        """The elements, and what of the broadcast is not baked."""
        return [self.elements, *unbaked(self.variant.broadcast, self.broadcast)]

    @property
    def extents(self) -> list[Extent]:
        """The size and the dtype of each array."""
        *sources, result = (dtype.stored for dtype in self.formula.dtypes)
        return [*source_extents(self.elements, sources, self.broadcast), (self.elements, result)]
