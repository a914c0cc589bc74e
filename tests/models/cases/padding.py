"""Padding."""

from .case import PDMODEL, F, case, floats, given, ints, old_operator

IMAGES, VOLUMES = floats(-2, 3, -4, -5), floats(-2, 3, -4, -5, -3)

case("pad", lambda x: F.pad(x, [0, 0, 1, 2, 3, 0], value=1.5), floats(-2, 3, -4))
case("pad", lambda x: F.pad(x, [1, 0, 0, 2], value=7), ints(-2, 3))
case("pad", lambda x: F.pad(x, [0, 0]), floats(-2))

for mode in ("reflect", "constant", "replicate", "circular"):
    case("pad3d", lambda x, mode=mode: F.pad(x, [1, 2, 3, 0], mode, 0.5), IMAGES)
    case("pad3d", lambda x, mode=mode: F.pad(x, [1, 2, 3, 0, 2, 1], mode, 0.0, "NDHWC"), VOLUMES)
case("pad3d", lambda x: F.pad(x, [7, 11, 0, 5], "circular"), IMAGES)
case("pad3d", lambda x: F.pad(x, [1, 2], "replicate", data_format="NCL"), ints(-2, 3, 4))
case(
    "pad3d",
    lambda x, amounts: F.pad(x, amounts, data_format="NCDHW"),
    VOLUMES,
    given([1, 2, 0, 1, 3, 0], "int32"),
)


def old_pad2d(mode, new_mode, layout):
    """Paddle 2.6.2 can write pad2d, but no longer run it."""
    attributes = {"paddings": [1, 2, 3, 0], "pad_value": 0.5, "mode": mode, "data_format": layout}
    case(
        "pad2d",
        lambda x: old_operator("pad2d", {"X": x}, **attributes),
        IMAGES,
        reference=lambda x: F.pad(x, [3, 0, 1, 2], new_mode, 0.5, layout),
        only=PDMODEL,
    )


old_pad2d("constant", "constant", "NCHW")
old_pad2d("reflect", "reflect", "NCHW")
old_pad2d("edge", "replicate", "NHWC")
