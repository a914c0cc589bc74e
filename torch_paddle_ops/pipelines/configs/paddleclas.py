"""PaddleClas's dialect: its own deployment files, and PaddleX's inference.yml for its models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PIL import Image

from ...files._text import parse_labels
from .. import checks
from ..labels import Labels, label_list
from ..recipe import Recipe
from ..steps.colors import IMAGENET_MEAN, IMAGENET_STD, AddZeroChannel, Normalize
from ..steps.framing import CenterCrop
from ..steps.resizing import Filter, OpenCV, Resize, ResizeToFit
from ..steps.sample import Size, Step, width_and_height
from ..tasks.classification import ClassesAbove, ClassOrDefault, Features, TopClasses, thresholds
from ..tasks.decoder import Decoder
from .config import Config
from .section import Section
from .step_table import StepTable, lacking, named_by_key

STEPS = StepTable("PaddleClas")
STEPS.skips("ToCHWImage")

# Either toolkit's spelling is taken from both.
_OPENCV_FILTERS = {each.name.lower(): each for each in OpenCV}
_OPENCV_FILTERS |= {"bilinear": OpenCV.LINEAR, "bicubic": OpenCV.CUBIC, "lanczos4": OpenCV.LANCZOS}
_PILLOW_FILTERS = {each.name.lower(): each for each in Image.Resampling}
_PILLOW_FILTERS |= {"linear": Image.Resampling.BILINEAR, "lanczos4": Image.Resampling.LANCZOS}
_FILTERS: dict[str, Mapping[str, Filter]] = {"cv2": _OPENCV_FILTERS, "pil": _PILLOW_FILTERS}


def has_written(root: Section) -> bool:
    return "PreProcess" in root or "RecPreProcess" in root


def read(config: Config) -> Recipe:
    prefix = "" if "PreProcess" in config.root else "Rec"
    entries = named_by_key(config.root.section(f"{prefix}PreProcess").sections("transform_ops"))
    steps = STEPS.read(entries, config)
    postprocess = config.root.section(f"{prefix}PostProcess")
    if prefix and not postprocess.names():
        normalize = config.root.section("Global").get("feature_normalize", checks.flag, True)
        return Recipe(tuple(steps), Features(normalize))

    decoder = _read_decoder(postprocess, config)
    if config.is_for_paddlex and isinstance(decoder, ClassesAbove):
        steps = [step for step in steps if not isinstance(step, CenterCrop)]
    if config.is_for_paddlex and isinstance(decoder, Features):
        steps = [_with_linear_filter(step) for step in steps]
    return Recipe(tuple(steps), decoder)


def _with_linear_filter(step: Step) -> Step:
    return replace(step, filter=OpenCV.LINEAR) if isinstance(step, Resize | ResizeToFit) else step


@STEPS.reads("ResizeImage")
def _resize(settings: Section, config: Config) -> list[Step]:
    settings.ignore("return_numpy")
    filters = _FILTERS[settings.get("backend", _any_case_of(*_FILTERS), "cv2")]
    filter = filters[settings.get("interpolation", _any_case_of(*filters), "linear")]
    if short_side := settings.get("resize_short", checks.optional_side, None):
        settings.ignore("size")
        return [ResizeToFit(short_side, filter=filter)]
    return [Resize(settings.require("size", width_and_height), filter)]


def _any_case_of(*choices: str) -> checks.Check[str]:
    def check(value: Any) -> str:
        return checks.one_of(*choices)(checks.text(value).lower())

    return check


@STEPS.reads("CropImage")
def _crop(settings: Section, config: Config) -> list[Step]:
    return [CenterCrop(settings.get("size", width_and_height, Size(224, 224)))]


@STEPS.reads("NormalizeImage")
def normalize(settings: Section, config: Config) -> list[Step]:
    settings.ignore("order", "output_fp16")
    mean = settings.get("mean", checks.per_channel, IMAGENET_MEAN)
    std = settings.get("std", checks.per_channel, IMAGENET_STD)
    step = Normalize(mean, std, settings.get("scale", checks.number, 1 / 255))
    channels = settings.get("channel_num", checks.one_of(3, 4), 3)
    return [step] if channels == 3 else [step, AddZeroChannel()]


def _read_decoder(postprocess: Section, config: Config) -> Decoder:
    names = [name for name in postprocess.names() if name != "SavePreLabel"]
    if len(names) == 1 and "main_indicator" not in postprocess:
        (name,) = names
    else:
        name = postprocess.require("main_indicator", checks.text)
    if name not in DECODERS:
        raise lacking(config, name, DECODERS)
    settings = postprocess.section(name)
    decoder = DECODERS[name](settings, config)
    settings.refuse_the_rest()
    return decoder


def _top_classes(settings: Section, config: Config) -> Decoder:
    return TopClasses(_labels(settings, config), settings.get("topk", checks.count, 1))


def _classes_above(settings: Section, config: Config) -> Decoder:
    threshold = settings.get("threshold", thresholds, 0.5)
    return ClassesAbove(_labels(settings, config), threshold, not config.is_for_paddlex)


def _class_or_default(settings: Section, config: Config) -> Decoder:
    labels = _labels(settings, config)
    if labels is None and ("label_0" in settings or "label_1" in settings):
        labels = tuple(settings.get(f"label_{each}", checks.text, each) for each in "01")
    threshold = settings.get("threshold", checks.number, 0.0)
    return ClassOrDefault(labels, threshold, settings.get("default_label_index", checks.index, 0))


def _features(settings: Section, config: Config) -> Decoder:
    return Features()


DECODERS = {
    "Topk": _top_classes,
    "MultiLabelThreshOutput": _classes_above,
    "ThreshOutput": _class_or_default,
    "NormalizeFeatures": _features,
}


def _labels(settings: Section, config: Config) -> Labels | None:
    labels = settings.get("label_list", label_list, None)
    file_name = settings.get("class_id_map_file", checks.text, None)
    delimiter = settings.get("delimiter", checks.text, " ") or " "
    if labels or not file_name or config.has_other_labels:
        return labels or None
    data = config.file_inside(file_name)
    if data is None:
        raise ValueError(
            f"{settings.place('class_id_map_file')} is {file_name!r:.200}, which is not in the "
            "config's folder; pass that file or a list as labels= (--labels in the command)"
        )
    return parse_labels(data, repr(file_name), delimiter)
