from .case import case, floats, given, paddle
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
