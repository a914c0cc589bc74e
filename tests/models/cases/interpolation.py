"""Resizing, and sampling at given positions."""

from .case import JSON, PDMODEL, F, case, floats, given, ints, old_operator, paddle

INPUTS = {1: floats(-2, 2, -7), 2: floats(-2, 2, -5, -7), 3: floats(-1, 2, -4, -5, -7)}
RANKS = {"nearest": 2, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def resize(mode, x, only=None, gradients=True, **options):
    options.setdefault("data_format", {3: "NCW", 4: "NCHW", 5: "NCDHW"}[len(x.shape)])

    def build(x):
        return F.interpolate(x, mode=mode, **options)

    case(f"{mode}_interp", build, x, only=only, gradients=gradients)


def old_resize(name, mode, x, **attributes):
    def build(x):
        return old_operator(name, {"X": x}, interp_method=mode, **attributes)

    case(f"old {name}", build, x, only=PDMODEL)


for mode, rank in RANKS.items():
    x, sizes = INPUTS[rank], [3, 8, 12][-rank:]
    alignments = [{}]
    alignments += [{"align_corners": True}] if mode != "nearest" else []
    alignments += [{"align_mode": 1}] if "linear" in mode else []
    for alignment in alignments:
        resize(mode, x, size=sizes, **alignment)
        # Paddle 3 reads the middle in 1-D, but sends the gradient to the start.
        resize(mode, x, size=[*sizes[:-1], 1], gradients=rank > 1, **alignment)
        resize(mode, x, scale_factor=2, **alignment)
        resize(mode, x, scale_factor=[1.5, 0.5, 1.7][-rank:], **alignment)
    # torch ignores a scale that leaves a size equal or doubled.
    resize(mode, x, scale_factor=[1.0, 1.1, 2.1][-rank:])
    for corners in (False, True):
        old_resize(f"{mode}_interp", mode, x, scale=1.7, align_corners=corners, align_mode=0)
    old_resize(f"{mode}_interp", mode, x, out_d=3, out_h=4, out_w=9, align_corners=False)

resize("nearest", INPUTS[3], size=[3, 8, 12])
resize("nearest", INPUTS[2], scale_factor=3, data_format="NHWC")
resize("bilinear", INPUTS[2], size=[4, 9], data_format="NHWC")
resize("bilinear", INPUTS[2], size=[4, 9], align_mode=1, data_format="NHWC")
resize("bilinear", INPUTS[2], scale_factor=1.1)
# 90 * 0.7 is 63 in float32, and a little less in float64.
resize("bilinear", floats(1, 1, -5, -90), scale_factor=0.7)
old_resize("nearest_interp", "nearest", INPUTS[2], scale=2.0, align_corners=True)
old_resize("nearest_interp", "nearest", INPUTS[2], scale=2.0, align_corners=False)

for mode in ("nearest", "bilinear"):
    for build, operand in [
        (lambda x, y, m=mode: F.interpolate(x, paddle.shape(y), mode=m), floats(-9, -4)),
        (lambda x, y, m=mode: F.interpolate(x, [1, paddle.shape(y)[0]], mode=m), floats(-9)),
        (lambda x, size, m=mode: F.interpolate(x, size, mode=m), given([6, 3], "int32")),
        (lambda x, s, m=mode: F.interpolate(x, scale_factor=s, mode=m), given([1.5, 2.5])),
    ]:
        case(f"{mode}_interp", build, INPUTS[2], operand, gradients=False)

# From 14 to 32, ONNX's Resize finds other elements than Paddle.
resize("nearest", floats(1, 2, -14, -14), size=[32, 32])
resize("bilinear", floats(-2, 2, -32, -6), scale_factor=0.5)


def pixels(rank):
    return ints(*[-2, 2, -5, -14, -13][: 2 + rank], low=0, high=256, dtype="uint8")


def resizes(mode, rank, **options):
    options |= {"mode": mode, "data_format": {1: "NCW", 2: "NCHW", 3: "NCDHW"}[rank]}
    targets = [{"size": size[-rank:]} for size in ([7, 32, 23], [3, 3, 9], [3, 3, 1])]
    targets += [{"scale_factor": scales[-rank:]} for scales in ([2, 2, 2], [1.5, 0.6, 1.7])]
    return lambda x: [F.interpolate(x, **target, **options) for target in targets]


# Paddle has no bicubic resize of integers, and only the nearest one takes more than uint8.
for mode in ("linear", "bilinear", "trilinear"):
    rank = RANKS[mode]
    # Paddle 3.3 keeps the weights of its 1-D resize as uint8, which makes each 0 or 1.
    only = PDMODEL if rank == 1 else None
    for alignment in ({}, {"align_corners": True}, {"align_mode": 1}):
        case(f"{mode}_interp", resizes(mode, rank, **alignment), pixels(rank), only=only)
for rank in (2, 3):
    case("nearest_interp", resizes("nearest", rank), pixels(rank))
for dtype in ("int32", "int64"):  # these labels have more digits than a float32
    labels = ints(-2, 1, -14, -13, low=-(2**30), high=2**30, dtype=dtype)
    case("nearest_interp", resizes("nearest", 2), labels)

for mode in ("bilinear", "bicubic"):
    for options in [
        {"size": [2, 3]},
        {"size": [1, 11]},
        {"size": [3, 4], "align_corners": True},
        {"size": [2, 3], "align_mode": 1, "data_format": "NHWC"},
        {"scale_factor": [0.5, 0.6]},
        {"scale_factor": [1.7, 0.6]},
    ]:
        case(
            "interp_antialias",
            lambda x, m=mode, options=options: F.interpolate(x, mode=m, antialias=True, **options),
            INPUTS[2],
            only=JSON,
        )

case(
    "interp_antialias",
    lambda x: F.interpolate(x, scale_factor=[1.1, 0.6], mode="bilinear", antialias=True),
    INPUTS[2],
    only=JSON,
    refused="interp_antialias with scale=",
)
for mode in ("bilinear", "bicubic"):
    for corners in (False, True):
        build = resizes(mode, 2, antialias=True, align_corners=corners)
        case("interp_antialias", build, pixels(2), only=JSON)
for mode in ("bilinear", "bicubic"):  # these include a width of 1, which torch gets wrong
    case("interp_antialias", resizes(mode, 2, antialias=True), INPUTS[2], only=JSON)

for mode in ("bilinear", "nearest"):
    for padding in ("zeros", "border", "reflection"):
        for corners in (True, False):
            case(
                "grid_sample",
                lambda x, grid, options=(mode, padding, corners): F.grid_sample(x, grid, *options),
                INPUTS[2],
                floats(-2, -3, -4, 2),
            )
case("grid_sample", lambda x, grid: F.grid_sample(x, grid), INPUTS[3], floats(-1, 2, 3, 4, 3))
# Halfway between two elements, Paddle 3 takes the even one. Paddle 2 rounded away from zero.
case(
    "grid_sample",
    lambda x, grid: F.grid_sample(x, grid, "nearest"),
    floats(1, 1, 5, 5),
    given([[[[-0.75, -0.25], [0.25, 0.75], [-1.25, 0], [1.25, 0]]]]),
    only=JSON,
)

case("affine_grid", lambda theta: F.affine_grid(theta, [2, 3, 4, 5]), floats(-2, 2, 3))
case("affine_grid", lambda theta: F.affine_grid(theta, [2, 1, 3, 4, 5], False), floats(-2, 3, 4))
case(
    "affine_grid",
    lambda theta, x: F.affine_grid(theta, paddle.shape(x), False),
    floats(-2, 2, 3),
    INPUTS[2],
    gradients=False,
)
