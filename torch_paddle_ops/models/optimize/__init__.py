"""optimize_for_inference: rewrites a model's calls into fewer and faster ones."""

import torch

from ..model import Model, Optimized
from .constants import fold_constants
from .folding import find_products, fold_affine_maps
from .fusion import build_layers, fuse_lstms
from .graph import Rewrite
from .memory import keep_channels_last, keep_outputs_contiguous, work_in_place
from .spelled_out import merge_gated_shortcuts, replace_spelled_out


def optimize(model: Model) -> Optimized:
    # The result must not depend on the caller's modes.
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        rewrite = Rewrite(model)
        for step in (
            fold_constants,
            replace_spelled_out,
            merge_gated_shortcuts,
            find_products,
            fold_affine_maps,
            build_layers,
            fuse_lstms,
            work_in_place,
            keep_channels_last,
            keep_outputs_contiguous,
        ):
            step(rewrite)
            rewrite.drop_unused()
        return rewrite.finish()
