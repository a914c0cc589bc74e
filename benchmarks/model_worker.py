"""One way to run an exported model, in a process of its own. Each imports only its own library.

Beside torch's spinning threads, onnxruntime's time on two threads would be unsteady.
"""

import os
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Call = Callable[[], Sequence[Any]]
THREADS = int(os.environ.get("OMP_NUM_THREADS", "1"))


def in_torch(feeds: Feeds, folder: Path, optimises: bool) -> Call:
    import torch

    import torch_paddle_ops as ops

    model = ops.load_model(folder)
    model = ops.optimize_for_inference(model) if optimises else model
    inputs = [torch.tensor(each) for each in feeds.values()]
    torch.set_grad_enabled(False)

    def call() -> Sequence[Any]:
        outputs = model(*inputs)
        return outputs if isinstance(outputs, tuple) else [outputs]

    return call


def in_paddle(feeds: Feeds, graph: Path, weights: Path, uses_onednn: bool) -> Call:
    from paddle import inference

    config = inference.Config(str(graph), str(weights))
    config.disable_glog_info()
    (config.enable_mkldnn if uses_onednn else config.disable_mkldnn)()
    config.switch_ir_optim(True)
    config.set_cpu_math_library_num_threads(THREADS)
    predictor = inference.create_predictor(config)
    results = [predictor.get_output_handle(name) for name in predictor.get_output_names()]
    for name, array in feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(array)

    def call() -> list[np.ndarray]:
        predictor.run()
        return [result.copy_to_cpu() for result in results]

    return call


def in_onnxruntime(feeds: Feeds, file: Path) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options)
    return lambda: session.run(None, feeds)


def serve(pipe: Connection, open_model: Callable[..., Call], *arguments: Any) -> None:
    """Sends the outputs. It then answers each number of seconds with the times of so many calls."""
    call = open_model(*arguments)
    pipe.send([np.asarray(each) for each in call()])
    while seconds := pipe.recv():
        call()
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        pipe.send(times)
