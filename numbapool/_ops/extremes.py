"""Max and min pooling, dilation and erosion: one implementation, and its gradients."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from numbapool._arrays.operand import Operand, Spec
from numbapool._base.dtypes import BOOL, FLOAT64, WHERE, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import BackwardArrays, ForwardArrays, Missing
from numbapool._formulas.extreme import Extreme, MaskedWinner, Routed, SparseExtreme, Winner
from numbapool._formulas.pairwise import Added
from numbapool._formulas.total import float_work
from numbapool._geometry.labels import KINDS, Kind, Labelling
from numbapool._geometry.layout import working_order
from numbapool._geometry.stencil import BOX, Stencil, Weights
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops import summing
from numbapool._ops.arguments import ADAPTIVE, SLIDING, Geometry, Pooling
from numbapool._ops.balls import ball_of
from numbapool._ops.missing import (
    cells_of,
    fill,
    may_lack_cells,
    missing_in,
    too_few,
    without_cells,
)
from numbapool._ops.pooling import gradient_for_x, no_second_derivative, pooled
from numbapool._ops.record import (
    Arguments,
    Keeps,
    Local,
    Op,
    Role,
    Saved,
    Schema,
    Specs,
    Standard,
    Tape,
)
from numbapool._ops.roles import DATA, DATA_OR_SHAPE, GRAD, LABELS

_extreme = lru_cache(maxsize=256)(Extreme)

#: With so many cells of padding along an axis, a gradient is quicker to fold in than to gather.
_FOLDED_FROM = 16


class Extremes(Pooling):
    """Windows with a structuring element. That of pooling is flat, and is applied once."""

    iterations = 1
    #: The array's axis for each axis of any weights.
    weight_axes: tuple[int, ...] = ()

    def reads_whole_border(self, given: Arguments) -> bool:
        """A bare extreme skips the taps that only repeat a cell."""
        return bool(self.labels) or "grad" in given or self.min_count > 1

    def among_cells(self) -> Keeps:
        return "unit" if self.weight_axes else super().among_cells()

    def stencil(self, call: Call, mirrored: bool = False) -> Stencil:
        cells, weights, window = super().stencil(call).footprint, call.weights, self.window
        cells = cells or (b"\1" * window.taps if weights else None)
        cells = cells and cells[:: -1 if mirrored else 1]
        if weights is None:
            return Stencil(cells, None, self.cval)
        strides, origin = [0] * len(window.shape), 0
        for axis, length, step in zip(
            self.weight_axes, weights.shape, weights.strides, strict=True
        ):
            strides[axis] = step // weights.dtype.size if length > 1 else 0
            if mirrored and axis in window.pooled:
                origin, strides[axis] = origin + (length - 1) * strides[axis], -strides[axis]
        span = math.prod(weights.shape)
        located = Weights(weights.dtype, tuple(strides), origin, span, self.channel_axis)
        return Stencil(cells, located, self.cval)


def extreme_dtype(x: Spec | Operand, weights: Spec | Operand | None) -> DType:
    """Return the dtype of the extremes of `x`, to which weights may be added."""
    return FLOAT64 if weights and weights.dtype.kind == "f" and x.dtype.kind != "f" else x.dtype


def results(parsed: Extremes, specs: Specs) -> list[Spec]:
    """Describe the extremes and their labels."""
    return pooled(parsed, specs["x"], extreme_dtype(specs["x"], specs.get("weights")))


class Sweep:
    """One pass of extremes over `x` into `y`, and what missing cells make of it."""

    def __init__(
        self,
        largest: bool,
        parsed: Extremes,
        call: Call,
        x: Operand,
        y: Operand,
        window: Window,
        mirrored: bool = False,
    ) -> None:
        self._parsed, self._call, self._x, self._y = parsed, call, x, y
        self._taps = window.mirrored if mirrored else window, parsed.stencil(call, mirrored)
        missing = missing_in(x, parsed.omit, y.dtype)
        self._formula = _extreme(x.dtype, y.dtype, largest, missing=missing)
        #: Whether the pass writes NaN for every window without a cell.
        self._writes_nan = missing.nan

    def values(self) -> None:
        """Write the extremes."""
        (window, stencil), x, formula = self._taps, self._x, self._formula
        if formula.missing == Missing(mask=WHERE) and x.dtype.kind == "f" and not stencil.weights:
            formula = SparseExtreme(x.dtype, x.dtype, formula.largest, missing=formula.missing)
            self._writes_nan = True
        work = Pass(formula, window, stencil=stencil)
        self._call.run(work, ForwardArrays(x, self._y, mask=x.mask))

    def winners(self, labelling: Labelling) -> Operand:
        """Write them too, and return their labels."""
        missing = self._formula.missing
        kind = MaskedWinner if missing.mask and not missing.nan else Winner
        arrays = self._x, self._y, labelling, self._taps[1]
        return find_winners(self._call, kind, self._formula, *arrays)

    def _too_few(self, as_mask: bool) -> Operand:
        return too_few(self._call, self._parsed, self._x, *self._taps, as_mask)

    def unlabel(self, labels: Sequence[Operand], few: Operand | None = None) -> None:
        """Leave no winner to a window with fewer cells than `min_count`."""
        for one in labels if self._parsed.min_count > 1 else ():
            none = -1 if one.dtype.kind == "i" else one.dtype.limits[1]
            fill(self._call, one, few or self._too_few(False), none)

    def _masked(self) -> Operand:
        """Return the extremes with a mask of the windows that have too few cells."""
        call, y = self._call, self._y
        if not self._formula.missing.nan or self._parsed.min_count > 1:
            return y._replace(mask=self._too_few(True))
        # NaN is where nothing was left, whatever the cause. Only a masked array needs more.
        if call.spec.masked:
            mask = call.per_window(BOOL)
            np.isnan(np.asarray(y.array), out=mask.array)
            return y._replace(mask=mask)
        return y

    def settled(self, labels: Sequence[Operand] = (), last: bool = True) -> Operand:
        """Return the result. Unless it is the `last` step, `where` leaves it with a mask."""
        parsed, call, x, y = self._parsed, self._call, self._x, self._y
        if call.spec.masked or (parsed.has_where and not last):
            y = self._masked()
            self.unlabel(labels, y.mask)
            return y
        worst = y.dtype.limits[not self._formula.largest]
        if parsed.min_count > 1 or (x.mask and y.dtype.kind == "f" and not self._writes_nan):
            few = self._too_few(False)
            fill(call, y, few, math.nan if y.dtype.kind == "f" else worst)
            self.unlabel(labels, few)
        elif self._writes_nan and may_lack_cells(self._taps[0], self._taps[1].footprint):
            # Kernels take padding for NaN, which is wrong only in a window with nothing else.
            fill(call, y, without_cells(call, parsed, x, *self._taps), worst)
        return y


def find_winners(
    call: Call,
    kind: type[Winner],
    extreme: Extreme,
    x: Operand,
    y: Operand,
    labelling: Labelling,
    stencil: Stencil,
) -> Operand:
    """Write each window's extreme to `y`, and return the labels, as they are `in_kernels`."""
    labelling = labelling.in_kernels
    labels = call.per_window(labelling.dtype)
    fields = x.dtype, y.dtype, extreme.largest, labels.dtype, labelling.carried(x.dtype)
    formula = kind(*fields, call.in_c_order, missing=extreme.missing)
    work = Pass(formula, call.window, labelling=labelling, stencil=stencil)
    call.run(work, ForwardArrays(x, y, labels, x.mask))
    return labels


def _forward(largest: bool, parsed: Extremes, call: Call) -> Any:
    ball = ball_of(parsed, call)
    x, y = call.cells(cells_of(call, parsed.omit)), call.target()
    if ball:
        ball.extremes(largest, call, x, y)
        return call.result(y)
    sweep = Sweep(largest, parsed, call, x, y, call.window)
    if not parsed.labels:
        sweep.values()
        return call.result(sweep.settled())
    labellings = [Labelling(kind, call.window) for kind in parsed.labels]
    labels = [sweep.winners(one) for one in labellings]
    y = sweep.settled(labels)
    returned = [call.labels(*pair) for pair in zip(labels, labellings, strict=True)]
    return call.result(y), *returned


def _gradient_spec(kinds: tuple[Kind, ...], parsed: Extremes, specs: Specs) -> list[Spec]:
    saved = [kind for kind in kinds if kind in specs]
    if len(saved) > 1:
        raise ValueError("give indices or offsets, not both")
    needs = "" if saved else f"without {' or '.join(kinds)}, its values tell which cells won"
    result = gradient_for_x(parsed, specs, needs)
    for kind in saved:
        Labelling(kind, parsed.window).check(specs[kind].dtype)
    return result


def _winners(
    largest: bool, parsed: Extremes, call: Call, unused: Operand | None = None
) -> tuple[list[Operand], Labelling]:
    """Return the saved labels, or else find the winners of each iteration again."""
    x = cells_of(call, parsed.omit) if "x" in call.inputs else None
    for kind in KINDS:
        if kind in call.inputs:
            labelling = Labelling(kind, call.window)
            return [call.dense_labels(call.inputs[kind], labelling)], labelling.in_kernels
    labelling, x, labels = Labelling.compact(call.window), call.dense(cast(Operand, x)), []
    for left in reversed(range(parsed.iterations)):
        y = call.per_window(extreme_dtype(x, call.inputs.get("weights")), None if left else unused)
        sweep = Sweep(largest, parsed, call, x, y, call.window)
        labels.append(sweep.winners(labelling))
        if left:
            x = sweep.settled(last=False)
    sweep.unlabel(labels)
    return labels, labelling


def route_to_winners(
    call: Call,
    grad: Operand,
    labels: Operand,
    labelling: Labelling,
    dx: Operand,
    strewn: bool = False,
) -> None:
    """Send each window's gradient to its winner."""
    window = call.window

    def route(window: Window, dx: Operand) -> None:
        work = float_work(BOX.most_shares(window), grad.dtype)
        formula = Routed(grad.dtype, work, labels.dtype, strewn=strewn)
        call.run(Pass(formula, window, labelling=labelling), BackwardArrays(grad, labels, None, dx))

    # Only a walk knows borders, and its cost grows with the window and with its padding.
    wide = any(one.repeats_cells and one.before + one.after >= _FOLDED_FROM for one in window.spans)
    large = wide or window.most_windows > summing.SPACED_FROM
    if large and grad.dtype.size > 2:  # Halves would be rounded twice.
        summing.folded(call, window, grad.dtype, route, dx)
    else:
        route(window, dx)


def _steps_back(
    call: Call, steps: list[Operand], labelling: Labelling
) -> Iterator[tuple[Operand, Operand]]:
    """Yield the gradient for each iteration's result and its labels, from the last to the first."""
    grad = call.dense(call.inputs["grad"])
    while steps:
        labels = steps.pop()
        yield grad, labels
        if steps:
            later, grad = grad, call.per_window(grad.dtype)
            route_to_winners(call, later, labels, labelling, grad)


def _backward(largest: bool, parsed: Extremes, call: Call) -> Any:
    dx = call.target()
    steps, labelling = _winners(largest, parsed, call, dx)
    route_to_winners(call, *deque(_steps_back(call, steps, labelling), 1).pop(), labelling, dx)
    return call.gradient(dx)


def _weights_spec(parsed: Extremes, specs: Specs) -> list[Spec]:
    (dx,) = _gradient_spec(("offsets",), parsed, specs)
    if "weights" not in specs:
        raise TypeError("weights must be given, to have a gradient; for a flat element, give zeros")
    shape = specs["weights"].shape
    return [Spec(shape, dx.dtype, tuple(range(len(shape))))]


def _backward_weights(largest: bool, parsed: Extremes, call: Call) -> Any:
    """Add each window's gradient to the weight of its winner's tap."""
    window, inputs = call.window, call.inputs
    call.order = working_order(window, inputs["x" if "x" in inputs else "offsets"].spec.order)
    (winners, labelling), sign = _winners(largest, parsed, call), 1.0 if largest else -1.0
    parts = (
        call.histogram(*step, sign, parsed.channel_axis)
        for step in _steps_back(call, winners, labelling)
    )
    sums = next(parts)
    for part in parts:
        call.pairwise(Added, sums, part, sums)
    steps = (
        labelling.weights(axis)[0] if axis in window.pooled else window.taps
        for axis in parsed.weight_axes
    )
    strides = tuple(sums.dtype.size * step for step in steps)
    return call.copied_result(sums._replace(shape=inputs["weights"].shape, strides=strides))


def _saves(smallest: Kind, parsed: Extremes) -> Saved:
    arrays, kind = ("window", "footprint", "weights", "where"), (smallest, *parsed.labels)[-1]
    if kind == "indices" and parsed.window.bordered:  # Finding their taps takes longer.
        return Saved(("x", *arrays))
    return Saved(arrays, kind)


def restated_extreme(
    largest: bool, standard: Standard, parsed: Extremes, x: Any, mirrored: bool = False
) -> Any:
    """Do an operation or one of its steps, for export."""
    window = parsed.window.mirrored if mirrored else parsed.window
    if "offsets" in parsed.labels or (parsed.labels and window.bordered):
        standard.refuse("offsets" if "offsets" in parsed.labels else "indices under a mode")
    if parsed.labels:
        return standard.winners(x, window, largest)
    for _ in range(parsed.iterations):
        extended = standard.extended(x, window, parsed.cval_number)
        x = standard.extreme(extended, window.extended, largest)
    return x


def extreme_ops(
    name: str,
    largest: bool,
    parse: Callable[[Arguments], Extremes],
    reach: Callable[[Extremes], Local],
    kinds: tuple[Kind, ...],
    element: Mapping[str, Role],
    schemas: Sequence[Schema],
) -> list[Op[Extremes]]:
    """Return an operation and its gradient for `x`, and if it takes weights that for them.

    `kinds` are the labels that it has, the smallest last. `element` has its other arrays.
    """

    def second(tape: Tape, key: str, grad: Any, of_weights: bool = False) -> Any:
        if key != "grad":  # A small change in x or the weights changes no winner.
            return None
        if tape.parsed.iterations > 1:
            no_second_derivative(f"{name}_backward with iterations")
        parsed, kind = tape.parsed, next((one for one in kinds if one in tape.arrays), kinds[-1])
        labels = tape.arrays.get(kind)
        if labels is None:
            labels = tape.call(forward, tape.arrays["x"], **{f"return_{kind}": True})[1]
        axes = parsed.weight_axes if of_weights else range(len(parsed.window.shape))
        taps = {axis: of_weights and axis != parsed.channel_axis for axis in axes}
        return tape.at_winners(-grad if of_weights and not largest else grad, kind, labels, taps)

    forward = Op(
        name=name,
        arrays={"x": DATA, **element},
        parse=parse,
        results=results,
        run=partial(_forward, largest),
        saves=partial(_saves, kinds[-1]),
        gradient=lambda tape, key, grad: tape.apply(backward if key == "x" else for_weights, grad),
        reach=reach,
        keeps=Extremes.among_cells,
        restated=partial(restated_extreme, largest),
        schema=schemas[0],
    )
    backward = Op(
        name=f"{name}_backward",
        arrays={"grad": GRAD, "x": DATA_OR_SHAPE, **element, **dict.fromkeys(kinds, LABELS)},
        parse=parse,
        results=partial(_gradient_spec, kinds),
        run=partial(_backward, largest),
        saves=lambda parsed: Saved(("x", *element, *kinds)),
        gradient=second,
        reach="plane",
        keeps=None,
        restated=None,
        schema=schemas[1],
    )
    for_weights = replace(
        backward,
        name=f"{name}_backward_weights",
        results=_weights_spec,
        run=partial(_backward_weights, largest),
        gradient=partial(second, of_weights=True),
        reach="array",
    )
    return [forward, backward, for_weights] if "weights" in element else [forward, backward]


def _pool(name: str, largest: bool, geometry: Geometry, kinds: tuple[Kind, ...], saved: str) -> Any:
    schemas = (
        geometry.schema("Tensor x, str options", with_winners=True),
        geometry.schema(
            f"Tensor grad, Tensor? x, {saved}, SymInt[]? shape, int[]? order, str options"
        ),
    )
    parse = partial(Extremes, window=geometry.window)
    return extreme_ops(name, largest, parse, geometry.reach, kinds, geometry.arrays, schemas)


_BOTH = "Tensor? indices, Tensor? offsets"
MAX_POOL, MAX_POOL_BACKWARD = _pool("max_pool", True, SLIDING, KINDS, _BOTH)
MIN_POOL, MIN_POOL_BACKWARD = _pool("min_pool", False, SLIDING, KINDS, _BOTH)
ADAPTIVE_MAX_POOL, ADAPTIVE_MAX_POOL_BACKWARD = _pool(
    "adaptive_max_pool", True, ADAPTIVE, ("indices",), "Tensor? indices"
)
