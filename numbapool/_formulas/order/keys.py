"""What kernels compare in place of cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._jit.lanes import Lanes


class Keys:
    """Unsigned integers in the order of the cells. Both zeros have one key, and NaN the last."""

    #: Whether the smaller and the larger of two keys are both NaN if either is.
    spread_nan = False

    def __init__(self, source: DType) -> None:
        self.source, self.dtype = source, np.dtype(f"u{source.size}")
        self.first, self.last = self.dtype.type(0), ~self.dtype.type(0)
        self._sign = self.last ^ self.last >> 1

    @property
    def _infinity(self) -> Lanes:
        return self.source.encode(np.array([np.inf], np.float32)).view(self.dtype)[0]

    @property
    def last_number(self) -> Lanes:
        """The last key that is not that of NaN."""
        return self._infinity ^ self._sign if self.source.kind == "f" else self.last

    def of(self, stored: Lanes) -> Lanes:
        """Return the keys of cells."""
        if self.source.kind in "bu":
            return self.source.decode(stored)
        bits = stored.view(self.dtype)
        if self.source.kind == "i":
            return bits ^ self._sign
        key = np.where(bits >= self._sign, -bits, bits ^ self._sign)
        return np.where(bits & ~self._sign > self._infinity, self.last, key)

    def stored(self, key: Lanes) -> Lanes:
        """Undo that."""
        if self.source.kind in "bu":
            return key
        bits = key ^ self._sign
        if self.source.kind == "f":
            bits = np.where(key < self._sign, -key, bits)
        return bits.view(self.source.stored)

    def value(self, key: Lanes) -> Lanes:
        """Return a number to compute with."""
        return self.source.decode(self.stored(key))

    def is_nan(self, key: Lanes) -> Lanes:
        """Tell whether a key is that of NaN."""
        return (key == self.last) & (self.source.kind == "f")

    def same(self, a: Lanes, b: Lanes) -> Lanes:
        """Tell whether two keys are equal, or both NaN."""
        return a == b

    def of_bits(self, bits: Lanes) -> Lanes:
        """Return the key of a cell that a kernel was passed as an int64."""
        return self.of(bits.astype(f"u{self.source.size}").view(self.source.stored))


class Values(Keys):
    """The cells' own values, for hardware whose min and max of floats cost no more."""

    spread_nan = True

    def __init__(self, source: DType) -> None:
        self.source, self.dtype = source, source.exact
        limits: Any = np.array(source.limits, source.exact)
        self.first, self.last = limits

    def of(self, stored: Lanes) -> Lanes:
        return self.source.decode(stored)

    def stored(self, key: Lanes) -> Lanes:
        return self.source.encode(self.value(key))

    def value(self, key: Lanes) -> Lanes:
        """Both zeros give the one that their common key does."""
        return np.where(key == 0, self.dtype.type(0), key)

    def is_nan(self, key: Lanes) -> Lanes:
        return key != key

    def same(self, a: Lanes, b: Lanes) -> Lanes:
        return (a == b) | (a != a) & (b != b)
