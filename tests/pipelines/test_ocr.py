"""What OCR adds to its parts, and how results are drawn."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import torch_paddle_ops as ops
from pipelines.stand_ins import LINES, MODELS, copy_with, line_of, page_of, photo_image
from pipelines.trained import CHARACTERS, TRAINED, needs_trained
from torch_paddle_ops.pipelines.lines import reading_order

DETECTOR, RECOGNIZER = MODELS / "text_detector", MODELS / "text_recognizer"


def test_blank_page(make_ocr):
    page = make_ocr(orientation=MODELS / "line_orientation")(page_of([]))
    assert page.to_dict() == {"texts": [], "scores": [], "polygons": []}
    assert page.polygons.shape == (0, 4, 2)


def test_reading_order():
    starts = [(300, 0), (200, 9), (100, 18), (0, 40), (50, 39)]
    assert reading_order(np.array(starts)[:, None]) == [1, 0, 2, 3, 4]


def test_lines_are_padded_in_groups_of_six(make_ocr):
    ocr, widths = make_ocr(), []
    ocr.recognizer.model.register_forward_pre_hook(
        lambda model, _, named: widths.extend([named["x"].shape[3]] * len(named["x"])),
        with_kwargs=True,
    )
    lines = ["r" * count for count in (13, 6, 7, 8, 9, 10, 11, 12)]
    assert ocr(page_of(lines, size=(520, 480))).texts == lines
    assert widths == [widths[0]] * 6 + [widths[6]] * 2 and 320 < widths[0] < widths[6]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_polygons_lie_on_the_page_as_it_was_given(angle, make_ocr):
    picture = page_of(angle=angle)
    page = make_ocr(page_orientation=MODELS / "page_orientation")(picture)
    assert page.texts == LINES
    for polygon in page.polygons:
        # A little way along its top edge and down, each line has its first block, which is red.
        along, down = (polygon[[1, 3]] - polygon[0]).float()
        x, y = polygon[0] + 32 * along / along.norm() + down / 2
        assert picture.getpixel((int(x), int(y))) == (230, 20, 20)


def test_thresholds(make_ocr):
    ocr, picture = make_ocr(orientation=MODELS / "line_orientation"), page_of(upside_down=[0])
    assert ocr(picture).texts == LINES
    assert ocr(picture, orientation_thresh=1).texts[0] == LINES[0][::-1]
    middle = ocr(picture).scores.median().item()
    kept = ocr(picture, score_thresh=middle)
    assert 0 < len(kept.texts) == len(kept.polygons) < len(LINES) and kept.scores.min() >= middle


def test_column_of_text_and_a_very_long_page(make_ocr):
    assert make_ocr()(page_of(["rrgb"], angle=270)).texts == ["rrgb"]
    screenshot = Image.new("RGB", (640, 33_000), "white")
    screenshot.paste(line_of("rg").resize((546, 210)), (40, 32_700))
    page = make_ocr()(screenshot)
    assert page.texts == ["rg"] and page.polygons.max() > 2**15


def test_parts_may_be_pipelines_and_keep_their_options(make):
    detector = make("text_detector", unclip_ratio=3, dpi=300)
    ocr = ops.ocr_pipeline(detector, make("text_recognizer", characters=list("BGR")))
    assert ocr(page_of(["rgb"])).texts == ["RGB"]
    assert ocr.reader.dpi == 300
    settings = ocr.detector.recipe
    assert (settings.decoder.unclip_ratio, settings.steps[1].limit_type) == (3, "min")
    assert detector.recipe.steps[1].limit_type == "max"
    in_double = ops.ocr_pipeline(detector, RECOGNIZER, dtype=torch.float64)
    assert (
        in_double.detector.forward(detector.preprocess(page_of())).tensors[0].dtype == torch.float64
    )


def test_exports_without_configs(tmp_path):
    names = ("text_detector", "text_recognizer")
    detector, recognizer = (copy_with(name, tmp_path / name) for name in names)
    assert ops.ocr_pipeline(detector, recognizer, characters=list("bgr"))(page_of()).texts == LINES
    with pytest.raises(ValueError, match=r"the recognizer: .* pass characters="):
        ops.ocr_pipeline(detector, recognizer)


def test_wrong_parts(make):
    curved = make("text_detector", box_type="poly")
    for parts, options, message in [
        ((RECOGNIZER, DETECTOR), {}, "the detector: its task should be TextRegions"),
        ((DETECTOR, RECOGNIZER), {"orientation": MODELS / "classifier"}, "labels that start with"),
        ((curved, RECOGNIZER), {}, "curved text"),
    ]:
        with pytest.raises(ValueError, match=message):
            ops.ocr_pipeline(*parts, **options)
    with pytest.raises(TypeError, match=r"no option 'orientation_thresh'; it has .*score_thresh"):
        ops.ocr_pipeline(DETECTOR, RECOGNIZER, orientation_thresh=0.9)


@needs_trained
def test_trained_models_read_a_skewed_page_either_way_up(device):
    lines = [
        f"Invoice {4123 + 111 * number} was paid in week {number + 11}" for number in range(12)
    ]
    picture = Image.new("RGB", (520, 520), "white")
    font = ImageFont.load_default(26)
    ImageDraw.Draw(picture).multiline_text((24, 24), "\n".join(lines), "black", font, spacing=14)
    ocr = ops.ocr_pipeline(**TRAINED, characters=CHARACTERS, device=device)
    for angle, expected in ((4, lines), (184, lines[::-1])):
        page = ocr(picture.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white"))
        assert ["".join(text.split()) for text in page.texts] == [
            "".join(each.split()) for each in expected
        ]


@pytest.mark.host
def test_drawing_says_which_font_to_pass(make, make_ocr, recwarn):
    picture = photo_image(200, 300)
    before = np.array(picture)
    drawn = make("detector")(picture).draw()
    assert drawn.size == picture.size and (np.array(drawn) != before).any()
    assert (np.array(picture) == before).all() and not recwarn.list

    chinese = make("classifier", top_k=6)(picture), make_ocr(characters=list("蓝绿红"))(page_of())
    for result in chinese:
        with pytest.warns(UserWarning, match=r"font=.*NotoSansCJK"):
            result.draw()
    with pytest.raises(OSError, match=r"font 'missing\.ttf'"):
        chinese[0].draw(font="missing.ttf")


@pytest.mark.host
def test_result_keeps_the_path_of_a_file_and_not_its_pixels(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo_image().save("photo.png")
    result = make("detector")("photo.png")
    monkeypatch.chdir(MODELS)
    assert result.source.content.path == str(tmp_path / "photo.png")
    assert result.draw() == make("detector")(photo_image()).draw()
    photo_image(9, 9).save(tmp_path / "photo.png")
    with pytest.raises(ValueError, match="has changed"):
        result.draw()
    with pytest.raises(ValueError, match="drawable=False"):
        make("detector")(photo_image(), drawable=False).draw()
