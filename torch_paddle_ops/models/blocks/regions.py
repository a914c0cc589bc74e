"""Finds the groups of a model whose calls are one region of its graph. Those are its blocks."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from torch import fx, nn

from ..assemble.names import Path
from ..calls.patterns import layer_called_by
from ..calls.sequence import Calls
from ..calls.statements import Statements
from . import edges
from .anchors import Anchors, common_start
from .flow import Run, Span, is_compound


@dataclass(frozen=True, eq=False)
class Region:
    path: Path
    span: Span


def find_regions(calls: Calls, anchors: Anchors, lists: Collection[Path]) -> list[Region]:
    """An outer one comes before those inside it. `lists` are the groups of numbered members."""
    finder = _Finder(anchors, lists)
    whole = Run(Statements(calls), None, calls.output_node().args)
    finder.anchor(whole)
    for run in finder.runs:
        finder.find_in(run)
    return sorted(finder.regions, key=lambda region: len(region.path))


@dataclass(frozen=True)
class _Anchored:
    position: int
    path: Path
    count: int = 1  # a loop or a branch stands for all the anchors inside it


class _Finder:
    def __init__(self, anchors: Anchors, lists: Collection[Path]) -> None:
        self.anchors = anchors
        self.lists = lists
        self.runs: dict[Run, list[_Anchored]] = {}  # inner ones first
        self.totals: Counter[Path] = Counter()  # of the anchors in each group
        self.regions: list[Region] = []

    def anchor(self, run: Run) -> list[_Anchored]:
        inside: dict[fx.Node, list[_Anchored]] = {
            statement: [each for inner in run.inner_runs(statement) for each in self.anchor(inner)]
            for statement in filter(is_compound, run.statements)
        }
        of_compounds = {
            statement: common_start([each.path for each in found])
            for statement, found in inside.items()
            if found
        }
        anchored = []
        for position, path in self.anchors.of_run(run, of_compounds).items():
            if found := inside.get(run.statements[position]):
                anchored.append(_Anchored(position, path, sum(each.count for each in found)))
            else:
                anchored.append(_Anchored(position, path))
                self.totals.update(_groups_around(path))
        self.runs[run] = anchored
        return anchored

    def find_in(self, run: Run) -> None:
        is_taken = [False] * len(run.statements)
        norms: dict[Path, set[fx.Node]] = {}
        for each in self.runs[run]:
            is_taken[each.position] = True
            if isinstance(
                layer_called_by(statement := run.statements[each.position]), nn.LayerNorm
            ):
                norms.setdefault(each.path, set()).add(statement)

        def is_free(position: int) -> bool:
            return 0 <= position < len(is_taken) and not is_taken[position]

        extents: dict[Path, tuple[int, int]] = {}  # as far as a group's blocks have grown
        for path, start, stop in self._whole_groups(run):
            inner_start, inner_stop = extents.get(path, (start, stop))
            span = run.span(min(start, inner_start), max(stop, inner_stop))
            if not self.anchors.are_complete:
                span = edges.grown(
                    span, is_free, norms.get(path[:-1], ()), takes_joins=path not in self.lists
                )
            # A list of layers with several inputs or results is one that its parent goes through.
            is_chain = len(span.inputs) == len(span.outputs) == 1
            if not span.outputs or (path in self.lists and not is_chain):
                continue
            self.regions.append(Region(path, span))
            is_taken[span.start : span.stop] = [True] * (span.stop - span.start)
            for outer in _groups_around(path[:-1]):
                known_start, known_stop = extents.get(outer, (span.start, span.stop))
                extents[outer] = min(known_start, span.start), max(known_stop, span.stop)

    def _whole_groups(self, run: Run) -> Iterator[tuple[Path, int, int]]:
        """Each group whose anchors all follow one another here, as it ends, with their range."""
        anchored = self.runs[run]
        open_groups: dict[Path, tuple[int, int]] = {}  # each one's start, and its anchors so far
        for each in anchored:
            around = list(_groups_around(each.path))
            open_groups = {path: open_groups.get(path, (each.position, 0)) for path in around}
            for path in reversed(around):
                start, count = open_groups[path]
                open_groups[path] = start, count + each.count
                if count + each.count == self.totals[path]:
                    del self.totals[path]  # a group inside a loop is not also one around it
                    yield path, start, each.position + 1


def _groups_around(path: Path) -> Iterator[Path]:
    return (path[:depth] for depth in range(1, len(path) + 1))
