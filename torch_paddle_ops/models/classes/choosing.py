"""Decides which old class each new one keeps, and writes the new labels beside the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._core.extra import needing_the_extra
from ...files._stream import BadFileError
from ...files._text import parse_labels
from ..read.side_files import LABELS_NAME, PADDLEX_CONFIG, config_name
from .finding import Classes

if TYPE_CHECKING:
    from .config_labels import LabelledConfig


@dataclass(frozen=True)
class Wanted:
    """What the user has asked for. It has a count, or labels, or both."""

    count: int | None
    labels: Sequence[str] | None
    old_labels: Sequence[str] | None  # in place of the config's


def choose(
    classes: Classes, wanted: Wanted, files: Mapping[str, bytes]
) -> tuple[list[int | None], dict[str, bytes]]:
    """The old class that each new one keeps, or None, and the side files that change."""
    name = config_name(files)
    config = _open_config(name, files) if name else None
    # A recogniser's labels are its characters, between CTC's blank and the space.
    ends = ([0], [classes.count - 1] * (config is None or config.has_space()))
    first, last = ends if classes.is_ctc else ([], [])
    unlabelled = len(first) + len(last)

    if wanted.labels is None:
        assert wanted.count is not None
        if wanted.count == classes.count:
            return list(range(classes.count)), {}
        if wanted.count <= unlabelled:
            raise BadFileError(
                "is a recogniser, whose num_classes includes CTC's blank and a space"
            )
    background, old_labels = _old_labels(classes, wanted, config, files, classes.count - unlabelled)
    labels = [str(each) for each in range((wanted.count or 0) - unlabelled)]
    if wanted.labels:
        # These have their classes anyway, with their weights.
        built_in = [*background, *[" "] * len(last)]
        labels = [each for each in wanted.labels if each not in built_in]
        if not labels:
            raise BadFileError(f"needs a label other than {built_in[0]!r}")
    if wanted.count not in (None, len(labels) + unlabelled):
        raise BadFileError(
            f"gets {len(labels) + unlabelled} classes from these labels, not {wanted.count}"
        )

    old_classes = {
        label: len(first) + place for place, label in reversed(list(enumerate(old_labels)))
    }
    kept = [old_classes.get(label) if wanted.labels else None for label in labels]
    return [*first, *kept, *last], _files_with([*background, *labels], classes, name, config, files)


def _open_config(name: str, files: Mapping[str, bytes]) -> "LabelledConfig":
    with needing_the_extra("new labels in a config"):
        from .config_labels import LabelledConfig

    return LabelledConfig(name, files)


def _old_labels(
    classes: Classes,
    wanted: Wanted,
    config: "LabelledConfig | None",
    files: Mapping[str, bytes],
    count: int,
) -> tuple[list[str], list[str]]:
    """That of a background in front, if there is one, and those of the classes."""
    needs_labels = wanted.labels or classes.has_background_first
    labels = wanted.old_labels or (config.labels() if config and needs_labels else None)
    if not labels and LABELS_NAME in files:
        labels = parse_labels(files[LABELS_NAME], LABELS_NAME)
    labels, background = list(labels or ()), ["background"] * classes.has_background_first
    if classes.has_background_first and len(labels) == count + 1:
        background, labels = labels[:1], labels[1:]
    if wanted.labels and labels and len(labels) != count:
        left_out = ", without the blank and the space" if classes.is_ctc else ""
        raise BadFileError(
            f"has {count} classes with labels, but {len(labels)} old labels; old_labels= should "
            f"list just those{left_out}"
        )
    return background, labels


def _files_with(
    labels: list[str],
    classes: Classes,
    name: str | None,
    config: "LabelledConfig | None",
    files: Mapping[str, bytes],
) -> dict[str, bytes]:
    # With their numbers, since a label that starts with one would be taken for that form.
    listed = {LABELS_NAME: "".join(f"{i} {label}\n" for i, label in enumerate(labels)).encode()}
    if name and config and config.can_hold_labels:
        return {name: config.with_labels(labels)} | (listed if LABELS_NAME in files else {})
    if name or not classes.is_ctc:
        return listed
    with needing_the_extra("new labels in a config"):
        from .config_labels import config_of_recogniser

    shape = classes.follower.graph.inputs[0].shape
    return {PADDLEX_CONFIG: config_of_recogniser(labels, shape[2] if shape else None)}
