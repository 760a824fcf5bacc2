"""A stand-in for a NumPy scalar or short array that writes LLVM instructions.

`Symbol` follows NumPy's rules for the operations it supports, so a function
means the same on both. The exceptions: integer division takes no negative
numbers, a power takes no negative base and only a positive exponent, signed
integers must not overflow, a zero may lose its sign, a product may be fused
with a sum, and a float64 is rounded to float32 on its way to float16, which
`DType.encode` allows for. Integers have no `abs` or `/`, and floats no `//`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from numbapool._jit.lanes.emitter import Emitter

#: A `Symbol`, a NumPy scalar or a one-dimensional NumPy array.
Lanes: TypeAlias = Any


@dataclass(eq=False)
class Symbol(NDArrayOperatorsMixin):
    """A scalar or some lanes, in registers, with a NumPy dtype.

    Lanes are kept as one LLVM value per register. Given one long vector, LLVM
    would split it too, but it would pack and unpack the masks of every comparison.
    """

    emitter: Emitter
    registers: list[Any]
    dtype: np.dtype[Any]
    #: The number of lanes, or None for a scalar.
    count: int | None = None

    @property
    def value(self) -> Any:
        """The LLVM value of a scalar."""
        (value,) = self.registers
        return value

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("a scalar has no lanes")
        return self.count

    def __bool__(self) -> bool:
        raise TypeError("a step on lanes cannot branch on their values; use np.where")

    def __getitem__(self, lanes: Any) -> Symbol:
        """Shuffle by an array of lane numbers. A lane that asks for -1 may get anything.

        Where each lane is a register, one number picks a scalar. Lanes that are not constants
        must all be within the floats that they shuffle: one register, or with AVX-512 two.
        """
        if isinstance(lanes, Symbol):
            return self.emitter.permute(self, lanes)  # type: ignore[no-any-return]
        if isinstance(lanes, int) and self.emitter.width == 1:
            return Symbol(self.emitter, [self.registers[lanes]], self.dtype)
        return self.emitter.shuffle(self, lanes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Lanes:
        if method != "__call__" or options:
            raise TypeError(f"lanes support only a plain call of np.{ufunc.__name__}")
        return self.emitter.apply(ufunc.__name__, *self.emitter.align(inputs))

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, __: Any) -> Lanes:
        if function is np.any:
            return self.emitter.any(self)
        if function is np.min:
            return self.emitter.least(self)
        if function is np.concatenate:
            return self.emitter.lanes(
                [one for part in args[0] for one in part.registers], self.dtype
            )
        if function is not np.where:
            raise TypeError(f"lanes do not support np.{function.__name__}")
        return self.emitter.select(*args)

    def astype(self, dtype: DTypeLike) -> Lanes:
        """Convert the values, as `ndarray.astype` does."""
        return self.emitter.convert(self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Lanes:
        """Read the same bits as another dtype of the same size."""
        return self.emitter.cast("bitcast", self, np.dtype(dtype))


def quick_divide(a: Lanes, b: Lanes) -> Lanes:
    """Divide floats, faster for knowing that `b` is between 2**-100 and 2**100 in size."""
    symbol = a if isinstance(a, Symbol) else b
    if isinstance(symbol, Symbol):
        return symbol.emitter.quick_divide(*symbol.emitter.align([a, b]))
    return a / b


def rough_ratio(a: Lanes, b: Lanes, root: bool) -> Lanes:
    """Return ``a / b`` or its square root, with the bits that rounding to float32 needs.

    They are float64. The result holds where `b` is from 1 to 2**200, and `a` is 0, NaN or from
    2**-800 to 2**800.
    """
    if isinstance(a, Symbol):
        a, b = a.emitter.align([a, b])
        return a.emitter.rough_ratio(a, b, root)
    return np.sqrt(a / b) if root else a / b


def saturated(values: Lanes, dtype: np.dtype[Any], low: int, high: int) -> Lanes:
    """Round floats half to even, to integers between some limits. NaN becomes 0."""
    if isinstance(values, Symbol) and values.emitter.clamps_first and dtype.itemsize <= 2:
        numbers: Lanes = values
        numbers = np.where(numbers == numbers, numbers, 0) if low else numbers
        numbers = np.where(numbers > low, numbers, low)
        return np.rint(np.where(numbers < high, numbers, high)).astype(np.int32).astype(dtype)
    # The float above the highest integer, a power of two, is exact; `high` may not be.
    over, whole = float(high + 1), np.rint(values)
    safe = np.where((whole > low) & (whole < over), whole, 0).astype(dtype)
    return np.where(whole >= over, high, np.where(whole <= low, low, safe))
