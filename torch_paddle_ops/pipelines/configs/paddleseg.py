"""PaddleSeg's dialect: deploy.yaml, and PaddleX's inference.yml for its models."""

from typing import Any

from .. import checks
from ..labels import label_list
from ..recipe import Recipe
from ..steps.colors import HALVES, Normalize, ToFloat
from ..steps.framing import Pad
from ..steps.resizing import OpenCV, Resize, ResizeToFit
from ..steps.sample import Size, Step, width_and_height
from ..tasks.segmentation import ClassMap
from .config import Config
from .section import Section
from .step_table import StepTable, named_by_type

STEPS = StepTable("PaddleSeg")

_FILTERS = {each.name: each for each in OpenCV}
_FILTERS |= {"BICUBIC": OpenCV.CUBIC, "LANCZOS4": OpenCV.LANCZOS}


def has_written(root: Section) -> bool:
    return "Deploy" in root


def read(config: Config) -> Recipe:
    steps = STEPS.read(named_by_type(config.root.section("Deploy").sections("transforms")), config)
    # PaddleSeg has no labels. load_model writes these, for a model with new classes.
    decoder = ClassMap(config.root.section("Deploy").get("label_list", label_list, None))
    return Recipe(tuple(steps) if config.is_for_paddlex else on_floats(steps), decoder)


def on_floats(steps: list[Step]) -> tuple[Step, ...]:
    """The toolkit converts to floats first, which matters only to a resize."""
    for position, step in enumerate(steps):
        if isinstance(step, Normalize):
            break
        if isinstance(step, Resize | ResizeToFit):
            return (*steps[:position], ToFloat(), *steps[position:])
    return tuple(steps)


def named_filter(value: Any) -> OpenCV:
    return _FILTERS[checks.one_of(*_FILTERS)(checks.text(value).upper())]


def _size_or_none(value: Any) -> Size | None:
    return None if value in (-1, [-1, -1]) else width_and_height(value)


@STEPS.reads("Resize")
def _resize(settings: Section, config: Config) -> list[Step]:
    is_paddlex = config.is_for_paddlex
    size = settings.get("target_size", _size_or_none, None if is_paddlex else Size(512, 512))
    filter = settings.get("interp", named_filter, OpenCV.LINEAR)
    keeps_ratio = settings.get("keep_ratio", checks.flag, is_paddlex)
    # An explicit null turns PaddleX's divisor off.
    usual_divisor = 32 if is_paddlex and "size_divisor" not in settings else None
    multiple = settings.get("size_divisor", checks.optional_side, usual_divisor) or 1
    if size is None:
        return []
    if keeps_ratio:
        return [ResizeToFit(min(size), max(size), filter, multiple)]
    return [Resize(size.rounded_up(multiple), filter)]


@STEPS.reads("ResizeByLong")
def resize_by_long(settings: Section, config: Config) -> list[Step]:
    return [ResizeToFit(long_side=settings.require("long_size", checks.side))]


@STEPS.reads("ResizeByShort")
def _resize_by_short(settings: Section, config: Config) -> list[Step]:
    max_size = settings.get("max_size", checks.number_in(1, 1e30), checks.MAX_SIDE)
    long_side = int(max_size) if max_size < checks.MAX_SIDE else None
    return [ResizeToFit(settings.require("short_size", checks.side), long_side)]


@STEPS.reads("Padding")
def pad(settings: Section, config: Config) -> list[Step]:
    settings.ignore("label_padding_value")
    fill = settings.get("im_padding_value", checks.per_channel, (127.5, 127.5, 127.5))
    return [Pad(settings.require("target_size", width_and_height), fill)]


@STEPS.reads("Normalize")
def _normalize(settings: Section, config: Config) -> list[Step]:
    mean = settings.get("mean", checks.per_channel, HALVES)
    return [Normalize(mean, settings.get("std", checks.per_channel, HALVES))]
