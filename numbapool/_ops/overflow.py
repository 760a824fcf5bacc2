"""Runs a quick pass whose numbers may leave their range, and mends the windows where they did."""

from __future__ import annotations

from numbapool._base.dtypes import DType
from numbapool._engine.call import Call
from numbapool._engine.dispatch import backend
from numbapool._formulas.base import ForwardArrays
from numbapool._formulas.pairwise import Rescued
from numbapool._kernels.task import Pass


def may_retry(device: int | None, result: DType) -> bool:
    """Tell whether an overflow would show, and in which windows. Integer results hide that."""
    return bool(backend(device).FLAGS_OVERFLOW) and result.kind == "f"


def run_in_range(call: Call, work: Pass, rescue: Pass, arrays: ForwardArrays) -> None:
    """Run a pass. If it overflows, take the results that are not finite from another."""
    if call.overflows(work, arrays):
        again = call.per_window(arrays.y.dtype)
        call.run(rescue, arrays._replace(y=again))
        call.pairwise(Rescued, arrays.y, again, arrays.y)
