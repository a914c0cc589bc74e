"""Runs a saved folder in Paddle's own predictor, for the examples that check against it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from torch_paddle_ops.pipelines.pipeline import Outputs, Pipeline


def results_in_paddle(folder: Path, steps: Pipeline, pictures: Sequence[Image.Image]) -> list[Any]:
    """The pipeline prepares each picture, and decodes what Paddle makes of it."""
    from paddle import inference

    (graph,) = [*folder.glob("inference.json"), *folder.glob("inference.pdmodel")]
    config = inference.Config(str(graph), str(folder / "inference.pdiparams"))
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    results = []
    for inputs in map(steps.preprocess, pictures):
        for name, tensor in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(tensor.contiguous().numpy())
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        tensors = tuple(torch.tensor(handle.copy_to_cpu()) for handle in handles)
        results.append(steps.postprocess(Outputs(tensors, inputs)))
    return results
