"""The operations' records are whole, and the kernel cache watches the code that it must."""

import ast
import dataclasses
import inspect
import re
from unittest import mock

import pytest

import numbapool
from numbapool._entry import public
from numbapool._formulas.base import Gradient, Reduction
from numbapool._formulas.order.statistics import Statistic
from numbapool._formulas.pairwise import Pairwise
from numbapool._jit import source
from numbapool._ops import arguments, extremes
from numbapool._ops.function import FUNCTIONS, parses
from numbapool._ops.record import Op
from tests.helpers.processes import ROOT


def test_no_field_of_a_record_has_a_default():
    for field in dataclasses.fields(Op):
        assert field.default is field.default_factory is dataclasses.MISSING, field.name


def test_a_second_operation_of_one_name_is_refused():
    with pytest.raises(ValueError, match="an operation named max_pool already"):
        public(dataclasses.replace(extremes.MAX_POOL))(lambda x: None)
    assert FUNCTIONS["max_pool"].public is numbapool.max_pool


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_record_fits_its_signature_and_its_schema(name):
    op, parameters = FUNCTIONS[name].op, inspect.signature(FUNCTIONS[name].public).parameters
    typed = [
        key for key, one in parameters.items() if re.search("Array|Data|Window", one.annotation)
    ]
    typed = [one for key in typed for one in (op.entries if key == "separable" else [key])]
    assert {*op.arrays} - {"shape"} == {*typed} - {"out"}
    assert op.lead == typed[0]
    assert sorted(re.findall(r"Tensor\?? (\w+)", op.schema.arguments)) == sorted(typed[:-1])
    shaped = any(role.takes_shape for role in op.arrays.values())
    assert ("SymInt[]? shape, int[]? order" in op.schema.arguments) == shaped
    assert op.schema.with_winners == any(key.startswith("return_") for key in parameters)


def test_a_gradient_does_not_parse_its_arguments_again(torch):
    x = torch.ones(6, requires_grad=True)
    parses.clear()
    with mock.patch.object(arguments, "sliding_window", wraps=arguments.sliding_window) as parse:
        for _ in range(2):
            numbapool.max_pool(x, 3, 1).sum().backward()
    assert parse.call_count == 1


def test_at_most_four_private_modules_lie_at_the_top():
    assert len(list(source.PACKAGE.glob("_[a-z]*.py"))) <= 4


def test_the_cache_watches_every_layer_that_a_backend_can_import():
    layers = re.search(r'"cpu \| cuda",.*?\]', (ROOT / "pyproject.toml").read_text(), re.DOTALL)
    assert set(re.findall(r"\w+", layers[0])) == set(source.LAYERS)
    formulas = [Reduction, Gradient, Pairwise, Statistic]
    for kind in formulas:
        formulas += kind.__subclasses__()
        package, layer, *_ = kind.__module__.split(".")
        assert package != "numbapool" or layer in source.LAYERS, kind


def test_the_cache_ignores_docstrings_and_nothing_else():
    for path in (one for layer in source.LAYERS for one in (source.PACKAGE / layer).rglob("*.py")):
        text = path.read_bytes()
        lines, nodes = text.splitlines(True), ast.walk(ast.parse(text))
        kinds = ast.Module, ast.ClassDef, ast.FunctionDef
        docs = [one.body[0] for one in nodes if isinstance(one, kinds) and ast.get_docstring(one)]
        for doc in sorted(docs, key=lambda doc: -doc.lineno):
            before, after = lines[doc.lineno - 1], lines[doc.end_lineno - 1]
            lines[doc.lineno - 1 : doc.end_lineno] = [
                before[: doc.col_offset] + after[doc.end_col_offset :]
            ]
        assert source.code_of(path) == b"".join(lines), path
