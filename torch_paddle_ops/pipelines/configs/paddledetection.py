"""PaddleDetection's dialect: infer_cfg.yml, also from Paddle 1, and PaddleX's inference.yml."""

from PIL import Image

from .. import checks
from ..labels import label_list
from ..options import checks_of
from ..recipe import Recipe
from ..steps.colors import IMAGENET_MEAN, IMAGENET_STD, Normalize, ToBGR
from ..steps.framing import Pad, PadToMultiple
from ..steps.resizing import CenterOnCanvas, OpenCV, Resize, ResizeToFit
from ..steps.sample import Size, Step, height_and_width
from ..tasks.detection import Boxes
from ..tasks.picodet import PicoDetHead
from .config import Config
from .section import Section
from .step_table import StepTable, named_by_type

STEPS = StepTable("PaddleDetection")

_LAYOUT_KEYS = ("layout_nms", "layout_merge_bboxes_mode", "layout_unclip_ratio")
# In Paddle 1's files, the architecture alone says these two things.
_OLD_ARCHS_THAT_KEEP_RATIO = ("RCNN", "RetinaNet", "FCOS", "SOLOv2")
_OLD_ARCHS_WITH_FRACTIONS = ("SSD", "Face")


def has_written(root: Section) -> bool:
    return "Preprocess" in root


def read(config: Config) -> Recipe:
    root = config.root
    if "tracker" in root:
        raise ValueError(f"{config.name} has a tracker for video, which pipelines lack")
    steps = STEPS.read(named_by_type(root.sections("Preprocess")), config)
    if _arch(config) in ("HRNet", "HigherHRNet"):
        raise ValueError(f"{config.name} is for keypoints, whose decoding pipelines lack")
    layout = {key: root.get(key, checks_of(Boxes)[key], None) for key in _LAYOUT_KEYS}
    decoder = Boxes(
        labels=root.get("label_list", label_list, None),
        threshold=root.get("draw_threshold", checks.number, 0.5),
        are_fractions=_is_old(config) and _arch(config) in _OLD_ARCHS_WITH_FRACTIONS,
        head=_head(root) if "fpn_stride" in root else None,
        **{key: value for key, value in layout.items() if value is not None},
    )
    return Recipe(tuple(steps), decoder)


def _head(root: Section) -> PicoDetHead:
    strides = root.require("fpn_stride", checks.list_of(checks.side))
    return PicoDetHead(strides, root.section("NMS").get("nms_threshold", checks.probability, 0.5))


def _arch(config: Config) -> str:
    return config.root.get("arch", checks.text, "")


def _is_old(config: Config) -> bool:
    """Paddle 2's first exports say `mode: fluid` too, but no longer have these."""
    steps = config.root.sections("Preprocess")
    return "with_background" in config.root or any("max_size" in step for step in steps)


@STEPS.reads("Resize")
def _resize(settings: Section, config: Config) -> list[Step]:
    size = settings.require("target_size", height_and_width)
    code = settings.get("interp", checks.integer_in(0, 4), 2 if config.is_for_paddlex else 1)
    if _is_old(config):
        return _old_resize(settings, size, code, _arch(config))
    if not settings.get("keep_ratio", checks.flag, not config.is_for_paddlex):
        return [Resize(size, OpenCV(code))]
    with_factor = not config.is_for_paddlex
    return [ResizeToFit(min(size), max(size), OpenCV(code), samples_with_factor=with_factor)]


def _old_resize(settings: Section, size: Size, code: int, arch: str) -> list[Step]:
    settings.ignore("resize_box", "image_shape")
    max_size = settings.get("max_size", checks.optional_side, None)
    uses_opencv = settings.get("use_cv2", checks.flag, True)
    resize: Step = Resize(size, OpenCV(code) if uses_opencv else Image.Resampling(code))
    if max_size is None:
        return [resize]
    if arch in _OLD_ARCHS_THAT_KEEP_RATIO:
        resize = ResizeToFit(min(size), max_size, OpenCV(code), samples_with_factor=True)
    has_fixed_shape = settings.get("image_shape", checks.list_of(checks.side), None)
    return [resize, Pad(Size(max_size, max_size))] if has_fixed_shape else [resize]


@STEPS.reads("Normalize")
@STEPS.reads("NormalizeImage")
def _normalize(settings: Section, config: Config) -> list[Step]:
    settings.ignore("is_channel_first")
    scale = 1 / 255 if settings.get("is_scale", checks.flag, True) else 1.0
    mean = settings.get("mean", checks.per_channel, IMAGENET_MEAN)
    std = settings.get("std", checks.per_channel, IMAGENET_STD)
    if settings.get("norm_type", checks.one_of("mean_std", "none"), "mean_std") == "none":
        mean, std = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    return [Normalize(mean, std, scale)]


@STEPS.reads("Permute")
def _permute(settings: Section, config: Config) -> list[Step]:
    settings.get("channel_first", checks.one_of(True), True)
    return [ToBGR()] if settings.get("to_bgr", checks.flag, False) else []


@STEPS.reads("Pad")
def _pad(settings: Section, config: Config) -> list[Step]:
    usual_fill = 127.5 if config.is_for_paddlex else 114.0
    fill = settings.get("fill_value", checks.per_channel, (usual_fill,) * 3)
    return [Pad(settings.require("size", height_and_width), fill)]


@STEPS.reads("PadStride")
def _pad_to_stride(settings: Section, config: Config) -> list[Step]:
    stride = settings.get("stride", checks.optional_side, 32 if config.is_for_paddlex else None)
    return [PadToMultiple(stride)] if stride else []


@STEPS.reads("WarpAffine")
def _center(settings: Section, config: Config) -> list[Step]:
    settings.ignore("scale", "shift", "down_ratio")  # which only training uses
    canvas = Size(*(settings.get(key, checks.side, 512) for key in ("input_h", "input_w")))
    keeps_size = settings.get("keep_res", checks.flag, config.is_for_paddlex)
    low_bits = settings.get("pad", checks.side, 31)
    return [ToBGR(), CenterOnCanvas(None if keeps_size else canvas, low_bits)]
