import numpy as np

from .case import PDMODEL, Input, case, floats, given, old_operator, paddle, unchecked_operator
from .detection import boxes, detection, scores


def propose(**options):
    return lambda *tensors: paddle.vision.ops.generate_proposals(
        *tensors, return_rois_num=True, **options
    )


HEAD = (scores(-2, 3, -4, -5), floats(-2, 12, -4, -5, low=-1, high=1))
ANCHORS = (boxes(-4, -5, 3), scores(-4, -5, 3, 4))
SIZES, ONE_TOO_SMALL = given([[30, 25], [22, 35]]), given([[0.5, 0.5], [22, 35]])
detection("generate_proposals", propose(pre_nms_top_n=40, post_nms_top_n=9), *HEAD, SIZES, *ANCHORS)
detection("generate_proposals", propose(min_size=3.0), *HEAD, ONE_TOO_SMALL, *ANCHORS)
detection(
    "generate_proposals",
    propose(nms_thresh=0.8, eta=0.9, pixel_offset=True),
    *HEAD,
    SIZES,
    boxes(-60),
    scores(-60, 4),
)


def distribute(**options):
    def build(rois, counts):
        levels, restore_index, level_counts = paddle.vision.ops.distribute_fpn_proposals(
            rois, 2, 6, 4, 16, rois_num=counts, **options
        )
        return [*levels, restore_index, *level_counts]

    return build


COUNTS = given([7, 5], "int32")
detection("distribute_fpn_proposals", distribute(), boxes(-12), COUNTS)
detection("distribute_fpn_proposals", distribute(pixel_offset=True), boxes(-12), COUNTS)


def pool(**options):
    def build(x, rois, counts):
        rois.stop_gradient = True
        return paddle.vision.ops.roi_align(x, rois, counts, (2, 3), **options)

    return build


REGIONS = (
    floats(-2, 3, -9, -11),
    given([[1, 2, 9, 8], [-2, 0, 15, 6.5], [3, 3, 8, 14]]),
    given([2, 1], "int32"),
)
case("roi_align", pool(spatial_scale=0.5), *REGIONS)
case("roi_align", pool(sampling_ratio=2, aligned=False), *REGIONS)


def pool_cells(name, size, scale):
    def build(x, rois, counts):
        rois.stop_gradient = True
        if name == "roi_pool" or paddle.framework.in_pir_mode():
            return getattr(paddle.vision.ops, name)(x, rois, counts, size, scale)
        # Paddle 2's function leaves the counts out.
        return old_operator(
            name,
            {"X": x, "ROIs": rois, "RoisNum": counts},
            pooled_height=size[0],
            pooled_width=size[1],
            output_channels=x.shape[1] // (size[0] * size[1]),
            spatial_scale=scale,
        )

    return build


# Ties in rounding, boxes over each edge and outside the map, a point, and one that is inside out.
ODD_REGIONS = given(
    [
        [0.5, 1.5, 8.5, 6.5],
        [-2.5, -0.5, 5, 3],
        [3, 5, 40, 30],
        [30, 30, 40, 40],
        [-9, -9, -4, -4],
        [4, 4, 4, 4],
        [8, 7, 2, 1],
    ]
)
MANY_REGIONS = (boxes(-200, extent=40), given([120, 80], "int32"))
for _name in ("roi_pool", "psroi_pool"):
    _maps = floats(-3, 12, -9, -11)
    _open = (Input((-7, 4), ODD_REGIONS.make), Input((-3,), given([3, 0, 4], "int32").make))
    case(_name, pool_cells(_name, (2, 3), 1.0), _maps, *_open)
    case(_name, pool_cells(_name, (3, 2), 0.5), _maps, ODD_REGIONS, given([0, 6, 1], "int32"))
    case(_name, pool_cells(_name, (1, 1), 1.0), _maps, ODD_REGIONS, given([7, 0, 0], "int32"))
    case(_name, pool_cells(_name, (7, 7), 0.7), floats(2, 98, 37, 41), *MANY_REGIONS)
# The first of equal maxima takes the gradient.
case("roi_pool", pool_cells("roi_pool", 2, 1.0), given(np.ones((2, 1, 9, 11))), *REGIONS[1:])


def with_positions(x, rois, counts):
    inputs = {"X": x, "ROIs": rois, "RoisNum": counts}
    return old_operator("roi_pool", inputs, ["Out", "Argmax"], pooled_height=2, pooled_width=3)


def without_counts(name):
    return lambda x, rois: unchecked_operator(name, {"X": x, "ROIs": rois}, "Out", [-1, 3, 1, 1])


detection("roi_pool", with_positions, REGIONS[0], ODD_REGIONS, given([3, 4], "int32"), only=PDMODEL)
for _name in ("roi_pool", "psroi_pool"):
    case(
        _name,
        without_counts(_name),
        *REGIONS[:2],
        only=PDMODEL,
        reference=lambda x, rois: x + rois.sum(),
        refused="ragged",
    )


def collect(limit):
    def build(*levels):
        rois, level_scores, counts = (list(levels[kind::3]) for kind in range(3))
        if paddle.framework.in_pir_mode():
            return paddle._C_ops.collect_fpn_proposals(rois, level_scores, counts, limit)
        inputs = {
            "MultiLevelRois": rois,
            "MultiLevelScores": level_scores,
            "MultiLevelRoIsNum": counts,
        }
        outputs = ["FpnRois", "RoisNum"]
        return old_operator("collect_fpn_proposals", inputs, outputs, post_nms_topN=limit)

    return build


def level(*counts):
    return boxes(-sum(counts)), scores(-sum(counts), 1), given(counts, "int32")


detection("collect_fpn_proposals", collect(11), *level(7, 5), *level(2, 4), *level(1, 1))
detection("collect_fpn_proposals", collect(100), *level(3, 1, 2), *level(2, 4, 0))
detection("collect_fpn_proposals", collect(4), *level(0, 3), *level(0, 2))
detection("collect_fpn_proposals", collect(1), *level(3))
