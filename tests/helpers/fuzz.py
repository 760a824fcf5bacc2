"""Calls every public function with hostile arguments, and judges each outcome by the oracle.

`python -m tests.helpers.fuzz BACKEND SEED CALLS` runs more extreme calls than the tests do. With
`views` after that, it runs filters on views instead.
"""

import dis
import inspect
import math
import re
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import partial
from unittest import mock

import numpy as np
from numpy.lib.stride_tricks import as_strided

import numbapool
from numbapool._kernels import task
from tests.helpers import fences, forms, oracle
from tests.helpers.backends import BACKENDS, by_distances, forget_plans, kernels
from tests.helpers.forms import numbers, pick
from tests.helpers.operations import OPERATIONS
from tests.helpers.views import families_used, random_view

FUNCTIONS = sorted(set(numbapool.__all__) - {"__version__", "show_config"})
ROWS = {name: row for row in OPERATIONS.values() for name in row.answers}
#: The functions that take no array, and so have no row: their answers, and ordinary arguments.
WITHOUT_ARRAYS = {
    "disk": (partial(oracle.ball, 2), {"radius": 2}),
    "ball": (partial(oracle.ball, 3), {"radius": 2}),
    "output_shape": (oracle.output_shape, {"window": 2}),
    "block_padding": (oracle.block_padding, {"block": 2}),
}
ARRAYS = ("grad", "x", "y", "labels", "indices", "offsets", "out", "where")
LIMIT = 2**31 - 1
#: No machine has the memory for so many cells.
IMPOSSIBLE = 2**48

SELF_CONTAINING = []
SELF_CONTAINING.append(SELF_CONTAINING)
#: Any of them may replace any argument.
JUNK = [
    *(None, True, False, ..., object(), len, int, slice(2), {}, {2: 2}, {2}, iter([2, 2])),
    *("", "2", "same", "\0", "NCHW", "ß", "float32", "i4,(", "x" * 10**6, b"\2\2", bytearray(2)),
    *(0, 1, -1, -2, LIMIT, 2**31, 2**32 + 2, 2**63, -(2**63), 2**64 + 2, 10**400, -(10**5000)),
    *(0.0, 2.0, 2.5, -0.5, 1e300, 1e-300, 5e-324, math.inf, -math.inf, math.nan, 2j),
    *(Fraction(5, 2), np.uint8(255), np.int8(-128), np.uint64(2**64 - 1), np.float16(2), np.True_),
    *(np.timedelta64(1, "ns"), np.datetime64("2020"), np.str_("wrap"), np.ma.masked),
    *((), [], [[]], [None], [2, None], ["2", "2"], [2] * 65, [[2, 2], [2]], [2.0, 2.0], (-1, -1)),
    *(range(1, 3), range(10**12), range(10**30), SELF_CONTAINING, [10**5000] * 2, [[[[2]]]]),
    *(np.array(2), np.array([2, 2]), np.ones((2, 2), int), np.zeros(0), np.zeros((0, 2), int)),
    *(np.array([2, 2], object), np.array(["a"]), np.zeros(2, "c8"), np.zeros(2, "i4,i4")),
    *(np.zeros(2, "M8[s]"), np.zeros(2, np.longdouble), np.zeros(2, "V0"), np.ones((1,) * 32)),
]
LENGTHS = [1, 1, 2, 2, 3, 7, 46341, 2**16, 10**9, 2**30, LIMIT - 1, LIMIT]
#: Values that an argument may well take. A row has those of its own options.
EXTREMES = {
    "ceil_mode": [True],
    "return_indices": [True],
    "return_offsets": [True],
    "nan_policy": ["omit"],
    "mode": ["constant", "nearest", "reflect", "mirror", "wrap"],
    "cval": [math.nan, -math.inf, 1e300, 2**70, 0.5],
    "order": ["crd"],
    "radius": [0, 0.99, 5, 2**0.5],
    "output_size": [1, 5, 11, (None, 2), LIMIT],
}


def parameters_of(name):
    return inspect.signature(getattr(numbapool, name)).parameters


def _answer(name, arguments):
    answer = ROWS[name].answers[name] if name in ROWS else WITHOUT_ARRAYS[name][0]
    return oracle.ask(answer, name, arguments)


def _geometry(rng, parameters):
    """Draw a window, a stride and a padding that may be huge, but that mostly give few results."""
    spans = []
    for _ in "HW":
        taps, gap = pick(rng, LENGTHS), pick(rng, LENGTHS[: pick(rng, [2, 6, None])])
        taps = 2 if "weights" in parameters else min(taps, (LIMIT - 1) // gap + 1)
        extent = (taps - 1) * gap + 1
        before = pick(rng, [0, extent // 2, extent - 1, max(extent - 3, 0), pick(rng, LENGTHS)])
        after = pick(rng, [max(extent - before - 1, 0), extent - 1, pick(rng, LENGTHS)])
        room = before + after + 5 - extent
        stride = min(max(pick(rng, LENGTHS), room // 3), LIMIT)
        spans.append((taps, stride, gap, (before, after)))
    window, stride, dilation, padding = zip(*spans, strict=True)
    padding = pick(rng, [padding] * 4 + ["same", "same_lower", "causal"])
    drawn = {"window": window, "size": window, "stride": stride, "dilation": dilation}
    drawn["padding"] = padding
    if "block" in parameters:  # Few huge blocks fit, and those that do have huge results.
        edges = pick(rng, [0, 0, 1, ((0, 2), (3, 3)), ((1, 1), 0), (2**30, LIMIT - 2), padding])
        block = pick(rng, [1, 2, (2, 1), (1, 2), (1, 3), stride])
        drawn = {"block": block, "padding": edges, "crops": edges}
    return {name: value for name, value in drawn.items() if name in parameters}


def _ordinary(rng, name):
    """Return the arguments of a call that works, but for those with a value per window."""
    parameters = parameters_of(name)
    if row := ROWS.get(name):
        needed = [one.of for one in row.gradients if one.name == name]
        arguments = row.form.ordinary(rng, parameters, needed) | row.plain[0]
    else:
        x, where = forms.array_and_axes(rng)
        arguments = where | {"shape": x.shape} | WITHOUT_ARRAYS[name][1]
    return {key: value for key, value in arguments.items() if key in parameters}


def _labels(rng, shape, hostile):
    dtype = np.dtype(pick(rng, ["i8", "i8", "u8", "u1", "i4"]) if hostile else "i8")
    wild = [-1, -2, -(2**63), 2**63 - 1, 2**31, 2**32, 2**32 + 1, 255, 256, 12, 24, 10**9 // 2]
    labels = np.where(rng.random(shape) < 0.5, rng.choice(wild, shape), rng.integers(0, 5, shape))
    return (labels if hostile else rng.integers(0, 4, shape)).astype(dtype)


def _add_per_window(rng, name, arguments, parameters):
    """Give a gradient the arrays that suit its other arguments."""
    if "grad" not in parameters or "x" not in parameters:
        return
    arguments["grad"], shape = None, (2, 1, 2)
    with suppress(oracle.Unreadable, oracle.TooLarge):
        shape = oracle.ask(partial(oracle.result_shape, ROWS[name].form.read), name, arguments)
    arguments["grad"] = numbers(rng, shape)
    kinds = [kind for kind in ("indices", "offsets") if kind in parameters]
    if kinds and rng.integers(2):
        arguments[pick(rng, kinds)] = _labels(rng, shape, hostile=True)
        if rng.integers(2) and type(arguments["x"]) is np.ndarray:
            arguments["x"] = arguments["x"].shape


def ordinary_call(rng, name):
    arguments, parameters = _ordinary(rng, name), parameters_of(name)
    _add_per_window(rng, name, arguments, parameters)
    return arguments


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


MANGLERS = [
    _read_only,
    np.ravel,
    np.transpose,
    lambda array: array[:0],
    lambda array: array[..., :0],
    lambda array: array[..., 1:],
    lambda array: array[None],
    lambda array: array[..., ::-1],
    lambda array: array.astype(complex),
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: np.repeat(array, 2, -1)[..., ::2],
    lambda array: as_strided(array, strides=[0] * array.ndim),
    lambda array: as_strided(array, strides=[array.itemsize] * array.ndim),
    lambda array: as_strided(array, strides=[one // 2 for one in array.strides]),
]


def with_junk(rng, name, parameter, value):
    """Return arguments of which one is hostile."""
    # Without that mode, any number but 0 would be refused unread.
    mode = {"mode": "constant"} if parameter == "cval" else {}
    return ordinary_call(rng, name) | {parameter: value} | mode


def draw(rng, name):
    """Return hostile arguments."""
    arguments, parameters = _ordinary(rng, name), parameters_of(name)
    usable = set(parameters) - ({"size", "weights"} - set(arguments))
    arguments |= _geometry(rng, usable) if rng.integers(4) else {}
    extremes = EXTREMES | (ROWS[name].extremes if name in ROWS else {})
    for extreme in sorted(extremes.keys() & parameters):
        arguments |= {extreme: pick(rng, extremes[extreme])} if rng.integers(3) == 0 else {}
    _add_per_window(rng, name, arguments, parameters)
    if "indices" in arguments and "x" not in parameters and rng.integers(2):
        arguments["indices"] = _labels(rng, arguments["indices"].shape, rng.integers(2))
    if "out" in parameters and rng.integers(3) == 0:
        with suppress(oracle.Unreadable, oracle.TooLarge):
            result = _answer(name, arguments)
            arguments["out"] = np.full_like(result[0] if type(result) is tuple else result, 7)
    arrays = [one for one, value in arguments.items() if type(value) is np.ndarray and value.ndim]
    if arrays and rng.integers(3) == 0:
        chosen = "out" if "out" in arrays and rng.integers(2) else pick(rng, arrays)
        arguments[chosen] = pick(rng, MANGLERS)(arguments[chosen])
    elif arrays and (own := rng.spawn(1)[0]).integers(2):  # This leaves later draws as they are.
        arguments |= {key: random_view(own, arguments[key]) for key in arrays if key in ARRAYS}
    return arguments


_EXTREMA = "max_pool", "min_pool", "dilate", "erode", "closing", "white_tophat"
_MEANS = "avg_pool", "sum_pool", "std_pool", "var_pool"
_STATISTICS = "median_pool", "quantile_pool", "majority_pool"
#: For each kernel family: some functions that it takes, and dtypes for them.
FILTERS = {
    "walk": (_EXTREMA + _MEANS, ["f4", "f4", "u1", "f2"]),
    "packed": (_EXTREMA, ["u1", "i1", "?", "u2", "i2"]),
    "slabs": (_EXTREMA + _MEANS[:2], ["f4", "u1", "i2"]),
    "scan": (_MEANS[2:], ["f4"]),
    "segmented": (_MEANS, ["f4"]),
    "network": (_STATISTICS, ["f4", "u1"]),
    "ranks": (_STATISTICS, ["f4", "u1"]),
    "bitwise": (_STATISTICS[:2], ["u1", "i2", "f2"]),
    "selection": (_STATISTICS, ["f4", "u1"]),
    "lines": (("gaussian_blur", "correlate", "area_pool"), ["f4", "u1"]),
    "distances": (("distance_transform", "expand_labels"), ["u1"]),
    "balls": (("dilate", "erode", "opening"), ["?"]),
}
#: The family that each backend lacks.
LACKS = {"cpu": "packed", "cuda": "bitwise"}
#: Shapes, and the axes to pool.
_IMAGES = [
    ((5, 37), (0, 1)),
    ((2, 4, 19), (1, 2)),
    ((2, 4, 7, 3), (1, 2)),
    ((3, 4, 13), (0, 1, 2)),
    ((4, 45), (1,)),
    ((2, 5, 18), (1,)),
]


def _window_for(rng, family, rank):
    if family == "balls":
        return (numbapool.disk, numbapool.ball)[rank - 2](pick(rng, [2, 2.5]))
    box = (*map(int, rng.integers(1, 4, rank - 1)), int(rng.integers(2, 5)))
    if family in ("scan", "segmented") or rng.integers(3):
        return box
    footprint = rng.random(box) < 0.7
    footprint.flat[rng.integers(footprint.size)] = True
    return footprint


def draw_filter(rng, family):
    """Return a function's name, and arguments with a view that a family can take."""
    name, dtype = (pick(rng, options) for options in FILTERS[family])
    shape, axes = pick(rng, _IMAGES[: 4 if family == "balls" else None])
    x = rng.integers(1, 100, shape) * (rng.random(shape) < pick(rng, [0.1, 0.9]))
    x = random_view(rng, (x - 50 * (dtype[0] == "i")).astype(dtype, pick(rng, "CCCF")))
    window = _window_for(rng, family, len(axes))
    modes = ["ignore", *EXTREMES["mode"][: -1 if family == "balls" else None]]
    mode = tuple(pick(rng, modes) for _ in axes) if rng.integers(2) else ("ignore",) * len(axes)
    drawn = {"x": x, "labels": x, "axes": axes, "mode": mode, "cval": int("constant" in mode)}
    drawn |= {"window": window, "size" if type(window) is tuple else "footprint": window}
    drawn |= {"q": 0.3, "sigma": 0.4, "distance": 2, "output_size": 3, "stride": 1}
    if name == "correlate":
        drawn["weights"] = numbers(rng, (2,) * len(axes))
    if family != "balls":
        drawn["padding"] = pick(rng, ["same", "same_lower", "valid", "causal"])
    if family not in ("balls", "packed") and rng.integers(4) == 0:
        lengths = [pick(rng, [1, length, length]) for length in shape]
        drawn["where"] = random_view(rng, rng.random(lengths) < 0.8)
    return name, {key: value for key, value in drawn.items() if key in parameters_of(name)}


def _assert_clear(error, name):
    """An error is clear if numbapool raised it on purpose, and it names an argument or an axis."""
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last.tb_next:
        last = last.tb_next
    assert frame.f_globals["__name__"].startswith("numbapool"), "it is another library's error"
    assert dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS", "it is an accident"
    words = [*parameters_of(name), "axis", "result"]
    assert re.search(rf"\b({'|'.join(words)})\b", str(error)), "it names no argument"
    assert len(str(error)) < 500, "it is too long to read"


def _magnification(arguments):
    """Return by how much the manual says that `p` magnifies rounding error."""
    p = float(arguments.get("p", 1))
    return max(1 / p, p if "grad" in arguments and p < math.inf else 1)


def _assert_equal(actual, expected, magnified):
    if type(expected) is tuple:
        assert type(actual) is tuple
        for pair in zip(actual, expected, strict=True):
            _assert_equal(*pair, magnified)
    elif type(expected) is np.ndarray and expected.dtype.kind == "f":
        finite = abs(expected[np.isfinite(expected)])
        error = 64 * magnified * float(np.finfo(expected.dtype).eps)
        scale = max(error * float(finite.max(initial=0)), float(np.finfo(expected.dtype).tiny))
        np.testing.assert_allclose(actual, expected, error, scale, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def _fits_a_gpu(array):
    return array.dtype.kind in "biufc" and array.dtype.isnative and array.ndim


def _can_take(out, expected):
    expected = np.asarray(expected[0] if type(expected) is tuple else expected)
    if (out.shape, out.dtype) != (expected.shape, expected.dtype) or not out.flags.writeable:
        return False
    starts = sorted(np.dot(place, out.strides) for place in np.ndindex(out.shape))
    return all(np.diff(starts) >= out.itemsize)


def judge(backend, name, arguments, overlap, may_refuse):
    """Make a call, and return "answered", "unchecked", "refused" or "too large", if that is right.

    With `overlap`, `out` is the first input if it can be. `may_refuse` allows the refusal of
    a call that the oracle answers.
    """
    arrays = {key: value for key, value in arguments.items() if key in (*ARRAYS, "weights")}
    if not all(_fits_a_gpu(one) for one in arrays.values() if isinstance(one, np.ndarray)):
        backend = BACKENDS["cpu"]
    moved = {key: backend.put(one) for key, one in arrays.items() if type(one) is np.ndarray}
    lead = next((key for key in ARRAYS if key in moved), None)
    if overlap and "out" in moved and arguments["out"].shape == arguments[lead].shape:
        moved["out"] = moved[lead]
    expected = None
    try:
        expected = _answer(name, arguments)
    except oracle.TooLarge as large:
        if large.cells < IMPOSSIBLE:
            return "too large"
    except oracle.Unreadable:
        pass
    before = {key: backend.get(array).tobytes() for key, array in moved.items()}
    try:
        result, outcome = getattr(numbapool, name)(**arguments | moved), "answered"
    except (TypeError, ValueError) as error:
        _assert_clear(error, name)
        out = arguments.get("out" if moved.get("out") is not moved.get(lead) else lead)
        bad_out = "out" in moved and not _can_take(out, expected)
        assert may_refuse or expected is None or bad_out, "it is valid"
        outcome = "refused"
    except Exception as error:
        if expected is not None or not re.search("Memory|MEMORY", repr(error)):
            raise
        outcome = "too large"
    for key, array in moved.items():
        if outcome != "answered" or array is not moved.get("out"):
            assert backend.get(array).tobytes() == before[key], f"{key} has changed"
    if outcome == "answered":
        assert expected is not None, "the arguments have no meaning"
        results = result if type(result) is tuple else (result,)
        assert arguments.get("out") is None or results[0] is moved["out"]
        results = [backend.get(one) if hasattr(one, "copy_to_host") else one for one in results]
        result = tuple(results) if type(result) is tuple else results[0]
        if (magnified := _magnification(arguments)) > 2**17:  # Any value is within rounding.
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            return "unchecked"
        _assert_equal(result, expected, magnified)
    return outcome


def _judge_all(backend, calls, may_refuse=False):
    """Return how many calls had each outcome. Report all that go wrong."""
    outcomes, failures = Counter(), []
    with fences.around_allocations(), warnings.catch_warnings(), np.printoptions(threshold=30):
        warnings.simplefilter("error")
        for name, arguments, overlap in calls:
            try:
                outcomes[judge(BACKENDS[backend], name, arguments, overlap, may_refuse)] += 1
            except Exception as error:
                failures.append(report(name, arguments, error))
    assert not failures, f"{len(failures)} calls went wrong:\n" + "\n".join(failures[:2000])
    return outcomes


def report(name, arguments, error):
    def brief(value):
        if isinstance(value, np.ndarray):
            return f"<{value.dtype} {value.shape} {value.strides}>"
        with suppress(ValueError):  # Python does not print an integer of thousands of digits.
            return repr(value)[:80]

    listed = ", ".join(f"{key}={brief(value)}" for key, value in arguments.items())
    cause = " ".join(f"{error!r} {error.__context__ or ''}".split())
    return f"{name}({listed}): {cause[:400]}"


def junk_in_every_argument(backend, functions=FUNCTIONS):
    rng = np.random.default_rng(0)
    calls = (
        (name, with_junk(rng, name, parameter, value), False)
        for name in functions
        for parameter in parameters_of(name)
        for value in JUNK
    )
    return _judge_all(backend, calls, may_refuse=True)


def extreme_calls(backend, seed, count, functions=FUNCTIONS, specialised=False):
    """With `specialised`, small arrays get the kernels that large ones would."""
    # With a generator for each function, a new one leaves the others' draws as they were.
    rngs = {name: np.random.default_rng([seed, *name.encode()]) for name in functions}
    names = (functions[at % len(functions)] for at in range(count))
    calls = ((name, draw(rngs[name], name), rngs[name].integers(2) == 0) for name in names)
    with mock.patch.object(task, "SPECIALISE_FROM", 0 if specialised else 2**62):
        forget_plans()
        try:
            return _judge_all(backend, calls)
        finally:
            forget_plans()


def _forcing(family, **how):
    if family == "balls":
        return by_distances(**how)
    return kernels(*[family] * (family not in ("lines", "distances")), specialised=True, **how)


def filters_on_views(backend, seed, count, families=tuple(FILTERS)):
    """Make `count` calls in each kernel family. Count their outcomes, and the families that ran."""
    outcomes = Counter()
    for family in families:
        rng = np.random.default_rng([seed, *family.encode()])
        for how, share in ({}, count - count // 2), ({"parts": True, "wide": True}, count // 2):
            calls = ((*draw_filter(rng, family), False) for _ in range(share))
            with _forcing(family, **how), families_used() as used:
                outcomes += _judge_all(backend, calls) + used
    return outcomes


if __name__ == "__main__":
    run = filters_on_views if sys.argv[4:] == ["views"] else extreme_calls
    print(run(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
