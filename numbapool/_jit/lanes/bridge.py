"""Makes functions of lanes callable from a Numba kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from numbapool._jit.internals import as_dtype, cgutils
from numbapool._jit.lanes.emitter import Emitter, llvm_type
from numbapool._jit.lanes.symbol import Symbol

Step = TypeVar("Step", bound=Callable[..., Any])


class Inliner(Protocol):
    """What `inliner` returns."""

    def __call__(self, step: Step, /) -> Step:
        """Turn a function of lanes into a step of a kernel."""


class _LanesType(types.Type):  # type: ignore[misc]
    """Numba's name for some registers."""

    def __init__(self, dtype: np.dtype[Any], count: int, width: int) -> None:
        self.dtype = dtype
        self.llvm_type = ir.ArrayType(llvm_type(dtype, width), count // width)
        super().__init__(f"Lanes({dtype}, {count}, {width})")


@cache
def _register_lanes(extending: ModuleType) -> None:
    @extending.register_model(_LanesType)
    class Model(extending.models.PrimitiveModel):  # type: ignore[misc,name-defined]
        def __init__(self, manager: Any, kind: _LanesType) -> None:
            super().__init__(manager, kind, kind.llvm_type)


def inliner(
    extending: ModuleType | None, emitter: Callable[[ir.IRBuilder], Emitter]
) -> Callable[[Step], Step]:
    """Return a decorator that turns a function of lanes into a step of a kernel.

    A step takes and returns scalars, lanes, None and (named) tuples of these.
    `extending` is the extension module of the Numba target, or None if kernels
    are interpreted.
    """
    if extending is None:
        return _interpreted
    _register_lanes(extending)

    def inline(step: Step) -> Step:
        def define(_: Any, *argument_types: Any) -> Any:
            arguments = types.StarArgTuple.from_types([types.unliteral(t) for t in argument_types])

            def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
                writer = emitter(builder)
                return _pack(context, writer, step(*_unpack(writer, arguments, values[0])))

            # The result's type is whatever a run on throwaway symbols returns.
            scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
            trial = emitter(ir.IRBuilder(scratch.append_basic_block()))
            return _type_of(trial, step(*_unpack(trial, arguments, None)))(arguments), generate

        define.__name__ = step.__name__
        return cast(Step, extending.intrinsic(define))

    return inline


def constant(value: Any) -> Callable[[], Any]:
    """Return a function of lanes that gives a constant, such as the first state of a loop."""
    return lambda: value


def _interpreted(step: Step) -> Step:
    def typed(value: Any) -> Any:
        """Give a kernel's loop counters the type that they have when it is compiled."""
        if type(value) is tuple:
            return tuple(map(typed, value))
        return np.int64(value) if type(value) is int else value

    # Hardware does not warn about NaN or overflow in lanes that are thrown away.
    @np.errstate(all="ignore")
    def run(*arguments: Any) -> Any:
        return step(*typed(arguments))

    return cast(Step, run)


def _unpack(emitter: Emitter, kind: Any, value: ir.Value | None) -> Any:
    """Wrap a Numba value in symbols. Without a value, make placeholders."""
    if kind == types.none:
        return None
    if isinstance(kind, types.BaseTuple):
        members = [
            _unpack(emitter, member, value and emitter.builder.extract_value(value, place))
            for place, member in enumerate(kind)
        ]
        named = isinstance(kind, types.BaseNamedTuple)
        return kind.instance_class(*members) if named else tuple(members)
    if isinstance(kind, _LanesType):
        registers = cgutils.unpack_tuple(emitter.builder, value or kind.llvm_type(ir.Undefined))
        return emitter.lanes(registers, kind.dtype)
    return emitter.scalar(value or llvm_type(as_dtype(kind))(ir.Undefined), as_dtype(kind))


def _type_of(emitter: Emitter, result: Any) -> Any:
    """Return the Numba type of what a step returned."""
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_type_of(emitter, one) for one in result], type(result))
    count = result.count if isinstance(result, Symbol) else result.ndim and result.size
    return _LanesType(result.dtype, count, emitter.width) if count else from_dtype(result.dtype)


def _pack(context: Any, emitter: Emitter, result: Any) -> ir.Value:
    """Turn what a step returned into a Numba value."""
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        members = [_pack(context, emitter, one) for one in result]
        return context.make_tuple(emitter.builder, _type_of(emitter, result), members)
    symbol = result if isinstance(result, Symbol) else emitter.constant(result)
    return cgutils.pack_array(emitter.builder, symbol.registers) if symbol.count else symbol.value
