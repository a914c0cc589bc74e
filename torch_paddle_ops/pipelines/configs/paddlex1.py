"""The dialect of PaddleX 1's model.yml, for its classifiers, segmenters and detectors."""

import numpy as np

from .. import checks
from ..labels import label_list
from ..recipe import Recipe
from ..steps.colors import HALVES, IMAGENET_MEAN, IMAGENET_STD, Normalize, ToBGR
from ..steps.framing import CenterCrop, Pad, PadToMultiple
from ..steps.resizing import OpenCV, Resize, ResizeToFit
from ..steps.sample import Size, Step, width_and_height
from ..tasks.classification import TopClasses
from ..tasks.detection import Boxes
from ..tasks.segmentation import ClassMap
from . import paddleseg
from .config import Config
from .section import Section
from .step_table import StepTable, named_by_key

STEPS = StepTable("PaddleX 1")
STEPS.reads("ResizeByLong")(paddleseg.resize_by_long)

DECODERS = {"classifier": TopClasses, "segmenter": ClassMap, "detector": Boxes}


def has_written(root: Section) -> bool:
    return "Transforms" in root


def read(config: Config) -> Recipe:
    steps = STEPS.read(named_by_key(config.root.sections("Transforms")), config)
    if config.root.get("TransformsMode", checks.one_of("RGB", "BGR"), "RGB") == "BGR":
        steps = [ToBGR(), *steps]
    labels = config.root.section("_Attributes").get("labels", label_list, None)
    return Recipe(paddleseg.on_floats(steps), DECODERS[_model_type(config)](labels))


def _model_type(config: Config) -> str:
    """Steps of one name have other defaults in each."""
    return config.root.section("_Attributes").require("model_type", checks.one_of(*DECODERS))


@STEPS.reads("Resize")
def _resize(settings: Section, config: Config) -> list[Step]:
    size = settings.require("target_size", width_and_height)
    return [Resize(size, settings.get("interp", paddleseg.named_filter, OpenCV.LINEAR))]


@STEPS.reads("ResizeByShort")
def _resize_by_short(settings: Section, config: Config) -> list[Step]:
    short_side = settings.require("short_size", checks.side)
    usual_long_side = None if _model_type(config) == "classifier" else 1333
    long_side = settings.get("max_size", checks.optional_side, usual_long_side)
    filter = OpenCV.NEAREST if _model_type(config) == "segmenter" else OpenCV.LINEAR
    return [ResizeToFit(short_side, long_side, filter)]


@STEPS.reads("CenterCrop")
def _crop(settings: Section, config: Config) -> list[Step]:
    return [CenterCrop(settings.get("crop_size", width_and_height, Size(224, 224)))]


@STEPS.reads("Padding")
def _pad(settings: Section, config: Config) -> list[Step]:
    if _model_type(config) == "segmenter":
        return paddleseg.pad(settings, config)
    size = settings.get("target_size", width_and_height, None)
    stride = settings.get("coarsest_stride", checks.optional_side, None)
    return [Pad(size) if size else PadToMultiple(stride or 1)]


@STEPS.reads("Normalize")
def _normalize(settings: Section, config: Config) -> list[Step]:
    is_segmenter = _model_type(config) == "segmenter"
    mean = settings.get("mean", checks.per_channel, HALVES if is_segmenter else IMAGENET_MEAN)
    std = settings.get("std", checks.per_channel, HALVES if is_segmenter else IMAGENET_STD)
    # It first maps this range to 0 to 1.
    lowest = np.array(settings.get("min_val", checks.per_channel, (0.0, 0.0, 0.0)))
    span = settings.get("max_val", checks.per_channel, (255.0, 255.0, 255.0)) - lowest
    return [Normalize(tuple((lowest + mean * span).tolist()), tuple((std * span).tolist()), 1.0)]
