"""The one way for a step to branch on data."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from numbapool._jit.lanes.symbol import Lanes, Symbol


def either(usual: Lanes, quickly: Callable[[], Lanes], slowly: Callable[[], Lanes]) -> Lanes:
    """Get some lanes, or a list of them, in the quick way if a scalar is `usual`."""
    if not isinstance(usual, Symbol):
        return quickly() if usual else slowly()
    builder, ways = usual.emitter.builder, []
    with builder.if_else(usual.value, likely=True) as branches:
        for branch, way in zip(branches, (quickly, slowly), strict=True):
            with branch:
                ways.append((way(), builder.block))

    def merged(*registers: ir.Value) -> ir.Value:
        phi = builder.phi(registers[0].type)
        for register, (_, block) in zip(registers, ways, strict=True):
            phi.add_incoming(register, block)
        return phi

    def join(quick: Symbol, slow: Symbol) -> Lanes:
        return usual.emitter.each(merged, quick.dtype, quick, slow)

    (quick, _), (slow, _) = ways
    return list(map(join, quick, slow)) if isinstance(quick, list) else join(quick, slow)
