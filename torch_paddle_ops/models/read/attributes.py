"""The attributes that many operators carry, and that have no effect on their results."""

import re
from typing import Any

# Bookkeeping, and hints for one device's kernels.
_BOOKKEEPING = """
    op_role op_role_var op_namescope op_callstack op_device op_dist_attr struct_name origin_id
    chunk_id stop_gradient persistable is_persistable trainable name place place_type force_cpu
    use_cudnn use_mkldnn use_onednn use_gpudnn use_quantizer use_addto exhaustive_search
    workspace_size_MB search_times mkldnn_data_type onednn_data_type force_fp32_output is_test
    with_quant_attr quantization_type skip_quant out_threshold activation_bits weight_bits
    bit_length
"""
_NO_EFFECT = frozenset(_BOOKKEEPING.split())
# What quantisation notes about the ranges of an operator's inputs and outputs.
_RANGE_NOTE = re.compile(r"\w+\d+_threshold|Input_scale|out_\d+_threshold")

# A predictor's passes set these when they fuse operators. An export leaves them at these values.
_UNFUSED: dict[str, Any] = {
    "fuse_relu": False,
    "fuse_brelu": False,
    "fuse_brelu_threshold": 6.0,
    "fuse_relu_before_depthwise_conv": False,
    "fuse_residual_connection": False,
    "fuse_activation": "",
    "fuse_alpha": 0.0,
    "fuse_beta": 0.0,
    "fused_reshape_X": [],
    "fused_reshape_Y": [],
    "fused_reshape_Out": [],
    "fused_transpose_X": [],
    "fused_transpose_Y": [],
    "fused_transpose_Out": [],
    "Scale_x": 1.0,
    "Scale_y": 1.0,
    "Scale_in": 1.0,
    "Scale_in_eltwise": 1.0,
    "Scale_out": 1.0,
    "Scale_weights": [1.0],
    "scale_x": 1.0,
    "scale_y": [1.0],
    "scale_out": 1.0,
}


def has_no_effect(name: str, value: Any) -> bool:
    if name in _UNFUSED:
        return bool(value == _UNFUSED[name])
    return name in _NO_EFFECT or _RANGE_NOTE.fullmatch(name) is not None
