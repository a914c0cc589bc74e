"""Reads the files that come with a graph, such as its settings and its list of characters."""

import posixpath
from collections.abc import Collection, Iterable

from .export import Export, is_graph, prefix_of

PADDLEX_CONFIG = "inference.yml"
TOOLKITS_CONFIGS = ("infer_cfg.yml", "deploy.yaml", "model.yml")
# Where load_model writes new labels if there is no config. No toolkit uses this name.
LABELS_NAME = "class_labels.txt"

_MAX_TOTAL_BYTES = 32 << 20
_SETTINGS_SUFFIXES = (".yml", ".yaml")
# These would be out of date once the model is tuned.
_WEIGHTS_SUFFIXES = (".pdiparams", ".pdparams", ".pdopt", ".safetensors", ".onnx", ".nb", ".pt")


def read_side_files(
    export: Export, weight_names: Collection[str]
) -> tuple[dict[str, bytes], list[str]]:
    """The files by their names from the graph's folder, and the names of those past the limit."""
    folder = export.folder
    names = [
        name
        for name in _neighbours(export)
        if name not in (export.graph_name, export.weights_name, export.marks_name)
        and export.short_name(name) not in weight_names
        and not name.endswith(_WEIGHTS_SUFFIXES)
    ]
    kept, left_out, total = [], [], 0
    for name in sorted(names, key=folder.size):
        total += folder.size(name)
        if total > _MAX_TOTAL_BYTES:
            left_out.append(export.short_name(name))
        else:
            kept.append(name)

    files = {}
    for name in folder.in_reading_order(kept):
        if not is_graph(folder, name):  # the same model in the other format
            with folder.open(name) as file:
                files[export.short_name(name)] = file.read()
    return files, left_out


def config_name(names: Iterable[str]) -> str | None:
    """A toolkit's name for it, or else the only YAML file beside the graph."""
    beside = [name for name in names if name.endswith(_SETTINGS_SUFFIXES) and "/" not in name]
    usual = [name for name in (PADDLEX_CONFIG, *TOOLKITS_CONFIGS) if name in beside]
    return usual[0] if usual else beside[0] if len(beside) == 1 else None


def _neighbours(export: Export) -> list[str]:
    if export.owns_folder:
        parent = posixpath.join(posixpath.dirname(export.graph_name), "")
        return [name for name in export.folder.names() if name.startswith(parent)]
    # A graph that is passed by name may lie among files that have nothing to do with it.
    graph_path = export.folder.path(export.graph_name)
    assert graph_path is not None
    own_start = f"{prefix_of(export.graph_name)}."
    names = sorted(path.name for path in graph_path.parent.iterdir() if path.is_file())
    return [
        name
        for name in names
        if name.startswith(own_start) or (name.endswith(_SETTINGS_SUFFIXES) and name[0] != ".")
    ]
