"""Runs in Paddle: exports cases of the table, each with Paddle's outputs and gradients.

Usage: export_cases.py FORMAT FOLDER [--all-cases] [--only PATTERN]
"""

import argparse
import dataclasses
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from models.cases import select
from models.cases.case import paddle


def is_float(array):
    return array.dtype.kind == "f"


def feed_of(inputs, random):
    return {
        f"x{position}": each.make(random, tuple(map(abs, each.shape)))
        for position, each in enumerate(inputs)
    }


def export(case, folder):
    if case.reference:  # it leaves its results, and its graph is replaced below
        export(dataclasses.replace(case, build=case.reference, reference=None), folder)
    seed = zlib.crc32(case.id.encode())
    random = np.random.default_rng(seed)
    np.random.seed(seed)
    paddle.seed(seed)
    feed = feed_of(case.inputs, random)
    program, startup = paddle.static.Program(), paddle.static.Program()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with (
        paddle.utils.unique_name.guard(),
        paddle.static.scope_guard(paddle.static.Scope()),
        paddle.static.program_guard(program, startup),
    ):
        inputs = []
        for (name, array), each in zip(feed.items(), case.inputs, strict=True):
            inputs.append(paddle.static.data(name, [max(s, -1) for s in each.shape], array.dtype))
            inputs[-1].stop_gradient = not is_float(array)
        outputs = case.build(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        executor.run(startup)
        weights = make_weights_look_trained(program, random)

        prefix = str(folder / "inference")
        paddle.static.save_inference_model(prefix, inputs, outputs, executor, program=program)
        remove_call_stacks(folder / "inference.pdmodel")
        if case.reference:
            return
        with paddle.static.scope_guard(paddle.static.Scope()):
            saved, names, fetches = paddle.static.load_inference_model(prefix, executor)

            def run(feed):
                used_feed = {name: feed[name] for name in names}
                # The executor would refuse to convert a result that has a LoD.
                results = executor.run(saved, used_feed, fetches, return_numpy=False)
                results = [np.array(result) for result in results]
                arrays = {f"input {name}": array for name, array in used_feed.items()}
                return results, arrays | {f"output {i}": y for i, y in enumerate(results)}

            results, arrays = run(feed)
            for number, others in enumerate(case.more_runs):
                np.savez(folder / f"run{number}.npz", **run(feed_of(others, random))[1])

        if case.gradients and not case.refused:
            leaves = {name: x for name, x in zip(feed, inputs, strict=True) if is_float(feed[name])}
            leaves |= {name: parameter for name, (parameter, _) in weights.items()}
            arrays |= {f"weight {name}": value for name, (_, value) in weights.items()}
            arrays |= gradients(executor, feed, leaves, outputs, results, random)
    np.savez(folder / "expected.npz", **arrays)


def make_weights_look_trained(program, random):
    """Vectors start as 0 or 1, which would hide mistakes. Returns the weights that train."""
    weights = {}
    for parameter in program.global_block().all_parameters():
        tensor = paddle.static.global_scope().find_var(parameter.name).get_tensor()
        value = np.array(tensor)
        if is_float(value) and value.ndim == 1 and not parameter.name.startswith("given"):
            value = random.uniform(0.5, 1.5, value.shape).astype(value.dtype)
            tensor.set(value, paddle.CPUPlace())
        if is_float(value) and not parameter.stop_gradient:
            weights[parameter.name] = (parameter, value)
    return weights


def gradients(executor, feed, leaves, outputs, results, random):
    arrays, feed, terms = {}, dict(feed), []
    for position, (output, result) in enumerate(zip(outputs, results, strict=True)):
        if is_float(result) and result.size and not output.stop_gradient:
            name = f"upstream{position}"
            feed[name] = random.uniform(-1, 1, result.shape).astype(result.dtype)
            arrays[f"upstream {position}"] = feed[name]
            upstream = paddle.static.data(name, result.shape, result.dtype)
            terms.append((output * upstream).sum().astype("float32"))
    if not (terms and leaves):
        return {}
    found = paddle.static.gradients([paddle.add_n(terms)], list(leaves.values()))
    found = {name: each for name, each in zip(leaves, found, strict=False) if each is not None}
    values = executor.run(paddle.static.default_main_program(), feed, list(found.values()))
    return arrays | {f"gradient {name}": value for name, value in zip(found, values, strict=False)}


def remove_call_stacks(path):
    """They hold the paths of the machine that made the file."""
    if not path.exists():
        return
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(path.read_bytes())
    for operator in (each for block in program.blocks for each in block.ops):
        for attribute in operator.attrs:
            if attribute.name == "op_callstack":
                del attribute.strings[:]
    path.write_bytes(program.SerializeToString())


def export_all(cases, root):
    """A case that Paddle cannot export gets a file error.txt."""
    for case in cases:
        print(case.id, flush=True)  # in case Paddle crashes
        (folder := root / case.id).mkdir(parents=True)
        try:
            export(case, folder)
            if case.edit:
                case.edit(folder)
        except Exception:
            (folder / "error.txt").write_text(traceback.format_exc(limit=-3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("format")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all-cases", action="store_true")
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    paddle.enable_static()
    export_all(select(arguments.format, arguments.all_cases, arguments.only), arguments.folder)
