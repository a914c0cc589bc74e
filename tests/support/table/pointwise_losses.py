"""The losses that are one formula an element."""

import torch
from torch.nn.functional import logsigmoid

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, bits, normal, uniform, with_reductions


def reduced(unreduced_terms):
    """From the terms of each element's loss and gradients, for an upstream gradient of 1."""

    def terms(tensors, upstream, reduction, **options):
        sizes = unreduced_terms(**tensors, **options)
        loss = sizes.pop("output")
        share = 1 / max(loss.numel(), 1) if reduction == "mean" else 1
        return {
            "output": loss if reduction == "none" else share * loss.nansum(),
            **{
                name: (share * upstream * size).expand_as(loss).sum_to_size(tensors[name].shape)
                for name, size in sizes.items()
                if name in tensors
            },
        }

    return terms


def huber_rows():
    return with_reductions(
        "modified_huber_loss",
        ops.modified_huber_loss,
        lambda s: {"input": normal(s, 1.5), "label": bits(s)},
        grads=("input",),
        labels=("label",),
        layer=ops.nn.ModifiedHuberLoss,
        is_loss=True,
        features=EVERY_FEATURE,
    )


def margin_terms(label, margin, **scores):
    size = sum(score.abs() for score in scores.values())
    return {"output": abs(margin) + size, "label": size} | dict.fromkeys(scores, label.abs())


def margin_rows():
    common = {
        "rare_grads": ("label",),
        "labels": ("label",),
        "is_loss": True,
        "terms": reduced(margin_terms),
        "features": EVERY_FEATURE,
    }
    return [
        *with_reductions(
            "margin_rank_loss",
            ops.margin_rank_loss,
            lambda s: {"left": normal(s), "right": normal(s), "label": 2 * bits(s) - 1},
            {"margin": 0.25},
            grads=("left", "right"),
            layer=ops.nn.MarginRankLoss,
            **common,
        ),
        Row(
            "margin_ranking_loss-broadcast",
            ops.margin_ranking_loss,
            lambda s: {"input": normal(s), "other": normal(s[1:]), "label": 2 * bits(s) - 1},
            {"margin": 0.25, "reduction": "mean"},
            kernel="margin_rank_loss",
            grads=("input", "other"),
            shared=("other",),
            layer=ops.nn.MarginRankingLoss,
            **common,
        ),
    ]


def log_loss_terms(input, label):
    # Rounding the argument of a logarithm moves it by an ulp of 1.
    return {"output": torch.ones_like(input), "label": 1 + (input * (1 - input) + 1e-4).log().abs()}


def log_loss_rows():
    return with_reductions(
        "log_loss",
        ops.log_loss,
        lambda s: {"input": 0.02 + 0.96 * uniform(s), "label": bits(s)},
        grads=("input",),
        rare_grads=("label",),
        labels=("label",),
        is_loss=True,
        terms=reduced(log_loss_terms),
        features=EVERY_FEATURE,
    )


def focal_terms(logit, label, normalizer=1, alpha=0.25, gamma=2.0):
    x = logit.clamp(-1000, 1000)
    p, not_p = x.sigmoid(), (-x).sigmoid()
    miss = p * (1 - label) + not_p * label
    bce = -label * logsigmoid(x) - (1 - label) * logsigmoid(-x)
    # An exponential's relative error grows with its argument.
    focus = miss**gamma / normalizer * (1 + gamma * x.abs() / 8)
    return {
        "output": focus * bce,
        "logit": focus * (miss + gamma * bce * p * not_p / miss),
        "label": focus * (x.abs() + bce * (1 + gamma / miss)),
        "normalizer": focus * bce / normalizer,
    }


def focal_rows():
    common = {
        "grads": ("logit",),
        "is_loss": True,
        "terms": reduced(focal_terms),
        "features": EVERY_FEATURE,
        "compiles_to_kernel_from": 2**16,
        "fuses_on_cuda": True,
    }
    return [
        *with_reductions(
            "sigmoid_focal_loss",
            ops.sigmoid_focal_loss,
            lambda s: {"logit": normal(s, 3), "label": bits(s)},
            labels=("label",),
            **common,
        ),
        Row(
            "sigmoid_focal_loss-soft-normalized",
            ops.sigmoid_focal_loss,
            lambda s: {"logit": normal(s, 3), "label": uniform(s), "normalizer": uniform(1) + 2},
            {"alpha": 0.6, "gamma": 1.5, "reduction": "none"},
            rare_grads=("label", "normalizer"),
            labels=("label", "normalizer"),
            shared=("normalizer",),
            **common,
        ),
    ]


def varifocal_terms(input, target, label=None, alpha=0.75, gamma=2.0, use_sigmoid=True):
    label = (target > 0).double() if label is None else label
    x = input.clamp(-1000, 1000) if use_sigmoid else input.logit().clamp(-100, 100)
    p, not_p = x.sigmoid(), (-x).sigmoid()
    bce = -target * logsigmoid(x) - (1 - target) * logsigmoid(-x)
    # An exponential's relative error grows with its argument. At 0, a power is that of 1e-38.
    focus = alpha * (p**gamma + 1e-12) * (1 + gamma * x.abs() / 8)
    weight = focus * (1 - label) + target * label
    slope = weight * (p * (1 - target) + not_p * target) + gamma * focus * (1 - label) * not_p * bce
    return {
        "output": weight * bce,
        "input": slope if use_sigmoid else slope / (p * not_p).clamp(min=1e-12),
        "target": label * bce + weight * (1 + x.abs()),
        "label": (focus + target) * bce,
    }


def varifocal_rows():
    common = {
        "grads": ("input",),
        "is_loss": True,
        "terms": reduced(varifocal_terms),
        "features": EVERY_FEATURE,
        "compiles_to_kernel_from": 2**16,
        "fuses_on_cuda": True,
    }
    return [
        Row(
            "varifocal_loss-logits",
            ops.varifocal_loss,
            lambda s: {"input": normal(s, 3), "target": uniform(s) * bits(s)},
            {"use_sigmoid": True, "gamma": 2.0, "reduction": "sum"},
            labels=("target",),
            **common,
        ),
        Row(
            "varifocal_loss-probabilities",
            ops.varifocal_loss,
            lambda s: {"input": 0.02 + 0.96 * uniform(s), "target": uniform(s), "label": bits(s)},
            {"use_sigmoid": False, "alpha": 0.5, "gamma": 1.5, "reduction": "none"},
            rare_grads=("label", "target"),
            labels=("target", "label"),
            bounds=(0, 1),
            **common,
        ),
    ]


ROWS = [*huber_rows(), *margin_rows(), *log_loss_rows(), *focal_rows(), *varifocal_rows()]
