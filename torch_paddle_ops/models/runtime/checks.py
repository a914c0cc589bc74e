"""Checks of what a translation had to presume, where a file's declaration may be wrong."""

import torch
from torch import Tensor


def as_presumed(x: Tensor, name: str, ndim: int | None, dtype: torch.dtype | None) -> Tensor:
    """Any floating dtype stands for another, as under autocast."""
    if ndim is not None and x.ndim != ndim:
        raise ValueError(_refusal(name, f"{ndim} dimensions", f"the shape {tuple(x.shape)}"))
    if dtype not in (None, x.dtype) and not (x.is_floating_point() and dtype.is_floating_point):
        raise ValueError(_refusal(name, f"the dtype {dtype}", str(x.dtype)))
    return x


def check_width_of_head(scores: Tensor, dim: int, width: int) -> None:
    if scores.size(dim) != width:
        raise ValueError(
            f"a layer that scores the classes has {scores.size(dim)} outputs, but the rest of the "
            f"graph is built for {width}. To get other classes, pass num_classes= or labels= to "
            "load_model"
        )


def _refusal(name: str, presumed: str, found: str) -> str:
    return (
        f"the model's value {name!r} should have {presumed} for the operator that reads it, but "
        f"with this input it has {found}. A loop, a branch or a squeeze has changed it"
    )
