"""A *second try*, which keeps sums in range without the cost of a `ScaledTotal`'s second sum.

A kernel first adds the cells as they are. Where that may have overflowed, it adds them again
scaled down, and replaces the results that are not finite. Each try has a loop of its own, or
the second would take registers from the first. A kernel must be in the module of its loops, because
the simulator lends its `cuda` only to that module.
"""

from __future__ import annotations

import numpy as np

from numbapool._formulas.base import Reduction, State
from numbapool._formulas.pairwise import Rescued
from numbapool._formulas.total import most_terms
from numbapool._jit.lanes import Lanes


def first_try(formula: Reduction) -> Reduction | None:
    """Return the formula for both tries, if it takes two. An integer would show no overflow."""
    return formula.unscaled if formula.result.kind == "f" else None


def overflowed(state: State) -> Lanes:
    """Tell whether any sum of the first try is not finite."""
    return np.any(~(abs(state[0]) < np.inf))


def scaled_down(state: State) -> State:
    """Return the state of some cells in the second try."""
    return state[0] * (1 / most_terms(state[0].dtype)), *state[1:]


def after_overflow(state: State) -> State:
    """Turn a state of the second try into one that the whole formula can finish."""
    return np.full(len(state[0]), np.inf, state[0].dtype), *state


def rescued(formula: Reduction, first: Lanes, second: Lanes) -> Lanes:
    """Choose between the stored results of both tries."""
    return Rescued(*[formula.result] * 3).of(first, second)
