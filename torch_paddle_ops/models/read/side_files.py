"""Reads the files that come with a graph, such as its settings and its list of characters."""

import posixpath
from collections.abc import Collection

from .export import Export, is_graph, prefix_of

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
