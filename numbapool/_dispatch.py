"""Picks the backend from where the arrays live, and hands it dense arrays to work on."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from numbapool._arrays import read_out
from numbapool._elements import INT64, Element
from numbapool._formulas.base import Formula
from numbapool._labels import Labelling
from numbapool._layout import Order, Shape, grid_of, is_dense, memory_order, working_order
from numbapool._operand import SIMULATOR, Operand
from numbapool._variant import Task
from numbapool._window import Window


@cache
def _backend(on_host: bool) -> Any:
    return importlib.import_module("numbapool.cpu" if on_host else "numbapool.cuda")


@lru_cache(maxsize=1024)
def _plan(
    device: int | None,
    window: Window,
    order: Order,
    formula: Formula,
    parameter: float,
    count_padding: bool,
    labelling: Labelling | None,
) -> Callable[[Sequence[int], int | None], None]:
    task = Task(formula, grid_of(window, order, count_padding, labelling), parameter)
    return _backend(device is None).prepare(task, device)  # type: ignore[no-any-return]


def _place(device: int | None) -> str:
    return (
        "in host memory"
        if device is None
        else "in the CUDA simulator"
        if device == SIMULATOR
        else f"on GPU {device}"
    )


class Call:
    """The work of one public call: a context in which to run passes and return their results.

    Results come from the library, device and stream of the first of `inputs`,
    and have the memory order of `x`, or else of the last input: what a forward
    pass saved has the order that `x` had.
    """

    def __init__(
        self, window: Window, inputs: dict[str, Operand], out: Any, shape: Shape, element: Element
    ) -> None:
        self.window = window
        self._inputs = list(inputs.values())
        self._lead = lead = self._inputs[0]
        self._shape, self._element = shape, element
        self._out = None if out is None else read_out(out, shape, element)
        self._everything = inputs if self._out is None else {**inputs, "out": self._out}
        for name, operand in self._everything.items():
            if operand.device != lead.device:
                raise TypeError(
                    f"{name} is {_place(operand.device)} but {next(iter(inputs))} is "
                    f"{_place(lead.device)}; move them to the same place"
                )
        model = inputs.get("x") or self._inputs[-1]
        self._order = memory_order(model.shape, model.strides, model.element.size)
        self._idle = 0 in shape
        self._working_order = working_order(window, self._order)
        self._stream: int | None = None
        self._other_streams: set[int | None] = set()

    def __enter__(self) -> Call:
        if self._lead.device is not None and not self._idle:
            streams = [operand.library.stream(operand) for operand in self._everything.values()]
            self._stream = streams[0] or 0
            self._other_streams = set(streams) - {self._stream}
            for other in self._other_streams - {None}:
                _backend(False).wait(self._lead.device, self._stream, other)
        return self

    def __exit__(self, *_: object) -> None:
        # An array's owner may reuse its memory as soon as its own stream allows.
        for other in self._other_streams:
            _backend(False).wait(self._lead.device, other, self._stream)

    @property
    def in_c_order(self) -> bool:
        """Whether kernels find the axes that are pooled in the array's own order."""
        active = [axis for axis in self._working_order if self.window.spans[axis].taps > 1]
        return active == sorted(active)

    def _allocate(self, shape: Shape, element: Element, order: Order) -> Operand:
        library = self._lead.library
        return library.read(library.empty(self._lead, shape, element, order), "the result")

    def _copy(
        self, source: Operand, target: Operand, shift: Sequence[int] | None = None
    ) -> Operand:
        if not self._idle:
            _backend(target.device is None).copy(source, target, self._stream, shift)
        return target

    def _suits_kernels(self, operand: Operand) -> bool:
        size = operand.element.size
        aligned = operand.device is None or operand.address % size == 0
        return aligned and is_dense(operand.shape, operand.strides, self._working_order, size)

    def dense(self, operand: Operand) -> Operand:
        """Return an input as a kernel needs it, copying only if it must."""
        if self._suits_kernels(operand):
            return operand
        return self._copy(
            operand, self._allocate(operand.shape, operand.element, self._working_order)
        )

    def dense_labels(self, labels: Operand, labelling: Labelling) -> Operand:
        """Return saved labels as a kernel needs them."""
        shift = labelling.shift
        if shift is None:
            return self.dense(labels)
        return self._copy(self.dense(labels), self.per_window(INT64), [-weight for weight in shift])

    def per_window(self, element: Element) -> Operand:
        """Allocate an array with one element for each window."""
        return self._allocate(self.window.result_shape, element, self._working_order)

    def target(self) -> Operand:
        """Return where a kernel should write the main result: straight into `out` if it can."""
        out = self._out
        if out and self._suits_kernels(out) and not any(map(out.may_overlap, self._inputs)):
            return out
        return self._allocate(self._shape, self._element, self._working_order)

    def run(
        self,
        formula: Formula,
        arrays: Sequence[Operand | None],
        parameter: float = 1.0,
        count_padding: bool = False,
        labelling: Labelling | None = None,
    ) -> None:
        """Run one pass, on the dense arrays that `formula.elements` lists."""
        if not self._idle:
            device = self._lead.device
            launch = _plan(
                device,
                self.window,
                self._working_order,
                formula,
                parameter,
                count_padding,
                labelling,
            )
            launch([array.address if array else 0 for array in arrays], self._stream)

    def _returned(self, operand: Operand, shift: Sequence[int] | None = None) -> Any:
        if shift or self._working_order != self._order:
            operand = self._copy(
                operand, self._allocate(operand.shape, operand.element, self._order), shift
            )
        return operand.array

    def result(self, target: Operand) -> Any:
        """Return the caller's array for what was written to `target()`."""
        out = self._out
        if out is None:
            return self._returned(target)
        if target is not out:
            self._copy(target, out)
        out.library.written(out)
        return out.array

    def labels(self, labels: Operand, labelling: Labelling) -> Any:
        """Return the caller's array for labels that a kernel wrote."""
        return self._returned(labels, labelling.shift)
