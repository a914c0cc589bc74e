"""Dropout, which follows the module's mode, whatever mode the model was exported in."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..translate import LayerCall, Old, Scalar, call, is_constant, is_training, rule_for, translates


@translates(
    "dropout",
    Old(
        "dropout",
        p="dropout_prob",
        mode="dropout_implementation",
        defaults={"p": 0.5},
        ignores=["Seed"],
    ),
    ignores=["seed", "fix_seed"],  # torch's generator draws the mask
)
def dropout(
    x: Tensor,
    seed_tensor: Tensor | None,
    p: Scalar,
    *,
    mode: Literal["upscale_in_train", "downgrade_in_infer"] = "downgrade_in_infer",
) -> Tensor:
    probability = p if is_constant(p) else p.item()  # type: ignore[attr-defined]
    dropped = call(F.dropout, x, probability, is_training())
    if mode == "upscale_in_train":
        return dropped
    # In training, this undoes torch's scaling.
    return dropped * (1 - probability)


@rule_for(F.dropout)
def _as_layer(x: fx.Node, p: Any, training: fx.Node) -> LayerCall:
    return LayerCall(nn.Dropout, {"p": p}, (x,), {})
