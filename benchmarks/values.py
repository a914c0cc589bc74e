"""Times each operator on the values of a trained model, beside its own time on random ones."""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from . import measure, report
from .cases import (
    Case,
    classes,
    detection,
    elementwise,
    layers,
    losses,
    regions,
    sequences,
    two_stage,
)
from .runners import torch_runner, upstream_for

LIMIT = 1.5  # of the time on random values

# From normal random scores, and the place of each row's winner, to scores of that kind.
# float32's exponential is denormal from -87 to -103, and its square from -44 to -52.
KINDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "random": lambda x, wins: x,
    "confident": lambda x, wins: torch.where(wins, x, x - 30 - 65 * torch.rand_like(x)),
    "saturated": lambda x, wins: torch.where(wins, 95 + x, x - 95),
    "tied": lambda x, wins: x.round(),
    "constant": lambda x, wins: torch.full_like(x, 0.5),
    "masked": lambda x, wins: torch.where(wins | (x > 0), x, -math.inf),
}

Change = Callable[[Tensor, int | None], Tensor]  # takes scores, and the axis of their classes
Place = Callable[[list[Tensor], Change], list[Tensor]]


@dataclass
class Subject:
    """A case, and how scores become its inputs."""

    case: Case
    place: Place


def change_of(kind: str) -> Change:
    def change(like: Tensor, class_axis: int | None) -> Tensor:
        torch.manual_seed(1)
        x = torch.randn(like.shape)
        wins = x > 2 if class_axis is None else x == x.amax(class_axis, keepdim=True)
        return KINDS[kind](x, wins)

    return change


def as_input(index: int = 0, convert: Callable[[Tensor], Tensor] = lambda x: x) -> Place:
    def place(tensors: list[Tensor], change: Change) -> list[Tensor]:
        tensors[index] = convert(change(tensors[index], None))
        return tensors

    return place


def as_labelled_input(label_index: int | None, axis: int, softmax: bool = False) -> Place:
    """The label is each row's winner, as in a model that has learned it."""

    def place(tensors: list[Tensor], change: Change) -> list[Tensor]:
        x = change(tensors[0], axis)
        tensors[0] = x.softmax(axis) if softmax else x
        if label_index is not None:
            label = x.softmax(axis) if tensors[label_index].is_floating_point() else x.argmax(axis)
            tensors[label_index] = without_denormals(label)
        return [without_denormals(tensor) for tensor in tensors]

    return place


def as_transitions(tensors: list[Tensor], change: Change) -> list[Tensor]:
    """Each tag has one likely successor, which the labels follow."""
    emissions, transitions, lengths, *labels = tensors
    transitions = change(transitions, 1)
    for label in labels:
        for step in range(1, label.shape[1]):
            label[:, step] = transitions.argmax(1)[label[:, step - 1]]
    return [emissions, transitions, lengths, *labels]


def in_bio_scheme(forbidden: float) -> Place:
    """Scores become the emissions, and each even tag may follow only itself and the one before."""

    def place(tensors: list[Tensor], change: Change) -> list[Tensor]:
        emissions, transitions, lengths, label = as_labelled_input(3, axis=2)(tensors, change)
        tags = torch.arange(len(transitions))
        is_inside = (tags % 2 == 0) & (tags > 0)
        continues = (tags == tags[:, None]) | (tags == tags[:, None] + 1)
        # A winner that may not stand there gives way to the tag that begins its entity.
        for step in range(1, label.shape[1]):
            previous, tag = label[:, step - 1], label[:, step]
            breaks_rule = (is_inside[tag] & ~continues[previous, tag])[:, None]
            scores = emissions[:, step]
            scores.copy_(torch.where(breaks_rule, scores.roll(-1, 1), scores))
            tag.sub_(breaks_rule[:, 0].long())
        return [
            emissions,
            transitions.masked_fill(is_inside & ~continues, forbidden),
            lengths,
            label,
        ]

    return place


def without_denormals(x: Tensor) -> Tensor:
    """A denormal input is computed as it is, at the processor's price for that."""
    if not x.is_floating_point():
        return x
    return x.masked_fill(x.abs() < torch.finfo(x.dtype).tiny, 0)


def probabilities(x: Tensor) -> Tensor:
    return without_denormals(x.sigmoid())


def subjects() -> Iterator[Subject]:
    rows, maps = (4000, 80), (8, 48, 28, 28)
    scored = [
        *(loss(rows) for loss in (losses.huber, losses.margin, losses.focal)),
        losses.focal(rows, gamma=1.5),
        detection.varifocal_loss(rows, logits=True),
        *(layers.maxout(shape, 4) for shape in (maps, rows)),
        layers.hardsigmoid(maps),
        layers.temporal_shift(maps, 8),
        *(case for case in elementwise.scaled_cases(64)),
        detection.yolo_box((1, 255, 40, 40), sparse=False),
        regions.roi_align((1, 64, 50, 76), 100, 7),
        two_stage.generate_proposals((1, 3, 100, 152), 1000),
        two_stage.deform_conv2d((1, 32, 20, 20), torch.float32),
    ]
    yield from (Subject(case, as_input()) for case in scored)
    for case in (
        losses.log_loss(rows),
        detection.varifocal_loss(rows, False),
        classes.smooth(rows),
    ):
        yield Subject(case, as_input(convert=probabilities))
    for nms in (detection.multiclass_nms, detection.matrix_nms):
        yield Subject(nms((1, 80, 8400), "evaluation"), as_input(1, probabilities))
    for shape in [(512, 1000), (50_000, 10), (4, 21, 64, 64)]:
        for variant in ("indices", "soft"):
            yield Subject(classes.unsmoothed(shape, variant), as_labelled_input(1, axis=1))
        from_probabilities = classes.from_probabilities(shape, "indices")
        yield Subject(from_probabilities, as_labelled_input(1, axis=1, softmax=True))
    for shape in [*sequences.SHAPES, (8, 8, 1000)]:
        for case, label_index in [(sequences.viterbi(shape), None), (sequences.crf(shape), 3)]:
            yield Subject(replace(case, variant="emissions"), as_labelled_input(label_index, 2))
            yield Subject(replace(case, variant="transitions"), as_transitions)
        for forbidden in (-100, -10_000, -math.inf):
            case = replace(sequences.crf(shape), variant=f"BIO with {forbidden}")
            yield Subject(case, in_bio_scheme(forbidden))


def time_kinds(subject: Subject, seconds: float) -> report.Row:
    case, runners = subject.case, []
    for kind in KINDS:
        tensors = subject.place(case.tensors(torch.float32), change_of(kind))
        upstream = upstream_for(case, tensors)
        runners.append(torch_runner(kind, case.ours, tensors, case.grads, upstream))
    return {"title": case.title, "seconds": measure.best_times(runners, measure.cpu_clock, seconds)}


def slowdown(row: report.Row) -> float:
    return max(row["seconds"].values()) / row["seconds"]["random"]


def table(rows: Sequence[report.Row]) -> str:
    """The slowest first. Each figure is a time over that on random values."""
    kinds = [kind for kind in KINDS if kind != "random"]
    lines = [["Call", "Random values", *kinds]]
    for row in sorted(rows, key=slowdown, reverse=True):
        usual = row["seconds"]["random"]
        ratios = [f"{row['seconds'][kind] / usual:.2f}" for kind in kinds]
        lines.append([row["title"], report.duration(usual), *ratios])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.values", description=__doc__)
    parser.add_argument("word", nargs="*", help="what a call's title must contain")
    parser.add_argument("--seconds", type=float, default=0.5, help="least time for each call")
    parser.add_argument("--out", type=Path, default=Path("results/values.json"))
    args = parser.parse_args()
    chosen = [s for s in subjects() if all(word in s.case.title for word in args.word)]
    rows = [time_kinds(subject, args.seconds) for subject in tqdm(chosen, disable=None)]
    report.write_run(args.out, measure.setting(), rows)
    print(table(rows))
    print(f"{len(rows)} calls; {sum(slowdown(row) > LIMIT for row in rows)} cliffs.")


if __name__ == "__main__":
    main()
