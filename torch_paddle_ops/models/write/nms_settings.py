"""Writes the present settings of a model's NMS into its graph."""

from ...nn import MatrixNMS, MultiClassNMS
from ...ops._support import options as option
from ..assemble.plan import plan_again
from ..calls.facts import facts
from ..changes import layer_at
from ..model import Model
from ..origin import Outline
from .editing import AttributeEdit, edited_graph

NMS_LAYERS = (MultiClassNMS, MatrixNMS)


def graph_with_present_nms(model: Model) -> bytes:
    """Each of its NMS layers must still be of its first kind."""
    origin = model.origin
    changed = {}
    for key, outline in origin.layers.items():
        if outline.kind in NMS_LAYERS and (layer := layer_at(model, key)) is not None:
            now = Outline.of(layer).options
            changed[key] = {name: now[name] for name in now if now[name] != outline.options[name]}
    data = origin.files[origin.graph_name]
    if not any(changed.values()):
        return data

    plan, edits = plan_again(origin), []
    for node in plan.calls.nodes:
        called, operation = facts(node).layer, facts(node).operation
        if called is None or operation is None:
            continue
        for name, value in changed.get(plan.names.key_of(called), {}).items():
            if name not in operation.attribute_places:
                raise ValueError(f"save_model: Paddle's graph has no place for the NMS's {name}")
            edits.append(
                AttributeEdit(
                    operation.attribute_places[name], _checked(name, value, called.options[name])
                )
            )
    return edited_graph(data, edits)


def _checked(name: str, value: object, before: object) -> float:
    if isinstance(before, bool):
        option.flag("save_model", name, value)
        return bool(value)
    check = option.integer if isinstance(before, int) else option.number
    return check("save_model", name, value)
