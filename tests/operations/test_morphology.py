"""Morphology equals the plain loops on both backends, and obeys its laws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import checks, reference, strategies
from tests.helpers import morphology_reference as plain
from tests.helpers.backends import BACKENDS, Simulator, kernels
from tests.helpers.strategies import affordable, directions, examples

COMPOUNDS = ["opening", "closing", "white_tophat", "black_tophat", "morphological_gradient"]
#: A seed for random tiles and cuts, or None for the planner's own.
PLANS = st.integers(0, 2**16).map(lambda seed: seed if seed % 3 else None)


@pytest.mark.parametrize("kind", ["box", "footprint", "weights"])
def test_dilation_and_erosion(backend, kind):
    @examples(0.5)
    @given(
        strategies.morphology_cases(kind, dtypes=affordable(backend)), directions(backend), PLANS
    )
    def run(case, largest, plan):
        with kernels(plan=plan):
            checks.check_morphology(backend, *case, largest)

    run()


def test_small_footprints_on_large_arrays(backend):
    """They are baked into walks, so on a real backend each costs a compile."""

    @examples(0.4 if isinstance(backend, Simulator) else 0.1)
    @given(strategies.morphology_cases("footprint", ["ignore"], geometry=False), st.booleans())
    def run(case, largest):
        with kernels(specialised=True):
            checks.check_morphology(backend, *case, largest)

    run()


@pytest.mark.parametrize("kind", ["footprint", "weights"])
def test_offsets_and_gradients(backend, kind):
    @examples(0.25)
    @given(
        strategies.morphology_cases(kind, modes=["ignore"], dtypes=affordable(backend)),
        directions(backend),
        st.booleans(),
        PLANS,
        st.data(),
    )
    def run(case, largest, saved, plan, data):
        x, element = case
        grads = affordable(backend).filter(reference.is_float)
        grad = data.draw(strategies.arrays(plain.output_shape(x.shape, element), grads))
        with kernels(plan=plan):
            checks.check_morphology_gradients(backend, x, element, grad, largest, saved)

    run()


def test_compound_operations(backend):
    cases = st.sampled_from(["box", "footprint", "weights"]).flatmap(
        lambda kind: strategies.morphology_cases(kind, geometry=False, dtypes=affordable(backend))
    )

    @examples(0.3)
    @given(cases, st.sampled_from(COMPOUNDS), PLANS)
    def run(case, name, plan):
        with kernels(plan=plan):
            checks.check_compound(backend, *case, name)

    run()


def test_a_flat_opening_is_idempotent_and_never_above_x(backend):
    cases = strategies.morphology_cases(
        "footprint",
        ["ignore", "wrap"],
        geometry=False,
        dtypes=st.sampled_from([np.uint8, np.float32]),
    )

    @examples(0.2)
    @given(cases)
    def run(case):
        x, keywords = np.nan_to_num(case[0]), case[1].keywords(geometry=False)
        for operation, bounded in (
            (backend.opening, np.less_equal),
            (backend.closing, np.greater_equal),
        ):
            y = operation(x, **keywords)
            assert bounded(y, x).all()
            checks.assert_same(operation(y, **keywords), y)

    run()


@pytest.mark.parametrize("kind", ["footprint", "weights"])
def test_erosion_is_the_dual_of_dilation(backend, kind):
    @examples(0.2)
    @given(strategies.morphology_cases(kind, dtypes=st.sampled_from([np.uint8, np.float32])))
    def run(case):
        x, element = case
        floating = reference.is_float(plain.result_dtype(x, element))
        flip = np.negative if floating else np.invert  # Both reverse the order of their whole type.
        x, keywords = x.astype(plain.result_dtype(x, element)), element.keywords()
        cval = 0 if element.mode == "ignore" else flip(x.dtype.type(element.cval))
        dual = backend.dilate(flip(x), **keywords | {"cval": cval})
        checks.assert_same(backend.erode(x, **keywords), flip(dual))

    run()


@examples(0.2)
@given(strategies.morphology_cases("weights", ["ignore"], dtypes=st.just(np.float32)), PLANS)
def test_the_backends_pick_the_same_taps(case, plan):
    x, element = case
    with kernels(plan=plan):
        cpu, cuda = (
            one.erode(x, **element.keywords(), return_offsets=True) for one in BACKENDS.values()
        )
    for a, b in zip(cpu, cuda, strict=True):
        checks.assert_same(a, b)
