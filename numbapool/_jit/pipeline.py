"""The passes of Numba's compiler that a CPU kernel needs.

A kernel is loops and branches around steps. It holds no array and counts no reference, so most of
the default passes would find nothing to do, and the rest do more than it needs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from numba.core import compiler, ir, ir_utils, lowering, typed_passes, types, untyped_passes
from numba.core.ccallback import CFunc
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass


@dataclass(frozen=True)
class Part:
    """A function that is copied into each kernel that calls it by its name."""

    function: Callable[..., Any]


class Frontend(NamedTuple):
    """What handles a function's IR. Numba and numba-cuda each have their own copy of it."""

    ir: ModuleType
    utils: ModuleType
    inline: Callable[..., Any]


def inline_parts(kernel: Any, frontend: Frontend) -> None:
    """Copy them in. For `inline="always"`, each would take many passes and two copies."""
    ir, utils, inline = frontend

    def part_in(variable: Any) -> Part | None:
        definition = utils.guard(utils.get_definition, kernel, variable)
        named = definition.value if isinstance(definition, ir.FreeVar | ir.Global) else None
        return named if isinstance(named, Part) else None

    def names_part(statement: Any) -> bool:
        return isinstance(statement, ir.Assign) and bool(part_in(statement.target))

    waiting = list(kernel.blocks.items())
    while waiting:
        _, block = waiting.pop()
        for at, statement in enumerate(block.body):
            call = getattr(statement, "value", None)
            if isinstance(call, ir.Expr) and call.op == "call" and (part := part_in(call.func)):
                inline(
                    kernel, {}, block, at, part.function, work_list=waiting, replace_freevars=False
                )
                break  # The rest of the block is now a new one, and waits too.
    for block in kernel.blocks.values():
        block.body = [one for one in block.body if not names_part(one)]
    kernel.blocks = utils.simplify_CFG(kernel.blocks)
    kernel._definitions = utils.build_definitions(kernel.blocks)


def assigned_once(blocks: Any, utils: ModuleType) -> set[str]:
    """Name the variables that need no memory. Numba finds only those that stay within one block.

    A kernel's tuples have up to a hundred members, and LLVM would split each load and each store.
    In SSA form, such an assignment comes before the uses on every path.
    """
    return {name for name, ones in utils.build_definitions(blocks).items() if len(ones) == 1}


@register_pass(mutates_CFG=False, analysis_only=False)
class _InlineParts(FunctionPass):  # type: ignore[misc]
    _name = "numbapool_inline_parts"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # Imported here, which saves 30 ms in a process that only loads kernels.
        from numba.core.inline_closurecall import inline_closure_call

        inline_parts(state.func_ir, Frontend(ir, ir_utils, inline_closure_call))
        return True


class _Lower(lowering.Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._singly_assigned_vars = assigned_once(self.blocks, ir_utils)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "numbapool_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        # Blocks are lowered by their labels, and a value has to be made before it is used.
        state.func_ir.blocks = ir_utils.rename_labels(state.func_ir.blocks)
        return super().run_pass(state)


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    _InlineParts,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for one in _PASSES:
            passes.add_pass(one, one.name())
        passes.finalize()
        return [passes]


def c_function(function: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    """Return a function of C that is not compiled yet, so that it can be given a cache first."""
    # Under NUMBA_DEBUGINFO, Numba would fail to describe a tuple of empty tuples.
    options = {"error_model": "numpy", "_nrt": False, "debug": False}
    return CFunc(function, (arguments, types.void), {}, options, _Compiler)
