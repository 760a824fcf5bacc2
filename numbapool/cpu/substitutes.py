"""Which family may do another's pass on the CPU, while that has no kernel for its window."""

from __future__ import annotations

import math

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._formulas.extreme import Extreme
from numbapool._kernels.family import Substitute
from numbapool._kernels.task import Pass
from numbapool.cpu.neighbourhoods.histograms import HISTOGRAMS
from numbapool.cpu.neighbourhoods.ranks import RANKS
from numbapool.cpu.slabs import SLABS

_FOR_STATISTICS = [Substitute(HISTOGRAMS, 2**24), Substitute(RANKS, 2**23)]
#: By the name of a family whose kernels each suit only a few windows. The first that can is used.
SUBSTITUTES = {
    "network": _FOR_STATISTICS,
    "bitwise": _FOR_STATISTICS,
    "walk": [Substitute(SLABS, 2**27)],
}


def same_bits(work: Pass, x: Operand) -> bool:
    """Tell whether both families give the same bits for some floats.

    Only the walk compares wide ones as floats. Then the order of the taps decides among zeros and
    among NaNs, and subnormal numbers may be flushed.
    """
    if type(work.formula) is not Extreme or x.dtype.size == 2:
        return True
    bits, flushes = np.iinfo(f"i{x.dtype.size}"), math.ulp(0) == 0
    arrays = x.form.at(x.address), np.frombuffer(work.stencil.cval, x.dtype.stored)
    return not flushes and not any(
        np.isnan(one.max(initial=0)) or one.view(bits.dtype).min(initial=0) == bits.min
        for one in arrays
    )
