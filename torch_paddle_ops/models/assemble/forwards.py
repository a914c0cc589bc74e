"""Writes the forward of a plan's model and of each of its blocks."""

from dataclasses import dataclass

from ..blocks.nesting import Body, nest
from ..calls.facts import facts
from ..origin import BlockOutline
from .containers import is_list
from .names import Path
from .plan import Plan
from .source import write_forward, write_forward_of_block


@dataclass(frozen=True)
class Forwards:
    of_model: str
    of_blocks: dict[Path, BlockOutline]

    @staticmethod
    def of(plan: Plan) -> "Forwards":
        if not plan.regions:
            return Forwards(write_forward(plan.calls, plan.names), {})
        bodies, members = nest(plan.calls, plan.regions, plan.names), plan.members()
        model = bodies.pop(())
        blocks = {
            path: _as_chain(body, list(members[path]))
            or write_forward_of_block(body.calls, body.paths)
            for path, body in bodies.items()
        }
        return Forwards(write_forward(model.calls, model.paths), blocks)

    def by_key(self) -> dict[str, BlockOutline]:
        return {".".join(path): outline for path, outline in self.of_blocks.items()}


def _as_chain(body: Body, members: list[str]) -> tuple[bool, ...] | None:
    """For a block that only calls its numbered members in turn, which places are gaps."""
    previous, *calls, output = body.calls.nodes
    if not is_list(members) or len(calls) != len(members):
        return None
    for node, name in zip(calls, sorted(members, key=int), strict=True):
        layer = facts(node).layer
        is_member = layer is not None and body.paths.of_layer[layer] == (name,)
        if not is_member or node.args != (previous,) or facts(node).through:
            return None
        previous = node
    if output.args != (previous,):
        return None
    return tuple(str(number) not in members for number in range(max(map(int, members)) + 1))
