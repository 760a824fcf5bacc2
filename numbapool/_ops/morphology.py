"""Dilation, erosion, and the operations that are made of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from numbapool._arrays.operand import Operand
from numbapool._engine.call import Call
from numbapool._formulas.pairwise import Difference
from numbapool._geometry.parsing import LIMIT
from numbapool._geometry.window import Window
from numbapool._ops.balls import Ball, ball_of
from numbapool._ops.element import ELEMENT, Morphology
from numbapool._ops.extremes import Extremes, Sweep, extreme_ops, restated_extreme, results
from numbapool._ops.missing import cells_of, fill
from numbapool._ops.record import Arguments, Chain, Local, Op, Schema, Standard, Tape
from numbapool._ops.roles import DATA, WHERE

_ARRAYS = {**ELEMENT, "where": WHERE}


def _reach(parsed: Extremes, extremes: int = 1) -> Local:
    varying = None if parsed.channel_axis is None else ("weights", parsed.channel_axis)
    steps = extremes * parsed.iterations
    return Local("padding", varying=varying) if steps == 1 else Local(steps=steps, varying=varying)


def _without_idle_cval(given: Arguments) -> Arguments:
    """Version 0.1.0 took any `cval` under the mode "ignore"."""
    return given | {"cval": 0} if given.get("mode", "ignore") == "ignore" else given


_SCHEMA = Schema(
    "Tensor x, Tensor? footprint, Tensor? weights, str options, Tensor? where=None",
    migrate=_without_idle_cval,
)
_SCHEMAS = (
    _SCHEMA._replace(with_winners=True),
    Schema(
        "Tensor grad, Tensor? x, Tensor? footprint, Tensor? weights, Tensor? offsets, "
        "SymInt[]? shape, int[]? order, str options, Tensor? where=None"
    ),
)


def _as_one_box(window: Window, times: int) -> Window | None:
    """Return the window that does what a flat box does some times, if no cell is missing."""
    if window.bordered or any(one.dilation > 1 or one.taps * times > LIMIT for one in window.spans):
        return None
    spans = (
        span._replace(
            taps=(span.taps - 1) * times + 1, before=span.before * times, after=span.after * times
        )
        for span in window.spans
    )
    return Window(tuple(spans), window.named)


class _InMemory:
    """Steps that run at once. Of two extremes, the first needs an array besides the result."""

    def __init__(self, parsed: Extremes, call: Call, extremes: int, ball: Ball | None) -> None:
        self._parsed, self._call, self._y, self._ball = parsed, call, call.target(), ball
        self._window, self._times = call.window, parsed.iterations
        gaps = parsed.omit or parsed.has_where or call.spec.masked
        flat_box = self._times > 1 and not gaps and parsed.stencil(call).is_box
        if flat_box and (box := _as_one_box(call.window, self._times)):
            self._window, self._times = box, 1
        self._free = [self._y, *(call.per_window(self._y.dtype) for _ in range(extremes - 1))]
        self._spare = call.per_window(self._y.dtype) if self._times > 1 else self._y

    def extreme(self, largest: bool, x: Operand, mirrored: bool = False) -> Operand:
        targets = self._free.pop(), self._spare
        for left in reversed(range(self._times)):
            y = targets[left % 2]
            if self._ball:
                self._ball.extremes(largest, self._call, x, y)
            else:
                sweep = Sweep(largest, self._parsed, self._call, x, y, self._window, mirrored)
                sweep.values()
                y = sweep.settled(last=False)
            x = self._y = y
        return x

    def subtract(self, a: Operand, b: Operand) -> Operand:
        call, y = self._call, self._y
        call.pairwise(Difference, a, b, y)
        if call.spec.masked and a.mask and b.mask and y.mask:
            y.mask.array[...] = a.mask.array | b.mask.array
            return y
        for mask in filter(None, (a.mask, b.mask)):
            fill(call, y, mask, math.nan if y.dtype.kind == "f" else 0)
        return y._replace(mask=None)

    def result(self, y: Operand) -> Any:
        """Return the caller's array. An integer extreme of no cell is right as it is."""
        if y.mask and y.dtype.kind == "f" and not self._call.spec.masked:
            fill(self._call, y, y.mask, math.nan)
        return self._call.result(y)


class _Cells(NamedTuple):
    """An array on a tape, and which of its cells are there, unless all are."""

    values: Any
    where: Any


class _OnTape:
    """Steps that a front end records."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def _mirrored(self) -> Arguments:
        """Return the changes to the arguments that mirror the element."""
        tape = self._tape
        pooled, weight_axes = tape.parsed.window.pooled, tape.parsed.weight_axes
        axes = {
            "footprint": range(len(pooled)),
            "weights": [at for at, axis in enumerate(weight_axes) if axis in pooled],
        }
        element = {
            key: tape.flip(tape.arrays[key], axes[key]) for key in axes if key in tape.arrays
        }
        return element | {"padding": "same"}

    def _reached(self, x: _Cells, changes: Arguments) -> Any:
        """Tell which windows have a cell that is there."""
        tape, parsed = self._tape, self._tape.parsed
        size = [parsed.window.spans[axis].taps for axis in parsed.window.named]
        flat = {"weights": None, "size": None if "footprint" in tape.arrays else size}
        cval = int(bool(parsed.cval) and not parsed.cval_is_missing)
        where = tape.expand(x.where, x.values)
        return tape.call(DILATE, where, **changes | flat, where=None, cval=cval)

    def extreme(self, largest: bool, x: _Cells, mirrored: bool = False) -> _Cells:
        tape, op = self._tape, DILATE if largest else ERODE
        if not mirrored and x.where is None and tape.parsed.iterations == 1:
            return _Cells(tape.apply(op, x.values), None)
        changes = (self._mirrored() if mirrored else {}) | {"iterations": 1}
        for _ in range(tape.parsed.iterations):
            values = tape.call(op, x.values, where=x.where, **changes)
            x = _Cells(values, None if x.where is None else self._reached(x, changes))
        return x

    def subtract(self, a: _Cells, b: _Cells) -> _Cells:
        where = None if a.where is None else a.where & b.where
        difference = self._tape.subtract(a.values, b.values)
        if self._tape.parsed.omit:  # A missing result passes no gradient.
            present = (a.values == a.values) & (b.values == b.values)
            difference = self._tape.kept(difference, present)
        return _Cells(difference, where)


class _Restated:
    """Steps for export."""

    subtract = staticmethod(operator.sub)

    def __init__(self, standard: Standard, parsed: Extremes) -> None:
        self._standard, self._parsed = standard, parsed

    def extreme(self, largest: bool, x: Any, mirrored: bool = False) -> Any:
        return restated_extreme(largest, self._standard, self._parsed, x, mirrored)


class _Steps(Protocol):
    """What a compound operation is written in: two extremes, and then perhaps a difference."""

    def extreme(self, largest: bool, x: Any, mirrored: bool = False) -> Any: ...

    def subtract(self, a: Any, b: Any) -> Any: ...


_Compute: TypeAlias = Callable[[_Steps, Any], Any]


def _in_memory(compute: _Compute, extremes: int, parsed: Extremes, call: Call) -> Any:
    ball = ball_of(parsed, call)
    x = call.cells(cells_of(call, parsed.omit))
    steps = _InMemory(parsed, call, extremes, ball)
    return steps.result(compute(steps, x))


def _on_tape(compute: _Compute, tape: Tape) -> Any:
    values, where = compute(_OnTape(tape), _Cells(tape.arrays["x"], tape.arrays.get("where")))
    return values if where is None else tape.kept(values, where)


def _simple(name: str, largest: bool) -> list[Op[Extremes]]:
    """Return an operation and its gradients. Only iterations make it take steps."""
    once, *gradients = extreme_ops(
        name, largest, Morphology, _reach, ("offsets",), _ARRAYS, _SCHEMAS
    )

    def compute(steps: _Steps, x: Any) -> Any:
        return steps.extreme(largest, x)

    def run(parsed: Extremes, call: Call) -> Any:
        repeats = parsed.iterations > 1
        return _in_memory(compute, 1, parsed, call) if repeats else once.run(parsed, call)

    def saves(parsed: Extremes) -> Any:
        return Chain(partial(_on_tape, compute)) if parsed.iterations > 1 else once.saves(parsed)

    return [replace(once, run=run, saves=saves), *gradients]


def _opening(steps: _Steps, x: Any) -> Any:
    return steps.extreme(True, steps.extreme(False, x), mirrored=True)


def _closing(steps: _Steps, x: Any) -> Any:
    return steps.extreme(False, steps.extreme(True, x), mirrored=True)


def _compound(name: str, compute: _Compute) -> Op[Extremes]:
    chain = Chain(partial(_on_tape, compute))
    return Op(
        name=name,
        arrays={"x": DATA, **_ARRAYS},
        parse=Morphology,
        results=results,
        run=partial(_in_memory, compute, 2),
        saves=lambda parsed: chain,
        gradient=None,
        reach=partial(_reach, extremes=2),
        keeps=Extremes.among_cells if compute in (_opening, _closing) else lambda parsed: "unit",
        restated=lambda standard, parsed, x: compute(_Restated(standard, parsed), x),
        schema=_SCHEMA,
    )


DILATE, DILATE_BACKWARD, DILATE_BACKWARD_WEIGHTS = _simple("dilate", True)
ERODE, ERODE_BACKWARD, ERODE_BACKWARD_WEIGHTS = _simple("erode", False)
OPENING, CLOSING = _compound("opening", _opening), _compound("closing", _closing)
WHITE_TOPHAT = _compound("white_tophat", lambda steps, x: steps.subtract(x, _opening(steps, x)))
BLACK_TOPHAT = _compound("black_tophat", lambda steps, x: steps.subtract(_closing(steps, x), x))
MORPHOLOGICAL_GRADIENT = _compound(
    "morphological_gradient",
    lambda steps, x: steps.subtract(steps.extreme(True, x), steps.extreme(False, x)),
)
