"""Feeds load_model and show seeded mutations of our recordings, under caps on memory and time.

Run as `python -m models.fuzz_load_model <count> [<first seed>]`. Mutated bytes seldom get past a
parser, so most mutations change one field of a graph that is otherwise sound.
"""

import contextlib
import json
import math
import random
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch_paddle_ops as ops
from files.fuzz_load import mutated, run_under_caps
from models.graphs import RECORDINGS
from torch_paddle_ops.models._show import describe_model
from torch_paddle_ops.models.read.program_messages import Program

INTEGERS = [0, 1, -1, 2, -2, 3, 7, 13, 100, 2**31 - 1, -(2**31), 2**62]
FLOATS = [0.0, -1.0, 0.5, 1e30, math.inf, math.nan]


def places_in(container):
    """Every (container, key) in parsed JSON."""
    keys = container if isinstance(container, dict) else range(len(container))
    for key in keys:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from places_in(container[key])


def mutated_json(data, generator):
    document = json.loads(data)
    places = list(places_in(document))
    for container, key in generator.sample(places, generator.choice([1, 1, 2, 5])):
        with contextlib.suppress(LookupError):  # an earlier mutation may have removed it
            alike = [c[k] for c, k in places if k == key and not isinstance(c, list)] or [None]
            match generator.randrange(5):
                case 0:
                    del container[key]
                case 1:
                    container[key] = generator.choice(
                        [None, True, "", [], {}, [[]], *FLOATS, 10**400]
                    )
                case 2:
                    container[key] = generator.choice(INTEGERS)
                case _:
                    container[key] = json.loads(json.dumps(generator.choice(alike)))
    return json.dumps(document).encode()


def fields_in(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if hasattr(value, "add") else [value]:
                yield from fields_in(inner)


def mutated_program(data, generator):
    program = Program.FromString(data)
    fields = list(fields_in(program))
    for message, field in generator.sample(fields, generator.choice([1, 1, 2, 5])):
        value = getattr(message, field.name)
        is_list = hasattr(value, "append")
        if field.message_type or generator.random() < 0.1:
            if is_list and value:
                del value[generator.randrange(len(value))]
            else:
                message.ClearField(field.name)
            continue
        alike = [getattr(other, field.name) for other, each in fields if each == field]
        choices = [item for each in alike for item in each] if is_list else alike
        if field.type != field.TYPE_BYTES and (not choices or generator.random() < 0.7):
            choices = FLOATS if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else INTEGERS
        with contextlib.suppress(ValueError, TypeError, IndexError):  # the field cannot hold it
            if not is_list:
                setattr(message, field.name, generator.choice(choices))
            elif generator.random() < 0.7:
                value[generator.randrange(len(value))] = generator.choice(choices)
            else:
                value.append(generator.choice(choices))
    return program.SerializeToString()


def main(count, first_seed=0, *other_folders):
    """Any other folders hold more exports to start from."""
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(RECORDINGS / "operators-2.6.2.tar.xz") as archive:
            archive.extractall(Path(scratch, "operators"), filter="data")
        whole = sorted(path.parent for path in RECORDINGS.glob("*/*/expected.npz"))
        roots = [Path(scratch, "operators"), *map(Path, other_folders)]
        small = sorted(path.parent for root in roots for path in root.glob("*/expected.npz"))
        folder = Path(scratch, "mutated")

        def load_mutation(seed):
            generator = random.Random(seed)
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(generator.choice(whole if seed % 3 == 0 else small), folder)
            files = sorted(folder.glob("inference.*"))
            graph = next(path for path in files if path.suffix in (".json", ".pdmodel"))
            if generator.random() < 0.25:
                file, mutate = generator.choice(files), mutated
            else:
                file, mutate = graph, mutated_json if graph.suffix == ".json" else mutated_program
            file.write_bytes(mutate(file.read_bytes(), generator))
            (describe_model if seed % 10 == 1 else ops.load_model)(folder)

        ops.load_model(whole[0])  # which imports the rest
        run_under_caps(load_mutation, int(count), int(first_seed), ("load_model: ", "show: "))


if __name__ == "__main__":
    main(*sys.argv[1:])
