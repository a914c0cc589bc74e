"""load_model's num_classes and labels. Most models here have 4 classes, as a box has numbers."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.cases.case import JSON
from models.compare import converted_model
from models.graphs import NEW, OLD, JsonGraph, each_version, recorded
from models.test_operators import run_in_paddle
from support.harness import each
from torch_paddle_ops.models.convert import write_source

# Each model's number of classes, and the cut, its output and the axis that have their scores.
MODELS = {
    "classifier": (4, "logits", 0, 1),
    "resnet": (4, "logits", 0, 1),
    "detr": (4, "logits", 0, 2),
    "ssd": (4, "logits", 0, 2),
    "yoloe": (4, "before_nms", 1, 1),
    "one_stage": (2, "before_nms", 1, 1),
    "two_stage": (2, "before_nms", 1, 1),
}
each_model = pytest.mark.parametrize("name", MODELS)
CHOICES = {"one": "b", "fewer": "ba", "four": "xbya", "more": "bxyzwa"}


def run_of(name):
    return "batch.npz" if name.endswith("stage") else "expected.npz"


def relabelled(version, name, labels, **options):
    old = list("abcd"[: MODELS[name][0]])
    return ops.load_model(version / name, labels=list(labels), old_labels=old, **options)


def call(model, inputs):
    return each(model(**{name: inputs[name] for name in model.input_names}))


@each_version
@each_model
@pytest.mark.parametrize("labels", CHOICES.values(), ids=CHOICES)
def test_kept_classes_keep_their_scores(version, name, labels, device):
    _, cut, position, axis = MODELS[name]
    inputs, _ = recorded(version / name, device, run_of(name))
    old = call(ops.load_model(version / name, outputs=[cut]).to(device), inputs)[position]
    new = call(relabelled(version, name, labels, outputs=[cut]).to(device), inputs)[position]
    assert new.shape[axis] == len(labels) + (name == "ssd")
    for label in set(labels) & set("ab"):
        assert_close(new.select(axis, labels.index(label)), old.select(axis, "ab".index(label)))


@each_version
def test_detr_splits_its_indices_by_the_new_count(version, device):
    inputs, _ = recorded(version / "detr", device)
    (logits,) = call(relabelled(version, "detr", "cba", outputs=["logits"]).to(device), inputs)
    classes, scores, _ = call(relabelled(version, "detr", "cba").to(device), inputs)
    best = logits.sigmoid().flatten(1).topk(4)
    assert_close((classes, scores), (best.indices % 3, best.values))


@each_version
def test_a_background_keeps_its_weights_and_its_place(version, device):
    inputs, _ = recorded(version / "ssd", device)
    old = ops.load_model(version / "ssd", outputs=["logits"]).to(device)
    new = ops.load_model(version / "ssd", outputs=["logits"], num_classes=7).to(device)
    assert_close(call(new, inputs)[0][..., 7], call(old, inputs)[0][..., 4])


@each_version
def test_fresh_classes_of_a_sigmoid_start_at_the_prior(version, device):
    inputs, _ = recorded(version / "yoloe", device)
    model = ops.load_model(version / "yoloe", outputs=["before_nms"], num_classes=3).to(device)
    _, scores = call(model, inputs)
    assert_close(scores, torch.full_like(scores, 0.01), atol=1e-3, rtol=0)


@each_version
@each_model
def test_all_other_weights_and_all_names_stay(version, name):
    old = ops.load_model(version / name).state_dict()
    new = ops.load_model(version / name, num_classes=9).state_dict()
    assert list(new) == list(old)
    resized = [key for key in old if old[key].shape != new[key].shape]
    assert 2 <= len(resized) <= 4
    assert all(torch.equal(old[key], new[key]) for key in old.keys() - resized)


def test_paddle_runs_the_saved_folders(tmp_path):
    results = {}
    for version in (OLD, NEW):
        for name in MODELS:
            for choice, labels in CHOICES.items():
                folder = tmp_path / f"{name} {choice} {version.name}"
                model = relabelled(version, name, labels)
                ops.save_model(model, folder)
                shutil.copy(version / name / run_of(name), folder / "expected.npz")
                results[folder] = call(model, recorded(folder)[0])
    run_in_paddle(JSON, "run_saved.py", *results)
    for folder, outputs in results.items():
        in_paddle = [torch.tensor(y) for y in np.load(folder / "paddle.npz").values()]
        assert_close({folder.name: in_paddle}, {folder.name: outputs}, rtol=1e-5, atol=1e-5)


@each_version
@each_model
def test_the_optimiser_convert_and_a_cut_follow(version, name, device, tmp_path):
    inputs, _ = recorded(version / name, device, run_of(name))
    torch.manual_seed(1)
    model = relabelled(version, name, "bxa").to(device)
    expected = call(model, inputs)
    assert_close(call(ops.optimize_for_inference(model), inputs), expected)

    torch.manual_seed(1)
    ops.save_model(relabelled(version, name, "bxa", outputs=[MODELS[name][1]]), tmp_path / "saved")
    write_source(tmp_path / "saved", tmp_path / "source")
    source = converted_model(tmp_path / "source", device)
    assert_close(each(source(*(inputs[each] for each in model.input_names))), expected)


@each_version
@pytest.mark.parametrize("name", ["detr", "yoloe"])
def test_export(version, name):
    inputs, _ = recorded(version / name)
    model, given = relabelled(version, name, "bxa"), tuple(inputs.values())
    assert_close(torch.export.export(model, given).module()(*given), model(*given))


def replace_head(model, width):
    (name,) = {"scorer", "head", "linear_0"} & set(dir(model))
    setattr(model, name, nn.Linear(4, width))
    return model


@each_version
def test_a_head_of_another_width_is_never_silently_wrong(version, tmp_path):
    inputs, _ = recorded(version / "detr")
    model = replace_head(ops.load_model(version / "detr"), 3)
    for use in (
        lambda: model(**inputs),
        lambda: ops.optimize_for_inference(model),
        lambda: ops.save_model(model, tmp_path),
    ):
        with pytest.raises(ValueError, match="num_classes"):
            use()


def test_a_wider_convolution_in_a_detectors_head_is_refused():
    inputs, _ = recorded(OLD / "yoloe")
    model = ops.load_model(OLD / "yoloe")
    model.yolo_head.pred_cls[0] = nn.Conv2d(4, 8, 1)  # which the reshape would take for two images
    with pytest.raises(ValueError, match=r"has 8 outputs.*num_classes"):
        model(**inputs)


@each_version
def test_a_classifier_takes_any_head(version):
    inputs, _ = recorded(version / "resnet")
    assert replace_head(ops.load_model(version / "resnet"), 3)(**inputs).shape == (2, 3)


@each_version
@pytest.mark.parametrize("name", ["one_stage", "yoloe"])
def test_the_settings_of_nms_change_and_are_saved(version, name, device, tmp_path):
    inputs, before = recorded(version / name, device, run_of(name))
    model = ops.load_model(version / name).to(device)
    model.nms.keep_top_k, model.nms.score_threshold = 2, 0.125
    rows, counts = call(model, inputs)
    assert counts.max() == 2 < before[1].max()
    ops.save_model(model, tmp_path)
    saved = ops.load_model(tmp_path).to(device)
    assert (saved.nms.keep_top_k, saved.nms.score_threshold) == (2, 0.125)
    for other in (saved, ops.optimize_for_inference(model)):
        assert_close(call(other, inputs), [rows, counts])


def test_labels_are_saved_beside_a_graph_without_a_config(tmp_path):
    ops.save_model(ops.load_model(NEW / "classifier", labels=["0 猫", "1 dog"]), tmp_path)
    old, new = ops.load_model(tmp_path), ops.load_model(tmp_path, labels=["bird", "0 猫"])
    assert_close(new.linear_0.weight[1], old.linear_0.weight[0])


def classifier_with(config, folder):
    pytest.importorskip("yaml")
    shutil.copytree(NEW / "classifier", folder)
    (folder / "map.txt").write_text("0,a\n1,b\n2,c\n3,d\n")
    (folder / "inference.yml").write_text(config)
    return folder


def test_labels_come_from_the_file_that_a_config_names(tmp_path):
    config = "PostProcess: {Topk: {class_id_map_file: map.txt, delimiter: ','}}"
    folder = classifier_with(config, tmp_path / "model")
    old, new = ops.load_model(folder), ops.load_model(folder, labels=["c", "x"])
    assert_close(new.linear_0.weight[0], old.linear_0.weight[2])
    (folder / "map.txt").unlink()
    with pytest.warns(UserWarning, match="all classes start fresh"):
        ops.load_model(folder, labels=["c"])


def test_labels_are_saved_beside_a_config_that_has_no_place_for_them(tmp_path):
    folder = classifier_with("PostProcess: {NormalizeFeatures: null}", tmp_path / "model")
    ops.save_model(model := ops.load_model(folder, labels=["x", "y"]), tmp_path / "saved")
    again = ops.load_model(tmp_path / "saved", labels=["x", "y"])
    assert_close(again.state_dict(), model.state_dict())


def test_an_operator_that_cannot_be_followed_is_named(tmp_path):
    graph = JsonGraph()
    scores = graph.add("matmul", graph.input(), graph.weight("w", torch.ones(2, 2)))
    graph.save(tmp_path, graph.add("softmax", graph.add("flip", scores, axis=[1]), axis=-1))
    with pytest.raises(ValueError, match="cannot get other classes, since the operator flip"):
        ops.load_model(tmp_path, num_classes=3)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"num_classes": 0}, ValueError, "positive"),
        ({"num_classes": 10**9}, ValueError, "at most"),
        ({"num_classes": 2.0}, TypeError, "should be an int"),
        ({"labels": "cat"}, TypeError, "list of strings"),
        ({"labels": ["a\nb"]}, ValueError, "one line"),
        ({"labels": ["a", "a"]}, ValueError, "'a' more than once"),
        ({"labels": ["a"], "num_classes": 2}, ValueError, "gets 1 classes from these labels"),
        ({"labels": ["a"], "old_labels": ["a"]}, ValueError, "has 4 classes.*but 1 old labels"),
        ({"old_labels": ["a"]}, ValueError, "needs those"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        ops.load_model(NEW / "classifier", **options)
