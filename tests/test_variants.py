"""Every kind of kernel gives the reference's result, and every CUDA kernel compiles."""

import numpy as np
import pytest

from numbapool._formulas.base import Gradient, Reduction
from numbapool._formulas.extreme import RankedExtreme, SlidingWinner
from numbapool._formulas.weighted import Weighted, WeightedWinner
from numbapool._slabs.frame import SlabVariant
from numbapool._variant import GENERAL, Variant
from numbapool.cpu import scatter
from numbapool.cuda.formulas import PairedExtreme
from tests import variants
from tests.backends import BACKENDS, run_python

SLAB_FORMULAS = {SlidingWinner, Weighted, WeightedWinner}


def _descendants(kind):
    return {one for child in kind.__subclasses__() for one in {child} | _descendants(child)}


def _tile_kind(variant):
    tile = variant.tile
    if variant.baked == GENERAL:
        return "general"
    return "folded" if tile.fold else "sliding" if tile.length > 1 else "single"


def test_every_kind_of_kernel_is_right(backend):
    with variants.recorded(backend) as launched:
        for case in variants.CASES:
            case(backend)
    seen = [one for one in launched if isinstance(one, Variant)]
    on_cpu = backend is BACKENDS["cpu"]
    other_backend = "numbapool.cuda" if on_cpu else "numbapool.cpu"
    formulas = _descendants(Reduction) | _descendants(Gradient)
    formulas = {one for one in formulas if not one.__module__.startswith(other_backend)}
    formulas -= SLAB_FORMULAS if on_cpu else SLAB_FORMULAS | {RankedExtreme}
    assert {type(one.formula) for one in seen if one.baked != GENERAL} == formulas
    # A general GPU kernel has no channels to pair.
    assert {type(one.formula) for one in seen if one.baked == GENERAL} == formulas - {PairedExtreme}
    for backward in False, True:
        chosen = [one for one in seen if one.tile.backward == backward]
        assert set(map(_tile_kind, chosen)) == {"general", "folded", "sliding", "single"}
        assert {one.index for one in chosen} == {np.dtype(np.int32), np.dtype(np.int64)}
        assert {one.tile.channels > 1 for one in chosen} == {False, True}
        assert {one.tile.whole for one in chosen} == {False, on_cpu}
    assert {one.tile.channels for one in seen if one.tile.sideways} == (set() if on_cpu else {4, 8})


def test_every_kind_of_slab_kernel_is_right(backend):
    with variants.recorded(backend) as launched:
        for case in variants.SLAB_CASES:
            case(backend)
    seen, on_cpu = (
        [one for one in launched if isinstance(one, SlabVariant)],
        backend is BACKENDS["cpu"],
    )
    assert {type(one.formula) for one in seen} >= SLAB_FORMULAS | {RankedExtreme}
    assert {one.index for one in seen} == {np.dtype(np.int32), np.dtype(np.int64)}
    assert {one.group for one in seen} >= (
        {(1, False)} if on_cpu else {(1, False), (2, False), (4, False), (4, True)}
    )
    scatters = {one.by_indices for one in launched if isinstance(one, scatter.Kind)}
    assert scatters == ({False, True} if on_cpu else set())
    flags = ["lifts", "finishes", "repeats_cells", "weights_in_lanes", "undilated"]
    for flag in flags if on_cpu else [*flags, "one_channel", "aligned"]:
        assert {getattr(one, flag) for one in seen} == {False, True}, flag


@pytest.mark.parametrize(
    "setting", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_DISABLE_JIT": 1}], ids=str
)
def test_the_cpu_tiles_with_other_targets(setting):
    code = """
        from tests import backends, variants
        for case in variants.CASES[: 2 * len(variants.SHAPES)] + variants.SLAB_CASES[::5]:
            case(backends.Backend())
    """
    run_python(code, **setting)


def test_every_cuda_kernel_compiles_to_ptx():
    """The simulator accepts code that the compiler refuses."""
    pytest.importorskip("numba_cuda")
    assert int(run_python("from tests.ptx import compile_all; print(compile_all())").stdout) > len(
        variants.CASES + variants.SLAB_CASES
    )
