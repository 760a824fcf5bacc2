"""Formulas that give the shared ones' results in a way that suits a GPU better."""

from __future__ import annotations

from dataclasses import replace

from numbapool._base.dtypes import BFLOAT16, FLOAT16
from numbapool._formulas.base import State, Windows
from numbapool._formulas.extreme import Extreme
from numbapool._jit.lanes import Lanes
from numbapool._kernels.task import Task
from numbapool.cuda.runtime.instructions import extreme_of_pairs


class PairedExtreme(Extreme):
    """Compares the halves of two neighbouring channels at once, without widening them."""

    def value(self, stored: Lanes) -> Lanes:
        return stored

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        paired = extreme_of_pairs(self.largest, not self.missing.nan, self.source, a[0], b[0])
        if paired is not None:
            return (paired,)
        widened = [(self.source.decode(state[0]),) for state in (a, b)]
        return (self.source.encode(super().combine(widened[0], widened[1], parameter)[0]),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return state


def for_gpu(task: Task, channels: int) -> Task:
    """Return a task with the same results, for tiles with this many channels."""
    formula = task.formula
    if type(formula) is Extreme and formula.source in (FLOAT16, BFLOAT16) and channels > 1:
        paired = PairedExtreme(
            formula.source, formula.result, formula.largest, missing=formula.missing
        )
        return replace(task, formula=paired)
    return task
