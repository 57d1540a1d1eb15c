"""`tnbayes.kernels.formulas` as CUDA functions, written out by calling each formula on the names of its arguments."""

import inspect
from collections.abc import Callable
from typing import Any


class _Term:
    def __init__(self, text: str) -> None:
        self.text = text

    def __pow__(self, exponent: float) -> _Term:
        assert exponent == 0.5
        return _Term(f"sqrt({self.text})")


def _operator(symbol: str, order: int) -> Callable[[_Term, Any], _Term]:
    def apply(term: _Term, other: Any) -> _Term:
        operands = [term.text, other.text if isinstance(other, _Term) else f"T({other!r})"]
        return _Term(f"({f' {symbol} '.join(operands[::order])})")

    return apply


for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    setattr(_Term, f"__{_name}__", _operator(_symbol, 1))
    setattr(_Term, f"__r{_name}__", _operator(_symbol, -1))


def as_cuda(formula: Callable[..., tuple]) -> str:
    """A function of the same name. It takes a reference for each result, after the formula's own arguments."""
    names = list(inspect.signature(formula).parameters)
    results = formula(*map(_Term, names))
    arguments = [f"T {name}" for name in names] + [f"T& result{i}" for i in range(len(results))]
    body = " ".join(f"result{i} = {result.text};" for i, result in enumerate(results))
    return f"__device__ inline void {formula.__name__}({', '.join(arguments)}) {{ {body} }}\n"
