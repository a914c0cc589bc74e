"""Dropout, in eval mode."""

from .case import F, case, floats, given

DROPOUT = ("Dropout",)

case("dropout", lambda x: F.dropout(x, 0.3, training=False), floats(-2, 3), layers=DROPOUT)
case(
    "dropout",
    lambda x: F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
    floats(-2, 3),
    layers=DROPOUT,
)
case(
    "dropout",
    lambda x, p: F.dropout(x, p, training=False, mode="downscale_in_infer"),
    floats(-2, 3),
    given([0.25]),
    gradients=False,
)
