"""An array of any library, as the backends see it: memory at an address."""

from __future__ import annotations

import ctypes
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbapool._base.dtypes import DType
from numbapool._geometry.layout import memory_order

#: The `device` of arrays in Numba's CUDA simulator. Host memory has None, and a GPU its number.
SIMULATOR = -1
_HEADER_BYTES, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


#: The number and the dtype of an array's elements. None stands for an array that is not used.
Extent: TypeAlias = tuple[int, np.dtype[Any]] | None


#: Runs a kernel on the arrays at some addresses, on a stream.
Launch: TypeAlias = Callable[[Sequence[int], Any], None]


class SumOverflowError(ArithmeticError):
    """Raised by a launch on the host, if some windows must be added again with more range."""


def address_of(array: NDArray[Any]) -> int:
    """Return where an ndarray's first element is. `array.ctypes.data` is far slower."""
    # In NumPy's C interface, that is the first thing after an object's header.
    return _word_at(id(array) + _HEADER_BYTES).value


def host_array(address: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a flat array on host memory."""
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)


def host_arrays(addresses: Sequence[int], extents: Sequence[Extent]) -> list[NDArray[Any] | None]:
    """Return the arrays of a kernel that is interpreted."""
    pairs = zip(addresses, extents, strict=True)
    return [host_array(address, *extent) if extent else None for address, extent in pairs]


@lru_cache(maxsize=1024)
def byte_span(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[int, int]:
    """Return an array's lowest byte, counted from its first element, and how many it spans."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + size


class Form(NamedTuple):
    """How an array lies in memory, wherever that is."""

    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    dtype: DType

    @property
    def span(self) -> tuple[int, int]:
        """The lowest byte, counted from the first element, and how many bytes follow from there."""
        return byte_span(self.shape, self.strides, self.dtype.size)

    def at(self, address: int, owner: Any = None) -> NDArray[Any]:
        """Return the stored elements of an array in host memory, without copying them."""
        interface = {
            "version": 3,
            "data": (address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.stored.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def shifted(launch: Launch, shifts: Sequence[int]) -> Launch:
    """Return a launch that first adds some bytes to each address."""
    if not any(shifts):
        return launch
    return lambda addresses, stream: launch(list(map(operator.add, addresses, shifts)), stream)


def from_lowest(launch: Launch, *forms: Form) -> Launch:
    """Adapt a launch that takes the lowest address of each array, and not its first element's."""
    return shifted(launch, [form.span[0] for form in forms])


class Spec(NamedTuple):
    """What is known of an array without its memory."""

    shape: tuple[int, ...]
    #: A `DType`, or None for a shape that stands in for an array. That may lack an order too.
    dtype: Any = None
    order: tuple[int, ...] = ()
    masked: bool = False


class Operand(NamedTuple):
    """Where an array's elements are."""

    #: Keeps the memory alive, and is what the caller gets back.
    array: Any
    library: Library
    device: int | None
    address: int
    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    dtype: DType
    #: Of a masked array: true for the cells that are missing.
    mask: Operand | None = None
    #: The masked array that the caller gave, even if `array` is a copy of it.
    given: Any = None
    #: Of an array whose contents decide which kernels run: those, on the host.
    values: Any = None
    #: Where a recording keeps an array that the call allocated.
    slot: int = 0
    #: The bytes from the first element of `array` to `address`.
    skipped: int = 0
    #: Whether it is an input that is not dense, and that is copied only for a kernel that needs it.
    is_view: bool = False

    @property
    def form(self) -> Form:
        """How it lies in memory."""
        return Form(self.shape, self.strides, self.dtype)

    @property
    def spec(self) -> Spec:
        """What it is, wherever it lies."""
        order = memory_order(self.shape, self.strides, self.dtype.size)
        return Spec(self.shape, self.dtype, order, self.given is not None)

    def stretch(self, first: int, shape: tuple[int, ...]) -> Operand:
        """Return the elements of a dense array from some flat position on, for a kernel."""
        size = first * self.dtype.size
        return self._replace(address=self.address + size, shape=shape, skipped=self.skipped + size)

    @property
    def lowest(self) -> Operand:
        """The same from its lowest element on, as kernels take a view."""
        return self.stretch(self.form.span[0] // self.dtype.size, self.shape)

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, in elements."""
        return tuple(stride // self.dtype.size for stride in self.strides)

    def overlapping_from(self, other: Operand) -> range:
        """Return the distances from another array's address at which this one could overlap it."""
        (low, size), (other_low, other_size) = self.form.span, other.form.span
        return range(other_low - low - size + 1, other_low - low + other_size)


class Library(ABC):
    """What differs between NumPy, PyTorch, CuPy and Numba arrays."""

    @abstractmethod
    def read(self, array: Any, name: str) -> Operand:
        """Describe one of this library's arrays, which is the argument `name`."""

    def glance(self, array: Any, as_out: bool) -> tuple[Any, int]:
        """Quickly return all that a call could learn of an array but its contents, and its address.

        The first is None if that takes a closer look.
        """
        return None, 0

    @abstractmethod
    def address(self, array: Any) -> int:
        """Return where an array's first element is."""

    @abstractmethod
    def allocator(
        self, like: Operand, shape: tuple[int, ...], dtype: DType, order: tuple[int, ...]
    ) -> Callable[[], Any]:
        """Return a function that allocates a dense array on the device and the stream of `like`."""

    def stream(self, array: Any, device: int) -> int | None:
        """Return the handle of the CUDA stream that orders work on an array, if there is one.

        For arrays that `glance` can describe, the device alone tells.
        """
        return None

    def mapping(self, array: Any) -> Any:
        """Return what holds an array's memory, unless no other address can show that memory.

        A file or shared memory can be mapped twice, and so can whatever is not known.
        """
        return None

    def is_writable(self, array: Any) -> bool:
        """Tell whether a kernel may store results in an array."""
        return True

    def written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that a kernel has changed an array."""
