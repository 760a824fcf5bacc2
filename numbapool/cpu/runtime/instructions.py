"""How lanes become instructions on this CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

import llvmlite.binding
import numba.extending
from numba import config

from numbapool._jit import internals
from numbapool._jit.lanes import Emitter, Lanes, Step, Symbol, inliner
from numbapool._jit.pipeline import Part
from numbapool.cpu.runtime.emitters import X86, SoftwareHalves

INTERPRETED = bool(config.DISABLE_JIT)

_ARM = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
_FEATURES = internals.cpu_features()

#: The size and the number of the vector registers that Numba compiles for.
REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
REGISTERS = 32 if _ARM or REGISTER_BYTES == 64 else 16
#: The registers that lanes which are not constants can shuffle.
PERMUTED = 2 if REGISTER_BYTES == 64 else 1
CACHE_LINE = 64
#: Only AMD has SSE4a. Features are part of a cached kernel's key, and the vendor's name is not.
AMD = "+sse4a" in _FEATURES
#: Whether `pdep` is quick. AMD's takes hundreds of cycles before Zen 3, which brought VAES.
DEPOSITS_BITS = "+bmi2" in _FEATURES and (not AMD or "+vaes" in _FEATURES)


def part_of_kernel(function: Step) -> Step:
    """Mark a piece of a kernel that has loops or branches, and so cannot be a step."""
    return function if INTERPRETED else cast(Step, Part(function))


def inliner_for(width: int) -> Callable[[Step], Step]:
    """Return the decorator for the steps of a kernel with `width` lanes to a register."""
    # Without these instructions, LLVM would call a conversion routine that Numba does not link.
    emitter = Emitter if _ARM else X86 if "+f16c" in _FEATURES else SoftwareHalves
    return inliner(None if INTERPRETED else numba.extending, partial(emitter, width=width))


def keep_loops_as_written(anything: Lanes) -> None:
    """Stop LLVM from unrolling and copying the loops of the kernel that a value is in.

    Where the loops are many and short, that takes long and runs out of registers.
    """
    if isinstance(anything, Symbol):
        for attribute in ("optsize", "noinline"):
            anything.emitter.builder.function.attributes.add(attribute)


def align_stack(anything: Lanes) -> None:
    """Keep the vectors that the kernel of a value spills within cache lines, as LLVM does not.

    That takes an integer register. It is lost if the kernel is inlined, which
    `keep_loops_as_written` prevents.
    """
    if isinstance(anything, Symbol):
        anything.emitter.builder.function.attributes.alignstack = CACHE_LINE
