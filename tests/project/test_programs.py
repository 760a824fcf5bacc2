"""Docstrings are complete, and the examples, the demo and the benchmark run as they are written."""

import dataclasses
import doctest
import inspect
import json
import re
import runpy
from functools import partial
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import numbapool
from tests.helpers.processes import ROOT, run_python
from tests.project.test_interface import TORCH_SIGNATURES

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if ">>>" in text])
def test_the_examples_in_the_docs(page):
    text = PAGES[page].replace("```", "\n")
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    )
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("page", PAGES)
def test_the_links_in_the_docs(page):
    assert page == "README.md" or f"]({page})" in PAGES["README.md"]
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]


def public_names(module):
    return {name: getattr(module, name) for name in module.__all__}


@pytest.fixture(
    params=[
        *(f"numbapool.{name}" for name, one in public_names(numbapool).items() if callable(one)),
        # These names are pinned to `__all__`, and can be had without PyTorch.
        *(f"numbapool.torch.{name}" for name in TORCH_SIGNATURES),
    ]
)
def public(request):
    """A public callable, and the names that `import *` gives beside it."""
    module, _, name = request.param.rpartition(".")
    names = public_names(pytest.importorskip(module))
    return names[name], names


def sections_of(function):
    """Return the text under each heading of a docstring, and not of one that is inherited."""
    _, *parts = re.split(r"^(.+)\n-{3,}\n", inspect.cleandoc(function.__doc__ or ""), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def names_in(section):
    """List the names that head the entries of a section, as in ``a, b : description``."""
    heads = re.findall(r"^[^\s:][^:\n]*", section, flags=re.M)
    return [name.strip() for head in heads for name in head.split(",")]


def test_a_docstring_describes_the_call(public):
    function, names = public
    sections, signature = sections_of(function), inspect.signature(function)
    assert sorted(names_in(sections.get("Parameters", ""))) == sorted(signature.parameters)
    assert ("Returns" in sections) == (signature.return_annotation != "None")
    assert set(names_in(sections.get("See Also", ""))) <= set(names)


def test_the_examples_in_a_docstring(public):
    function, names = public
    name, parser = function.__name__, doctest.DocTestParser()
    examples = parser.get_examples(sections_of(function).get("Examples", ""))
    assert any(re.search(rf"\b{name}\(", one.source) for one in examples), "no example calls it"
    test = parser.get_doctest(function.__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))


def run_module(name, *arguments):
    argv = [name, *map(str, arguments)]
    return run_python(
        f"import runpy, sys; sys.argv = {argv!r}; runpy.run_module({name!r}, run_name='__main__')"
    ).stdout


@pytest.mark.slow
def test_the_demo(tmp_path):
    pytest.importorskip("skimage")
    printed = run_module("examples.demo", "--output", tmp_path / "demo.png")
    assert [line.split()[0] for line in printed.splitlines() if " ms" in line] == [
        "max",
        "min",
        "mean",
        "top-hat",
        "median",
    ]
    with Image.open(tmp_path / "demo.png") as picture:
        assert np.asarray(picture).std() > 30


@pytest.mark.slow
def test_the_picture_in_the_readme(tmp_path):
    pytest.importorskip("matplotlib")
    runpy.run_module("examples.picture")["main"](tmp_path / "picture.png")
    with Image.open(tmp_path / "picture.png") as new, Image.open(ROOT / "docs/picture.png") as old:
        # The fonts and the margins vary a little with Matplotlib's version.
        assert abs(np.asarray(new.reduce(20), int) - np.asarray(old.reduce(20))).mean() < 5


@pytest.mark.slow
def test_a_network_learns_an_element(torch, capsys):
    runpy.run_module("examples.learn_element", run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.02


@pytest.mark.slow
def test_the_ssim_loss(torch, device, capsys):
    with torch.backends.cudnn.flags(allow_tf32=False):
        runpy.run_module("examples.ssim")["compare"]((2, 3, 40, 50), device, repeats=1)
    assert capsys.readouterr().out.count("loss 0.") == 2  # It checks the values itself.


@pytest.mark.slow
def test_the_pyramid(tmp_path, capsys, monkeypatch):
    zarr = pytest.importorskip("zarr")
    volume = np.random.default_rng(0).random((9, 12, 20), np.float32)
    zarr.create_array(tmp_path / "in", data=volume, chunks=(2, 3, 4))
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "in"), str(tmp_path / "out")])
    runpy.run_module("examples.pyramid", run_name="__main__")
    printed = capsys.readouterr().out
    assert "For labels, give --labels" in printed.splitlines()[0]
    assert "100% Completed" in printed
    for level in "123":
        volume = numbapool.avg_pool(volume, (2, 2, 2), ceil_mode=True)
        np.testing.assert_allclose(zarr.open_array(tmp_path / "out" / level)[:], volume, 1e-6)
    with pytest.raises(SystemExit):
        runpy.run_module("examples.pyramid", run_name="__main__")
    assert "exists already" in capsys.readouterr().err


@pytest.mark.slow
def test_the_pyramid_of_labels(tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    labels = np.random.default_rng(0).choice(np.uint64([0, 5, 2**64 - 1]), (5, 6, 9))
    zarr.create_array(tmp_path / "in", data=labels, chunks=(2, 3, 4))
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "in"), str(tmp_path / "out"), "--labels"])
    runpy.run_module("examples.pyramid", run_name="__main__")
    for level in "123":
        labels = numbapool.majority_pool(labels, (2, 2, 2), ceil_mode=True)
        np.testing.assert_array_equal(
            zarr.open_array(tmp_path / "out" / level)[:], labels, strict=True
        )


SMALL_STACK = 32, 128, 160


@pytest.mark.slow
def test_the_nuclei(tmp_path):
    pytest.importorskip("dask")
    from examples import nuclei

    volume, planted = nuclei.stack(SMALL_STACK)
    stages = nuclei.segment(volume)
    assert ((planted[1:] != planted[:-1]) & (planted[1:] * planted[:-1] > 0)).any()  # Some touch.
    overlaps = nuclei.matches(stages.labels, planted)
    assert nuclei.count(stages.labels) == nuclei.count(planted) == (overlaps > 0.7).sum() > 10
    np.testing.assert_array_equal(nuclei.through_dask(volume).labels, stages.labels, strict=True)
    nuclei.draw(volume, stages, tmp_path / "nuclei.png")
    with Image.open(tmp_path / "nuclei.png") as picture:
        last = np.asarray(picture.convert("L"))[2:-2, -2 - SMALL_STACK[2] : -2]
    np.testing.assert_array_equal(last > 0, stages.labels[len(volume) // 2] > 0)


@pytest.mark.slow
def test_the_benchmark_of_nuclei(torch, monkeypatch, capsys):
    from benchmarks import nuclei, timing

    on_the_cpu = (partial(one, device="cpu") for one in nuclei.GPU_PEERS["torch"])
    wrong = nuclei.Library(lambda: iter([("median", np.copy)]))
    peers = {name: nuclei.CPU_PEERS[name] for name in ("scipy", "opencv")}
    peers |= {"torch": nuclei.Library(*on_the_cpu), "wrong": wrong}
    monkeypatch.setattr(nuclei, "CPU_PEERS", peers)
    monkeypatch.setattr(timing, "milliseconds", lambda call, gpu: 1.0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    rows, _ = nuclei.measure(False, print, (24, 96, 96))  # It compares the labels.
    assert (rows[-1]["step"], rows[-1]["best peer"]) == ("sum of 6", 6)
    assert re.findall(r"(\w+) is left out", capsys.readouterr().err) == ["wrong"]


@pytest.mark.slow
def test_xarray(capsys):
    pytest.importorskip("xarray")
    runpy.run_module("examples.coarsen_xarray", run_name="__main__")  # It checks its own result.
    assert "dask.array<avg_pool, shape=(4, 45, 90)" in capsys.readouterr().out


@pytest.mark.slow
def test_the_benchmark(torch, tmp_path):
    rows, peers = ["video", "box3", "median3", "blur2"], ["torch", *["opencv"] * 3]
    printed = run_module(
        "benchmarks", "--rows", *rows, "--peers", *peers, "--json", tmp_path / "out.json"
    )
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    for result, row, peer in zip(results, rows, peers, strict=True):
        assert (result["row"], list(result["peers_ms"])) == (row, [peer])
        assert f"| {result['floors']:.2f} " in printed
    pytest.importorskip("matplotlib")
    run_module("benchmarks.charts", tmp_path / "chart.svg", tmp_path / "out.json")
    assert all(f">{name}<" in (tmp_path / "chart.svg").read_text() for name in rows + peers)


@pytest.mark.slow
def test_the_benchmark_of_jax(torch):
    pytest.importorskip("jax")
    from benchmarks import __main__, xla

    for row in (one for one in xla.CASES if getattr(one, "train", False)):
        small = dataclasses.replace(row, batch=(2, 2), item=(4, 9, 9))
        with mock.patch.object(xla, "SECONDS", 0):
            assert xla.measure(small, gpu=False)["speed-up"] > 0  # It compares the results.
    assert list(__main__.measure(small, False, ["jax"], "")["peers_ms"]) == ["jax"]


@pytest.mark.slow
def test_the_search_for_cliffs(torch, monkeypatch):
    from benchmarks.cliffs import draws, pool_draws, search, summary

    small, large = (pool_draws.draws(300, 0, cells, cells * 2**10) for cells in (2**16, 2**26))
    assert [one._replace(shape=()) for one in small] == [one._replace(shape=()) for one in large]
    pool = next(
        one for one in small if (one.operation, one.output, one.window) == ("max", "saved", 3)
    )
    mask = next(
        one
        for one in draws.draws("masks", 0, 2**10, 2**30)
        if (one.function, one.window, one.axes) == ("dilate", 3, (0, 1))
    )
    monkeypatch.setattr(search, "_SECONDS", 0)
    monkeypatch.setattr(search.timing, "floor", lambda *_: 1.0)

    def measured(draw):
        return {"draw": "", "kind": draw.kind, "call": draw.name} | search.measure(draw, gpu=False)

    results = [measured(pool), measured(mask)]
    assert [(one.get("failure"), one["left_out"]) for one in results] == [(None, {})] * 2
    assert {"SciPy", "PyTorch"} <= set(results[1]["peers_ms"])
    # A call that loses is in two tables, and one that wins only in that of the floors.
    printed = summary.summary([results[0] | {"speed_up": 0.5}, results[1] | {"speed_up": 2.0}])
    assert [printed.count(one.name) for one in (pool, mask)] == [2, 1]

    def wrong_in_one_cell(x, dilate=numbapool.dilate, **options):
        y = dilate(x, **options)
        y[11, 13] ^= True
        return y

    monkeypatch.setattr(numbapool, "max_pool_backward", lambda grad, x, *_, **__: x)
    monkeypatch.setattr(numbapool, "dilate", wrong_in_one_cell)
    assert summary.summary([measured(pool), measured(mask)]).count("wrong result") == 2


@pytest.mark.slow
def test_the_benchmark_of_whole_models(torch, monkeypatch):
    from benchmarks import networks, training

    # These are the published networks' counts.
    for network, count in (networks.resnet18, 11_689_512), (networks.squeezenet, 1_235_496):
        assert sum(one.numel() for one in network().parameters()) == count
    monkeypatch.setattr(training, "_interleaved", lambda steps, *_: [[4], [4], [2], [1]])
    row = training.measure(training.Case("stem", 1), gpu=False)
    assert [row[name] for name in ("copy", "replace_pooling", "accelerated")] == [1, 2, 4]
    assert row["MiB after"] < row["MiB before"]
