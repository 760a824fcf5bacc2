"""Which family may do another's pass on a GPU, while that has no kernel for its window."""

from __future__ import annotations

from numbapool._arrays.operand import Operand
from numbapool._base.dtypes import FLOAT32
from numbapool._kernels.family import Substitute
from numbapool._kernels.task import Pass
from numbapool.cuda.neighbourhoods.ranks import RANKS
from numbapool.cuda.slabs import PLAIN_SLABS

#: By the name of a family whose kernels each suit only some windows.
SUBSTITUTES = {
    "network": [Substitute(RANKS, 2**30)],
    "packed": [Substitute(PLAIN_SLABS, 2**34)],
    "walk": [Substitute(PLAIN_SLABS, 2**34)],
    "slabs": [Substitute(PLAIN_SLABS, 2**28)],
}


def same_bits(work: Pass, x: Operand) -> bool:
    """Tell whether both families give the same bits for some floats.

    Comparing two float32 numbers orders the zeros, and gives one NaN for all.
    """
    return x.dtype is FLOAT32 and work.stencil.taps(work.window) > 1
