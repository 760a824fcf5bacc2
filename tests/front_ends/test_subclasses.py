"""Subclasses of `Tensor` take numbapool's kernels, and come back as from PyTorch's functions."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool._ops.function import Function
from tests.helpers.torch_calls import CALLS, by_numbapool, inputs

torch = pytest.importorskip("torch")

from numbapool.torch import accelerated, replace_pooling  # noqa: E402


class Scan(torch.Tensor):
    """It hands its metadata on to each result, as MONAI's `MetaTensor` does."""

    spacing = None

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        source = next((one for one in (*args, *(kwargs or {}).values()) if type(one) is cls), None)
        for one in result if isinstance(result, tuple) else [result]:
            if type(one) is cls and source is not None:
                one.spacing = source.spacing
        return result


class Picture(torch.Tensor):
    """Its results are plain, as those of torchvision's `tv_tensors` are."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


def scan(x):
    x = x.as_subclass(Scan)
    x.spacing = 2
    return x


def outline(result):
    return [(type(one), getattr(one, "spacing", None)) for one in result]


@pytest.mark.parametrize("name", CALLS)
def test_a_function_keeps_the_metadata_and_the_gradient(device, name):
    x, *weights = inputs(torch, name, device)
    y, expected = CALLS[name](scan(x), *weights), CALLS[name](x, *weights)
    assert outline([y]) == [(Scan, 2)]
    assert torch.equal(y, expected)
    gradients = (torch.autograd.grad(one.square().sum(), x)[0] for one in (y, expected))
    assert torch.equal(*gradients)


@pytest.mark.usefixtures("always_numbapool")
@pytest.mark.parametrize("wrap", [scan, lambda x: x.as_subclass(Picture)])
def test_every_way_returns_what_pytorch_does(device, wrap):
    x, module = (
        wrap(inputs(torch, "max_pool", device)[0]),
        partial(torch.nn.MaxPool2d, 2, return_indices=True),
    )
    expected = module()(x)
    direct = partial(numbapool.max_pool, window=2, layout="NCHW", return_indices=True)
    for pool in replace_pooling(module()), accelerated()(module()), lambda x: direct(x=x):
        pool(x)
        with mock.patch.object(Function, "run", side_effect=AssertionError):  # It is a replay.
            found = pool(x)
        assert by_numbapool(found)
        assert outline(found) == outline(expected)
        assert all(map(torch.equal, found, expected))


def test_out_is_returned_as_it_is():
    x = torch.arange(4.0)
    for given, out in (
        (scan(x), torch.empty(2)),
        (x, scan(torch.empty(2))),
        (scan(x), np.empty(2, "f")),
    ):
        assert numbapool.max_pool(given, 2, out=out) is out
        assert out.tolist() == [1, 3]


def test_a_mask_on_a_subclass_is_not_dropped():
    x = torch.arange(4.0).as_subclass(Picture)
    x.mask = np.array([True, False, False, False])
    with pytest.raises(TypeError, match="supported only for NumPy's arrays"):
        numbapool.max_pool(x, 2)


@pytest.mark.slow
@pytest.mark.filterwarnings(r"ignore::DeprecationWarning:torch\.")
def test_a_subclass_in_compiled_code():
    class Tagged(torch.Tensor):
        pass

    def pools(x):
        return module(x), numbapool.max_pool(x, 2, layout="NCHW")

    torch.compiler.reset()
    module, x = (
        replace_pooling(torch.nn.MaxPool2d(2, 2, 2)),
        torch.randn(1, 2, 8, 8).as_subclass(Tagged),
    )
    found = torch.compile(pools, backend="aot_eager")(x)
    assert [*map(type, found)] == [Tagged] * 2
    assert all(map(torch.equal, found, pools(x)))
