"""A model with other labels gives them in a pipeline, and in PaddleX under `make test-paddlex`."""

import pytest
import yaml
from PIL import Image, ImageDraw, ImageFont

import torch_paddle_ops as ops
from pipelines.cases import ask_paddlex, assert_same_answer, photos, saved
from pipelines.stand_ins import MODELS
from pipelines.trained import needs_trained, with_config
from support.suites import ROOT

pytestmark = needs_trained
LABELS = {
    "classifier": ["新", "b", "c", "d", "e", "f"],
    "segmenter": ["sky", "road"],
    "detector": ["dog", "新", "cat"],
    "recognizer": list("9876543210☰"),
}


def with_other_labels(name, scratch):
    source = {"detector": ROOT / "examples/small_detector"}.get(name, MODELS / name)
    if name == "recognizer":
        _, source = with_config(name, scratch / "trained")
    model = ops.load_model(source, labels=LABELS[name])
    ops.save_model(model, scratch / name)
    return model, scratch / name


def number():
    line = Image.new("RGB", (160, 48), "white")
    ImageDraw.Draw(line).text((8, 4), "204816", "black", ImageFont.load_default(size=36))
    return line


@pytest.mark.parametrize("name", LABELS)
def test_the_pipeline_has_the_new_labels(name, tmp_path):
    for source in with_other_labels(name, tmp_path):
        found = ops.pipeline(source).labels
        assert (found[1:-1] if name == "recognizer" else found) == LABELS[name]


def test_a_space_among_the_characters_is_the_trained_one(tmp_path):
    _, source = with_config("recognizer", tmp_path / "trained")
    listed, unlisted = (ops.load_model(source, labels=list(each)) for each in ("a b", "ab"))
    assert listed.head.ctc_head.fc.weight.equal(unlisted.head.ctc_head.fc.weight)


def test_kept_characters_are_still_read(tmp_path):
    _, folder = with_other_labels("recognizer", tmp_path)
    assert ops.pipeline(folder)(number()).text == "204816"


def test_paddlex_runs_the_saved_folders(pytestconfig, tmp_path):
    if not (python := pytestconfig.getoption("paddlex")):
        pytest.skip("`make test-paddlex` runs it")
    questions, results = {}, {}
    for name in LABELS:
        _, folder = with_other_labels(name, tmp_path)
        pictures = [number()] if name == "recognizer" else photos()
        options = {"threshold": 0.1} if name == "detector" else {}
        results[name] = ops.pipeline(folder, **options)(pictures)
        questions[name] = {
            "name": yaml.safe_load((folder / "inference.yml").read_bytes())["Global"]["model_name"],
            "folder": str(folder),
            "options": options,
            "pictures": saved(pictures, tmp_path / f"{name} pictures"),
        }
    for name, answers in ask_paddlex(python, questions, tmp_path).items():
        for result, answer in zip(results[name], answers, strict=True):
            assert_same_answer(result, answer)
