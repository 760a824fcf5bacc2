"""Every public call gives the reference's answer or a clear error, whatever its arguments."""

import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from numbapool import cpu, cuda
from tests.helpers import fuzz
from tests.helpers.processes import run_python

#: Between them, they have every kind of argument.
FEW = [
    "adaptive_avg_pool",
    "avg_pool",
    "block_padding",
    "depth_to_space",
    "disk",
    "erode",
    "lp_pool_backward",
    "max_pool_backward",
    "max_unpool",
    "space_to_batch",
]
# Any function that has a parameter which none of those has is added to them.
for name in fuzz.FUNCTIONS:
    if set(fuzz.parameters_of(name)).difference(*map(fuzz.parameters_of, FEW)):
        FEW.append(name)
SETTINGS = {
    # It checks the bounds of every access, and costs no compile.
    "interpreted": ("cpu", {"NUMBA_DISABLE_JIT": 1}),
    # The fences see what this setting cannot.
    "compiled": ("cpu", {"NUMBA_BOUNDSCHECK": 1}),
    "simulated": ("cuda", {"NUMBA_ENABLE_CUDASIM": 1}),
}
#: Numba loads SciPy's BLAS, whose buffers for many threads would take up the cap.
LEAN = {"OPENBLAS_NUM_THREADS": 1}
stress = pytest.mark.stress


def capped(setting, function, *arguments, module="fuzz"):
    """Fuzz in a process that may take another 512 MiB, and return the counts of what happened."""
    backend, environment = SETTINGS[setting]
    arguments = (backend, *arguments) if module == "fuzz" else arguments
    code = f"""
        import json, re, resource
        from pathlib import Path
        from tests.helpers import {module} as fuzz
        if {setting == "simulated"}:
            __import__("tests.helpers.simulator").helpers.simulator.install()
        used = re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())
        resource.setrlimit(resource.RLIMIT_DATA, [int(used[1]) * 2**10 + 2**29] * 2)
        print(json.dumps(fuzz.{function}(*{arguments!r})))
    """
    return Counter(json.loads(run_python(code, timeout=3000, **environment | LEAN).stdout))


@pytest.mark.parametrize(
    ("setting", "functions"),
    [
        pytest.param("interpreted", FEW, marks=pytest.mark.slow),
        pytest.param("compiled", fuzz.FUNCTIONS, marks=stress),
    ],
    ids=["a few functions", "all functions"],
)
def test_junk_in_every_argument(setting, functions):
    outcomes = capped(setting, "junk_in_every_argument", functions)
    assert outcomes["refused"] > outcomes["answered"] > 20 * len(functions)


@pytest.mark.parametrize("specialised", [False, True], ids=["general", "specialised"])
@pytest.mark.parametrize(
    ("setting", "count"),
    [
        ("interpreted", 235),
        ("simulated", 108),
        # Each kernel that is compiled stays in memory, so a process has room for only so many.
        *(pytest.param("compiled", count, marks=stress) for count in (360, 396, 432)),
        pytest.param("simulated", 3600, marks=stress),
    ],
)
def test_extreme_calls(setting, count, specialised):
    seed = count + specialised
    outcomes = capped(setting, "extreme_calls", seed, count, fuzz.FUNCTIONS, specialised)
    assert outcomes["answered"] > outcomes["refused"] > count / 20


@stress
@pytest.mark.gpu
@pytest.mark.parametrize("specialised", [False, True], ids=["general", "specialised"])
@pytest.mark.parametrize("share", range(6))
def test_extreme_calls_on_a_gpu(share, specialised):
    """It runs in this process, for `compute-sanitizer` to watch."""
    count = 90 if specialised else 300
    outcomes = fuzz.extreme_calls("cuda", share, count, fuzz.FUNCTIONS[share::6], specialised)
    assert outcomes["answered"] > count / 3


def check_views(outcomes, backend, family, count):
    """Most calls must have been answered, by the family, and some in place if it can do that."""
    families = (cpu if backend == "cpu" else cuda).FAMILIES
    reads_views = family == "lines" or any(
        one.reads_views for one in families if one.name == family
    )
    assert min(outcomes["answered"], outcomes[family]) > count / 2, outcomes
    assert bool(outcomes[f"{family} in place"]) == reads_views, outcomes


@stress
@pytest.mark.parametrize(
    ("setting", "family"),
    [
        (setting, family)
        for setting, (backend, _) in SETTINGS.items()
        for family in fuzz.FILTERS
        if family != fuzz.LACKS[backend]
    ],
)
def test_filters_on_views(setting, family):
    count = 24 if setting == "compiled" else 60
    outcomes = capped(setting, "filters_on_views", count, count, [family])
    check_views(outcomes, SETTINGS[setting][0], family, count)


@stress
@pytest.mark.gpu
@pytest.mark.parametrize("family", [one for one in fuzz.FILTERS if one != fuzz.LACKS["cuda"]])
def test_filters_on_views_on_a_gpu(family):
    check_views(fuzz.filters_on_views("cuda", 60, 60, [family]), "cuda", family, 60)


@stress
def test_junk_in_every_argument_of_ndimage():
    outcomes = capped("interpreted", "junk_in_every_argument", module="fuzz_ndimage")
    assert outcomes["refused"] > outcomes["compared"] > 2000


@stress
@pytest.mark.parametrize("setting", ["interpreted", "compiled"])
def test_ndimage_on_views(setting):
    assert capped(setting, "calls_on_views", 0, module="fuzz_ndimage")["compared"] > 300


@pytest.mark.parametrize("mode", ["ignore", "reflect"])
def test_a_window_of_a_billion_on_three_cells(backend, mode):
    assert_array_equal(backend.dilate(np.float32([1, 3, 2]), size=10**9, mode=mode), [3, 3, 3])


def test_a_result_that_no_array_could_hold(backend):
    with pytest.raises(ValueError, match=r"shape \(4294967296, 4294967296\), which no array"):
        backend.max_pool(np.zeros((2, 2), np.float32), 1, padding=2**31 - 1)


def test_a_dtype_is_not_taken_for_an_equal_value_that_came_before():
    x = np.ones(2, np.float32)
    assert numbapool.sum_pool(x, 2, dtype=np.float32(2)).dtype == np.float32
    with pytest.raises(TypeError, match=r"dtype must be .*, not 2\.0"):
        numbapool.sum_pool(x, 2, dtype=2.0)
