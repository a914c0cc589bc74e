"""Each toolkit's own reading of its config, and configs that are saved oddly, wrong or hostile."""

import codecs
import os
import shutil

import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import torch_paddle_ops as ops
from pipelines.cases import preprocess, resize, transforms
from pipelines.stand_ins import MODELS, config_of, copy_with, line_of, photo, photo_image
from torch_paddle_ops.files import _yaml

pytestmark = pytest.mark.host

PHOTO = photo(45, 70)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CLASSIFIER = config_of("classifier")
LABELS = ["cat", "dog", "heron", "otter", "鹿", "no"]


def inputs_of(model, config):
    inputs = ops.pipeline(MODELS / model, config=config).preprocess(PHOTO, color_order="rgb")
    return inputs["image"][0].permute(1, 2, 0).numpy(), inputs


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5)


def test_paddledetection_samples_with_the_unrounded_scale():
    config = preprocess(resize(), after=[{"type": "PadStride", "stride": 32}])
    pixels, inputs = inputs_of("detector", config)
    scale = 72 / 70
    resized = cv2.resize(PHOTO, None, fx=scale, fy=scale)
    assert pixels.shape == (64, 96, 3)
    assert_close(pixels[:46, :72], (resized / 255 - MEAN) / STD)
    assert not pixels[46:].any() and not pixels[:, 72:].any()
    assert_close(inputs["im_shape"], [[46, 72]])
    assert_close(inputs["scale_factor"], [[scale, scale]])


@pytest.mark.parametrize(("more", "fill"), [({}, 114), ({"Global": {"model_name": "x"}}, 127.5)])
def test_no_mean_or_std_and_each_toolkits_fill(more, fill):
    normalize = {"type": "NormalizeImage", "norm_type": "none", "mean": [0.5] * 3, "std": [2] * 3}
    pixels, _ = inputs_of(
        "detector", {"Preprocess": [{"type": "Pad", "size": 80}, normalize]} | more
    )
    assert_close(pixels[:45, :70], PHOTO / 255)
    assert_close(pixels[45:], fill / 255)


def test_paddle_1_detection_config():
    steps = [
        {"type": "Resize", "target_size": 32, "max_size": 0, "interp": 2, "use_cv2": False},
        {"type": "Normalize", "is_scale": False, "mean": [1, 2, 3], "std": [1, 1, 1]},
        {"type": "Permute", "to_bgr": True, "channel_first": True},
    ]
    config = {"Preprocess": steps, "mode": "fluid", "arch": "SSD", "with_background": True}
    pixels, _ = inputs_of("detector", config)
    resized = np.array(Image.fromarray(PHOTO).resize((32, 32), Image.Resampling.BILINEAR))
    assert_close(pixels, (resized - np.array([1, 2, 3]))[..., ::-1])
    assert ops.pipeline(MODELS / "detector", config=config).recipe.decoder.are_fractions


def test_paddleseg_resizes_floats_and_then_the_scores():
    segment = ops.pipeline(MODELS / "segmenter_scores")
    resized = cv2.resize(PHOTO.astype(np.float32), (40, 24))
    image = torch.tensor(resized / 127.5 - 1).permute(2, 0, 1)[None]
    scores = ops.load_model(MODELS / "segmenter_scores")(image)
    expected = torch.nn.functional.interpolate(scores, (45, 70), mode="bilinear")[0].argmax(0)
    assert len(expected.unique()) > 1
    assert (segment(PHOTO, color_order="rgb").mask != expected).sum() <= 1


def test_padding_is_taken_off_a_mask():
    steps = [{"type": "ResizeByLong", "long_size": 140}, {"type": "Normalize"}]
    padded = [steps[0], {"type": "Padding", "target_size": [160, 128]}, steps[1]]
    one, other = (
        ops.pipeline(MODELS / "segmenter", config={"Deploy": {"transforms": each}})(
            photo_image(45, 70)
        )
        for each in (steps, padded)
    )
    assert torch.equal(one.mask, other.mask)


def test_paddlex_1():
    steps = [
        {"ResizeByShort": {"short_size": 36, "max_size": -1}},
        {"CenterCrop": {"crop_size": 32}},
    ]
    steps.append({"Normalize": {"min_val": [10, 0, 0], "max_val": [210, 255, 255]}})
    attributes = {"model_type": "classifier", "labels": LABELS}
    config = {"Transforms": steps, "TransformsMode": "BGR", "_Attributes": attributes}
    crop = cv2.resize(PHOTO[..., ::-1].astype(np.float32), (56, 36))[2:34, 12:44]
    expected = ((crop - [10, 0, 0]) / [200, 255, 255] - MEAN) / STD
    assert_close(inputs_of("classifier", config)[0], expected)
    assert ops.pipeline(MODELS / "classifier", config=config).labels == LABELS


def paddleclas(name, **settings):
    postprocess = {"main_indicator": name, name: settings, "SavePreLabel": {"save_dir": "."}}
    return {"PreProcess": CLASSIFIER["PreProcess"], "PostProcess": postprocess}


def test_paddleclas_features_and_its_file_of_labels(tmp_path):
    config = {"RecPreProcess": CLASSIFIER["PreProcess"], "RecPostProcess": None}
    features = ops.pipeline(MODELS / "classifier", config=config)(photo_image()).features
    assert_close(features.norm(), 1)

    (tmp_path / "names").mkdir()
    numbered = [f"{number} {label}, or so" for number, label in enumerate(LABELS)]
    (tmp_path / "names/list.txt").write_text("\n".join(reversed(numbered)) + "\n")
    path = tmp_path / "deploy_cls.yaml"
    path.write_text(yaml.safe_dump(paddleclas("Topk", class_id_map_file="./names/list.txt")))
    assert ops.pipeline(MODELS / "classifier", config=path).labels[1] == "dog, or so"


@pytest.mark.parametrize("name", ["../list.txt", "{outside}", "..\\list.txt", "missing.txt"])
def test_no_file_outside_the_folder_is_read(name, tmp_path):
    (tmp_path / "list.txt").write_text("\n".join(LABELS))
    config = paddleclas("Topk", class_id_map_file=name.format(outside=tmp_path / "list.txt"))
    folder = copy_with("classifier", tmp_path / "model", config, "cls.yaml")
    for given in (None, folder / "cls.yaml", config):
        with pytest.raises(ValueError, match=r"not in the config's folder; pass .* labels="):
            ops.pipeline(folder, config=given)
    assert ops.pipeline(folder, labels=tmp_path / "list.txt").labels == LABELS


SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "a mark and CRLF": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "more newlines": lambda text: (text + "\n\n").encode(),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_editors_save_them(save, tmp_path):
    folder = copy_with("classifier", tmp_path / "classifier")
    text = (MODELS / "classifier/inference.yml").read_text()
    (folder / "inference.yml").write_bytes(save(text.replace("'no'", "no")))
    assert ops.pipeline(folder).labels == LABELS

    characters = ["\u3000", "\u2028", "e\u0301"]
    (tmp_path / "keys.txt").write_bytes(save("\n".join(characters) + "\n"))
    read = ops.pipeline(
        copy_with("text_recognizer", tmp_path / "rec"), characters=tmp_path / "keys.txt"
    )
    assert read(line_of("bgr")).text == "".join(characters)


def test_file_in_another_encoding(tmp_path):
    (tmp_path / "keys.txt").write_bytes("天\n地\n人\n".encode("gbk"))
    with pytest.raises(ValueError, match=r"keys\.txt is not UTF-8"):
        ops.pipeline(MODELS / "text_recognizer", characters=tmp_path / "keys.txt")


def test_labels_stay_as_they_are_written():
    parsed = _yaml.parse(
        b"{character_dict: [=, 010, 1.10, no, ~, <<], size: !!python/tuple [1]}", ""
    )
    assert parsed == {"character_dict": ["=", "010", "1.10", "no", "~", "<<"], "size": [1]}


def laughs(first, pattern):
    levels = [f"a{n}: &a{n} " + pattern % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 30)]
    return "\n".join([f"a0: &a0 {first}", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (laughs("[x]", "[%s]"), "with its aliases"),
        (laughs("{x: 1}", "{<<: [%s]}"), "with its aliases"),
        ("a: &a [*a]", "refers to itself"),
        ("[" * 40, "nested more than"),
        ("- " * 200_000, "nested more than"),
        ("a: !!python/object/apply:os.mkdir [made]", "not YAML"),
        ("a: !!int x", "not YAML"),
        ("a: [\n", "not YAML"),
        ("- a list", "should be a mapping"),
        ("", "none of the keys"),
        (
            yaml.safe_dump(
                CLASSIFIER | transforms({"NormalizeImage": {"scale": "open('made', 'w')"}})
            ),
            "a number",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_config_is_only_data(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(ValueError, match=message):
        ops.pipeline(MODELS / "classifier", config="config.yml")
    assert os.listdir() == ["config.yml"]


TABLE = config_of("table")["PostProcess"]


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("classifier", transforms({"AutoAugment": None}), "step 'AutoAugment'"),
        ("classifier", transforms({"CropImage": {"corner": True}}), "key 'corner'"),
        ("classifier", transforms({"ResizeImage": {"size": 10**9}}), "size in the config"),
        ("classifier", transforms({"ResizeImage": {"size": 30_000}}), "the limit is"),
        (
            "classifier",
            transforms({"ResizeImage": {"size": 8, "interpolation": "random"}}),
            "'linear'",
        ),
        ("classifier", transforms({"NormalizeImage": {"std": 0}}), "no 0"),
        (
            "classifier",
            {"PreProcess": {"transform_ops": [{"NormalizeImage": {"channel_num": 4}}]}},
            "do not fit the model",
        ),
        ("classifier", paddleclas("PersonAttribute"), "step 'PersonAttribute'"),
        ("classifier", paddleclas("Topk", label_list=["a"]), "6 classes, but there are 1 labels"),
        ("classifier", {"Global": {"model_name": "UVDoc"}}, "unwarping"),
        ("classifier", config_of("text_detector"), r"one map .* gives float32 \(1, 6\)"),
        ("detector", {"label_list": list("abcd")}, "3 classes, but there are 4 labels"),
        (
            "classifier",
            {"PreProcess": {"transforms": []}},
            "transform_ops in the config is missing",
        ),
        ("text_detector", {"PreProcess": {}}, "transform_ops in the config is missing"),
        ("detector", {"tracker": {}}, "tracker"),
        ("detector", preprocess({"type": "TopDownEvalAffine"}), "step 'TopDownEvalAffine'"),
        ("text_recognizer", {"PostProcess": {"name": "AttnLabelDecode"}}, "'AttnLabelDecode'"),
        ("text_recognizer", {"PostProcess": {"character_dict": ["a"]}}, "5 classes, but 1 char"),
        (
            "text_recognizer",
            {"PostProcess": {"character_dict": list("abcd")}},
            "append_space=False",
        ),
        ("table", {"PostProcess": TABLE | {"character_dict": ["<tr>"]}}, "4 tokens"),
        ("table", {"PostProcess": TABLE | {"character_dict": [" onclick=x"]}}, "not the markup"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_when_made(model, changes, message):
    with pytest.raises(ValueError, match=message):
        ops.pipeline(MODELS / model, config=config_of(model) | changes)


def test_labels_of_a_segmenter_that_ends_in_argmax():
    with pytest.raises(ValueError, match="3 classes, but there are 4 labels"):
        ops.pipeline(MODELS / "segmenter", labels=list("abcd"))


def test_where_the_model_and_its_config_may_lie(tmp_path):
    expected = ops.pipeline(MODELS / "classifier")(photo_image()).to_dict()
    archive = shutil.make_archive(tmp_path / "model", "tar", MODELS, "classifier")
    loaded = ops.load_model(MODELS / "classifier")
    ops.save_model(loaded, tmp_path / "saved")
    for model in (archive, MODELS / "classifier/inference.json", loaded, tmp_path / "saved"):
        assert ops.pipeline(model)(photo_image()).to_dict() == expected

    with pytest.raises(ValueError, match=r"no config .* pass config="):
        ops.pipeline(copy_with("classifier", tmp_path / "bare"))
    with pytest.raises(FileNotFoundError, match="hf://ORG/NAME"):
        ops.pipeline("PP-DocLayout-S")
    with pytest.raises(ValueError, match="inputs are 'token/ids'"):
        ops.pipeline(MODELS.parents[2] / "models/recordings/3.3.1/tagger", config=CLASSIFIER)
