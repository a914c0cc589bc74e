"""Mathematical functions of one operand."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..runtime import arithmetic
from ..translate import Old, call, translates
from ._elementwise import is_integral

_FIRST_VERSION_WITH_TIES_TO_EVEN = 3_001_000

# Both formats and torch have the same names for these.
_WITH_FLOAT_RESULTS = """
    exp expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfinv lgamma digamma sigmoid
"""
_KEEPING_THE_DTYPE = "sign square floor ceil trunc"


def _as_float(x: Tensor) -> Tensor:
    """torch would give an integer its default dtype, and not the module's."""
    return x.to(torch.float32) if is_integral(x.dtype) else x


def _register(function: Callable[[Tensor], Tensor], *forms: str | Old, gives_floats: bool) -> None:
    @translates(*forms)
    def translation(x: Tensor) -> Tensor:
        return function(_as_float(x) if gives_floats else x)


for _name in _WITH_FLOAT_RESULTS.split():
    _register(getattr(torch, _name), _name, Old(_name), gives_floats=True)
for _name in _KEEPING_THE_DTYPE.split():
    _register(getattr(torch, _name), _name, Old(_name), gives_floats=False)
for _name in ("i0", "i0e", "i1", "i1e"):
    _register(getattr(torch.special, _name), _name, Old(_name, outputs=["out"]), gives_floats=True)
_register(torch.lgamma, "gammaln", gives_floats=True)


def _round_away_if_old(arguments: dict[str, Any], version: int) -> None:
    arguments["ties_away"] = version < _FIRST_VERSION_WITH_TIES_TO_EVEN


@translates("round", "rint", Old("round", adjust=_round_away_if_old))
def round(x: Tensor, *, decimals: int = 0, ties_away: bool = False) -> Tensor:
    if is_integral(x.dtype):
        return x
    if not ties_away:
        return torch.round(x, decimals=decimals) if decimals else torch.round(x)
    if not decimals:
        return call(arithmetic.round_ties_away, x)
    factor = 10.0**decimals
    return call(arithmetic.round_ties_away, x * factor) / factor


@translates("logit", Old("logit"))
def logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    return torch.logit(x, eps or None)


@translates("polygamma", Old("polygamma", outputs=["out"]))
def polygamma(x: Tensor, *, n: int) -> Tensor:
    return torch.polygamma(n, _as_float(x))
