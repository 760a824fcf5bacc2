"""Calls `numbapool.ndimage` with junk and with views, and judges each outcome by SciPy's."""

import inspect
import warnings
from collections import Counter
from unittest import mock

import numpy as np
from scipy import ndimage as scipy

from numbapool import ndimage
from numbapool.ndimage import _handover
from tests.helpers import fences
from tests.helpers.forms import pick
from tests.helpers.fuzz import JUNK, report
from tests.helpers.views import random_view

FUNCTIONS = [name for name in ndimage.__all__ if not name.endswith("_structure")]
#: The kinds of error that SciPy raises for a bad argument.
REFUSALS = TypeError, ValueError, RuntimeError, OverflowError
MODES = "reflect", "constant", "nearest", "mirror", "wrap"


class HandedOverError(Exception):
    """Raised in place of a call of SciPy, which junk can crash or keep busy for days."""


def _parameters(name):
    return [one for one in inspect.signature(getattr(ndimage, name)).parameters if one != "kwargs"]


def _cells(rng, shape):
    return rng.integers(1, 100, shape) * (rng.random(shape) < 0.8)


def _ordinary(rng, name, shape):
    x = _cells(rng, shape).astype(float)
    x.flat[0] = 0  # Without a 0, distances differ from SciPy's.
    weights = rng.integers(1, 5, [3] * (1 if name.endswith("1d") else len(shape))) / 2
    known = {"input": x, "size": 3, "sigma": 0.5, "weights": weights, "rank": 1, "percentile": 30}
    return {key: value for key, value in known.items() if key in _parameters(name)}


def _junk_for(parameter):
    """An `output` is written to, so arrays are copied. SciPy too lists all of its `axes`."""
    for value in JUNK:
        if not (parameter == "axes" and type(value) is range and value[9:]):
            yield value.copy() if type(value) is np.ndarray else value


def _is_harmless(value):
    """Tell whether SciPy can be given a value. It checks too few lengths."""
    if isinstance(value, np.ndarray):
        return value.ndim < 5  # A default element has 3 cells along each axis.
    if type(value) in (int, float, np.uint8, np.uint64):
        return not 100 < abs(value) < np.inf
    return not isinstance(value, range | list) or len(value[:9]) < 9


def _assert_same(found, expected):
    np.testing.assert_allclose(found, expected, 1e-12, 1e-10, strict=True)


def _outcome_of(function, arguments):
    try:
        result = function(**arguments)
    except Exception as error:
        return error
    return result[0] if type(result) is tuple else result  # Nearest cells may tie.


def _judge_junk(name, arguments, value):
    before = arguments["input"].copy() if type(arguments["input"]) is np.ndarray else None
    found = _outcome_of(getattr(ndimage, name), arguments)
    if before is not None:
        np.testing.assert_array_equal(arguments["input"], before, "input has changed")
    if isinstance(found, HandedOverError):
        return "handed over"
    if isinstance(found, REFUSALS):
        return "refused"
    if not _is_harmless(value):
        assert isinstance(found, np.ndarray | MemoryError), repr(found)
        return "too large"
    if (
        "sampling" in arguments
        and type(value) in (int, float, np.int8, tuple)
        and np.min(value) < 0
    ):
        return "unchecked"  # With a negative one, SciPy misses the nearest cells.
    expected = _outcome_of(getattr(scipy, name), arguments)
    if isinstance(found, Exception):
        assert type(found) is type(expected), repr(found)
        return "refused"
    if isinstance(expected, Exception):
        return "refused only by SciPy"
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    # The manual lists how rounding, masks, NaN and infinities differ.
    if found.dtype not in (float, bool) or np.ma.isMA(found) or not np.isfinite(found).all():
        return "unchecked"
    _assert_same(found, expected)
    return "compared"


def junk_in_every_argument(functions=FUNCTIONS):
    """Return how many calls had each outcome."""
    rng, outcomes, failures = np.random.default_rng(0), Counter(), []
    with (
        mock.patch.object(_handover, "scipys", side_effect=HandedOverError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        for name in functions:
            for parameter in _parameters(name):
                mode = {"mode": "constant"} if parameter == "cval" else {}
                for value in _junk_for(parameter):
                    arguments = _ordinary(rng, name, (3, 4)) | {parameter: value} | mode
                    try:
                        outcomes[_judge_junk(name, arguments, value)] += 1
                    except Exception as error:
                        failures.append(report(name, arguments, error))
    assert not failures, f"{len(failures)} calls went wrong:\n" + "\n".join(failures)
    return outcomes


def calls_on_views(seed, functions=FUNCTIONS):
    """Each call comes six times with other cells, so that the last ones are replays."""
    outcomes = Counter()
    for name in functions:
        rng = np.random.default_rng([seed, *name.encode()])
        for shape in (5, 19), (3, 4, 9):
            arguments = _ordinary(rng, name, shape)
            arguments |= {"mode": pick(rng, MODES)} if "mode" in _parameters(name) else {}
            layout = rng.integers(2**32)
            for _ in range(6):
                cells = _ordinary(rng, name, shape)["input"]
                x = fences.copy(random_view(np.random.default_rng(layout), cells))
                with fences.around_allocations():
                    found = getattr(ndimage, name)(**arguments | {"input": x})
                _assert_same(found, getattr(scipy, name)(**arguments | {"input": x.copy()}))
                outcomes["compared"] += 1
    return outcomes
