"""PaddleOCR's dialect, as PaddleX reads it: text detection, text recognition and tables."""

import re

from .. import checks
from ..inputs import fixed_size
from ..labels import label_list
from ..options import checks_of
from ..recipe import Recipe
from ..steps.colors import HALVES, Normalize, ToBGR
from ..steps.framing import Pad, PadLine
from ..steps.resizing import Resize, ResizeLine, ResizePage, ResizePageToHeight, ResizeToFit
from ..steps.sample import Size, Step, height_and_width
from ..tasks.classification import TopClasses
from ..tasks.decoder import Decoder
from ..tasks.table import TableTokens
from ..tasks.text_detection import TextRegions
from ..tasks.text_recognition import CtcText
from . import paddleclas
from .config import Config
from .section import Section
from .step_table import StepTable, lacking, named_by_key

STEPS = StepTable("PaddleOCR")
STEPS.skips("ToCHWImage", "KeepKeys", "DetLabelEncode", "MultiLabelEncode", "CTCLabelEncode")
STEPS.skips("TableLabelEncode", "TableBoxEncode")
STEPS.reads("NormalizeImage")(paddleclas.normalize)

_LINE_HEIGHT, _LEAST_LINE_WIDTH = 48, 320
# A config without PreProcess gets PaddleOCR's usual ones for its decoder.
_USUAL_STEPS = {
    "DBPostProcess": ["DecodeImage", "DetResizeForTest", "NormalizeImage"],
    "CTCLabelDecode": ["DecodeImage", "RecResizeImg"],
    "ClsPostProcess": ["DecodeImage", "ClsResizeImg"],
    "TableLabelDecode": ["DecodeImage", "ResizeTableImage", "NormalizeImage", "PaddingTableImage"],
}

# For the models that PaddleOCR 2 exported without a config.
DETECTOR = {"PostProcess": {"name": "DBPostProcess"}}
RECOGNIZER = {"PostProcess": {"name": "CTCLabelDecode"}}
LINE_ORIENTATION = {"PostProcess": {"name": "ClsPostProcess"}}


def has_written(root: Section) -> bool:
    postprocess = root.section("PostProcess")
    return "name" in postprocess or "character_dict" in postprocess


def read(config: Config) -> Recipe:
    postprocess = config.root.section("PostProcess")
    name = postprocess.get("name", checks.text, "CTCLabelDecode")
    if name not in DECODERS:
        raise lacking(config, name, DECODERS)
    steps = STEPS.read(_entries(name, config), config)
    decoder = DECODERS[name](postprocess, config)
    postprocess.refuse_the_rest()
    return Recipe(tuple(steps), decoder)


def _entries(decoder_name: str, config: Config) -> list[tuple[str, Section]]:
    if "PreProcess" not in config.root:
        return [(name, Section({}, config.name)) for name in _USUAL_STEPS[decoder_name]]
    return named_by_key(config.root.section("PreProcess").sections("transform_ops"))


@STEPS.reads("DecodeImage")
def _decode(settings: Section, config: Config) -> list[Step]:
    settings.ignore("channel_first")
    is_bgr = settings.get("img_mode", checks.one_of("BGR", "RGB"), "BGR") == "BGR"
    return [ToBGR()] if is_bgr else []


@STEPS.reads("DetResizeForTest")
def _resize_page(settings: Section, config: Config) -> list[Step]:
    settings.ignore("limit_side_len", "limit_type")  # as PaddleX does
    limit = settings.get("resize_long", checks.side, None)
    keeps_ratio = settings.get("keep_ratio", checks.flag, False)
    if size := settings.get("image_shape", height_and_width, None):
        return [ResizePageToHeight(size.height) if keeps_ratio else Resize(size)]
    is_general_detector = re.fullmatch(r"PP-OCRv\d+_[a-z]+_det", config.model_name)
    if is_general_detector:
        return [ResizePage(limit or 960, "max")]
    return [ResizePage(limit or 736, "min")]


@STEPS.reads("RecResizeImg")
def _resize_line(settings: Section, config: Config) -> list[Step]:
    settings.ignore("infer_mode", "eval_mode", "character_dict_path")
    settings.get("padding", checks.one_of(True), True)
    declared_height = config.image_input.shape[2] if config.image_input.shape else None
    usual_shape = (3, declared_height or _LINE_HEIGHT, _LEAST_LINE_WIDTH)
    _, height, width = settings.get("image_shape", checks.one_or(3, checks.side), usual_shape)
    if fixed_width := fixed_size(config.image_input, 3):
        return _line_steps(ResizeLine(height, fixed_width, max_width=fixed_width))
    return _line_steps(ResizeLine(height, width))


@STEPS.reads("ClsResizeImg")
def _resize_line_for_orientation(settings: Section, config: Config) -> list[Step]:
    _, height, width = settings.get("image_shape", checks.one_or(3, checks.side), (3, 48, 192))
    return _line_steps(ResizeLine(height, width, max_width=width))


def _line_steps(resize: ResizeLine) -> list[Step]:
    """No config says how lines are normalised."""
    return [resize, Normalize(HALVES, HALVES), PadLine(resize.min_width)]


@STEPS.reads("ResizeTableImage")
def _resize_table(settings: Section, config: Config) -> list[Step]:
    settings.ignore("resize_bboxes", "infer_mode")
    return [ResizeToFit(long_side=settings.get("max_len", checks.side, 488))]


@STEPS.reads("PaddingTableImage")
def _pad_table(settings: Section, config: Config) -> list[Step]:
    size = settings.get("size", height_and_width, Size(488, 488))
    return [Pad(size, settings.get("pad_value", checks.per_channel, (0.0, 0.0, 0.0)))]


def _text_regions(settings: Section, config: Config) -> Decoder:
    """Its options have the config's own names."""
    values = {key: settings.get(key, check, None) for key, check in checks_of(TextRegions).items()}
    return TextRegions(**{key: value for key, value in values.items() if value is not None})


def _ctc_text(settings: Section, config: Config) -> Decoder:
    settings.ignore("character_dict_path")  # from training, and so on another machine
    return CtcText(
        characters=settings.get("character_dict", label_list, None),
        append_space=settings.get("use_space_char", checks.flag, True),
        right_to_left=config.model_name.startswith("arabic_"),
    )


def _orientation(settings: Section, config: Config) -> Decoder:
    return TopClasses(settings.get("label_list", label_list, ("0", "180")))


def _table_tokens(settings: Section, config: Config) -> Decoder:
    tokens = settings.require("character_dict", label_list)
    merges = settings.get("merge_no_span_structure", checks.flag, True)
    if encoder := dict(_entries("TableLabelDecode", config)).get("TableLabelEncode"):
        merges = encoder.get("merge_no_span_structure", checks.flag, merges)
    if merges:
        tokens = tuple(token for token in tokens if token != "<td>")
        tokens += () if "<td></td>" in tokens else ("<td></td>",)
    return TableTokens(tokens, boxes_include_padding=config.model_name != "SLANet")


DECODERS = {
    "DBPostProcess": _text_regions,
    "CTCLabelDecode": _ctc_text,
    "ClsPostProcess": _orientation,
    "TableLabelDecode": _table_tokens,
}
