"""Gives numba-cuda's compiler the shortcuts of `pipeline.py`, for as long as a kernel compiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.cuda import compiler, lowering
from numba.cuda.core import inline_closurecall, ir, ir_utils, typed_passes, untyped_passes
from numba.cuda.core.compiler_machinery import FunctionPass, PassManager, register_pass

from numbapool._jit.internals import compile_lock
from numbapool._jit.pipeline import Frontend, assigned_once, inline_parts


@register_pass(mutates_CFG=False, analysis_only=False)
class _InlineParts(FunctionPass):  # type: ignore[misc]
    _name = "numbapool_inline_parts"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        inline_parts(state.func_ir, Frontend(ir, ir_utils, inline_closurecall.inline_closure_call))
        return True


class _Lower(lowering.CUDALower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._singly_assigned_vars = assigned_once(self.blocks, ir_utils)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(compiler.CUDANativeLowering):  # type: ignore[misc]
    _name = "numbapool_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        state.func_ir.blocks = ir_utils.rename_labels(state.func_ir.blocks)
        return super().run_pass(state)


_PASSES = (
    compiler.CUDATranslateBytecode,
    untyped_passes.FixupArgs,
    _InlineParts,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    compiler.CreateLibrary,
    _Lowering,
    compiler.CUDABackend,
)


@contextmanager
def _with_row_stack() -> Iterator[None]:
    """Lend NumPy 2.5 the `row_stack` that numba-cuda looks up when it first compiles."""
    missing = "row_stack" not in vars(np)
    if missing:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        yield
    finally:
        if missing:
            del vars(np)["row_stack"]


@contextmanager
def compiling(kernel: Callable[..., None]) -> Iterator[None]:
    """Have numba-cuda, which takes no `pipeline_class`, put one function through these passes."""
    with compile_lock, _with_row_stack():
        default = compiler.CUDACompiler

        class Compiler(default):  # type: ignore[misc,valid-type]
            def define_pipelines(self) -> Any:
                if self.state.func_id.func is not kernel:
                    return super().define_pipelines()
                passes = PassManager("kernel")
                for one in _PASSES:
                    passes.add_pass(one, one.name())
                passes.finalize()
                return [passes]

        compiler.CUDACompiler = Compiler
        try:
            yield
        finally:
            compiler.CUDACompiler = default
