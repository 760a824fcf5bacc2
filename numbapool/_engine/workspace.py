"""Gives kernels arrays that suit them, and turns what they wrote into a call's results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.masks import check_out, set_mask, with_mask
from numbapool._arrays.operand import SIMULATOR, Launch, Operand, Spec, SumOverflowError
from numbapool._arrays.overlap import may_overlap
from numbapool._arrays.reading import read_out
from numbapool._base.dtypes import BOOL, DTYPES, INT64, DType
from numbapool._base.memo import cached_property
from numbapool._engine.dispatch import backend, prepared
from numbapool._engine.replay import never_replay, recording
from numbapool._geometry import layout
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Order, Shape
from numbapool._geometry.window import Window
from numbapool._kernels.relabel import RelabelTask

Own = TypeVar("Own", bound="Workspace")


def _place(device: int | None) -> str:
    return {None: "in host memory", SIMULATOR: "in the CUDA simulator"}.get(
        device, f"on GPU {device}"
    )


def check_place(name: str, operand: Operand, lead_name: str, lead: Operand) -> None:
    """Refuse an array that is not where the one that picks the backend is."""
    if operand.device != lead.device:
        raise TypeError(
            f"{name} is {_place(operand.device)} but {lead_name} is "
            f"{_place(lead.device)}; move them to the same place"
        )


def host_values(operand: Operand) -> NDArray[Any]:
    """Return a small array's stored elements. If it is on a GPU, this waits for its stream."""
    if 0 in operand.shape:
        return np.empty(operand.shape, operand.dtype.stored)
    if operand.device is None:
        return operand.form.at(operand.address, operand.array)
    low, size = operand.form.span
    stream = operand.library.stream(operand.array, operand.device) or 0
    raw = backend(operand.device).download(operand.address + low, size, operand.device, stream)
    return np.ndarray(operand.shape, operand.dtype.stored, raw, -low, operand.strides)


class Workspace:
    """The arrays of one public call, and a context in which kernels may be launched on them.

    Results come from the library, device and stream of the first of `inputs`, and the main one is
    as `spec` says. Other inputs may be on the host, and those that are only shapes are left out.
    """

    def __init__(
        self, window: Window, inputs: Mapping[str, Operand | Spec], spec: Spec, out: Any
    ) -> None:
        self.window, self.spec, self._idle = window, spec, 0 in window.shape
        self.inputs = {name: one for name, one in inputs.items() if isinstance(one, Operand)}
        lead_name, self._lead = next(iter(self.inputs.items()))
        self._masked = spec.masked and isinstance(self._lead.array, np.ndarray)
        self._out = None if out is None else read_out(out, spec.shape, spec.dtype)
        if self._out:
            check_out(out, self._masked, (one.given for one in self.inputs.values()))
            check_place("out", self._out, lead_name, self._lead)
        self.stream: int | None = None
        self._recording = recording.get()
        self._watching = self._overflowed = False
        self._other_streams: set[int | None] = set()
        self._copy_of_view: Operand | None = None

    def __enter__(self: Own) -> Own:
        if (device := self._lead.device) is not None and 0 not in self.spec.shape:
            here = (
                one for one in (*self.inputs.values(), self._out) if one and one.device == device
            )
            streams = [one.library.stream(one.array, device) for one in here]
            self.stream = streams[0] or 0
            self._other_streams = set(streams) - {self.stream}
            for other in self._other_streams - {None}:
                backend(device).wait(device, self.stream, other)
        return self

    def __exit__(self, *_: object) -> None:
        # An array's owner may reuse its memory as soon as its own stream allows.
        for other in self._other_streams:
            backend(self._lead.device).wait(self._lead.device, other, self.stream)

    @cached_property
    def order(self) -> Order:
        """The memory order of the arrays of kernels. An operation may set another, at its start."""
        return layout.working_order(self.window, self.spec.order)

    @property
    def in_c_order(self) -> bool:
        """Whether kernels find the axes that are pooled in the array's own order."""
        active = [axis for axis in self.order if self.window.spans[axis].taps > 1]
        return active == sorted(active)

    def _allocate(self, shape: Shape, dtype: DType, order: Order) -> Operand:
        # Some libraries would let the size wrap around, and allocate too little.
        if math.prod(filter(None, shape)) * dtype.size >= 2**63:
            raise ValueError(f"the result would have the shape {shape}, which no array can have")
        library, device = self._lead.library, self._lead.device
        allocator = library.allocator(self._lead, shape, dtype, order)
        array, strides = allocator(), layout.dense_strides(shape, order, dtype.size)
        operand = Operand(array, library, device, library.address(array), shape, strides, dtype)
        return self._recording.allocated(operand, allocator) if self._recording else operand

    def launch(self, launch: Launch, arrays: Sequence[Operand | None]) -> None:
        """Run a kernel. All work on the contents of plain arrays must pass here, to be replayed."""
        launch = backend(None).watched(launch) if self._watching else launch
        try:
            launch([array.address if array else 0 for array in arrays], self.stream)
        except SumOverflowError:
            self._overflowed = True
            never_replay()
        if self._recording:
            self._recording.launched(launch, arrays)

    def _copy(self, source: Operand, target: Operand, shift: Shape | None = None) -> Operand:
        if 0 not in target.shape:
            copy = prepared("copy", target.device, source.form, target.form, shift)
            self.launch(copy, [source, target])
        return target

    def _suits_kernels(self, operand: Operand) -> bool:
        size = operand.dtype.size
        aligned = operand.device is None or operand.address % size == 0
        return aligned and layout.is_dense(operand.shape, operand.strides, self.order, size)

    def dense(self, operand: Operand) -> Operand:
        """Return an input as a kernel needs it, copying only if it must."""
        if operand.mask:
            dense = self.dense(operand._replace(mask=None))
            return dense._replace(mask=self.dense(operand.mask))
        if self._suits_kernels(operand):
            return operand
        return self._copy(operand, self.allocate(operand.shape, operand.dtype))

    def cells(self, x: Operand) -> Operand:
        """Do as `dense` for the cells of forward passes, but leave a view for them to look at."""
        whole = math.gcd(x.address, *x.strides) % x.dtype.size == 0
        if x.mask or self._idle or self._suits_kernels(x) or not whole:
            return self.dense(x)
        return x._replace(is_view=True)

    def _unless_view(self, x: Operand) -> Operand:
        """Return an array, or in place of a view its one copy."""
        if not x.is_view:
            return x
        self._copy_of_view = self._copy_of_view or self.dense(x)
        return self._copy_of_view._replace(dtype=x.dtype, is_view=False)

    def allocate(self, shape: Shape, dtype: DType) -> Operand:
        """Allocate an array that suits kernels."""
        return self._allocate(shape, dtype, self.order)

    def _relabelled(self, labels: Operand, wanted: Labelling) -> Operand:
        target = self.per_window(wanted.dtype)
        if not self._idle:
            task = RelabelTask(wanted, labels.dtype, self.order)
            self.launch(prepared("relabel", labels.device, task), [labels, target])
        return target

    def dense_labels(self, labels: Operand, labelling: Labelling) -> Operand:
        """Return saved labels as a kernel needs them, which is `in_kernels`."""
        if labelling != labelling.in_kernels:
            return self._relabelled(self.dense(labels), labelling.in_kernels)
        shift = labelling.shift
        if shift is None:
            return self.dense(labels)
        return self._copy(self.dense(labels), self.per_window(INT64), tuple(-one for one in shift))

    def per_window(self, dtype: DType, unused: Operand | None = None) -> Operand:
        """Allocate an array with one element for each window, unless an `unused` one holds that."""
        shape = self.window.result_shape
        if unused and unused.dtype is dtype and math.prod(shape) <= math.prod(unused.shape):
            return unused.stretch(0, shape)
        return self.allocate(shape, dtype)

    def target(self) -> Operand:
        """Return where a kernel should write the main result: straight into `out` if it can."""
        out, inputs = self._out, self.inputs.values()
        if out and self._suits_kernels(out):
            read = (one for array in inputs for one in (array, array.mask) if one)
            if not any(one.device == out.device and may_overlap(out, one) for one in read):
                return out
        return self.allocate(self.spec.shape, self.spec.dtype)

    def temporary(self, count: int, dtype: np.dtype[Any]) -> Operand:
        """Allocate a flat array for kernels to hand values on in."""
        return self._allocate((count,), DTYPES[f"uint{8 * dtype.itemsize}"], (0,))

    def _brought(self, operand: Operand) -> Operand:
        """Return a small array where the kernels run, without gaps in it."""
        shape, dtype, order = operand.shape, operand.dtype, tuple(range(len(operand.shape)))
        if operand.device != self._lead.device:
            here = self._allocate(shape, dtype, order)
            if 0 not in shape:
                upload = backend(here.device).prepare_upload(operand.form, here.device)
                self.launch(upload, [operand, here])
            return here
        dense = layout.is_dense(shape, operand.strides, operand.spec.order, dtype.size)
        if dense and operand.address % dtype.size == 0:
            return operand
        return self._copy(operand, self._allocate(shape, dtype, order))

    def brought(self, name: str) -> Operand:
        """Return an input that all planes share, as a kernel needs it."""
        return self.inputs[name] if self._idle else self._brought(self.inputs[name])

    @cached_property
    def weights(self) -> Operand | None:
        """The weights, if there are any, as `brought` returns them."""
        return self.brought("weights") if "weights" in self.inputs else None

    def returned(self, operand: Operand, shift: Shape | None = None) -> Any:
        """Return the caller's array for one that a kernel wrote, in the memory order of results."""
        if shift or self.order != self.spec.order:
            target = self._allocate(operand.shape, operand.dtype, self.spec.order)
            operand = self._copy(operand, target, shift)
        return operand.array

    @property
    def _data(self) -> Operand:
        """The input whose mask the result has."""
        return next(one for one in self.inputs.values() if one.mask)

    def result(self, target: Operand) -> Any:
        """Return the caller's array for what was written to `target()`."""
        out = self._out
        if out is None:
            data = self.returned(target)
            if self._masked and target.mask:
                return with_mask(data, self.returned(target.mask), self._data.given)
            return data
        if target.array is not out.array:
            self._copy(target, out)
        if self._masked and target.mask:
            set_mask(out.array, target.mask.array, (one.given for one in self.inputs.values()))
        out.library.written(out.array)
        return out.array

    def gradient(self, target: Operand) -> Any:
        """Do as `result`, for a gradient that is masked where `x` is."""
        if self._masked and self._data.mask:
            mask = self._copy(self._data.mask, self.allocate(self.spec.shape, BOOL))
            target = target._replace(mask=mask)
        return self.result(target)

    def copied_result(self, source: Operand) -> Any:
        """Return a copy as the caller's array, for a result that has neither cells nor windows."""
        if self._out is not None:
            return self.result(source)
        return self._copy(source, self._allocate(*self.spec[:3])).array

    def labels(self, labels: Operand, labelling: Labelling) -> Any:
        """Return the caller's array for labels that a kernel wrote, as they are `in_kernels`."""
        if labelling != labelling.in_kernels:
            return self.returned(self._relabelled(labels, labelling))
        return self.returned(labels, labelling.shift)
