"""Recognises arrays, and allocates their like. A library is looked at only if it is imported."""

from __future__ import annotations

import importlib
import operator
import sys
from typing import Any, Literal

import numpy as np

from numbapool._checks import has_graph, is_instance, warn_if_lazy
from numbapool._elements import BFLOAT16, Element, element_of
from numbapool._layout import Order, Shape, dense_strides
from numbapool._masks import check_out, is_masked, mask_error
from numbapool._operand import SIMULATOR, Library, Operand


def _numpy_dtype(element: Element) -> Any:
    if element is not BFLOAT16:
        return element.name
    try:
        return importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise TypeError(
            "a bfloat16 result needs the ml_dtypes package, or a PyTorch tensor as input"
        ) from None


def _element(dtype: np.dtype[Any], name: str) -> Element:
    if not dtype.isnative:
        raise TypeError(f"{name} must have native byte order, not the dtype {dtype}")
    return element_of(dtype, f"the dtype of {name}")


def _empty_in_order(module: Any, shape: Shape, element: Element, order: Order) -> Any:
    if order == tuple(range(len(order))):
        return module.empty(shape, _numpy_dtype(element))
    array = module.empty([shape[axis] for axis in order], _numpy_dtype(element))
    return array.transpose([order.index(axis) for axis in range(len(order))])


class _NumPy(Library):
    device: int | None = None

    def read(self, array: Any, name: str) -> Operand:
        element = _element(array.dtype, name)
        return Operand(
            array, self, self.device, array.ctypes.data, tuple(array.shape), array.strides, element
        )

    def empty(self, like: Operand, shape: Shape, element: Element, order: Order) -> Any:
        return _empty_in_order(np, shape, element, order)

    def is_writable(self, operand: Operand) -> bool:
        return bool(operand.array.flags.writeable)


class _Simulated(_NumPy):
    """The simulator's device arrays, each of which wraps an ndarray."""

    device = SIMULATOR

    def empty(self, like: Operand, shape: Shape, element: Element, order: Order) -> Any:
        return type(like.array)(super().empty(like, shape, element, order))


def tangent_error(name: str) -> TypeError:
    """Return the error for a tensor in forward-mode differentiation."""
    return TypeError(
        f"{name} carries a forward-mode gradient, as in jvp, jacfwd or hessian, which is not "
        "supported; use reverse mode, as in backward, grad or jacrev"
    )


class _PyTorch(Library):
    def read(self, array: Any, name: str) -> Operand:
        torch = sys.modules["torch"]
        if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise tangent_error(name)
        if array.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                f"{name} requires a gradient, which only a tensor as the result could carry; "
                f"pass {name}.detach(), or tensors for all arrays"
            )
        if not (array.is_cuda or array.is_cpu):
            raise TypeError(f"{name} must be on the CPU or a CUDA GPU, not on {array.device}")
        element = element_of(array.dtype, f"the dtype of {name}")
        array = array.resolve_neg()
        if not self._has_plain_memory(torch, array):
            raise TypeError(
                f"{name} must be a dense tensor with its own memory, "
                "not a sparse, nested, masked or freed one"
            )
        device = array.get_device() if array.is_cuda else None
        strides = tuple([stride * element.size for stride in array.stride()])
        return Operand(array, self, device, array.data_ptr(), tuple(array.shape), strides, element)

    @staticmethod
    def _has_plain_memory(torch: Any, array: Any) -> bool:
        wrapped = type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wrapped or array.layout != torch.strided or array.is_nested:
            return False
        try:
            storage = array.untyped_storage()
            address = storage.data_ptr()
        except RuntimeError:
            return False
        last = (
            array.storage_offset()
            - sum(array.stride())
            + sum(map(operator.mul, array.shape, array.stride()))
        )
        return not array.numel() or bool(address and last * array.element_size() < storage.nbytes())

    def empty(self, like: Operand, shape: Shape, element: Element, order: Order) -> Any:
        torch = sys.modules["torch"]
        strides, dtype = dense_strides(shape, order, 1), getattr(torch, element.name)
        return torch.empty_strided(shape, strides, dtype=dtype, device=like.array.device)

    def allocate(self, like: Operand, shape: Shape, element: Element, order: Order) -> Operand:
        array = self.empty(like, shape, element, order)
        # The checks of `read` cost more than the allocation. A new tensor with memory passes them.
        if not (address := array.data_ptr()):
            return self.read(array, "the result")
        strides = dense_strides(shape, order, element.size)
        return Operand(array, self, like.device, address, shape, strides, element)

    def stream(self, operand: Operand) -> int | None:
        return int(sys.modules["torch"].cuda.current_stream(operand.device).cuda_stream)

    def written(self, operand: Operand) -> None:
        # Autograd must notice if it saved this tensor for a backward pass.
        if not operand.array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(operand.array)


class _CuPy(Library):
    def read(self, array: Any, name: str) -> Operand:
        element = _element(array.dtype, name)
        return Operand(
            array, self, array.device.id, array.data.ptr, array.shape, array.strides, element
        )

    def empty(self, like: Operand, shape: Shape, element: Element, order: Order) -> Any:
        with like.array.device:
            return _empty_in_order(sys.modules["cupy"], shape, element, order)

    def stream(self, operand: Operand) -> int | None:
        return int(sys.modules["cupy"].cuda.get_current_stream(operand.device).ptr)


class _CudaInterface(Library):
    """Numba's device arrays and any other producer of `__cuda_array_interface__`."""

    def read(self, array: Any, name: str) -> Operand:
        from numbapool.cuda import driver

        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise mask_error(name, "which is supported only in host memory")
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V":  # The interface has no code for bfloat16.
            dtype = getattr(array, "dtype", dtype)
        element, shape = _element(dtype, name), tuple(interface["shape"])
        strides = interface.get("strides") or dense_strides(
            shape, tuple(range(len(shape))), element.size
        )
        address = interface["data"][0] or 0
        return Operand(
            array, self, driver.device_of(address), address, shape, tuple(strides), element
        )

    def empty(self, like: Operand, shape: Shape, element: Element, order: Order) -> Any:
        from numbapool.cuda import driver

        strides = dense_strides(shape, order, element.size)
        return driver.device_array(like, shape, _numpy_dtype(element), strides)

    def stream(self, operand: Operand) -> int | None:
        stream: int | None = operand.array.__cuda_array_interface__.get("stream")
        # Numba names no stream for the default one; another producer that names none may use any.
        return 0 if stream is None and hasattr(operand.array, "__cuda_ndarray__") else stream

    def is_writable(self, operand: Operand) -> bool:
        return not operand.array.__cuda_array_interface__["data"][1]


_NUMPY, _SIMULATED, _PYTORCH, _CUPY = _NumPy(), _Simulated(), _PyTorch(), _CuPy()
_CUDA_INTERFACE = _CudaInterface()


def _library_of(value: Any) -> Library | None:
    if isinstance(value, np.ndarray):
        return _NUMPY
    if is_instance(value, "torch", "Tensor"):
        return _PYTORCH
    if is_instance(value, "cupy", "ndarray"):
        return _CUPY
    if hasattr(value, "__cuda_array_interface__"):
        return _CUDA_INTERFACE
    return _SIMULATED if hasattr(value, "__cuda_ndarray__") else None


def _check_items(value: Any, name: str) -> None:
    """Look in nested lists for what becoming an ndarray would drop or compute."""
    if isinstance(value, list | tuple) and not {int, float, bool}.issuperset(map(type, value)):
        for item in value:
            if is_masked(item):
                raise TypeError(
                    f"{name} is a list with masked entries, whose masks would be lost; "
                    f"pass np.ma.array({name})"
                )
            warn_if_lazy(item, name)
            _check_items(item, name)


def _host_array(value: Any, name: str) -> Any:
    _check_items(value, name)
    if has_graph(value):
        raise TypeError(
            f"{name} is a lazy {type(value).__name__}, but only a dask.array.Array that has axes, "
            f"without array.query-planning, can stay lazy; pass {name}.compute(), or for xarray "
            f"{name}.data"
        )
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"{name} must be an array, not {type(value).__name__}")
    return array


def read_array(
    value: Any, name: str, masks: Literal["refuse", "keep", "zero"] = "refuse"
) -> Operand:
    """Describe the input `name`. Whatever is not on a GPU or a tensor is read as an ndarray.

    `masks` says what becomes of a masked array: an error, an operand with a mask, or
    one with zeros in the masked cells.
    """
    if type(value) is np.ndarray and value.dtype.isnative:
        return _NUMPY.read(value, name)
    library = _library_of(value)
    if library is not None and library is not _NUMPY:
        return library.read(value, name)
    given = _host_array(value, name)
    array = np.asarray(given, None if given.dtype.isnative else given.dtype.newbyteorder())
    operand = _NUMPY.read(array, name)
    if not is_masked(given):
        return operand
    if masks == "refuse":
        raise mask_error(name)
    mask = np.ma.getmaskarray(given)
    if masks == "keep":
        return operand._replace(mask=_NUMPY.read(mask, name), given=given)
    return _NUMPY.read(np.where(mask, np.zeros((), array.dtype), array), name)._replace(given=given)


def read_out(value: Any, shape: Shape, element: Element, masked: bool) -> Operand:
    """Describe an `out` argument, if it can take a result of this shape and type."""
    library = _library_of(value)
    if library is None:
        raise TypeError(f"out must be an array or a tensor, not {type(value).__name__}")
    check_out(value, masked)
    out = library.read(value, "out")
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape {shape}, not {out.shape}")
    if out.element is not element:
        raise TypeError(f"out must have the result's dtype {element}, not {out.element}")
    if out.array is not value or not library.is_writable(out):
        raise ValueError("out must be writable, but it is read-only")
    if 0 not in shape and any(
        n > 1 and stride == 0 for n, stride in zip(shape, out.strides, strict=True)
    ):
        raise ValueError(
            f"out must have memory for each element, but it is broadcast: strides {out.strides}"
        )
    return out
