"""The steps of load_model, in order."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..model import Model
from ..origin import Origin, Outline
from ..read.export import open_export
from ..read.side_files import read_side_files
from ..read.weights import read_weights
from .module import build_model
from .plan import Plan, make_plan


def load(path: Path, outputs: Sequence[str] | None) -> tuple[Model, Plan]:
    """The plan's layers are the model's own."""
    with open_export(path) as export:
        graph, files = export.read_graph()
        plan = make_plan(graph, outputs)
        state_keys = plan.state_keys()
        is_transposed = {held.stored: held.is_transposed for held in state_keys if held.stored}
        weights = read_weights(export, graph.stored, is_transposed, keeps_others=outputs is None)
        weight_files = {record.file_name for record in weights.records.values()}
        side_files, left_out = read_side_files(export, weight_files)
        marks_name = export.marks_name
    model = build_model(plan, weights.tensors)

    keys = {held.stored: tuple(found) for held, found in state_keys.items()}
    records = [replace(each, keys=keys.get(stored, ())) for stored, each in weights.records.items()]
    model.origin = Origin(
        path=str(path.absolute()),
        outputs=None if outputs is None else tuple(outputs),
        graph_name=export.short_name(export.graph_name),
        marks_name=marks_name and export.short_name(marks_name),
        files=side_files | files,
        files_left_out=tuple(left_out),
        records=tuple(records),
        layers={plan.names.key_of(each): Outline.of(each.module) for each in plan.layers},
    )
    return model, plan
