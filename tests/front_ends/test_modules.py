"""`numbapool.torch`: replaced pooling modules, learnable layers, and data loaders."""

import copy
import pickle

import numpy as np
import pytest

import numbapool
from tests.helpers.backends import forget_plans
from tests.helpers.processes import run_python
from tests.helpers.torch_calls import channels_last, first, saved_by

torch = pytest.importorskip("torch")
nn = torch.nn

from numbapool.torch import Dilation2d, Erosion2d, replace_pooling  # noqa: E402

MODULES = [
    nn.MaxPool1d(3, 2, 1, ceil_mode=True),
    nn.MaxPool2d((3,), (), (1,), return_indices=True),
    nn.MaxPool2d([2, 3], (1, 2), (1, 0), dilation=2),
    nn.MaxPool3d(2, ceil_mode=True),
    nn.MaxPool3d(2, return_indices=True),
    nn.AvgPool1d(3, 2, 1),
    nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    nn.AvgPool3d((1, 2, 3), divisor_override=5),
    nn.AdaptiveMaxPool1d(3),
    nn.AdaptiveMaxPool2d((None, 3), return_indices=True),
    nn.AdaptiveMaxPool3d(2),
    nn.AdaptiveMaxPool3d(2, return_indices=True),
    nn.AdaptiveAvgPool2d(np.array([2, 3])),
    nn.AdaptiveAvgPool1d((4,)),
    nn.AdaptiveAvgPool2d(1),
    nn.AdaptiveAvgPool3d((2, None, 9)),
]


def replaced(module):
    return replace_pooling(copy.deepcopy(module))


def input_for(module, device, batch=(2,)):
    shape = *batch, 3, *(6, 7, 8)[-int(type(module).__name__[-2]) :]
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).round().to(device)


@pytest.mark.usefixtures("always_numbapool")
@pytest.mark.parametrize("module", MODULES, ids=str)
def test_a_replaced_module_gives_what_pytorch_does(device, module):
    ours, x = replaced(module), input_for(module, device)
    for given in x, channels_last(x), x[0], x[:0]:
        leaf = given.detach().requires_grad_()
        results = ours(leaf), module(leaf)
        torch.testing.assert_close(*results)
        y, expected = map(first, results)
        assert "Numbapool" in str(y.grad_fn) + str(y.grad_fn.next_functions)
        assert y.is_contiguous() or not expected.is_contiguous()
        grad = torch.randn_like(y)
        # PyTorch's own gradient of a padded mean can be wrong for channels-last CUDA tensors.
        expected = first(module(leaf.contiguous()))
        torch.testing.assert_close(*(torch.autograd.grad(one, leaf, grad) for one in (y, expected)))


@pytest.mark.usefixtures("always_numbapool")
def test_autocast_gives_pytorchs_dtypes(device):
    for module in MODULES:
        x = input_for(module, device, (0,)).bfloat16()
        with torch.autocast(device, torch.bfloat16):
            assert first(replaced(module)(x)).dtype == first(module(x)).dtype


@pytest.mark.usefixtures("always_numbapool")
def test_what_numbapool_reads_otherwise_is_left_to_pytorch():
    mean, x = nn.AvgPool2d(2), torch.arange(16).reshape(1, 4, 4)
    torch.testing.assert_close(replaced(mean)(x), mean(x))
    assert replaced(nn.AdaptiveAvgPool2d((0, 2)))(x.float()).shape == (1, 0, 2)
    traced = torch.fx.symbolic_trace(replaced(nn.Sequential(mean)))
    torch.testing.assert_close(traced(x.float()), mean(x.float()))
    with pytest.raises((RuntimeError, IndexError), match="imension"):
        replaced(mean)(x[0].float())


class Special(nn.MaxPool2d):
    pass


def network():
    torch.manual_seed(0)
    shared = nn.MaxPool2d(2)
    inner = nn.Sequential(nn.BatchNorm2d(4), nn.AvgPool2d(3, 1, 1), shared, nn.ReLU(inplace=True))
    return nn.Sequential(nn.Conv2d(3, 4, 3), shared, inner, Special(1), nn.AdaptiveAvgPool2d(1))


@pytest.mark.usefixtures("always_numbapool")
def test_a_model_is_changed_in_place_and_keeps_its_state():
    model, original, calls = network(), network(), []
    model[1].register_forward_hook(lambda *_: calls.append(1))
    assert replace_pooling(replace_pooling(model)) is model
    assert list(model.state_dict()) == list(original.state_dict())
    model.load_state_dict(original.state_dict())
    assert str(model).replace(", backend=numbapool", "") == str(original)
    assert str(model).count("backend=numbapool") == 4
    assert (type(model[3]), isinstance(model[1], nn.MaxPool2d)) == (Special, True)
    x = torch.randn(2, 3, 18, 18)
    torch.testing.assert_close(model(x), original(x))
    assert len(calls) == 2
    assert ((2, 4, 8, 8), torch.uint8) in saved_by(torch, model, x)
    assert ((2, 4, 16, 16), torch.float32) not in saved_by(torch, model, x)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not list"):
        replace_pooling([model])


@pytest.mark.filterwarnings(r"ignore::DeprecationWarning:torch\.")
def test_a_replaced_model_compiles_to_one_graph(device):
    model = replace_pooling(nn.Sequential(*network(), Dilation2d(4, 2))).to(device)
    graphs, x = [], torch.randn(2, 3, 18, 18, device=device)
    compiled = torch.compile(
        model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    torch.testing.assert_close(compiled(x), model(x))
    assert sum("numbapool" in str(node.target) for node in graphs[0].graph.nodes) == 5


@pytest.mark.filterwarnings("ignore")  # PyTorch's own, about TorchScript's deprecation.
@pytest.mark.usefixtures("always_numbapool")
def test_an_exported_model_needs_no_numbapool():
    model, x = replace_pooling(network()).eval(), torch.randn(2, 3, 18, 18)
    graphs = [torch.export.export(model, (x,), strict=strict).graph for strict in (False, True)]
    for graph in *graphs, torch.jit.trace(model, x).inlined_graph:
        assert "max_pool2d" in str(graph)
        assert "numbapool::" not in str(graph).replace("ops.numbapool.", "numbapool::")
    with pytest.raises(TypeError, match="cannot be scripted"):
        torch.jit.script(model)


def test_the_names_that_pickles_and_checkpoints_hold():
    for module in MODULES:
        kind = type(pickle.loads(pickle.dumps(replaced(module))))
        assert (kind.__module__, kind.__name__) == (
            "numbapool.torch.pooling",
            type(module).__name__,
        )
    for kind in Dilation2d, Erosion2d:
        assert kind.__module__ == "numbapool.torch.morphology"
        layer = pickle.loads(pickle.dumps(kind(5, (2, 3))))
        assert {key: one.shape for key, one in layer.state_dict().items()} == {"weight": (5, 2, 3)}


@pytest.mark.parametrize(("kind", "sign"), [(Dilation2d, 1), (Erosion2d, -1)])
def test_a_learnable_layer_equals_its_formula(device, kind, sign):
    layer = kind(3, (2, 3), stride=2, padding=0, dilation=(2, 1), device=device)
    assert not layer.weight.any()
    nn.init.normal_(layer.weight)
    x = torch.randn(2, 3, 7, 9, device=device, requires_grad=True)
    patches = nn.functional.unfold(x, (2, 3), (2, 1), stride=2).unflatten(1, (3, 6))
    expected = sign * (sign * patches + layer.weight.reshape(3, 6, 1)).amax(2).unflatten(2, (3, 4))
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer(x[0]), expected[0])
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (layer(x), expected))
    )
    layer.reset_parameters()
    assert not layer.weight.any()


def test_a_learnable_layer_refuses_bad_arguments():
    with pytest.raises(ValueError, match=r"\(N, 1, H, W\) or \(1, H, W\), not \(2, 3, 4, 4\)"):
        Dilation2d(1, 3)(torch.ones(2, 3, 4, 4))
    for bad in {"channels": 0}, {"size": (3, 3, 3)}, {"stride": 0}, {"padding": "full"}:
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
            Erosion2d(**{"channels": 1, "size": 3} | bad)


def test_forked_data_loaders_and_the_thread_count():
    code = """
        import sys, torch, numbapool
        torch.set_num_threads(3)
        x = torch.randn(1024, 1024, requires_grad=True)
        expected = numbapool.max_pool(x, 2)  # Large enough to start Numba's threads.
        expected.sum().backward()
        assert not {"torch._dynamo", "dask"} & set(sys.modules)

        def load(_):
            return numbapool.max_pool(x, 2).detach(), torch.get_num_threads()

        loader = torch.utils.data.DataLoader(
            range(4), collate_fn=load, num_workers=2, multiprocessing_context="fork", timeout=200
        )
        loaded = [(torch.equal(y, expected), threads) for y, threads in loader]
        print(loaded, torch.get_num_threads())
    """
    assert run_python(code, NUMBA_NUM_THREADS=2).stdout == f"{[(True, 1)] * 4} 3\n"


@pytest.mark.usefixtures("always_numbapool")
def test_a_rocm_tensor_is_left_to_pytorch_or_refused(monkeypatch):
    module, x = nn.MaxPool1d(2), torch.tensor([[1.0, 5.0, 4.0]], dtype=torch.float64)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert "Numbapool" in str(replaced(module)(x.clone().requires_grad_()).grad_fn)
    for name, value in ("is_cuda", True), ("is_cpu", False):
        monkeypatch.setattr(torch.Tensor, name, value)
    forget_plans()
    assert replaced(module)(x).tolist() == [[5]]
    with pytest.raises(TypeError, match=r"x is on an AMD GPU.*ROCm.*x\.cpu\(\)"):
        numbapool.max_pool(x, (1, 2))
