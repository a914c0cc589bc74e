"""Runs in Paddle: gives each saved model its recorded inputs, and writes paddle.npz beside it.

Usage: run_saved.py FORMAT FOLDER...
"""

import sys
from pathlib import Path

import numpy as np
from paddle import inference

for folder in map(Path, sys.argv[2:]):
    (graph,) = [*folder.glob("*.json"), *folder.glob("*.pdmodel")]
    config = inference.Config(str(graph), str(folder / "inference.pdiparams"))
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    recorded = np.load(folder / "expected.npz")
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(recorded[f"input {name}"])
    predictor.run()
    outputs = map(predictor.get_output_handle, predictor.get_output_names())
    np.savez(folder / "paddle.npz", *(output.copy_to_cpu() for output in outputs))
