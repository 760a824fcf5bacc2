"""A stand-in for a NumPy scalar or short array that writes LLVM instructions.

`Symbol` follows NumPy's rules for the operations it supports, so a function
means the same on both. The exceptions: integer division needs a positive
divisor, signed integers must not overflow, a zero may lose its sign, and a
product may be fused with a sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

#: A `Symbol`, a NumPy scalar or a one-dimensional NumPy array.
Lanes: TypeAlias = Any

_BOOL = np.dtype(np.bool_)
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_BITWISE = {
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
    "left_shift": "shl",
}
_FLOAT_FLAGS = ("nsz", "contract")
_MATH = {"sqrt": "sqrt", "rint": "rint", "power": "pow", "absolute": "fabs"}


def llvm_type(dtype: np.dtype[Any], count: int | None = None) -> ir.Type:
    """Return the type of `count` lanes, or of a scalar. A float16 is held as its bits."""
    if dtype == np.float32:
        element = ir.FloatType()
    elif dtype == np.float64:
        element = ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == _BOOL else 8 * dtype.itemsize)
    return element if count is None else ir.VectorType(element, count)


class Symbol(NDArrayOperatorsMixin):
    """An LLVM value with a NumPy dtype: a vector of lanes, or a scalar."""

    def __init__(self, emitter: Emitter, value: ir.Value, dtype: DTypeLike) -> None:
        self.emitter = emitter
        self.value = value
        self.dtype = np.dtype(dtype)
        self.count: int | None = getattr(value.type, "count", None)

    def __bool__(self) -> bool:
        raise TypeError("a step on lanes cannot branch on their values; use np.where")

    def __getitem__(self, index: Any) -> Symbol:
        """Pick one lane by a number, or shuffle the lanes by an array of numbers."""
        builder = self.emitter.builder
        chosen = self.emitter.constant(index, np.int32)
        if chosen.count is None:
            return self.like(builder.extract_element(self.value, chosen.value))
        unused = ir.Constant(self.value.type, ir.Undefined)
        return self.like(builder.shuffle_vector(self.value, unused, chosen.value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbol:
        if method != "__call__" or options:
            raise TypeError(f"lanes support only a plain call of np.{ufunc.__name__}")
        return self.emitter.apply(ufunc.__name__, *self.emitter.align(inputs))

    def __array_function__(
        self, function: Callable[..., Any], _: Any, args: Any, __: Any
    ) -> Symbol:
        if function is not np.where:
            raise TypeError(f"lanes do not support np.{function.__name__}")
        emitter = self.emitter
        count = _common_count(args)
        (condition,) = emitter.align(args[:1], count)
        chosen, other = emitter.align(args[1:], count)
        return chosen.like(emitter.builder.select(condition.astype(bool).value, chosen.value, other.value))

    def like(self, value: ir.Value) -> Symbol:
        """Wrap another LLVM value of the same dtype."""
        return Symbol(self.emitter, value, self.dtype)

    def astype(self, dtype: DTypeLike) -> Symbol:
        """Convert the values, as `ndarray.astype` does."""
        return self.emitter.convert(self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Symbol:
        """Read the same bits as another dtype of the same size."""
        target = llvm_type(np.dtype(dtype), self.count)
        return Symbol(self.emitter, self.emitter.builder.bitcast(self.value, target), dtype)


def join(scalars: Sequence[Lanes]) -> Lanes:
    """Gather scalars into lanes."""
    first = scalars[0]
    if not isinstance(first, Symbol):
        return np.array(scalars)
    value = ir.Constant(llvm_type(first.dtype, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        value = first.emitter.builder.insert_element(value, scalar.value, ir.IntType(32)(lane))
    return first.like(value)


def _common_count(operands: Sequence[Any]) -> int | None:
    """Return the number of lanes that the operands broadcast to, or None for scalars."""
    counts = [one.count for one in operands if isinstance(one, Symbol) and one.count]
    counts += [one.size for one in operands if isinstance(one, np.ndarray) and one.ndim]
    return max(counts, default=None)


class Emitter:
    """Turns operations on symbols into instructions. Backends override what their hardware needs."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Symbol:
        """Make a symbol of a number or a one-dimensional array."""
        array = np.asarray(value, dtype)
        held = array.view(np.uint16) if array.dtype == np.float16 else array
        kind = llvm_type(array.dtype, array.size if array.ndim else None)
        return Symbol(self, ir.Constant(kind, held.tolist()), array.dtype)

    def align(self, operands: Sequence[Any], count: int | None = None) -> list[Symbol]:
        """Promote and broadcast operands to one dtype and one number of lanes."""
        dtype = np.result_type(*(getattr(one, "dtype", one) for one in operands))
        count = count or _common_count(operands)
        aligned = []
        for operand in operands:
            if not isinstance(operand, Symbol):
                aligned.append(self.constant(np.full(count or (), operand, dtype)))
                continue
            symbol = operand.astype(dtype)
            if symbol.count != count:
                single = symbol if symbol.count else join([symbol])
                symbol = single[np.zeros(count or 1, np.int32)]
            aligned.append(symbol)
        return aligned

    def call(self, name: str, *operands: Symbol) -> Symbol:
        """Call an external function whose result has its first operand's type."""
        module = self.builder.module
        values = [operand.value for operand in operands]
        signature = ir.FunctionType(values[0].type, [value.type for value in values])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return operands[0].like(self.builder.call(function, values, fastmath=("nsz",)))

    def math(self, name: str, *operands: Symbol) -> Symbol:
        """Apply the LLVM intrinsic `name` to floating-point lanes."""
        first = operands[0]
        lanes = f"v{first.count}" if first.count else ""
        return self.call(f"llvm.{name}.{lanes}f{8 * first.dtype.itemsize}", *operands)

    def extreme(self, largest: bool, a: Symbol, b: Symbol) -> Lanes:
        """Return the larger or the smaller operand, and NaN if either is NaN."""
        if a.dtype.kind == "f":
            return self.math("maximum" if largest else "minimum", a, b)
        return np.where(a > b if largest else a < b, a, b)

    def widen_half(self, halves: Symbol) -> Lanes:
        """Convert float16 to float32."""
        typed = self.builder.bitcast(halves.value, _half_type(halves.count))
        wide = np.dtype(np.float32)
        return Symbol(self, self.builder.fpext(typed, llvm_type(wide, halves.count)), wide)

    def narrow_half(self, floats: Symbol) -> Lanes:
        """Round float32 to float16."""
        typed = self.builder.fptrunc(floats.value, _half_type(floats.count))
        half = np.dtype(np.float16)
        return Symbol(self, self.builder.bitcast(typed, llvm_type(half, floats.count)), half)

    def convert(self, symbol: Symbol, dtype: np.dtype[Any]) -> Symbol:
        """Convert between any two dtypes."""
        old = symbol.dtype
        if old == dtype:
            return symbol
        if old == np.float16:
            return self.convert(self.widen_half(symbol), dtype)
        if dtype == np.float16:
            return self.narrow_half(symbol.astype(np.float32))  # type: ignore[no-any-return]
        if dtype == _BOOL:
            return self.apply("not_equal", *self.align([symbol, 0]))
        grows = old == _BOOL or dtype.itemsize > old.itemsize
        if old.kind == "f" and dtype.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif old.kind == "f":
            instruction = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        else:
            instruction = "trunc" if not grows else "sext" if old.kind == "i" else "zext"
        value = getattr(self.builder, instruction)(symbol.value, llvm_type(dtype, symbol.count))
        return Symbol(self, value, dtype)

    def apply(self, name: str, *operands: Symbol) -> Symbol:
        """Apply the NumPy ufunc `name` to aligned operands."""
        builder, a = self.builder, operands[0]
        values = [operand.value for operand in operands]
        kind = a.dtype.kind
        result: Lanes
        if name in _COMPARISONS:
            if kind == "f":
                compare = builder.fcmp_unordered if name == "not_equal" else builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if kind == "i" else builder.icmp_unsigned
            result = Symbol(self, compare(_COMPARISONS[name], *values), _BOOL)
        elif name in ("maximum", "minimum"):
            result = self.extreme(name == "maximum", *operands)
        elif name == "negative":
            result = 0 - a
        elif kind != "f":
            result = self._apply_to_integers(name, *operands)
        elif name in _MATH:
            result = self.math(_MATH[name], *operands)
        else:
            result = a.like(getattr(builder, "f" + _ARITHMETIC[name])(*values, flags=_FLOAT_FLAGS))
        return result  # type: ignore[no-any-return]

    def _apply_to_integers(self, name: str, a: Symbol, b: Lanes = None) -> Lanes:
        builder, signed = self.builder, a.dtype.kind == "i"
        if name == "invert":
            return a ^ ~np.zeros((), a.dtype)
        if name == "remainder":
            return a - a // b * b
        if name == "floor_divide":
            # Complementing a negative dividend, and then the quotient, rounds down.
            sign = a >> (8 * a.dtype.itemsize - 1) if signed else 0
            dividend: Lanes = a ^ sign
            return a.like(builder.udiv(dividend.value, b.value)) ^ sign
        if name == "right_shift":
            return a.like((builder.ashr if signed else builder.lshr)(a.value, b.value))
        if name in _BITWISE:
            return a.like(getattr(builder, _BITWISE[name])(a.value, b.value))
        if name not in ("add", "subtract", "multiply"):
            raise TypeError(f"integer lanes do not support np.{name}")
        flags = ["nsw"] if signed else []
        return a.like(getattr(builder, _ARITHMETIC[name])(a.value, b.value, flags=flags))


def _half_type(count: int | None) -> ir.Type:
    return ir.HalfType() if count is None else ir.VectorType(ir.HalfType(), count)
