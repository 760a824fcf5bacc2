"""Both backends equal the plain loops, forward and backward, in every kind of kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbapool
from tests.helpers import checks, reference, strategies
from tests.helpers.backends import BACKENDS, Simulator, kernels
from tests.helpers.reference import Geometry
from tests.helpers.strategies import affordable, directions, examples

SLOW = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("wide", "slabs")]
KINDS = ["general", "specialised", *SLOW]


def check_many(backend, kind, check, **options):
    """Draw cases and `options`. Where each case costs a compile, there are fewer."""
    compiled = not isinstance(backend, Simulator)
    shares = {"general": 0.7, "specialised": 0.07, "wide": 0.03, "slabs": 0.04}
    share = shares[kind] if compiled else 0.15 if kind == "slabs" else 0.4
    # The general kernels are shared among geometries, and the slab kernels among most.
    few = {"general": [np.float32, np.float16, np.uint8], "slabs": [np.float32]}.get(kind)

    @examples(share)
    @given(
        strategies.cases(affordable(backend, *few) if few else strategies.dtypes),
        st.booleans(),
        st.integers(0, 2**16),
        st.fixed_dictionaries(options),
    )
    def run(case, baked, plan, drawn):
        families = ("slabs", "scatter") if kind == "slabs" else ("walk",)
        specialised = baked if kind == "wide" else kind != "general"
        with kernels(*families, specialised=specialised, wide=kind == "wide", plan=plan):
            check(backend, *case, **drawn.pop("division", {}), **drawn)

    run()


@pytest.mark.parametrize("kind", KINDS)
def test_max_and_min(backend, kind):
    saved = st.sampled_from([None, "indices", "offsets"])
    check_many(backend, kind, checks.check_extreme, largest=directions(backend), saved=saved)


def result_types(backend, kind):
    every = st.sampled_from(strategies.FLOATS + strategies.INTEGERS)
    return st.none() | (affordable(backend, np.int16, every=every) if kind == "general" else every)


@pytest.mark.parametrize("kind", KINDS)
def test_mean(backend, kind):
    check_many(
        backend,
        kind,
        checks.check_total,
        mean=st.just(True),
        dtype=result_types(backend, kind),
        division=strategies.divisions,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_sum(backend, kind):
    check_many(
        backend, kind, checks.check_total, mean=st.just(False), dtype=result_types(backend, kind)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_lp(backend, kind):
    check_many(backend, kind, checks.check_norm, p=strategies.powers, give_y=st.booleans())


@examples(0.4)
@given(strategies.cases(affordable(BACKENDS["cpu"])))
def test_the_backends_pick_the_same_cells(case):
    x, geometry, _ = case
    with kernels():
        cpu, cuda = (
            one.max_pool(x, **vars(geometry), return_indices=True, return_offsets=True)
            for one in BACKENDS.values()
        )
    for a, b, expected in zip(cpu, cuda, reference.extreme(x, geometry, True), strict=True):
        checks.assert_same(a, b)
        checks.assert_same(a, expected)


@given(strategies.shapes_and_geometries())
def test_output_shape(case):
    shape, geometry = case
    assert numbapool.output_shape(shape, **vars(geometry)) == reference.output_shape(
        shape, geometry
    )


@examples(0.25)
@given(st.data())
def test_small_elements_that_a_gpu_loads_several_at_a_time(data):
    def pair(values):
        return data.draw(st.tuples(values, values))

    shape = (
        2,
        data.draw(st.integers(1, 9)),
        data.draw(st.sampled_from([8, 12, 16])),
        data.draw(st.integers(1, 3)),
    )
    x = data.draw(
        strategies.arrays(shape, st.sampled_from([np.uint8, np.int16, np.float16]))
    ).copy()
    padding = data.draw(st.sampled_from(["same", "same_lower", "causal"]))
    geometry = Geometry(
        (1, 2),
        pair(st.integers(2, 5)),
        (data.draw(st.integers(1, 2)), 1),
        padding,
        pair(st.integers(1, 2)),
    )
    with kernels(specialised=True):
        y = BACKENDS["cuda"].min_pool(x, **vars(geometry))
    checks.assert_same(y, reference.extreme(x, geometry, False)[0])
