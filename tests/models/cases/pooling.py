"""Pooling, and its inverse."""

from .case import JSON, PDMODEL, F, case, floats, old_operator

IMAGES, VOLUMES = floats(-2, 3, -7, -8), floats(-2, 2, -5, -6, -4)


def pool(name, function, x, *arguments, only=None, gradients=True, **options):
    def build(x):
        return getattr(F, function)(x, *arguments, **options)

    case(name, build, x, only=only, gradients=gradients)


pool("pool2d", "max_pool2d", IMAGES, 3, 2, 1)
for function, options in [
    ("max_pool2d", {}),
    ("avg_pool2d", {"exclusive": True}),
    ("avg_pool2d", {"exclusive": False}),
]:
    pool("pool2d", function, IMAGES, (3, 2), (2, 3), (1, 0), **options)
    pool("pool2d", function, IMAGES, 3, 2, 1, ceil_mode=True, **options)
    pool("pool2d", function, IMAGES, 3, 2, [0, 2, 1, 0], **options)
    pool("pool2d", function, IMAGES, 3, 1, 2, **options)
    pool("pool2d", function, IMAGES, (4, 3), (1, 2), "SAME", **options)
    pool("pool2d", function, IMAGES, 2, 2, "VALID", data_format="NHWC", **options)
    # A window that is larger than the map, and then one that lies outside it.
    pool("pool2d", function, IMAGES, (9, 2), (3, 2), **options)
    pool("pool2d", function, IMAGES, (2, 1), (2, 3), (1, 0), ceil_mode=True, **options)
pool("pool2d", "avg_pool1d", floats(-2, 3, -9), 3, 2, 1)
pool("pool2d", "adaptive_avg_pool2d", IMAGES, 1)
pool("pool2d", "adaptive_avg_pool2d", IMAGES, (3, 11))
pool("pool2d", "adaptive_avg_pool2d", IMAGES, (1, 1), data_format="NHWC")
pool("pool2d", "adaptive_avg_pool2d", IMAGES, (2, 3), data_format="NHWC")


def old_pool(**attributes):
    return lambda x: old_operator("pool2d", {"X": x}, ksize=[2, 2], **attributes)


for kind in ("max", "avg"):
    build = old_pool(pooling_type=kind, global_pooling=True, paddings=[1, 1])
    case("pool2d", build, IMAGES, only=PDMODEL)
case(
    "pool2d", old_pool(pooling_type="max", adaptive=True), IMAGES, only=PDMODEL, refused="adaptive"
)

pool("pool3d", "max_pool3d", VOLUMES, (3, 2, 2), (2, 2, 1), (1, 0, 1))
pool("pool3d", "max_pool3d", VOLUMES, 3, 2, "SAME", data_format="NDHWC")
pool("pool3d", "avg_pool3d", VOLUMES, 2, 2, ceil_mode=True)
pool("pool3d", "avg_pool3d", VOLUMES, 5, 1, 2)
pool("pool3d", "avg_pool3d", VOLUMES, 3, 2, [1, 0, 0, 1, 1, 2], exclusive=False)
pool("pool3d", "adaptive_avg_pool3d", VOLUMES, (2, 4, 3))
pool("pool3d", "adaptive_avg_pool3d", VOLUMES, 1)

WITH_INDEX = "max_pool2d_with_index"
pool(WITH_INDEX, "max_pool2d", IMAGES, 3, 2, 1, return_mask=True)
pool(WITH_INDEX, "max_pool2d", IMAGES, (9, 3), (3, 1), (0, 2), return_mask=True)
pool(WITH_INDEX, "max_pool2d", IMAGES, 2, 2, ceil_mode=True, return_mask=True)
pool(WITH_INDEX, "max_pool2d", IMAGES, 1, 3, ceil_mode=True, return_mask=True, gradients=False)
pool(WITH_INDEX, "adaptive_max_pool2d", IMAGES, (3, 5), return_mask=True)
pool(WITH_INDEX, "adaptive_max_pool2d", IMAGES, 1, return_mask=True)
pool("max_pool3d_with_index", "max_pool3d", VOLUMES, 3, 2, 1, return_mask=True)
pool("max_pool3d_with_index", "max_pool3d", VOLUMES, 3, 2, 2, return_mask=True)
pool("max_pool3d_with_index", "adaptive_max_pool3d", VOLUMES, (2, 4, 3), return_mask=True)

POSITIVE = floats(-2, 3, -7, -8, low=0.1)
pool("lp_pool2d", "lp_pool2d", IMAGES, 2, 3, 2, 1, only=JSON)
pool("lp_pool2d", "lp_pool2d", POSITIVE, 1.5, 2, ceil_mode=True, data_format="NHWC", only=JSON)
pool("lp_pool2d", "lp_pool2d", IMAGES, float("inf"), 2, only=JSON)

case(
    "unpool",
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
    floats(-2, 3, 6, 8),
)
case(
    "unpool",
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 2, 1, return_mask=True), 3, 2, 1, "NCHW", [7, 8]),
    floats(-2, 3, 7, 8),
)
case(
    "unpool3d",
    lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2),
    floats(-2, 2, 4, 6, 4),
)
