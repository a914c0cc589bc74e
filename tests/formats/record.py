"""Stores what users may keep, and the public signatures, for test_stored_formats.py.

Run it once for a new format, with that commit's package importable: `record.py <version>`.
"""

import inspect
import sys
from pathlib import Path

import torch

import torch_paddle_ops as ops

FOLDER = Path(__file__).parent


def public_callables():
    functions = {name: getattr(ops, name) for name in ops.__all__ if name != "nn"}
    layers = {f"nn.{name}": getattr(ops.nn, name) for name in ops.nn.__all__}
    return functions | layers | {f"{name}.forward": cls.forward for name, cls in layers.items()}


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind.name, None if p.default is p.empty else repr(p.default)) for p in parameters
    ]


def layer_calls():
    """The name of each layer, its options, and arguments for a call."""
    x, y, label = torch.randn(4, 6), torch.rand(4) + 1, torch.tensor([0, 5, 2, 1])
    sign, weight, prior = x.sign().flip(0), torch.rand(6), torch.rand(6).softmax(0)
    potentials, transitions, lengths, tags = sequence_arguments()
    constraints = ops.allowed_transitions(["B-A", "I-A", "B-B", "I-B", "O"], "BIO")
    maps, boxes_num = torch.randn(2, 2, 5, 4), torch.tensor([15, 25])
    boxes = detection_arguments()[0][0] * 5
    return [
        ("CrossEntropyLoss", {"ignore_index": 2, "reduction": "sum"}, (x, label)),
        (
            "CrossEntropyLoss",
            {"weight": weight, "prior_dist": prior, "label_smoothing": 0.2},
            (x, label),
        ),
        ("CrossEntropyLoss", {"weight": torch.nn.Parameter(weight)}, (x, label)),
        *(
            (f"Elementwise{name}", {"axis": 0, "act": "tanh"}, (x, y))
            for name in ("Add", "Sub", "Mul", "Div")
        ),
        ("Hardsigmoid", {"slope": 0.2, "offset": 0.4}, (x,)),
        ("LabelSmooth", {"epsilon": 0.3, "prior_dist": prior, "num_classes": 6}, (label,)),
        ("LabelSmooth", {"prior_dist": torch.nn.Parameter(prior)}, (x,)),
        ("MarginRankLoss", {"margin": 0.5}, (sign, x, x.flip(1))),
        ("MarginRankingLoss", {"margin": 0.5, "reduction": "none"}, (x, x[0], sign)),
        ("Maxout", {"groups": 3}, (x,)),
        ("ModifiedHuberLoss", {"reduction": "sum"}, (x, sign)),
        ("TemporalShift", {"seg_num": 2, "shift_ratio": 0.34}, (x[..., None, None],)),
        ("Hardsigmoid", {"slope": torch.tensor(0.3)}, (x,)),
        ("LinearChainCrf", {"num_tags": 5, "reduction": "sum"}, (potentials, lengths, tags)),
        ("ParallelCrossEntropy", {"ignore_index": 2, "label_smoothing": 0.1}, (x, label)),
        ("ViterbiDecoder", {"transitions": transitions}, (potentials, lengths)),
        (
            "ViterbiDecoder",
            {"transitions": torch.nn.Parameter(transitions), "include_bos_eos_tag": False},
            (potentials, lengths),
        ),
        (
            "LinearChainCrf",
            {"num_tags": 5, "reduction": "token_mean", "constraints": constraints},
            (potentials, lengths, torch.full_like(tags, 4)),
        ),
        ("RoIAlign", {"output_size": (2, 3), "spatial_scale": 0.5}, (maps, boxes, boxes_num)),
        (
            "DeformConv2D",
            {"in_channels": 2, "out_channels": 3, "kernel_size": 3, "padding": 1},
            (maps, torch.randn(2, 18, 5, 4), torch.rand(2, 9, 5, 4)),
        ),
    ]


def sequence_arguments():
    """Potentials, transitions, lengths and tags."""
    return (
        torch.randn(3, 7, 5),
        torch.randn(5, 5),
        torch.tensor([4, 0, 6]),
        torch.randint(5, (3, 7)),
    )


def detection_arguments():
    """Boxes, many of which overlap, and their scores."""
    corners = torch.rand(2, 40, 2)
    return torch.cat([corners, corners + 0.5], -1), torch.rand(2, 3, 40)


def program(x, label):
    """Every function that no layer calls, and a few that one does."""
    p = ops.hardsigmoid(ops.elementwise_mul(x, x[:, 0], 0), 0.1)
    losses = ops.log_loss(p, label) + ops.sigmoid_focal_loss(x, label) + ops.maxout(x, 6)
    losses += ops.softmax_with_cross_entropy(x, label, soft_label=True)
    losses += ops.varifocal_loss(x, label * p, use_sigmoid=True)
    head, image_size = x[..., None, None], 32 + label[:, :2]
    decoded = ops.yolo_box(head, image_size, [10, 13], 1, 0.3, 32)
    boxes, scores = decoded[0], decoded[1]
    greedy = ops.multiclass_nms(boxes, scores, 0.1, -1, -1)
    decayed = ops.matrix_nms(boxes, scores, 0.1, 0.1, -1, -1, background_label=-1)
    marginals = ops.crf_marginals(x[None], x.T @ x, None, mask=label[None, :, 0] > 0)
    return losses, greedy, decayed, two_stage(x), marginals


def two_stage(x):
    maps = x.reshape(1, 4, 3, 2)
    priors = ops.prior_box(maps, x.repeat(4, 4)[None, None], [8.0])
    anchors = priors[0] * 16
    proposals = ops.generate_proposals(
        maps[:, :1], maps, x.new_full((1, 2), 16), anchors, priors[1], return_rois_num=True
    )
    levels = ops.distribute_fpn_proposals(proposals[0], 2, 3, 3, 4)
    return levels[0], levels[1], ops.box_coder(anchors.flatten(0, 2), None, proposals[0])


class MulticlassNms(torch.nn.Module):
    def forward(self, boxes, scores):
        return ops.multiclass_nms(boxes, scores, 0.2, 30, 20, nms_eta=0.9, return_index=True)


class MatrixNms(torch.nn.Module):
    def forward(self, boxes, scores):
        return ops.matrix_nms(boxes, scores, 0.2, 0.3, 30, 20, True, return_index=True)


class ViterbiDecode(torch.nn.Module):
    def forward(self, potentials, transitions, lengths):
        return ops.viterbi_decode(potentials, transitions, lengths)


def record_layers():
    layers = []
    for name, options, arguments in layer_calls():
        layer = getattr(ops.nn, name)(**options)
        layers.append(
            {
                "name": name,
                "options": options,
                "layer": layer,
                "graph": torch.fx.symbolic_trace(layer),
                "state_dict": layer.state_dict(),
                "arguments": arguments,
                "output": layer(*arguments),
            }
        )
    return layers


def save_program(module, arguments, path):
    exported = torch.export.export(module, arguments)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # which holds the paths of this machine
    torch.export.save(exported, path)


def record_exported_programs(version):
    """Saves a program for each operator that export keeps. Returns a call of each, by file."""
    modules = {
        "multiclass_nms": (MulticlassNms(), detection_arguments),
        "matrix_nms": (MatrixNms(), detection_arguments),
        "viterbi_decode": (ViterbiDecode(), lambda: sequence_arguments()[:3]),
    }
    calls = {}
    for name, (module, make_arguments) in modules.items():
        file_name = f"format-{version}-{name}.pt2"
        with ops.export_kernels():
            save_program(module, make_arguments(), FOLDER / file_name)
        arguments = make_arguments()
        calls[file_name] = {"arguments": arguments, "output": module(*arguments)}
    return calls


@torch.no_grad()
def record(version):
    arguments = torch.randn(4, 6), torch.rand(4, 6).round()
    graph = torch.fx.symbolic_trace(program)
    return {
        "layers": record_layers(),
        "program": {"graph": graph, "arguments": arguments, "output": program(*arguments)},
        "exported": record_exported_programs(version),
        "signatures": {name: parameters_of(f) for name, f in public_callables().items()},
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(record(sys.argv[1]), FOLDER / f"format-{sys.argv[1]}.pt")
