"""Loads a flat model's state dict into a nested one, and the other way round."""

from typing import Any

from ..origin import Origin
from ..read.export import graph_in
from ..translate.translator import Translator
from .plan import draft_plan

_COUNT_OF_BATCHES = "num_batches_tracked"  # torch's own, which stands beside a norm's mean


def rename_from_other_form(origin: Origin, state_dict: dict[str, Any], prefix: str) -> None:
    own_keys = {record.name: record.keys for record in origin.records if record.keys}
    own = {key for keys in own_keys.values() for key in keys}
    given = {key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)}
    unknown = {key for key in given - own if not key.endswith(_COUNT_OF_BATCHES)}
    if not (origin.graph_name.endswith(".json") and unknown and own - given):
        return

    # Without the cut, whose names may be of this form alone.
    graph = graph_in(origin.files, origin.graph_name, origin.marks_name)
    other_form = draft_plan(Translator(graph), graph, None, not origin.is_nested)
    renamed: dict[str, str] = {}
    for held, keys in other_form.state_keys().items():
        for key, own_key in zip(keys, own_keys.get(held.name, ()), strict=False):
            renamed[key] = own_key
            if key.endswith(".running_mean"):
                beside = [
                    each.replace("running_mean", _COUNT_OF_BATCHES) for each in (key, own_key)
                ]
                renamed[beside[0]] = beside[1]
    # A name such as conv2d_1 can be in both forms, for two layers. So all keys are of one form.
    if len(given & renamed.keys()) > len(given & set(renamed.values())):
        values = {key: state_dict.pop(prefix + key) for key in given & renamed.keys()}
        state_dict.update({prefix + renamed[key]: value for key, value in values.items()})
