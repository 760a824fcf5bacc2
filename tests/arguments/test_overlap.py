"""One piece of memory at two addresses, as an input and as `out`."""

import mmap
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).random((600, 600), np.float32)


def _memmap(path, mode="r+"):
    return np.memmap(path, X.dtype, mode, shape=X.shape)


def _bare_map(path):
    with path.open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), X.dtype).reshape(X.shape)


def _through_a_link(path):
    if not (link := path.with_name("link")).exists():
        link.symlink_to(path)
    return _memmap(link)[:]


MAPS = {
    "memmap": _memmap,
    "link": _through_a_link,
    "ndarray": lambda path: np.asarray(_memmap(path)),
    "mmap": _bare_map,
    "memoryview": lambda path: np.asarray(memoryview(_memmap(path))),
    "as_strided": lambda path: np.lib.stride_tricks.as_strided(_memmap(path)),
    "DLPack": lambda path: np.from_dlpack(_memmap(path)),
    "from_numpy": lambda path: torch.from_numpy(_memmap(path)),
    "from_file": lambda path: torch.from_file(str(path), True, X.size).view(X.shape),
}


def _ordinary(like):
    return torch.zeros(X.shape) if isinstance(like, torch.Tensor) else np.zeros_like(X)


@pytest.fixture
def path(tmp_path):
    X.tofile(tmp_path / "x")
    return tmp_path / "x"


@pytest.mark.parametrize("target", MAPS)
@pytest.mark.parametrize("source", MAPS)
def test_two_maps_of_one_file(path, source, target):
    x, out = MAPS[source](path), MAPS[target](path)
    numbapool.dilate(_ordinary(x), size=3, out=_ordinary(out))  # So that there is a call to replay.
    numbapool.dilate(x, size=3, out=out)
    assert_array_equal(_memmap(path), numbapool.dilate(X, size=3))


def test_a_private_map_sees_what_is_written_to_its_file(path):
    numbapool.dilate(_memmap(path, "c"), size=3, out=_memmap(path))
    assert_array_equal(_memmap(path), numbapool.dilate(X, size=3))


def test_shared_memory_that_is_attached_twice():
    first = SharedMemory(create=True, size=X.nbytes)
    second = SharedMemory(first.name)
    first.unlink()
    x, out = (np.ndarray(X.shape, X.dtype, one.buf) for one in (first, second))
    x[:] = X
    assert_array_equal(numbapool.dilate(x, size=3, out=out), numbapool.dilate(X, size=3))


def test_no_temporary_is_taken_where_memory_cannot_be_shared(path):
    other, flat = _memmap(path.with_name("other"), "w+"), _bare_map(path)
    for x, out in [
        (_memmap(path), other),
        (np.asarray(_memmap(path)), other[:]),
        (X, flat),
        (flat, X.copy()[:]),
        (flat[:300], flat[300:]),
    ]:
        numbapool.dilate(x, size=3, out=out)
        tracemalloc.start()
        numbapool.dilate(x, size=3, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < out.nbytes / 4
