"""Turns operations on symbols into LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from numbapool._jit.lanes.symbol import Lanes, Symbol

_BOOL, _HALF, _SINGLE = np.dtype(np.bool_), np.dtype(np.float16), np.dtype(np.float32)
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_SIGNLESS = {
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
    "left_shift": "shl",
    "floor_divide": "udiv",
    "remainder": "urem",
}
_MATH = {"sqrt": "sqrt", "rint": "rint", "power": "pow", "absolute": "fabs"}


def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> ir.Type:
    """Return the type of a register with some lanes. A float16 is held as its bits."""
    if dtype == np.float32:
        scalar = ir.FloatType()
    elif dtype == np.float64:
        scalar = ir.DoubleType()
    else:
        scalar = ir.IntType(1 if dtype == _BOOL else 8 * dtype.itemsize)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def _common_count(operands: Sequence[Any]) -> int | None:
    """Return the number of lanes that the operands broadcast to, or None for scalars."""
    counts = [one.count for one in operands if isinstance(one, Symbol) and one.count]
    counts += [one.size for one in operands if isinstance(one, np.ndarray) and one.ndim]
    return max(counts, default=None)


class Emitter:
    """Writes code for registers of `width` lanes. Backends override what their hardware needs."""

    #: Whether floats are clamped before they become short integers, as masks are dear to narrow.
    clamps_first = False

    def __init__(self, builder: ir.IRBuilder, width: int = 1) -> None:
        self.builder = builder
        self.width = width

    def scalar(self, value: ir.Value, dtype: DTypeLike) -> Lanes:
        """Make a symbol of an LLVM scalar."""
        return Symbol(self, [value], np.dtype(dtype))

    def lanes(self, registers: list[ir.Value], dtype: np.dtype[Any]) -> Lanes:
        """Make a symbol of some registers."""
        return Symbol(self, registers, dtype, len(registers) * self.width)

    def constant(self, value: Any) -> Lanes:
        """Make a symbol of a NumPy scalar or a one-dimensional array."""
        held = value.view(np.uint16) if value.dtype == _HALF else value
        if not value.ndim:
            return self.scalar(llvm_type(value.dtype)(held.item()), value.dtype)
        rows = held if self.width == 1 else held.reshape(-1, self.width)
        return self.lanes(list(map(llvm_type(value.dtype, self.width), rows.tolist())), value.dtype)

    def each(
        self, instruction: Callable[..., ir.Value], dtype: np.dtype[Any], *operands: Symbol
    ) -> Lanes:
        """Apply an instruction to one register of every operand at a time."""
        registers = list(map(instruction, *(operand.registers for operand in operands)))
        return Symbol(self, registers, dtype, operands[0].count)

    def _width_of(self, symbol: Symbol) -> int:
        return self.width if symbol.count else 1

    def align(self, operands: Sequence[Any], count: int | None = None) -> list[Symbol]:
        """Promote and broadcast operands to one dtype and one number of lanes."""
        dtype = np.result_type(*(getattr(one, "dtype", one) for one in operands))
        count = count or _common_count(operands)
        return [
            self._broadcast(one.astype(dtype), count)
            if isinstance(one, Symbol)
            else self.constant(np.full(count or (), one, dtype))
            for one in operands
        ]

    def _broadcast(self, symbol: Symbol, count: int | None) -> Lanes:
        if count is None or symbol.count == count:
            return symbol
        value = symbol.value
        if self.width > 1:
            blank = llvm_type(symbol.dtype, self.width)(ir.Undefined)
            value = self.builder.insert_element(blank, value, ir.IntType(32)(0))
            value = self._mix(value, blank, [0] * self.width)
        return self.lanes([value] * (count // self.width), symbol.dtype)

    def _mix(self, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
        mask = [ir.IntType(32)(lane if lane >= 0 else ir.Undefined) for lane in lanes]
        pattern = ir.VectorType(ir.IntType(32), len(mask))(mask)
        # llvmlite's own method refuses a pattern with undefined lanes.
        mixed = self.builder.shuffle_vector(a, b, pattern.type([0] * len(mask)))
        mixed.operands = (a, b, pattern)
        return mixed

    def shuffle(self, symbol: Symbol, lanes: Any) -> Symbol:
        """Build each new register from the old ones that it draws on, two at a time."""
        width, registers = self.width, []
        for wanted in np.reshape(lanes, (-1, width)):
            source, lane = np.divmod(wanted, width)
            first, *others = np.unique(source[wanted >= 0]).tolist() or [0]
            value, placed = symbol.registers[first], np.where(source == first, lane, -1)
            for other in (others or [first]) if width > 1 else ():
                pattern = np.where(source == other, lane + width, placed)
                value = self._mix(value, symbol.registers[other], pattern.tolist())
                placed = np.where(pattern >= 0, np.arange(width), -1)
            registers.append(value)
        return self.lanes(registers, symbol.dtype)  # type: ignore[no-any-return]

    def intrinsic(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        """Call one of LLVM's own functions."""
        module, signature = (
            self.builder.module,
            ir.FunctionType(result, [one.type for one in operands]),
        )
        return self.builder.call(
            module.globals.get(name) or ir.Function(module, signature, name), operands
        )

    def permute(self, symbol: Symbol, lanes: Symbol) -> Lanes:
        """Shuffle one register by the numbers in another."""
        builder, mixed = self.builder, symbol.value.type(ir.Undefined)
        for lane in map(ir.IntType(32), range(self.width)):
            value = builder.extract_element(
                symbol.value, builder.extract_element(lanes.value, lane)
            )
            mixed = builder.insert_element(mixed, value, lane)
        return self.lanes([mixed], symbol.dtype)

    def least(self, numbers: Symbol) -> Lanes:
        """Do what `np.min` does, for one register of unsigned integers."""
        kind = numbers.value.type.element
        name = f"llvm.vector.reduce.umin.v{self.width}{kind}"
        return self.scalar(self.intrinsic(name, kind, numbers.value), numbers.dtype)

    def select(self, condition: Any, chosen: Any, other: Any) -> Lanes:
        """Do what `np.where` does."""
        count = _common_count([condition, chosen, other])
        (mask,), values = self.align([condition], count), self.align([chosen, other], count)
        return self.each(self.builder.select, values[0].dtype, mask.astype(_BOOL), *values)

    def any(self, flags: Symbol) -> Lanes:
        """Do what `np.any` does."""
        merged, bits = reduce(self.builder.or_, flags.registers), ir.IntType(self._width_of(flags))
        return self.scalar(
            self.builder.icmp_unsigned("!=", self.builder.bitcast(merged, bits), bits(0)), _BOOL
        )

    def call(self, name: str, *operands: Symbol) -> Lanes:
        """Call an external function whose result has the type of its operands."""
        module, kind = self.builder.module, operands[0].registers[0].type
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.each(
            lambda *values: self.builder.call(function, values, fastmath=("nsz",)),
            operands[0].dtype,
            *operands,
        )

    def math(self, name: str, *operands: Symbol) -> Lanes:
        """Apply the LLVM intrinsic `name` to floats."""
        width, bits = self._width_of(operands[0]), 8 * operands[0].dtype.itemsize
        return self.call(f"llvm.{name}.{f'v{width}' if width > 1 else ''}f{bits}", *operands)

    def float_extreme(self, largest: bool, a: Symbol, b: Symbol) -> Lanes:
        """Return the larger or the smaller float, and NaN if either is NaN."""
        return self.math("maximum" if largest else "minimum", a, b)

    def number_extreme(self, largest: bool, a: Lanes, b: Lanes) -> Lanes:
        """Return the larger or the smaller float, and NaN only if both are NaN."""
        return np.where(a != a, b, np.where(b > a if largest else b < a, b, a))

    def quick_divide(self, a: Symbol, b: Symbol) -> Lanes:
        """Divide floats by numbers of moderate size."""
        return a / b

    def rough_ratio(self, a: Symbol, b: Symbol, root: bool) -> Lanes:
        """Return a quotient of float64 numbers, or its square root, to 36 bits at least."""
        return np.sqrt(a / b) if root else a / b

    def cast(self, instruction: str, symbol: Symbol, dtype: np.dtype[Any]) -> Lanes:
        """Apply one of LLVM's conversion instructions."""
        kind = llvm_type(dtype, self._width_of(symbol))
        return self.each(
            lambda value: getattr(self.builder, instruction)(value, kind), dtype, symbol
        )

    def _half_type(self, symbol: Symbol) -> ir.Type:
        width = self._width_of(symbol)
        return ir.HalfType() if width == 1 else ir.VectorType(ir.HalfType(), width)

    def widen_half(self, halves: Symbol) -> Lanes:
        """Convert float16 to float32."""
        typed = self.each(
            lambda bits: self.builder.bitcast(bits, self._half_type(halves)), _HALF, halves
        )
        return self.cast("fpext", typed, _SINGLE)

    def narrow_half(self, floats: Symbol) -> Lanes:
        """Round float32 to float16."""
        typed = self.each(
            lambda value: self.builder.fptrunc(value, self._half_type(floats)), _HALF, floats
        )
        return typed.view(_HALF)

    def convert(self, symbol: Symbol, dtype: np.dtype[Any]) -> Lanes:
        """Convert between any two dtypes."""
        old = symbol.dtype
        if old == dtype:
            return symbol
        if old == _HALF:
            return self.widen_half(symbol).astype(dtype)
        if dtype == _HALF:
            return self.narrow_half(symbol.astype(_SINGLE))
        if dtype == _BOOL:
            return symbol != 0
        grows = old == _BOOL or dtype.itemsize > old.itemsize
        if old.kind == "f" and dtype.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif old.kind == "f":
            instruction = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        else:
            instruction = "trunc" if not grows else "sext" if old.kind == "i" else "zext"
        return self.cast(instruction, symbol, dtype)

    def apply(self, name: str, *operands: Symbol) -> Lanes:
        """Apply the NumPy ufunc `name` to aligned operands."""
        builder, dtype = self.builder, operands[0].dtype
        if name in _COMPARISONS:
            if dtype.kind == "f":
                compare = builder.fcmp_unordered if name == "not_equal" else builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if dtype.kind == "i" else builder.icmp_unsigned
            return self.each(partial(compare, _COMPARISONS[name]), _BOOL, *operands)
        if name == "negative":
            return 0 - operands[0]
        if dtype.kind != "f":
            return self._apply_to_integers(name, *operands)
        if name in ("maximum", "minimum"):
            return self.float_extreme(name == "maximum", *operands)
        if name in ("fmax", "fmin"):
            return self.number_extreme(name == "fmax", *operands)
        if name in _MATH:
            return self.math(_MATH[name], *operands)
        instruction = getattr(builder, "f" + _ARITHMETIC[name])
        return self.each(partial(instruction, flags=("nsz", "contract")), dtype, *operands)

    def _apply_to_integers(self, name: str, a: Lanes, b: Lanes = None) -> Lanes:
        builder, signed = self.builder, a.dtype.kind == "i"
        if name in ("maximum", "minimum"):
            return np.where(a > b if name == "maximum" else a < b, a, b)
        if name == "bitwise_count":
            return self.each(builder.ctpop, a.dtype, a).astype(np.uint8)
        if name == "invert":
            return a ^ ~np.zeros((), a.dtype)
        if name == "right_shift":
            instruction = builder.ashr if signed else builder.lshr
        elif name in _SIGNLESS:
            instruction = getattr(builder, _SIGNLESS[name])
        else:
            instruction = partial(getattr(builder, _ARITHMETIC[name]), flags=["nsw"] * signed)
        return self.each(instruction, a.dtype, a, b)
