"""An array of any library, as the backends see it: memory at an address."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbapool._elements import Element

#: The `device` of arrays in Numba's CUDA simulator. Host memory has None, and a GPU its number.
SIMULATOR = -1


#: The number and the dtype of an array's elements. None stands for an array that is not used.
Extent: TypeAlias = tuple[int, np.dtype[Any]] | None


#: Takes the addresses of a launch's source and target, that of any weights, and a stream.
StageLaunch: TypeAlias = Callable[[Sequence[int], int, Any], None]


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
    element: Element
    #: Of a masked array: true for the cells that are missing.
    mask: Operand | None = None
    #: The masked array that the caller gave, even if `array` is a copy of it.
    given: Any = None

    def byte_range(self) -> tuple[int, int]:
        """Return the first address that the array uses, and the one after its last."""
        low, size = byte_span(self.shape, self.strides, self.element.size)
        return self.address + low, self.address + low + size

    def ndarray(self) -> NDArray[Any]:
        """Return the stored elements of an array in host memory, without copying them."""
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.element.stored.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.array))

    def may_overlap(self, other: Operand) -> bool:
        """Tell whether two arrays could share memory."""
        (low, high), (other_low, other_high) = self.byte_range(), other.byte_range()
        return low < other_high and other_low < high


class Library(ABC):
    """What differs between NumPy, PyTorch, CuPy and Numba arrays."""

    @abstractmethod
    def read(self, array: Any, name: str) -> Operand:
        """Describe one of this library's arrays, which is the argument `name`."""

    @abstractmethod
    def empty(
        self, like: Operand, shape: tuple[int, ...], element: Element, order: tuple[int, ...]
    ) -> Any:
        """Allocate a dense array on the device and the stream of `like`."""

    def allocate(
        self, like: Operand, shape: tuple[int, ...], element: Element, order: tuple[int, ...]
    ) -> Operand:
        """Describe a new `empty` array."""
        return self.read(self.empty(like, shape, element, order), "the result")

    def stream(self, operand: Operand) -> int | None:
        """Return the handle of the CUDA stream that orders work on an array, if there is one."""
        return None

    def is_writable(self, operand: Operand) -> bool:
        """Tell whether a kernel may store results in an array."""
        return True

    def written(self, operand: Operand) -> None:  # noqa: B027
        """Tell the library that a kernel has changed an array."""
