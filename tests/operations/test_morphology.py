"""Morphology obeys its laws on both backends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import checks, reference, strategies
from tests.helpers import morphology_reference as plain
from tests.helpers.strategies import examples


@pytest.mark.slow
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
@pytest.mark.slow
def test_erosion_is_the_dual_of_dilation(backend, kind):
    @examples(0.2)
    @given(strategies.morphology_cases(kind, dtypes=st.sampled_from([np.uint8, np.float32])))
    def run(case):
        x, element = case
        floating = reference.is_float(plain.result_dtype(x, element))
        flip = np.negative if floating else np.invert  # Both reverse the order of their whole type.
        x, keywords = x.astype(plain.result_dtype(x, element)), element.keywords()
        cval = 0 if set(element.modes) == {"ignore"} else flip(x.dtype.type(element.cval))
        dual = backend.dilate(flip(x), **keywords | {"cval": cval})
        checks.assert_same(backend.erode(x, **keywords), flip(dual))

    run()
