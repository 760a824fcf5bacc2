"""The examples in the docs, the demo and the benchmark run as they are written."""

import doctest
import json

import numpy as np
import pytest
from PIL import Image

import numbapool.pooling
from tests.backends import ROOT, run_python


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("pooling", "morphology", "rearranging", "missing")),
    ],
)
def test_the_examples_in_the_docs(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("```", "\n")
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    )
    assert outcome.attempted
    assert not outcome.failed


def test_the_autograd_example(torch):
    page, names = (ROOT / "docs/pooling.md").read_text(encoding="utf-8"), {}
    exec(page.split("```python\n")[-1].split("```")[0], names)
    x = torch.randperm(50).double().reshape(1, 2, 5, 5).requires_grad_()
    assert torch.autograd.gradcheck(names["MaxPool"].apply, x)


@pytest.mark.parametrize(
    "module",
    [
        numbapool.pooling,
        numbapool.morphology,
        numbapool.adaptive,
        numbapool.rearrange,
        numbapool.unpooling,
    ],
)
def test_the_examples_in_docstrings(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed


def run_module(name, *arguments):
    argv = [name, *map(str, arguments)]
    return run_python(
        f"import runpy, sys; sys.argv = {argv!r}; runpy.run_module({name!r}, run_name='__main__')"
    ).stdout


def test_the_demo(tmp_path):
    pytest.importorskip("skimage")
    printed = run_module("examples.demo", "--output", tmp_path / "demo.png")
    assert [line.split()[0] for line in printed.splitlines() if " ms" in line] == [
        "max",
        "min",
        "mean",
        "top-hat",
    ]
    with Image.open(tmp_path / "demo.png") as picture:
        assert np.asarray(picture).std() > 30


def test_the_benchmark(torch, tmp_path):
    rows, peers = ["video", "box3"], ["torch", "opencv"]
    printed = run_module(
        "benchmarks", "--rows", *rows, "--peers", *peers, "--json", tmp_path / "out.json"
    )
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    for result, row, peer in zip(results, rows, peers, strict=True):
        assert (result["row"], list(result["peers_ms"])) == (row, [peer])
        assert f"| {result['floors']:.2f} " in printed
