"""The stand-in checks the calls that tests make. This checks all of those in the source."""

import ast
from pathlib import Path

import pytest

import tnbayes as tb
from tests import real_cupy

SOURCE = Path(tb.__file__).parent
pytestmark = pytest.mark.skipif(not real_cupy.MODULES, reason="needs CuPy's wheel, though no GPU")


def dotted(node):
    """The name `linalg.solve`, for `xp.linalg.solve` or `namespace(a).linalg.solve`; None for what is not CuPy's."""
    if isinstance(node, ast.Attribute):
        owner = node.value.func if isinstance(node.value, ast.Call) else node.value
        if ast.unparse(owner).split(".")[-1] in ("xp", "_xp", "cupy", "namespace"):
            return node.attr
        if isinstance(node.value, ast.Attribute) and (inner := dotted(node.value)):
            return f"{inner}.{node.attr}"
    return None


def test_cupy_has_every_name_and_keyword():
    names = set()
    for node in (node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text("utf-8")))):
        if name := dotted(node):
            real_cupy.check_call("cupy", name)
            names.add(name)
        elif isinstance(node, ast.Call) and (name := dotted(node.func)):
            real_cupy.check_call("cupy", name, len(node.args), tuple(word.arg for word in node.keywords if word.arg))
    assert {"RawModule", "cuda.Stream", "linalg.cholesky"} <= names


def test_the_checks_can_fail():
    with pytest.raises(AttributeError):
        real_cupy.check_call("cupy", "linalg.svdvals")
    with pytest.raises(TypeError):
        real_cupy.check_call("cupy", "sum", 1, ("where",))
    with pytest.raises(AssertionError, match="undefined"):
        real_cupy.compile_text("__global__ void f() { g(); }", ())
