"""The labels in a model's config, in any toolkit's dialect. It needs PyYAML."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ..._core.warning import warn
from ...files import _yaml
from ...files._folders import name_inside
from ...files._text import lines_of, parse_labels

_CLASSIFIERS_STEPS = ("Topk", "MultiLabelThreshOutput", "ThreshOutput")
# These no longer hold once the labels are in the config itself.
_OTHER_SOURCES = ("class_id_map_file", "delimiter", "label_0", "label_1", "character_dict_path")


class LabelledConfig:
    def __init__(self, name: str, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._root = _yaml.parse(files[name], name)
        self._holder, self._key = _place_of_labels(self._root)

    @property
    def can_hold_labels(self) -> bool:
        return self._key is not None

    def labels(self) -> list[str] | None:
        holder = self._holder
        if isinstance(listed := holder.get(self._key or ""), list):
            return [str(each) for each in listed]
        file_name = holder.get("class_id_map_file") or holder.get("character_dict_path")
        if isinstance(file_name, str):
            return self._labels_in(file_name)
        if "label_0" in holder or "label_1" in holder:
            return [str(holder.get(f"label_{each}", each)) for each in "01"]
        return None

    def _labels_in(self, file_name: str) -> list[str] | None:
        name = name_inside(file_name.replace("\\", "/"))
        if name is None or name not in self._files:
            warn(
                f"load_model: the config's labels are in {file_name!r:.200}, which is not in its "
                "folder, so all classes start fresh; pass that file as old_labels= to keep some"
            )
            return None
        if self._key == "character_dict":
            return list(lines_of(self._files[name], name))
        return list(
            parse_labels(self._files[name], name, str(self._holder.get("delimiter") or " "))
        )

    def has_space(self) -> bool:
        """Whether a recogniser has a class for the space after those of its characters."""
        return self._holder.get("use_space_char") is not False

    def with_labels(self, labels: Sequence[str]) -> bytes:
        assert self._key is not None
        self._holder[self._key] = list(labels)
        for key in _OTHER_SOURCES:
            self._holder.pop(key, None)
        for section in (_section(self._root, name) for name in ("_Attributes", "_init_params")):
            if "num_classes" in section:
                section["num_classes"] = len(labels)
        return _dumped(self._root)


def config_of_recogniser(characters: Sequence[str], height: int | None) -> bytes:
    """For one of PaddleOCR 2's exports, which have none, so that its characters go with it."""
    steps = [
        {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}},
        {"RecResizeImg": {"image_shape": [3, height or 48, 320]}},
    ]
    decoder = {"name": "CTCLabelDecode", "character_dict": list(characters)}
    return _dumped({"PreProcess": {"transform_ops": steps}, "PostProcess": decoder})


def _dumped(config: Any) -> bytes:
    return yaml.dump(config, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False).encode()


def _section(config: Any, key: str) -> dict[str, Any]:
    found = config.get(key) if isinstance(config, dict) else None
    return found if isinstance(found, dict) else {}


def _place_of_labels(root: Any) -> tuple[dict[str, Any], str | None]:
    """The mapping that holds them or should, and their key. Another kind of config has neither."""
    postprocess = _section(root, "PostProcess")
    if "character_dict" in postprocess or postprocess.get("name") == "CTCLabelDecode":
        return postprocess, "character_dict"
    for step in [postprocess.get("main_indicator"), *_CLASSIFIERS_STEPS]:
        if step in _CLASSIFIERS_STEPS and step in postprocess:
            postprocess[step] = _section(postprocess, step)
            return postprocess[step], "label_list"
    if attributes := _section(root, "_Attributes"):
        return attributes, "labels"
    is_for_detector = isinstance(root, dict) and "Preprocess" in root
    holder = root if is_for_detector else _section(root, "Deploy")
    return holder, "label_list" if holder else None
