"""The steps of load_model, in order."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..classes.choosing import Wanted, choose
from ..classes.resizing import Resizing, classes_to_change
from ..graph import Graph, Stored
from ..model import Model
from ..origin import Origin, Outline
from ..read.export import Export, graph_in, open_export
from ..read.side_files import read_side_files
from ..read.weights import Weights, read_weights, weight_file_names
from .forwards import Forwards
from .module import build_model
from .plan import Plan, make_plan


def load(
    path: Path, outputs: Sequence[str] | None, is_nested: bool = False, wanted: Wanted | None = None
) -> tuple[Model, Plan]:
    """The plan's layers are the model's own."""
    with open_export(path) as export:
        old_graph, files = export.read_graph()
        graph_name = export.short_name(export.graph_name)
        marks_name = export.marks_name and export.short_name(export.marks_name)
        side_files, left_out = read_side_files(export, weight_file_names(export, old_graph.stored))
        files = side_files | files

        graph, resizing = old_graph, None
        if wanted is not None:
            classes = classes_to_change(old_graph)
            old_classes, relabelled = choose(classes, wanted, files)
            resizing = Resizing(classes, old_classes)
            files |= relabelled | {graph_name: resizing.graph(files[graph_name])}
            graph = graph_in(files, graph_name, marks_name)

        plan = make_plan(graph, outputs, is_nested)
        state_keys = plan.state_keys()
        is_transposed = {held.stored: held.is_transposed for held in state_keys if held.stored}
        if resizing is None:
            weights = read_weights(
                export, graph.stored, is_transposed, keeps_others=outputs is None
            )
        else:
            weights = _resized_weights(export, resizing, graph, is_transposed, outputs is None)
    forwards = Forwards.of(plan)
    model = build_model(plan, forwards, weights.tensors)

    keys = {held.stored: tuple(found) for held, found in state_keys.items()}
    records = [replace(each, keys=keys.get(stored, ())) for stored, each in weights.records.items()]
    model.origin = Origin(
        path=str(path.absolute()),
        outputs=None if outputs is None else tuple(outputs),
        graph_name=graph_name,
        marks_name=marks_name,
        files=files,
        files_left_out=tuple(left_out),
        records=tuple(records),
        layers={plan.names.key_of(each): Outline.of(each.module) for each in plan.layers},
        blocks=forwards.by_key(),
        is_nested=is_nested,
    )
    return model, plan


def _resized_weights(
    export: Export,
    resizing: Resizing,
    graph: Graph,
    is_transposed: dict[Stored, bool],
    keeps_others: bool,
) -> Weights:
    """The files are read for the old graph, whose tensors are in the order of the new one's."""
    old_stored = resizing.classes.follower.graph.stored
    new_of = dict(zip(old_stored, graph.stored, strict=True))
    needed = {old: is_transposed[new] for old, new in new_of.items() if new in is_transposed}
    read = read_weights(
        export, old_stored, needed | dict.fromkeys(resizing.stored(), False), keeps_others
    )
    for old in resizing.stored():
        tensor, record = resizing.tensor(old, read.tensors[old]), read.records[old]
        record = replace(record, shape=tuple(tensor.shape), shape_in_export=record.shape)
        if old not in needed:  # as a cut has dropped it, it can no longer come from the export
            record = replace(record, elements=tensor.flatten().view(torch.uint8).numpy().tobytes())
        read.records[old] = replace(record, is_transposed=needed.get(old, False))
        read.tensors[old] = tensor.t().contiguous() if needed.get(old) else tensor
    return Weights(
        {new_of[old]: tensor for old, tensor in read.tensors.items()},
        {new_of[old]: record for old, record in read.records.items()},
    )
