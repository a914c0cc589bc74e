"""What a loaded model calls where torch has no function for the job.

Users' pickles and converted source name what is listed here. So each must stay in its module, and
keep its arguments. Generated code can name nothing else, and the rest of this folder is private.
"""

STORED_NAMES = {
    "activations": ["rrelu"],
    "anchors": ["anchor_boxes", "density_prior_boxes", "variances_like"],
    "arithmetic": [
        "divide",
        "floored_quotient",
        "larger",
        "round_ties_away",
        "smaller",
        "truncated_quotient",
    ],
    "arrays": ["remove"],
    "attention": ["attend", "flash_attention"],
    "checks": ["as_presumed"],
    "complex_numbers": ["complex_dtype_for"],
    "control_flow": ["truth", "while_loop", "write"],
    "counting": ["histogram"],
    "detection": ["clip_to_image", "minus_one_if_empty", "nms_in_order", "yolo_box_with_gradient"],
    "fused": [
        "Finish",
        "FusedConv2d",
        "FusedLSTM",
        "FusedLinear",
        "channels_to_pixels",
        "with_channels_last",
    ],
    "indexing": ["from_front", "gather_nd", "gather_tree", "put", "put_along", "scatter_nd_add"],
    "interpolation": ["interpolate", "scaled_size"],
    "linear": ["at_least_float32", "first_dim_of_size"],
    "logic": ["equal_all", "logical_right_shift"],
    "normalization": ["doubled_if_single", "spectral_norm", "undoubled"],
    "numbers": ["narrowed", "saturated", "saturating_product", "vector"],
    "padding": ["pad_circular", "same_padding"],
    "pooling": [
        "adaptive_avg_pool",
        "adaptive_max_pool",
        "avg_pool",
        "avg_pool3d",
        "lp_pool",
        "max_pool",
        "max_pool_with_indices",
    ],
    "quantisation": ["quantize", "quantize_dequantize"],
    "ranges": ["element", "float_range"],
    "recurrent": ["run", "with_lengths"],
    "regions": ["collect_fpn_proposals", "psroi_pool", "roi_pool"],
    "shapes": ["reshape", "squeeze", "with_the_rest"],
    "signals": ["overlap_add"],
    "slicing": ["sliced", "with_slice_set"],
    "sorting": ["first_appearances"],
}
