"""Every kind of kernel gives the reference's result, and every CUDA kernel compiles."""

import dataclasses
import inspect
import itertools

import numpy as np
import pytest

from numbapool._base.dtypes import FLOAT32
from numbapool._formulas.base import Gradient, Reduction
from numbapool._formulas.extreme import (
    Extreme,
    FlippedExtreme,
    FlippedRanks,
    Furthest,
    MaskedWinner,
    RankedExtreme,
    SlidingWinner,
    SparseExtreme,
)
from numbapool._formulas.linear import Linear
from numbapool._formulas.missing import Counting, Counts, SparseMean, SparseSpread, TooFew
from numbapool._formulas.nearest import Finish, Nearest
from numbapool._formulas.norm import SlidingPeakWinner
from numbapool._formulas.norm_gradient import NormShares, NormSlopes
from numbapool._formulas.order.statistics import Quantile, Statistic
from numbapool._formulas.pairwise import Added, Cleared, Divided, Filled, Pairwise
from numbapool._formulas.power_sums import PowerMoments, PowerSums
from numbapool._formulas.total import Gathered, ScaledTotal
from numbapool._formulas.variance import Excess, TameVariance
from numbapool._formulas.weighted import Weighted, WeightedWinner
from numbapool._kernels.pairwise import PairwiseVariant
from numbapool._kernels.relabel import RelabelVariant
from numbapool._kernels.scan import ScanVariant
from numbapool._kernels.scatter import ScatterVariant
from numbapool._kernels.segmented.frame import SegmentVariant
from numbapool._kernels.slabs.frame import SlabVariant
from numbapool._kernels.walk.variant import GENERAL, WalkVariant
from numbapool.cpu.moves import kernel as cpu_moves
from numbapool.cuda import moves as cuda_moves
from numbapool.cuda import unpool as cuda_unpool
from numbapool.cuda.walk.formulas import PairedExtreme
from tests.helpers import ptx, variants
from tests.helpers.backends import BACKENDS
from tests.helpers.processes import run_python

pytestmark = pytest.mark.slow

SLAB_FORMULAS = {SlidingWinner, Weighted, WeightedWinner}
FLIPPED_FORMULAS = {FlippedExtreme, FlippedRanks}
MISSING_FORMULAS, MASK_FORMULAS = {SparseMean, Counts, SparseSpread}, {MaskedWinner, Counting}
STENCIL_FORMULAS = {Gathered, SlidingPeakWinner, SparseExtreme, TooFew}


def _descendants(kind):
    children = (one for one in kind.__subclasses__() if one.__module__.startswith("numbapool"))
    return {one for child in children for one in {child} | _descendants(child)}


def _formulas(variants):
    return {type(getattr(one, "formula", one)) for one in variants}


def _tile_kind(variant):
    tile = variant.tile
    if variant.baked == GENERAL:
        return "general"
    return "folded" if tile.fold else "sliding" if tile.length > 1 else "single"


@pytest.fixture
def launch(backend, tmp_path):
    """Run some cases, compile the CUDA kernels that they reach, and return what those are."""

    def run(cases):
        with variants.recorded(backend) as (seen, sources):
            for case in cases:
                case(backend)
        if backend is BACKENDS["cuda"]:
            ptx.assert_compiles(sources, tmp_path)
        return seen

    return run


def test_every_field_of_a_formula_names_its_kernel():
    for kind in set().union(
        *map(_descendants, (Reduction, Gradient, Pairwise, Statistic, Finish))
    ) | {Linear, Nearest}:
        declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
        assert {field.name for field in dataclasses.fields(kind)} == declared, kind


def test_formulas_with_equal_fields_are_told_apart():
    plain, ranked = (kind(FLOAT32, FLOAT32, True) for kind in (Extreme, RankedExtreme))
    assert plain != ranked
    assert repr(plain) != repr(ranked)


def test_every_kind_of_walk_is_right(backend, launch):
    seen = [
        one
        for one in launch(variants.CASES + variants.FOOTPRINT_CASES)
        if isinstance(one, WalkVariant)
    ]
    on_cpu = backend is BACKENDS["cpu"]
    other_backend = "numbapool.cuda" if on_cpu else "numbapool.cpu"
    formulas = _descendants(Reduction) | _descendants(Gradient)
    formulas = {one for one in formulas if not one.__module__.startswith(other_backend)}
    formulas -= SLAB_FORMULAS | MISSING_FORMULAS | MASK_FORMULAS | STENCIL_FORMULAS | {Furthest}
    formulas -= FLIPPED_FORMULAS
    # The CPU's walk takes scaled sums only after an overflow, or for an integer result.
    formulas -= {ScaledTotal} if on_cpu else {RankedExtreme, TameVariance, PowerSums, PowerMoments}
    assert {type(one.formula) for one in seen if one.baked != GENERAL} == formulas
    # A general GPU kernel has no channels to pair.
    assert {type(one.formula) for one in seen if one.baked == GENERAL} == formulas - {PairedExtreme}
    for backward in False, True:
        chosen = [one for one in seen if one.tile.backward == backward]
        assert set(map(_tile_kind, chosen)) == {"general", "folded", "sliding", "single"}
        assert {one.index for one in chosen} == {np.dtype(np.int32), np.dtype(np.int64)}
        assert {one.tile.channels > 1 for one in chosen} == {False, True}
        assert {one.tile.whole for one in chosen} == {False, on_cpu}
    assert {one.tile.fold is None for one in seen if one.tile.footprint} == {False, on_cpu}
    assert {one.tile.channels for one in seen if one.tile.sideways} == (set() if on_cpu else {4, 8})


def test_every_kind_of_slab_kernel_is_right(backend, launch):
    launched, on_cpu = launch(variants.SLAB_CASES), backend is BACKENDS["cpu"]
    seen = [one for one in launched if isinstance(one, SlabVariant)]
    rescued = {(one.lifts, one.finishes) for one in seen if one.rescue}
    assert rescued >= (set() if on_cpu else {(True, False), (False, True)})
    assert {type(one.formula) for one in seen} >= SLAB_FORMULAS | FLIPPED_FORMULAS
    assert {one.index for one in seen} == {np.dtype(np.int32), np.dtype(np.int64)}
    assert {one.group for one in seen} >= (
        {(1, False)} if on_cpu else {(1, False), (2, False), (4, False), (4, True)}
    )
    assert {NormShares, NormSlopes} <= _formulas(launched)
    routers = [getattr(one, "variant", one) for one in launched]
    assert {one.by_indices for one in routers if isinstance(one, ScatterVariant)} == {False, True}
    flags = ["lifts", "finishes", "bordered", "weights_in_lanes", "undilated"]
    assert {bool(one.weight_period) for one in seen} == {False, on_cpu}
    for flag in flags + (["small_layers"] if on_cpu else ["one_channel", "aligned"]):
        assert {getattr(one, flag) for one in seen} == {False, True}, flag


def test_every_way_to_leave_cells_out_is_right(backend, launch):
    on_cpu = backend is BACKENDS["cpu"]
    seen = launch(variants.MISSING_CASES + variants.MASKED_CASES * on_cpu)
    formulas = _formulas(seen)
    assert formulas >= MISSING_FORMULAS | {
        Divided,
        Cleared,
        Filled,
        FlippedRanks,
        WeightedWinner,
    }
    assert formulas >= (MASK_FORMULAS if on_cpu else {PairedExtreme})


def test_every_way_to_read_a_border_or_a_footprint_is_right(backend, launch):
    seen = launch(variants.STENCIL_CASES)
    assert _formulas(seen) >= {Added, Excess, Gathered, SlidingPeakWinner}
    walks = [one for one in seen if isinstance(one, WalkVariant) and one.extras.borders]
    for backward in False, True:
        chosen = [one for one in walks if one.tile.backward == backward]
        assert set(map(_tile_kind, chosen)) >= {"general", "folded"}
        assert {bool(one.extras.cval) for one in chosen} == {False, True}
        bakes = {one.tile.row is not None for one in chosen if one.tile.fold}
        assert bakes == {False, backend is BACKENDS["cpu"]}
    reordered = {bool(one.tile.sideways.orders) for one in walks if one.tile.sideways}
    assert reordered == (set() if backend is BACKENDS["cpu"] else {False, True})
    assert any(one.tile.footprint for one in walks)
    assert any(one.pads_with_cval for one in walks) or backend is BACKENDS["cpu"]
    assert any(one.reads_footprint for one in walks)
    assert any(one.has_rims for one in seen if isinstance(one, SlabVariant))
    segmented = [one for one in seen if isinstance(one, SegmentVariant) and one.bordered_axes]
    assert {isinstance(one.formula, Gradient) for one in segmented} == {False, True}
    scans = {(one.lifts, one.finishes) for one in seen if isinstance(one, ScanVariant)}
    assert scans >= {(True, False), (False, True)}
    relabels = {(one.to_indices, one.near) for one in seen if isinstance(one, RelabelVariant)}
    assert relabels == set(itertools.product((False, True), repeat=2))


def test_every_kernel_that_reads_a_broadcast_where_is_right(launch):
    seen = launch(variants.WHERE_CASES)
    assert _formulas(seen) >= {SparseExtreme, TooFew}
    broadcasting = {
        (type(one), isinstance(one.formula, Gradient))
        for one in seen
        if getattr(one.baked if isinstance(one, SegmentVariant) else one, "broadcast", ())
    }
    forward = WalkVariant, SegmentVariant, SlabVariant, ScanVariant, PairwiseVariant
    backward = {(WalkVariant, True), (SegmentVariant, True)}
    assert broadcasting == {(kind, False) for kind in forward} | backward


def test_every_kind_of_segmented_kernel_is_right(backend, launch):
    seen = [one for one in launch(variants.SEGMENTED_CASES) if isinstance(one, SegmentVariant)]
    for kind in Reduction, Gradient:
        chosen = [one for one in seen if isinstance(one.formula, kind)]
        assert {one.index for one in chosen} == {np.dtype(np.int32), np.dtype(np.int64)}
        assert {one.planes > 1 for one in chosen} == {False, True}
    forward = [one for one in seen if isinstance(one.formula, Reduction)]
    assert {(one.lifts, one.finishes) for one in forward} == {(1, 1), (1, 0), (0, 1)}
    for flag in ("in_row", "short") if backend is BACKENDS["cpu"] else ("down",):
        assert {getattr(one.layout, flag) for one in forward} == {False, True}, flag


def test_every_kernel_of_a_statistic_is_right(backend, launch):
    launched = launch(variants.ORDER_CASES)
    seen = [one for one in launched if hasattr(one, "stager") or hasattr(one, "reader")]
    on_cpu, kinds = backend is BACKENDS["cpu"], {}
    for one in seen:
        formula = getattr(one, "stager", one).reader.formula
        kinds.setdefault(type(one).__name__.removesuffix("Variant"), set()).add(type(formula))
    names = ["Network", "Ranks", *(["Across", "Along"] if on_cpu else ["Selection"])]
    bitwise = {"Bitwise": {Quantile}} if on_cpu else {}
    assert kinds == dict.fromkeys(names, _descendants(Statistic)) | bitwise
    if not on_cpu:
        assert {one.bids for one in launched if hasattr(one, "bids")} == {False, True}
        assert {one.inside for one in seen if hasattr(one, "inside")} == {False, True}
        assert {(one.shared, one.lone) for one in seen if hasattr(one, "lone")} == set(
            itertools.product((False, True), repeat=2)
        )


def test_every_kernel_for_lines_is_right(backend, launch):
    seen = [
        one
        for one in launch(variants.LINES_CASES)
        if isinstance(getattr(one, "formula", 0), Linear)
    ]
    assert {one.formula.sums for one in seen} == {"cells", "weights", "both"}
    assert {(one.formula.lifts, one.formula.finishes) for one in seen} >= {(1, 1), (1, 0), (0, 1)}
    on_cpu = backend is BACKENDS["cpu"]
    for way in ("ragged", "sliding") if on_cpu else ("chunk", "row_chunk", "dense", "far"):
        assert {bool(getattr(one, way)) for one in seen} == {False, True}, way


def test_every_kernel_for_distances_is_right(launch):
    launched = (getattr(one, "variant", one) for one in launch(variants.DISTANCE_CASES))
    seen = [one.formula for one in launched if isinstance(getattr(one, "formula", 0), Nearest)]
    assert {type(one.finish) for one in seen if one.finish} == _descendants(Finish)
    assert {one.work.itemsize for one in seen} == {2, 4, 8}
    for flag in "tracks", "edged":
        assert {getattr(one, flag) for one in seen} == {False, True}, flag


def test_every_kind_of_move_is_right(backend, launch):
    launched, on_cpu = launch(variants.MOVING_CASES), backend is BACKENDS["cpu"]
    assert Furthest in {type(one.formula) for one in launched if isinstance(one, WalkVariant)}
    seen = [one for one in launched if isinstance(one, (cpu_moves if on_cpu else cuda_moves).Kind)]
    assert {one.index for one in seen} == {np.dtype(np.int32), np.dtype(np.int64)}
    assert {one.strands > 1 for one in seen} == {False, True}
    if on_cpu:
        kinds = {(one.pads, one.strands > 1) for one in seen}
        assert kinds == {(pads, woven) for pads in (False, True) for woven in (False, True)}
    else:
        assert {one.shifts for one in seen} == {False, True}
        assert {one.source.itemsize for one in seen} == {1, 2, 4, 8}
        steps = {(one.step, one.shared) for one in launched if isinstance(one, cuda_unpool.Kind)}
        assert steps == {("bid", False), *itertools.product(("place", "fetch"), (False, True))}


@pytest.mark.parametrize(
    "setting", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_DISABLE_JIT": 1}], ids=str
)
def test_the_cpu_tiles_with_other_targets(setting):
    code = """
        from tests.helpers import backends, variants
        walks, others = variants.CASES[: 2 * len(variants.SHAPES) : 3], variants.SLAB_CASES[4:6]
        for case in walks + others + variants.SEGMENTED_CASES[:1] + variants.MOVING_CASES[:1]:
            case(backends.Fenced())
        others = variants.LINES_CASES[1:2] + variants.DISTANCE_CASES[:1]
        for case in variants.ORDER_CASES[1:4:2] + others:
            case(backends.Fenced())
    """
    run_python(code, **setting)


@pytest.mark.stress
@pytest.mark.parametrize(
    "setting",
    [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_ENABLE_AVX": 0}, {"NUMBA_DISABLE_JIT": 1}],
    ids=str,
)
def test_every_cpu_kernel_with_other_targets(setting):
    code = """
        from tests.helpers import backends, variants
        for name, cases in vars(variants).items():
            for case in cases if name.endswith("CASES") else ():
                case(backends.Fenced())
    """
    run_python(code, timeout=3000, **setting)


def test_the_compiler_finishes_with_pixels_of_two_or_four_bytes():
    code = """
        import numpy as np, numbapool
        for shape in (23, 33, 2), (23, 20, 4):
            x = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            padded = np.pad(x, [(1, 0), (2, 0), (0, 0)], "symmetric")
            windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (0, 1))
            y = numbapool.max_pool(x, (2, 3), 1, "causal", layout="HWC", mode="reflect")
            assert np.array_equal(y, windows.max((-2, -1)))
    """
    run_python(code, timeout=120)
