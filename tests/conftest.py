"""Chooses a real GPU or the simulator, before anything imports Numba, and sets up Hypothesis."""

import ctypes
import os
from functools import partial
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import quicken


def _has_gpu():
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        library.cuInit(0) == 0
        and library.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value > 0
    )


if not _has_gpu():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0"

if SIMULATED:
    import_module("tests.helpers.simulator").install()

# Threads that spin after a launch would hold up the other workers.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "passive"
quicken.collect_seldom()
# So that each call runs the kernel that it is meant to test.
os.environ["NUMBAPOOL_POSTPONE"] = "0"
# JAX would take most of a GPU's memory. Arrays can be sharded over its devices on the CPU.
os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_NUM_CPU_DEVICES": "4"}

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=2000, derandomize=False, print_blob=True, **_COMMON)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test, pyfuncitem.obj = pyfuncitem.obj, partial(quicken.with_room, pyfuncitem.obj)
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips", action="store_true", help="fail a skipped test unless it needs a real GPU"
    )
    parser.addoption("--stress", action="store_true", help="also run the tests marked stress")


def pytest_itemcollected(item):
    if item.get_closest_marker("interpreted"):
        item.add_marker("stress")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--stress"):
        config.hook.pytest_deselected(
            items=[one for one in items if one.get_closest_marker("stress")]
        )
        items[:] = [one for one in items if not one.get_closest_marker("stress")]


def pytest_runtest_setup(item):
    if SIMULATED and item.get_closest_marker("gpu"):
        pytest.skip("needs a real GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and item.config.getoption("--forbid-skips")
        and not item.get_closest_marker("gpu")
    ):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(params=["cpu", "cuda"], scope="session")
def backend(request):
    from tests.helpers.backends import BACKENDS

    return BACKENDS[request.param]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def always_numbapool(torch, monkeypatch):
    """Leave no call of PyTorch's pools to it for being small."""
    from numbapool.torch import _choice
    from tests.helpers.backends import forget_plans

    monkeypatch.setattr(_choice, "_pays", lambda call: True)
    forget_plans()
    yield
    forget_plans()
