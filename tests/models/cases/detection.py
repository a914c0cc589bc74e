import numpy as np

from .case import JSON, PDMODEL, Input, case, floats, given, ints, old_operator, paddle


def boxes(*shape, extent=20.0):
    def make(random, size):
        corners = random.uniform(0, extent, (*size[:-1], 2))
        sizes = random.uniform(0.1 * extent, extent, corners.shape)
        return np.concatenate([corners, corners + sizes], -1).astype("float32")

    return Input((*shape, 4), make)


def scores(*shape):
    return floats(*shape, low=0, high=1)


def detection(name, build, *inputs, **options):
    """Paddle has no gradient for any of these."""
    case(name, build, *inputs, gradients=False, **options)


def yolo(x, size, **options):
    return paddle.vision.ops.yolo_box(x, size, [10, 13, 33, 23], 3, 0.3, 16, **options)


IMAGE_SIZES = ints(-2, 2, low=40, high=90, dtype="int32")
detection("yolo_box", yolo, floats(-2, 16, -3, -4), IMAGE_SIZES)
detection(
    "yolo_box",
    lambda x, size: yolo(
        x, size, clip_bbox=False, scale_x_y=1.05, iou_aware=True, iou_aware_factor=0.4
    ),
    floats(-2, 18, 3, 3),
    IMAGE_SIZES,
)

for _options in [
    {
        "min_sizes": [4.0, 6.0],
        "max_sizes": [9.0, 12.0],
        "aspect_ratios": [2.0, 0.5, 3.0],
        "flip": True,
    },
    {"min_sizes": [14.0], "clip": True, "steps": [5.0, 7.0], "offset": 0.25},
    {
        "min_sizes": [4.0],
        "max_sizes": [9.0],
        "aspect_ratios": [2.0],
        "min_max_aspect_ratios_order": True,
    },
]:
    detection(
        "prior_box",
        lambda x, image, options=_options: paddle.vision.ops.prior_box(x, image, **options),
        floats(-1, 2, -3, -4),
        floats(-1, 3, -18, -28),
    )

DECODE, VARIANCES = "decode_center_size", [0.1, 0.1, 0.2, 0.2]
detection(
    "box_coder",
    lambda prior, variances, x: paddle.vision.ops.box_coder(prior, variances, x, DECODE),
    boxes(-5),
    scores(-5, 4),
    floats(-2, -5, 4),
)
detection(
    "box_coder",
    lambda prior, x: paddle.vision.ops.box_coder(prior, VARIANCES, x, DECODE, False, axis=1),
    boxes(5),
    floats(5, 2, 4),
)
detection(
    "box_coder",
    lambda prior, x: paddle.vision.ops.box_coder(prior, VARIANCES, x, box_normalized=False),
    boxes(5),
    boxes(3),
)


def ragged(rois, count):
    """Paddle's box_clip needs a LoD, which this operator's results have."""
    levels, *_ = paddle.vision.ops.distribute_fpn_proposals(rois, 2, 3, 2, 999, rois_num=count)
    return levels[0]


CLIPPED = (boxes(-6), given([6], "int32"), given([[37, 45, 2]]))
detection(
    "box_clip",
    lambda rois, count, info: paddle._C_ops.box_clip(ragged(rois, count), info),
    *CLIPPED,
    only=JSON,
)
detection(
    "box_clip",
    lambda rois, count, info: old_operator(
        "box_clip", {"Input": ragged(rois, count), "ImInfo": info}, ["Output"]
    ),
    *CLIPPED,
    only=PDMODEL,
)

detection("nms", lambda x: paddle.vision.ops.nms(x, 0.2), boxes(-30))
detection(
    "nms",
    lambda x: paddle.vision.ops.nms(x, 0.2),
    given([[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 4, 4], [4, 4, 0, 0], [0, 0, 4, 3], [0, 0, 4, 0]]),
)

LIMITS = {
    "score_threshold": 0.5,
    "nms_top_k": 12,
    "keep_top_k": 9,
    "nms_threshold": 0.3,
    "normalized": False,
    "nms_eta": 1.0,
    "background_label": 0,
}
NOTHING_FOUND = {"score_threshold": 2.0}
NO_LIMITS = {"nms_top_k": -2, "keep_top_k": -1, "background_label": -1, "normalized": True}
ONE_STAGE = (boxes(-3, -20), scores(-3, 4, -20))
TWO_STAGE = (boxes(-12, 3), scores(-12, 3), given([7, 0, 5], "int32"))
OLD_OUTPUTS = {
    "multiclass_nms": {"Out": "float32"},
    "multiclass_nms2": {"Out": "float32", "Index": "int32"},
    "multiclass_nms3": {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"},
}


def new_nms(changes):
    options = (LIMITS | changes).values()
    return lambda boxes, scores, counts=None: paddle._C_ops.multiclass_nms3(
        boxes, scores, counts, *options
    )


def old_nms(type, changes):
    def build(*tensors):
        inputs = dict(zip(["BBoxes", "Scores", "RoisNum"], tensors, strict=False))
        results = old_operator(type, inputs, list(OLD_OUTPUTS[type]), **LIMITS | changes)
        for result, dtype in zip(results, OLD_OUTPUTS[type].values(), strict=True):
            result.desc.set_dtype(paddle.framework.convert_np_dtype_to_dtype_(dtype))
        return results

    return build


for _changes in ({}, NOTHING_FOUND, NO_LIMITS | {"nms_threshold": 0.7, "nms_eta": 0.9}):
    detection("multiclass_nms3", new_nms(_changes), *ONE_STAGE, only=JSON)
    detection("multiclass_nms3", new_nms(_changes), *TWO_STAGE, only=JSON)
    for _type in OLD_OUTPUTS:
        detection(_type, old_nms(_type, _changes), *ONE_STAGE, only=PDMODEL)
    detection("multiclass_nms3", old_nms("multiclass_nms3", _changes), *TWO_STAGE, only=PDMODEL)


def matrix_nms(threshold, **options):
    return lambda boxes, scores: paddle.vision.ops.matrix_nms(
        boxes, scores, threshold, 0.3, 12, 9, return_index=True, **options
    )


detection("matrix_nms", matrix_nms(0.4), *ONE_STAGE)
detection("matrix_nms", matrix_nms(2.0), *ONE_STAGE)
detection(
    "matrix_nms",
    matrix_nms(0.4, use_gaussian=True, gaussian_sigma=1.5, background_label=-1, normalized=False),
    *ONE_STAGE,
)


def anchors(sizes, ratios, stride, offset):
    def build(x):
        if paddle.framework.in_pir_mode():
            return paddle._C_ops.anchor_generator(x, sizes, ratios, VARIANCES, stride, offset)
        options = {"anchor_sizes": sizes, "aspect_ratios": ratios, "variances": VARIANCES}
        outputs = ["Anchors", "Variances"]
        return old_operator(
            "anchor_generator", {"Input": x}, outputs, stride=stride, offset=offset, **options
        )

    return build


MAP = floats(-1, 2, -3, -5)
detection("anchor_generator", anchors([32.0, 64.0], [0.5, 1.0, 2.0], [16.0, 16.0], 0.5), MAP)
detection("anchor_generator", anchors([9.5], [0.7, 0.1, 3.0], [2.5, 7.0], 0.0), floats(2, 1, 1, 4))


def density_priors(**options):
    def build(x, image):
        inputs, outputs = {"Input": x, "Image": image}, ["Boxes", "Variances"]
        return old_operator("density_prior_box", inputs, outputs, variances=VARIANCES, **options)

    return build


for _options in [
    {"fixed_sizes": [4.0, 30.0], "densities": [3, 1], "fixed_ratios": [1.0, 2.0], "clip": False},
    {"fixed_sizes": [5.0], "densities": [2], "fixed_ratios": [0.5], "flatten_to_2d": True},
    {"fixed_sizes": [3.0], "densities": [4], "fixed_ratios": [1.0], "step_w": 9.0},
    *(
        {"fixed_sizes": [3.0], "densities": [2], "fixed_ratios": [1.0], "clip": clip}
        | {"step_w": 12.0, "step_h": 9.5, "offset": 0.2}
        for clip in (False, True)
    ),
]:
    _image = floats(-1, 3, -20, -33)
    detection("density_prior_box", density_priors(**_options), MAP, _image, only=PDMODEL)
