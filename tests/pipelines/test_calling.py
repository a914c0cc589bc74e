"""Lists, streams, options, threads, pickles, dtypes and the three parts of a call."""

import copy
import gc
import itertools
import json
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import torch_paddle_ops as ops
from pipelines.stand_ins import (
    LINES,
    MODELS,
    assert_same_results,
    line_of,
    page_of,
    photo,
    photo_image,
)

SINGLE_MODELS = sorted(path.name for path in MODELS.iterdir())
each_model = pytest.mark.parametrize("model", SINGLE_MODELS)


def pictures():
    same_size = [photo_image(40, 56, seed) for seed in range(4)]
    return [*same_size, line_of("rgb"), line_of("bgr" * 4), page_of(["rg"], size=(130, 70))]


@each_model
@pytest.mark.parametrize("batch_size", [None, 3])
def test_result_does_not_depend_on_the_other_pictures(model, batch_size, make):
    pipeline = make(model, batch_size=batch_size)
    alone = [pipeline(each) for each in pictures()]
    assert_same_results(pipeline(pictures()), alone)
    assert_same_results(pipeline.stream(reversed(pictures())), alone[::-1])
    assert pipeline([]) == []


def test_pictures_of_one_size_share_a_call(make):
    classify, sizes = make("classifier", batch_size=3), []
    classify.model.register_forward_hook(lambda model, inputs, output: sizes.append(len(output)))
    classify(pictures())
    assert sizes == [3, 3, 1]


@each_model
def test_the_three_parts(model, make):
    pipeline, picture = make(model), photo_image()
    result = pipeline.postprocess(pipeline.forward(pipeline.preprocess(picture)))
    assert_same_results([result], [pipeline(picture)])
    assert result.draw().width >= picture.width


def test_options_of_the_three_parts(make):
    detect = make("detector")
    outputs = detect.forward(detect.preprocess(photo_image(), threshold=0))
    assert_same_results([detect.postprocess(outputs)], [detect(photo_image(), threshold=0)])
    with pytest.raises(TypeError, match="postprocess has no option 'size'"):
        detect.postprocess(outputs, size=32)
    with pytest.raises(TypeError, match="as forward gives them"):
        detect.postprocess(outputs.tensors)


def test_preprocess_gives_a_batch_for_training(make):
    inputs = make("text_recognizer").preprocess([line_of("r"), line_of("rg" * 6)])
    assert inputs["x"].shape == (2, 3, 48, 668) and not inputs["x"][0, :, :, 320:].any()
    model = ops.load_model(MODELS / "text_recognizer")
    model(**inputs)[..., 0].sum().backward()
    assert all(each.grad is not None for each in model.parameters())


@each_model
def test_results_are_plain_and_the_callers_own(model, make):
    with torch.inference_mode():
        pipeline = make(model)
    with torch.autocast("cpu"):
        result = pipeline(photo_image())
    assert_same_results([result], [pipeline(photo_image())], tolerance=0)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
    for value in vars(result).values():
        if isinstance(value, torch.Tensor):
            assert value.is_cpu and not value.requires_grad and not value.is_inference()
    assert_same_results([pickle.loads(pickle.dumps(result))], [result])


def test_threads_and_copies_give_the_results_of_one_thread(make, make_ocr):
    pages = [page_of(LINES[:count], angle=count, size=(480, 300)) for count in range(4)] * 4
    for pipeline in (make("detector"), make_ocr(orientation=MODELS / "line_orientation")):
        expected = [pipeline(page) for page in pages]
        with ThreadPoolExecutor(8) as pool:
            assert_same_results(pool.map(pipeline, pages), expected, tolerance=0)
        for other in (pickle.loads(pickle.dumps(pipeline)), copy.deepcopy(pipeline)):
            assert_same_results(map(other, pages), expected, tolerance=0)


def test_options(make):
    classify, picture = make("classifier", top_k=2), photo_image()
    assert len(classify(picture, top_k=5).labels) == 5
    assert len(classify(picture).labels) == 2
    assert set(classify(picture, labels=list("abcdef")).labels) < set("abcdef")
    known = (
        "no option 'topk'; it has color_order, dpi, drawable, labels, long_side, short_side, top_k"
    )
    for call in (lambda: make("classifier", topk=2), lambda: classify.stream([], topk=2)):
        with pytest.raises(TypeError, match=known):
            call()
    for options in ({"top_k": 0}, {"top_k": 1.5}, {"color_order": "BRG"}, {"batch_size": 0}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} should be"):
            make("classifier", **options)
    with pytest.raises(ValueError, match="6 classes, but there are 2"):
        classify(picture, labels=["a", "b"])


def test_zero_is_a_threshold_and_labels_name_classes(make):
    page = page_of(size=(480, 500))
    find = make("text_detector", box_thresh=1)
    assert (len(find(page).scores), len(find(page, box_thresh=0).scores)) == (0, len(LINES))
    detect = make("detector")
    assert set(detect(page, threshold={"star": 0, "default": 1}).labels) == {"star"}
    with pytest.raises(ValueError, match="class 'moon'"):
        detect(page, threshold={"moon": 0})
    assert detect(page, threshold=1).boxes.shape == (0, 4)


def test_model_of_the_caller_stays_as_it_was():
    model = ops.load_model(MODELS / "classifier").double().train()
    classify = ops.pipeline(model)
    before = classify(photo_image())
    assert model.training and all(each.dtype == torch.float64 for each in model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(2)
    assert_same_results([classify(photo_image())], [before], tolerance=0)
    assert not torch.allclose(ops.pipeline(model)(photo_image()).scores, before.scores)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_other_dtypes(dtype, make, make_ocr):
    picture = photo_image(1001, 1503)
    for model in ("classifier", "ordered"):
        options = {"threshold": 0} if model == "ordered" else {}
        found, expected = (
            make(model, dtype=dtype, **options)(picture),
            make(model, **options)(picture),
        )
        torch.testing.assert_close(
            found.scores.sort()[0], expected.scores.sort()[0], atol=0.03, rtol=0
        )
    assert found.boxes.dtype == torch.float32 and found.boxes.max() == 1503
    assert make_ocr(dtype=dtype)(page_of()).texts == LINES


def test_stream_reads_only_a_little_ahead_and_keeps_nothing(make_ocr):
    taken, kept = itertools.count(), []
    threads = threading.active_count()

    def endless():
        while next(taken) >= 0:
            yield page_of(["rg"], size=(130, 70))

    stream = make_ocr().stream(endless())
    for page in itertools.islice(stream, 40):
        kept.append(weakref.ref(page.source.content))
    gc.collect()
    assert next(taken) < 40 + 16
    assert sum(each() is not None for each in kept) <= 2
    stream.close()
    for thread in threading.enumerate():
        if thread.name.startswith("torch_paddle_ops"):
            thread.join(10)
    assert threading.active_count() <= threads


def test_stream_takes_a_reused_buffer_and_a_rewritten_file(make, tmp_path):
    classify, frames = make("classifier"), [photo(40, 56, seed) for seed in range(12)]
    expected = classify(frames, color_order="rgb")

    def from_a_camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    def through_one_file():
        for seed in range(12):
            photo_image(40, 56, seed).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    assert_same_results(classify.stream(from_a_camera(), color_order="rgb"), expected)
    assert_same_results(classify.stream(through_one_file()), expected)


def test_error_in_a_stream_waits_for_its_turn(make):
    def fails_after_three():
        yield from pictures()[:3]
        raise KeyError("of the user's")

    bad_fourth = [*pictures()[:3], b"junk", *pictures()]
    for items, error in ((bad_fourth, ValueError), (fails_after_three(), KeyError)):
        stream = make("classifier").stream(items)
        assert len(list(itertools.islice(stream, 3))) == 3
        with pytest.raises(error):
            next(stream)


@each_model
@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 2)], ids=str)
def test_smallest_pictures(model, size, make):
    result = make(model)(photo_image(*size))
    assert result.draw().height >= size[0]
