"""A call's input and output, and the little arithmetic that is left to their own library."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._arrays.libraries import NUMPY, library_of, numpy_dtype
from numbapool._arrays.masks import is_masked, mask_error
from numbapool._arrays.unwrapping import unwrapped
from numbapool._base import checks
from numbapool._base.dtypes import BOOL, FLOAT32, FLOAT64, DType, dtype_named
from numbapool._engine.replay import recording
from numbapool.pooling import sum_pool


class DTypeLimitError(checks.LimitError, TypeError):
    """There are no kernels for a dtype."""


def is_tensor(array: Any) -> bool:
    """Tell whether an array is PyTorch's."""
    return checks.is_instance(array, "torch", "Tensor")


def is_jax(array: Any) -> bool:
    """Tell whether an array is JAX's."""
    return checks.is_instance(array, "jax", "Array")


def _kind(array: Any) -> str | None:
    """Name the library of an array, if it is one that has arithmetic."""
    if isinstance(array, np.ndarray):
        return "NumPy"
    if is_tensor(array):
        return "PyTorch"
    if is_jax(array):
        return "JAX"
    if checks.is_lazy(array):
        return "Dask"
    return "CuPy" if checks.is_instance(array, "cupy", "ndarray") else None


def is_array(value: Any) -> bool:
    """Tell an array from a dtype or from nothing."""
    return hasattr(value, "shape") and not isinstance(value, type | np.dtype)


def has_mask(array: Any) -> bool:
    """Tell whether an array is a masked one, or a lazy one of such."""
    return is_masked(array._meta if checks.is_lazy(array) else array)


def in_c_order(array: Any) -> Any:
    """Return a result of NumPy or CuPy as SciPy lays it out."""
    is_ordered = _kind(array) not in ("NumPy", "CuPy") or array.flags.c_contiguous
    return array if is_ordered else array.copy(order="C")


def functions_for(array: Any) -> Any:
    """Return the module whose functions take an array. NumPy's call those of CuPy and Dask."""
    return sys.modules["torch" if is_tensor(array) else "jax.numpy" if is_jax(array) else "numpy"]


def as_array(value: Any, name: str) -> Any:
    """Return an array of one of the five libraries. Only the input may have a mask or a unit."""
    value = value.data if checks.is_instance(value, "xarray", "DataArray") else value
    if type(value) is np.ndarray or _kind(value) not in (None, "NumPy"):
        return value
    array = unwrapped(value, name, takes_unit=name == "input")
    if library_of(array) is not NUMPY:
        raise TypeError(
            f"{name} must be an array of NumPy, CuPy, PyTorch, JAX or Dask, "
            f"not {type(value).__name__}; "
            "cupy.asarray and torch.as_tensor wrap one without a copy"
        )
    if name != "input" and is_masked(array):
        raise mask_error(name)
    return array


def beside(value: Any, name: str, x: Any) -> Any:
    """Do the same for an array that the input's library will compute with."""
    array = as_array(value, name)
    if is_tensor(x) and is_tensor(array):
        return array.to(x.device)
    if _kind(array) == _kind(x) or (_kind(array), _kind(x)) == ("NumPy", "Dask"):
        return array
    if _kind(array) != "NumPy":
        raise TypeError(
            f"{name} must be an array of {_kind(x)}, as input is, not of {_kind(array)}"
        )
    if is_tensor(x):
        return functions_for(x).as_tensor(array.copy(), device=x.device)
    return functions_for(x).array(array) if is_jax(x) else np.asarray(array, like=x)


def small_array(value: Any, name: str) -> Any:
    """Do the same for a footprint or weights, which every block of a lazy array needs."""
    if checks.is_lazy(value):
        raise TypeError(f"{name} must not be a Dask array; compute it first")
    return as_array(value, name)


def dtype_of(dtype: Any, name: str) -> DType:
    """Return that of an array."""
    if found := dtype_named(dtype):
        return found
    raise DTypeLimitError(
        f"{name} must be bool, an integer type or a float of up to 64 bits, not {dtype}"
    )


def weights_of(value: Any, name: str) -> Any:
    """Return a small array whose numbers the kernels can read."""
    array = small_array(value, name)
    dtype_of(array.dtype, name)
    return array


def _held(dtype: DType, array: Any) -> DType:
    """Return what an array's library has for a dtype. By default, JAX has none of 64 bits."""
    if not is_jax(array):
        return dtype
    return dtype_of(sys.modules["jax"].dtypes.canonicalize_dtype(numpy_dtype(dtype)), "output")


def cast(array: Any, dtype: DType) -> Any:
    """Return a copy in a dtype, by the rules of the array's library."""
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype.name), copy=True)
    return array.astype(numpy_dtype(_held(dtype, array)))


def converted(array: Any, dtype: DType) -> Any:
    """Return an array in a dtype. An integer one rounds and saturates."""
    own, dtype = dtype_of(array.dtype, "input"), _held(dtype, array)
    if own is dtype:
        return array
    (low, high), (lowest, highest) = own.limits, dtype.limits
    holds = lowest <= low and high <= highest and (dtype.size > own.size or dtype is FLOAT64)
    if holds or dtype is BOOL or 0 in array.shape:
        return cast(array, dtype)
    return sum_pool(array, 1, axes=-1, dtype=dtype.name)


def flipped(array: Any) -> Any:
    """Mirror a small array along all of its axes."""
    mirror = functions_for(array).flip(array, tuple(range(array.ndim)))
    if made := recording.get():
        made.viewed(mirror, array)
    return mirror


def constant(weights: Any) -> Any:
    """Return weights as any replay can keep them. On the host, calls are compared by them."""
    made = recording.get()
    return made.constant(weights) if made and isinstance(weights, np.ndarray) else weights


def computed(function: Callable[..., Any], *arrays: Any) -> Any:
    """Return the new array that a function makes of some, in such a way that a replay does too."""
    result = function(*arrays)
    if made := recording.get():
        made.computed(function, arrays, result)
    return result


def nearest_cell(number: float, dtype: DType) -> float:
    """Do as `converted` for one number, but leave the rounding of a float to the kernels."""
    if dtype.kind == "f" or dtype is BOOL:
        return number if dtype.kind == "f" else bool(number)
    low, high = dtype.limits
    return round(min(max(number, low), high)) if number == number else 0


class Job:
    """One call's input, with at least one axis, and where its result goes."""

    def __init__(self, input: Any, output: Any, dtype: DType | None = None) -> None:
        """With a `dtype`, that is the result's unless `output` is an array."""
        x = self.given = as_array(input, "input")
        self.rank, self.x = x.ndim, x if x.ndim else x.reshape(1)
        self.source = dtype_of(x.dtype, "input")
        self.dtype, self.output = dtype or self.source, None
        if output is None:
            return
        if not is_array(output):
            if isinstance(output, str) and not dtype and np.dtype(output).kind not in "iufc":
                raise RuntimeError(f"output must have a numeric dtype, not {output!r}")
            self.dtype = dtype or dtype_of(output, "output")
            return
        self.output = checked_output(output, "output", x, x.shape)
        self.dtype = dtype_of(output.dtype, "output")

    @property
    def sums(self) -> DType:
        """The dtype for sums that a later step takes up."""
        narrow = all(one.size <= 2 or one is FLOAT32 for one in (self.source, self.dtype))
        return FLOAT32 if narrow else FLOAT64

    def holds(self, number: float) -> bool:
        """Tell whether a number can be a cell of the input, just as it is."""
        if self.source.kind != "f":
            return nearest_cell(number, self.source) == number
        return number == 0 or self.source is FLOAT64 or not math.isfinite(number)

    def step(
        self, function: Callable[..., Any], x: Any, *args: Any, last: bool = False, **kwargs: Any
    ) -> Any:
        """Call one of numbapool's functions. The `last` one writes the output, if it can."""
        if 0 in x.shape:
            return x
        out = self.output
        if last and out is not None and self.rank and not is_tensor(out) and out.dtype.isnative:
            plain = not (is_masked(x) or is_masked(out))
            if plain and dtype_named(kwargs.get("dtype", x.dtype)) is self.dtype:
                kwargs["out"] = out
        return function(x, *args, **kwargs)

    def result(self, y: Any) -> Any:
        """Return what the caller gets for an array of the input's shape."""
        if y is self.output:
            return y
        is_input = y is self.x and self.dtype is self.source
        y = cast(y, self.dtype) if is_input else converted(y, self.dtype)
        y = y if self.rank else y.reshape(())
        if self.output is None:
            return in_c_order(y)
        self.output[...] = y
        return self.output


def checked_output(output: Any, name: str, x: Any, shape: tuple[int, ...]) -> Any:
    """Return an array that a result of some shape can be written to."""
    if checks.is_lazy(x):
        raise TypeError(f"{name} cannot take a lazy result; write that with dask.array.store")
    if is_jax(x):
        raise TypeError(f"{name} cannot take JAX's results, as its arrays never change")
    if _kind(output) != _kind(x) or output.device != x.device:
        raise TypeError(f"{name} must be an array of {_kind(x)}, and where input is")
    if is_masked(x) and not is_masked(output):
        raise TypeError(f"{name} must be a masked array, as input is")
    if tuple(output.shape) != tuple(shape):
        raise RuntimeError(f"{name} must have the shape {tuple(shape)}, not {tuple(output.shape)}")
    return output
