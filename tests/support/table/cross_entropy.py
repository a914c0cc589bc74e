"""Cross entropy, with each kind of label."""

import torch

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, distribution, normal, uniform


def terms(
    tensors, upstream, reduction, axis, label_smoothing=0.0, ignore_index=-100, use_softmax=True
):
    x, label = tensors["input"].movedim(axis, -1), tensors["label"]
    classes, soft = x.shape[-1], label.dim() == x.dim()
    if soft:
        y = label.movedim(axis, -1)
        counts = torch.ones_like(x[..., :1])
    else:
        y = (label[..., None] == torch.arange(classes)).double()
        counts = (label[..., None] != ignore_index).double()
    prior, weight = tensors.get("prior_dist", 1 / classes), tensors.get("weight")
    q = counts * ((1 - label_smoothing) * y + label_smoothing * prior)
    mass = q.sum(-1, keepdim=True)
    row_weight = counts if weight is None else (q * weight).sum(-1, keepdim=True)
    surprise = (x.log_softmax(-1) if use_softmax else x.log()).abs().nan_to_num(0, 0)
    loss = (q * surprise).sum(-1, keepdim=True) + mass  # the logarithm is of a sum near 1 or more

    share = 1 / row_weight.sum() if reduction == "mean" else 1
    if reduction == "none":
        upstream = upstream.movedim(axis, -1) if soft else upstream[..., None]
    upstream = upstream * share
    # An exponential's relative error grows with its argument.
    softmax = x.softmax(-1) * (1 + surprise / 16)
    # What a unit of a row's weight, and of its q, moves the result by. A mean divides by W.
    by_weight = upstream * (loss + (reduction == "mean") * share * (row_weight * loss).sum())
    by_q = upstream * row_weight * (1 + surprise) + (0 if weight is None else by_weight * weight)
    sizes = row_weight * loss
    sizes = sizes.movedim(-1, axis) if soft else sizes[..., 0]
    return {
        "output": sizes if reduction == "none" else share * sizes.sum(),
        "input": (upstream * row_weight * (mass * softmax + q)).movedim(-1, axis) * use_softmax,
        "label": by_q.movedim(-1, axis),
        "weight": (by_weight * q).sum_to_size(classes),
        "prior_dist": (label_smoothing * by_q).sum_to_size(classes),
    }


def cross_entropy_rows():
    def row(name, reduction, soft=False, axis=-1, extras=(), **options):
        def make(shape):
            shape = list(shape)
            classes = shape[axis] = max(shape[axis], 2)
            softmax = options.get("use_softmax", True)
            tensors = {"input": normal(shape, 3) if softmax else uniform(shape) * 0.9 + 0.05}
            if soft:
                tensors["label"] = distribution(shape, axis)
            else:
                del shape[axis]
                tensors["label"] = torch.randint(classes, shape)
                if "ignore_index" not in options:
                    tensors["label"].view(-1)[1::5] = -100
            choices = {"weight": uniform(classes) + 0.5, "prior_dist": distribution(classes)}
            return tensors | {extra: choices[extra] for extra in extras}

        return Row(
            f"cross_entropy-{name}-{reduction}",
            ops.cross_entropy,
            make,
            {"reduction": reduction, "axis": axis, **options},
            grads=("input",),
            rare_grads=("label",) * soft + extras,
            labels=("label", *extras),
            shared=extras,
            layer=None if extras else ops.nn.CrossEntropyLoss,
            is_loss=True,
            min_rank=2,
            class_axis=axis,
            terms=terms,
            compiles_to_kernel_from=0,
            features=EVERY_FEATURE,
        )

    both = ("weight", "prior_dist")
    return [
        row("indices", "mean"),
        row("smoothed", "none", label_smoothing=0.1, ignore_index=1),
        row("weighted-axis1", "sum", axis=1, extras=("weight",)),
        row("everything", "mean", extras=both, label_smoothing=0.2),
        row("soft-axis1", "mean", soft=True, axis=1),
        row("probabilities", "mean", extras=("weight",), use_softmax=False),
        row("probabilities-axis1", "none", axis=1, use_softmax=False, label_smoothing=0.1),
        row("soft-probabilities", "sum", soft=True, use_softmax=False),
        row("soft-everything", "none", soft=True, extras=both, label_smoothing=0.2),
    ]


def softmax_rows():
    def make(shape):
        *rows, classes = shape
        classes = max(classes, 2)
        return {"logits": normal((*rows, classes), 3), "label": torch.randint(classes, rows)}

    def both_terms(tensors, upstream, return_softmax):
        x = tensors["logits"]
        sizes = terms({**tensors, "input": x}, upstream[..., 0], "none", -1)
        softmax = x.softmax(-1) * (1 - x.log_softmax(-1).nan_to_num(0, 0, 0) / 16)
        through_softmax = 4 * softmax * return_softmax  # its upstream gradient is about 2 at most
        return {
            "output": sizes["output"][..., None],
            "output 1": softmax,
            "logits": sizes["input"] + through_softmax,
        }

    return [
        Row(
            f"softmax_with_cross_entropy{'-softmax' * return_softmax}",
            ops.softmax_with_cross_entropy,
            make,
            {"return_softmax": return_softmax},
            features=EVERY_FEATURE,
            terms=both_terms,
            compiles_to_kernel_from=0,
            kernel="cross_entropy",
            grads=("logits",),
            labels=("label",),
            is_loss=True,
            min_rank=2,
            keeps_layout=False,
            class_axis=-1,
        )
        for return_softmax in (False, True)
    ]


def parallel_row():
    """On one process. tests/ops and tests/features have it on several."""

    def make(shape):
        *rows, classes = shape
        label = torch.randint(max(classes, 2), rows)
        label.view(-1)[1::5] = -100
        return {"input": normal((*rows, max(classes, 2)), 3), "label": label}

    def unreduced_terms(tensors, upstream, **options):
        sizes = terms(tensors, upstream[..., 0], "none", -1, **options)
        return sizes | {"output": sizes["output"][..., None]}

    return Row(
        "parallel_cross_entropy",
        ops.parallel_cross_entropy,
        make,
        {"label_smoothing": 0.1},
        features=EVERY_FEATURE - {"dtensor"},
        terms=unreduced_terms,
        compiles_to_kernel_from=0,
        grads=("input",),
        labels=("label",),
        layer=ops.nn.ParallelCrossEntropy,
        is_loss=True,
        min_rank=2,
        class_axis=-1,
    )


ROWS = [*cross_entropy_rows(), *softmax_rows(), parallel_row()]
