"""Puts the parts of model.py together: a class for each family of blocks, and then the model."""

import builtins
from collections.abc import Iterator

from torch import Tensor, nn

from ..assemble.names import Path, identifier
from ..assemble.plan import Plan
from ..blocks.nesting import Body, nest
from ..calls.facts import facts
from ..model import Block, Model
from .building import REQUIRED, Bracketed, Building, slots_in, text_of
from .chains import as_chain, layer_for
from .constructor import Constructor, Statement, is_indexed, is_large_constant, members_of
from .families import Family, class_names_for, unused_name
from .forward import forward_method
from .spelling import Spelling, import_lines, runtime_modules_of, simplify
from .wrapping import INDENT, signature_lines, wrapped

_RESERVED_NAMES = {*dir(builtins), "Model", "Group", "Tensor", "F"}
_DOCSTRING = '''"""A Paddle model, converted to torch. Its weights are in model.safetensors.

Use it like this:

    from safetensors.torch import load_file

    model = Model()
    model.load_state_dict(load_file("model.safetensors"))

The comments give shapes as the export declares them, with ? for a size that is open.
"""
'''
_GROUP = '''class Group(nn.Module):
    """Holds layers and tensors under the names that they had in Paddle."""

    def __init__(self, /, **members: nn.Module | Tensor) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

'''


class ModelFile:
    def __init__(self, model: Model, plan: Plan) -> None:
        self.model = model
        self.plan = plan
        self.modules = {_path_of(key): each for key, each in model.named_modules()}
        self.layers = {plan.names.of_layer[layer]: layer for layer in plan.layers}
        self.bodies = nest(plan.calls, plan.regions, plan.names)
        for body in self.bodies.values():
            simplify(body.calls)
        self.chains = {
            path: chain
            for path, body in self.bodies.items()
            if path and (chain := as_chain(body, set(filter(str.isdigit, self._members(path)))))
        }
        self.runtime_modules = runtime_modules_of(plan.calls)
        self.imports: set[str] = set()
        self.uses_group = False
        self.built: dict[Path, Building] = {}  # the expression for each block that is written
        self.class_members: dict[str, list[str]] = {}  # by the name of each class so far

    def large_constants(self) -> dict[str, Tensor]:
        """Those that the graph holds, and the source is too small for."""
        buffers = self.model.named_buffers(remove_duplicate=False)
        return {name: each for name, each in buffers if is_large_constant(each)}

    def source(self) -> str:
        classes = [line for paths in self._by_height() for line in self._classes_for(paths)]
        model = self._model_class()
        imports = import_lines(self.imports, self.runtime_modules)
        group = [_GROUP] if self.uses_group else []
        return "\n".join([_DOCSTRING, *imports, "\n", *group, *classes, *model]) + "\n"

    def _by_height(self) -> Iterator[list[Path]]:
        """The blocks that have classes. Each comes after all that lie inside it."""
        heights = {path: 0 for path in self.bodies if path}
        for path in sorted(heights, key=len, reverse=True):
            for outer in (path[:depth] for depth in range(1, len(path)) if path[:depth] in heights):
                heights[outer] = max(heights[outer], heights[path] + 1)
        for height in sorted(set(heights.values())):
            yield [path for path in heights if heights[path] == height and path not in self.chains]

    def _classes_for(self, paths: list[Path]) -> Iterator[str]:
        constructors = {path: self._constructor_of(path) for path in paths}
        alike: dict[str, list[Path]] = {}
        for path, statements in constructors.items():
            outline = [(start, text_of(each, lambda slot: "?")) for start, each in statements]
            forward = self._forward_of(path, notes_shapes=False)
            alike.setdefault(repr([self.plan.class_name(path), outline, forward]), []).append(path)
        for members in alike.values():
            slots = {p: [s for _, each in constructors[p] for s in slots_in(each)] for p in members}
            family = Family(self._new_class_name(members), slots)
            self.built |= {path: family.call_for(path) for path in members}
            first = members[0]
            base = "nn.ModuleList" if is_indexed(self.modules[first]) else "nn.Module"
            yield f"class {family.name}({base}):"
            yield from self._init_method(family, constructors[first])
            yield from ["", *self._forward_of(first, notes_shapes=len(members) == 1), "\n"]

    def _new_class_name(self, paths: list[Path]) -> str:
        paddles = self.plan.class_name(paths[0])
        wanted = [identifier(paddles).lstrip("_0123456789")] if paddles else class_names_for(paths)
        wanted = [name[:1].upper() + name[1:] or Block.__name__ for name in wanted]
        # A variant is named after what it adds, as in SeBlock.
        members = self._members(paths[0])
        added = [each for each in members if each not in self.class_members.get(wanted[0], members)]
        if len(added) == 1 and added[0].isalpha() and len(members) > 1:
            wanted.insert(1, added[0].capitalize() + wanted[0])
        name = unused_name(wanted, {*_RESERVED_NAMES, *self.class_members})
        self.class_members[name] = members
        return name

    def _model_class(self) -> list[str]:
        statements = [*self._constructor_of(()), *self._ties()]
        return [
            "class Model(nn.Module):",
            *self._init_method(Family("Model", {}), statements),
            f"{INDENT * 2}self.eval()  # as an exported model is",
            "",
            *self._train_method(),
            *self._forward_of((), notes_shapes=True),
        ]

    def _init_method(self, family: Family, statements: list[Statement]) -> list[str]:
        literal = self._spelling_for(()).expression
        parameters = []
        for each in family.arguments:
            kinds = " | ".join(sorted({type(value).__name__ for value in each.values}))
            default = "" if each.default is REQUIRED else f" = {literal(each.default)}"
            parameters.append(f"{each.name}: {kinds.replace('NoneType', 'None')}{default}")
        lines = signature_lines("__init__", parameters, "None")
        for start, building in statements:
            text = text_of(building, lambda slot: family.spell(slot, literal))
            lines += wrapped(start, text or "", depth=2)
        return lines

    def _constructor_of(self, path: Path) -> list[Statement]:
        spelling, blocks = self._spelling_for(path), _inside(path, self.built)
        constructor = Constructor(_inside(path, self.layers), blocks, spelling)
        own_chains = [each for each in _inside(path, self.chains) if not _lies_in(each, blocks)]
        for inner in sorted(own_chains, key=len, reverse=True):
            blocks[inner] = self._sequential(constructor, path, inner)
        statements = constructor.statements(self.modules[path], _order_of_use(self.bodies[path]))
        self.uses_group |= constructor.uses_group
        return statements

    def _sequential(self, constructor: Constructor, owner: Path, inner: Path) -> Building:
        module = self.modules[(*owner, *inner)]
        call = Bracketed("nn.Sequential(")
        for link in self.chains[(*owner, *inner)]:
            if not isinstance(link, str):
                call.items.append(("", layer_for(link)))
            else:
                member = getattr(module, link) if link else nn.Identity()
                call.items.append(("", constructor.member((*inner, link), member, module)))
        return call

    def _ties(self) -> list[Statement]:
        """A stored tensor that has several names is made one tensor again."""
        spelling, statements = self._spelling_for(()), list[Statement]()
        first_paths: dict[int, Path] = {}
        for key, tensor in self.model.state_dict(keep_vars=True).items():
            first = first_paths.setdefault(id(tensor), _path_of(key))
            if first != _path_of(key):
                statements.append(
                    (f"{spelling.attribute(_path_of(key))} = ", spelling.attribute(first))
                )
        return statements

    def _train_method(self) -> list[str]:
        """It is needed only if the model has frozen norms."""
        if not self.model.frozen_norms:
            return []
        spelling = self._spelling_for(())
        norms = [spelling.attribute(_path_of(key)) for key in self.model.frozen_norms]
        return [
            f'{INDENT}def train(self, mode: bool = True) -> "Model":',
            f"{INDENT * 2}super().train(mode)",
            f"{INDENT * 2}# These norms were frozen in Paddle.",
            *(line for norm in norms for line in wrapped("", f"{norm}.eval()", depth=2)),
            f"{INDENT * 2}return self",
            "",
        ]

    def _forward_of(self, path: Path, notes_shapes: bool) -> list[str]:
        return forward_method(self.bodies[path], self._spelling_for(path), notes_shapes)

    def _spelling_for(self, path: Path) -> Spelling:
        def is_list(inner: Path) -> bool:
            whole = (*path, *inner)
            return whole in self.chains or is_indexed(self.modules[whole])

        return Spelling(self.bodies[path].paths, is_list, self.imports, self.runtime_modules)

    def _members(self, path: Path) -> list[str]:
        members = members_of(self.modules[path])
        return [name for name, each in members.items() if not isinstance(each, nn.Identity)]


def _path_of(key: str) -> Path:
    return tuple(key.split(".")) if key else ()


def _inside(path: Path, by_path: dict) -> dict:
    """Those strictly inside, by their paths from there."""
    depth = len(path)
    return {k[depth:]: v for k, v in by_path.items() if k[:depth] == path and len(k) > depth}


def _lies_in(path: Path, others: dict) -> bool:
    return any(path[:depth] in others for depth in range(1, len(path)))


def _order_of_use(body: Body) -> list[str]:
    paths = body.paths.of_layer | body.paths.of_tensor
    members = (facts(node).layer or facts(node).held for node in body.calls.nodes)
    return [paths[member][0] for member in members if member is not None]
