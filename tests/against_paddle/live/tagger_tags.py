"""Run by test_examples.py: the tagger's tags beside those of Paddle's own inference engine."""

import random
import runpy
import sys
from pathlib import Path

import numpy as np
from paddle import inference

folder, example = Path(sys.argv[1]), runpy.run_path(sys.argv[2])
model, rng = example["Tagger"](folder), random.Random(0)
words = [word for word in model.ids if len(word) > 1]
texts = [
    example["SENTENCE"],
    *("".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(99)),
]

config = inference.Config(str(folder / "model"))
config.switch_ir_optim(False)
config.disable_glog_info()
predictor = inference.create_predictor(config)
ids = predictor.get_input_handle(predictor.get_input_names()[0])
ids.copy_from_cpu(np.concatenate([model.encode(text).numpy() for text in texts])[:, None])
ids.set_lod([np.cumsum([0, *map(len, texts)]).tolist()])
predictor.run()
theirs = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().ravel()

paths = model.crf.decode(*model(texts))[1]
ours = np.concatenate([path[: len(text)] for path, text in zip(paths.numpy(), texts, strict=True)])
print((ours == theirs).sum(), len(theirs), len(set(theirs)))
