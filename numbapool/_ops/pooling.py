"""What all operations over windows share: their arguments, their results' shapes, and a pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from numbapool._arrays.operand import Spec
from numbapool._base import checks
from numbapool._base.dtypes import INT64, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import ForwardArrays, Reduction
from numbapool._geometry.labels import KINDS, Labelling
from numbapool._geometry.parsing import adaptive_window, sliding_window
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops.missing import cells_of, mask_of_windows, missing_in
from numbapool._ops.record import Arguments, Local, Parsed, Specs
from numbapool._ops.roles import differ


def sliding(given: Arguments) -> Window:
    """Check the geometry of ordinary pooling."""
    names = "window", "stride", "padding", "dilation", "axes", "layout", "ceil_mode"
    return sliding_window(given["x"].shape, *(given[name] for name in names))


def adaptive(given: Arguments) -> Window:
    """Check the geometry of adaptive pooling."""
    return adaptive_window(given["x"].shape, given["output_size"], given["axes"], given["layout"])


class Geometry(NamedTuple):
    """A way to give windows."""

    window: Callable[[Arguments], Window]
    reach: Callable[[Any], Local]


SLIDING = Geometry(sliding, lambda parsed: Local(edges="padding"))
ADAPTIVE = Geometry(adaptive, lambda parsed: Local(lengths="output_size"))


class Pooling(Parsed):
    """Windows, and whether NaN is missing in them."""

    def __init__(self, given: Arguments, window: Callable[[Arguments], Window]) -> None:
        policy = given.get("nan_policy", "propagate")
        self.omit = checks.choice(policy, "nan_policy", ("propagate", "omit")) == "omit"
        flags = {kind: f"return_{kind}" for kind in KINDS if f"return_{kind}" in given}
        labels = tuple(kind for kind, flag in flags.items() if checks.flag(given[flag], flag))
        super().__init__(window(given), labels)


def pooled(parsed: Pooling, x: Spec, dtype: DType) -> list[Spec]:
    """Describe a result with a value of some dtype for each window, and the labels after it."""
    y = x._replace(shape=parsed.window.result_shape, dtype=dtype)
    labellings = (Labelling(kind, parsed.window) for kind in parsed.labels)
    return [y, *(y._replace(dtype=one.dtype, masked=False) for one in labellings)]


def gradient_for_x(parsed: Pooling, specs: Specs, needs: str) -> list[Spec]:
    """Describe the gradient for `x`. `needs` says why a shape will not do in its place."""
    x, shape = specs["x"], parsed.window.result_shape
    if needs and x.dtype is None:
        raise TypeError(
            f"x must be the array itself, not a shape such as {checks.show(x.shape)}: {needs}"
        )
    # What a forward pass saved has the order that x had.
    per_window = [name for name in (*KINDS, "y", "grad") if name in specs]
    for name in reversed(per_window):
        if differ(specs[name].shape, shape):
            is_shape = x.dtype is INT64 and x.shape == (len(specs[name].shape),)
            hint = "; to give x's shape, use a tuple" * is_shape
            raise ValueError(
                f"{name} must have the shape {shape} that pooling {x.shape} gives, "
                f"not {specs[name].shape}{hint}"
            )
    return [x._replace(dtype=specs["grad"].dtype, order=x.order or specs[per_window[0]].order)]


def no_second_derivative(what: str) -> NoReturn:
    """Refuse to differentiate a gradient that depends on the values of `x`."""
    raise NotImplementedError(f"{what} has no second derivative in numbapool")


def reduce_windows(parsed: Pooling, call: Call, formula: Reduction, parameter: float = 1.0) -> Any:
    """Do an operation that is one pass over `x`. The formula is told which cells are missing."""
    x, y = call.dense(cells_of(call, parsed.omit)), call.target()
    if (missing := missing_in(x, parsed.omit)) != formula.missing:
        formula = replace(formula, missing=missing)
    call.run(Pass(formula, call.window, parameter), ForwardArrays(x, y, mask=x.mask))
    return call.result(y._replace(mask=x.mask and mask_of_windows(call, x.mask, call.window)))
