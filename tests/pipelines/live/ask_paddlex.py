"""Runs in PaddleX's own environment: answers a JSON list of questions, under our results' names."""

import json
import os
import sys

import numpy as np

os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"  # or it contacts its model hosts

import paddlex

# oneDNN, which is the default, crashes on detectors.
ENGINE = {"device": "cpu", "engine": "paddle_static", "engine_config": {"run_mode": "paddle"}}
# PaddleX's name for a field, and ours.
FIELDS = {
    "label_names": "labels",
    "scores": "scores",
    "dt_polys": "polygons",
    "dt_scores": "scores",
    "rec_text": "text",
    "rec_score": "score",
    "rec_texts": "texts",
    "rec_scores": "scores",
    "rec_polys": "polygons",
    "bbox": "cells",
    "structure_score": "score",
    "masks": "masks_in_boxes",
}
FIELDS_OF_BOX = {"label": "labels", "cls_id": "classes", "score": "scores", "coordinate": "boxes"}


def answer_of(result):
    answer = {ours: result[theirs] for theirs, ours in FIELDS.items() if theirs in result}
    if "boxes" in result:
        answer |= {v: [box[k] for box in result["boxes"]] for k, v in FIELDS_OF_BOX.items()}
    if "feature" in result:
        answer["features"] = np.ravel(result["feature"])
    if "pred" in result:
        answer["mask"] = result["pred"][0]
    if "structure" in result:
        answer["html"] = "".join(result["structure"])
    return answer


def ocr_of(parts):
    modules = {
        role: {"model_name": name, "model_dir": path} for role, (name, path) in parts.items()
    }
    modules["TextDetection"] |= {"limit_side_len": 64, "limit_type": "min", "unclip_ratio": 1.5}
    modules["TextRecognition"]["batch_size"] = 6
    page_orientation = modules.pop("DocOrientationClassify", None)
    if "TextLineOrientation" in modules:
        modules["TextLineOrientation"]["batch_size"] = 1  # a larger batch is turned as its first
    preprocessor = {
        "pipeline_name": "doc_preprocessor",
        "use_doc_orientation_classify": True,
        "use_doc_unwarping": False,
        "SubModules": {"DocOrientationClassify": page_orientation},
    }
    config = {
        "pipeline_name": "OCR",
        "text_type": "general",
        "use_doc_preprocessor": page_orientation is not None,
        "use_textline_orientation": "TextLineOrientation" in modules,
        "SubModules": modules,
        "SubPipelines": {"DocPreprocessor": preprocessor},
    }
    return paddlex.create_pipeline(config=config, **ENGINE)


def answers_to(question):
    if "parts" in question:
        model = ocr_of(question["parts"])
    else:
        engine = ENGINE | {"engine_config": ENGINE["engine_config"] | question.get("engine", {})}
        model = paddlex.create_model(question["name"], question["folder"], **engine)
    # JSON has made strings of the classes.
    options = {
        name: {int(k): v for k, v in value.items()} if isinstance(value, dict) else value
        for name, value in question.get("options", {}).items()
    }
    return [answer_of(*model.predict(each, **options)) for each in question["pictures"]]


if __name__ == "__main__":
    with open(sys.argv[1]) as questions, open(sys.argv[2], "w") as out:
        answers = {name: answers_to(each) for name, each in json.load(questions).items()}
        json.dump(answers, out, default=lambda value: np.asarray(value).tolist())
