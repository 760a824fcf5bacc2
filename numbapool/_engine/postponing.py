"""Lets a substitute do the first few passes of a window, whose own kernel would need a compile.

So whoever tries sizes or radii waits once. The two kernels must give the same bits.
"""

from __future__ import annotations

import math
import os
from collections import Counter
from functools import lru_cache

from numbapool._arrays.operand import Operand
from numbapool._engine.dispatch import backend, family_for
from numbapool._formulas.base import Reduction
from numbapool._formulas.extreme import Extreme, SparseExtreme
from numbapool._formulas.order.statistics import Statistic
from numbapool._geometry.layout import Order
from numbapool._kernels.family import Substitute
from numbapool._kernels.task import Pass

#: By the name of a kernel that is not compiled yet: the passes that did without, and their cells.
_passes, _cells = Counter[str](), Counter[str]()


def most_passes() -> int:
    """Return how many may do without their kernel. A window that comes back again is no trial."""
    return 0 if os.environ.get("NUMBAPOOL_POSTPONE") == "0" else 3


@lru_cache(maxsize=1024)
def substitute_for(device: int | None, order: Order, work: Pass) -> Substitute | None:
    """Return what may do a pass in place of its own family, if anything may."""
    (family, task), formula = family_for(device, order, work), work.formula
    picks = type(formula) in (Extreme, SparseExtreme) or isinstance(formula, Statistic)
    adds = isinstance(formula, Reduction) and formula.adds_exactly
    if not ((picks or adds) and task.is_filter and task.worth_specialising):
        return None
    substitutes: list[Substitute] = backend(device).SUBSTITUTES.get(family.name, [])
    return next((one for one in substitutes if one.family.takes(task)), None)


def postponed(kernel: str, substitute: Substitute, work: Pass, x: Operand) -> bool:
    """Count a pass that lacks a kernel, and tell whether a compile would still not pay."""
    _passes[kernel] += 1
    _cells[kernel] += math.prod(work.window.shape)
    if _passes[kernel] > most_passes() or _cells[kernel] > substitute.most_cells:
        return False
    return x.dtype.kind != "f" or bool(backend(x.device).same_bits(work, x))
