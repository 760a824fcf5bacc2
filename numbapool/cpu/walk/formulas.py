"""Formulas that give the shared ones' results in a way that suits a CPU better."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numbapool._base.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from numbapool._formulas.base import Links, State, Windows
from numbapool._formulas.extreme import ranked
from numbapool._formulas.norm import Norm
from numbapool._formulas.total import float_work
from numbapool._jit.lanes import Lanes
from numbapool._kernels.task import Task


class RescaledL2(Norm):
    """Adds squares without widening them. The parameter is a scale for the cells, at first 1.

    A kernel walks a tile again, with another scale, if its squares left the dtype's range.
    """

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        scaled = self.value(stored) * parameter.astype(self.work)
        return (scaled * scaled,)

    def review(self, kept: State, state: State, wanted: Lanes, scale: Lanes) -> tuple[State, Lanes]:
        """Keep the norms that this walk got right. Return them and the next scale: 1 when done.

        The first walk is unscaled. One scaled up follows if a wanted norm is tiny,
        or zero, and one scaled down if a wanted norm is infinite.
        """
        tiny, up = (2.0**-40, 2.0**100) if self.work == np.float32 else (2.0**-400, 2.0**600)
        first, scaled_up, scaled_down = scale == 1, scale > 1, scale < 1
        undo: Lanes = np.where(scaled_up, 1 / up, np.where(scaled_down, up, 1.0))
        replaced = first | np.where(scaled_up, kept[0] < tiny, kept[0] == np.inf)
        norms = np.where(replaced, np.sqrt(state[0]) * undo.astype(self.work), kept[0])
        go_up = first & np.any(np.where(wanted, norms < tiny, False))
        go_down = ~scaled_down & np.any(np.where(wanted, norms == np.inf, False))
        return (norms,), np.where(go_up, up, np.where(go_down, 1 / up, 1.0))

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return (self.result.encode(state[0]),)


def for_cpu(task: Task) -> Task:
    """Return a task with the same results, and a faster formula if there is one."""
    formula = task.formula
    if (
        isinstance(formula, Norm)
        and formula.power == 2
        and formula.source in (BFLOAT16, FLOAT32, FLOAT64)
    ):
        work = float_work(task.most_cells, formula.source, formula.result)
        if work == formula.source.exact:
            rescaled = RescaledL2(formula.source, formula.result, work, 2, missing=formula.missing)
            return replace(task, formula=rescaled, parameter=1.0)
    return replace(task, formula=ranked(formula, FLOAT16, BFLOAT16))
