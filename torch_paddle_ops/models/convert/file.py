"""Puts the parts of model.py together."""

from torch import Tensor

from ..assemble.plan import Plan
from ..calls.facts import input_of
from ..graph import describe_dtype, describe_shape
from ..model import Group, Model
from .constructor import Constructor, is_large_constant, is_list
from .forward import Forward
from .spelling import Spelling, simplify
from .variables import Variables
from .wrapping import INDENT, WIDTH, wrapped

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
        simplify(plan.calls)
        lists = {
            tuple(path.split("."))
            for path, module in model.named_modules()
            if isinstance(module, Group) and is_list(module)
        }
        self.spelling = Spelling(plan, lists)

    def large_constants(self) -> dict[str, Tensor]:
        """Those that the graph holds, and the source is too small for."""
        return {name: each for name, each in self.model.named_buffers() if is_large_constant(each)}

    def source(self) -> str:
        constructor = Constructor(self.model, self.plan, self.spelling)
        layers = constructor.lines(depth=2)
        forward = self.forward()
        lines = [
            _DOCSTRING,
            *self.spelling.import_lines(),
            "\n",
            *([_GROUP, ""] if constructor.uses_group else []),
            "class Model(nn.Module):",
            "    def __init__(self) -> None:",
            "        super().__init__()",
            *layers,
            "        self.eval()  # as an exported model is",
            "",
            *self.train(),
            *forward,
        ]
        return "\n".join(lines) + "\n"

    def train(self) -> list[str]:
        """The method, if the model has frozen norms."""
        if not self.model.frozen_norms:
            return []
        norms = [self.spelling.attribute(tuple(key.split("."))) for key in self.model.frozen_norms]
        return [
            f'{INDENT}def train(self, mode: bool = True) -> "Model":',
            f"{INDENT * 2}super().train(mode)",
            f"{INDENT * 2}# These norms were frozen in Paddle.",
            *(line for norm in norms for line in wrapped("", f"{norm}.eval()", depth=2)),
            f"{INDENT * 2}return self",
            "",
        ]

    def forward(self) -> list[str]:
        variables = Variables(self.plan.calls, self.spelling)
        parameters, notes = ["self"], []
        for node in self.plan.calls.inputs():
            name, declared = variables.add_input(node), input_of(node)
            parameters.append(f"{name}: Tensor")
            notes.append(
                f"# {name}: {describe_dtype(declared.dtype)} {describe_shape(declared.shape)}"
            )

        result = "Tensor" if len(self.plan.output_names) == 1 else "tuple[Tensor, ...]"
        signature = [f"{INDENT}def forward({', '.join(parameters)}) -> {result}:"]
        if len(signature[0]) > WIDTH:
            one_a_line = [f"{INDENT * 2}{each}," for each in parameters]
            signature = [f"{INDENT}def forward(", *one_a_line, f"{INDENT}) -> {result}:"]
        body = Forward(self.plan.calls, self.spelling, variables).lines(depth=2)
        return [*signature, *(INDENT * 2 + note for note in notes), *body]
