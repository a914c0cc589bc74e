"""The norms of activations and of weights."""

import importlib
import json

from .case import JSON, PDMODEL, F, case, floats, old_operator, paddle, weight

IMAGES, IMAGES_LAST = floats(-2, 4, -3, -5), floats(-2, -3, -5, 4)
SEQUENCES, VOLUMES = floats(-2, 4, -5), floats(-2, 4, -3, -2, -5)


def layer(name, kind, x, *sizes, becomes=None, gradients=True, edit=None, **options):
    """A case of one of Paddle's layers in eval mode."""

    def build(x):
        norm = getattr(paddle.nn, kind)(*sizes, **options)
        norm.eval()
        return norm(x)

    case(name, build, x, layers=(becomes,) if becomes else (), gradients=gradients, edit=edit)


def synchronize(folder):
    """Makes each batch norm a sync_batch_norm, which has the same operands and attributes."""
    if (path := folder / "inference.json").exists():
        path.write_text(path.read_text().replace('"1.batch_norm', '"1.sync_batch_norm'))
        return
    path = folder / "inference.pdmodel"
    messages = importlib.import_module("paddle.base.proto.framework_pb2")
    program = messages.ProgramDesc.FromString(path.read_bytes())
    for operator in program.blocks[0].ops:
        operator.type = operator.type.replace("batch_norm", "sync_batch_norm")
    path.write_bytes(program.SerializeToString())


layer("batch_norm", "BatchNorm2D", IMAGES, 4, epsilon=0.001, becomes="BatchNorm2d")
layer("batch_norm", "BatchNorm2D", IMAGES_LAST, 4, data_format="NHWC", becomes="BatchNorm2d")
# Paddle has no gradient for these two.
layer("batch_norm", "BatchNorm2D", IMAGES, 4, weight_attr=False, bias_attr=False, gradients=False)
layer("batch_norm", "BatchNorm2D", IMAGES, 4, bias_attr=False, gradients=False)
layer("batch_norm", "BatchNorm1D", floats(-3, 4), 4, becomes="BatchNorm1d")
layer("batch_norm", "BatchNorm1D", floats(-2, -5, 4), 4, data_format="NLC", becomes="BatchNorm1d")
layer("batch_norm", "BatchNorm3D", VOLUMES, 4, becomes="BatchNorm3d")
layer("batch_norm", "BatchNorm", IMAGES, 4, is_test=True, becomes="BatchNorm2d")
case(
    "batch_norm",
    lambda x, mean, variance: F.batch_norm(x, mean, variance, weight(4), weight(4)),
    IMAGES,
    floats(4),
    floats(4, low=0.5),
    gradients=False,  # Paddle has none for the statistics
)

case(
    "batch_norm",
    lambda x: paddle.nn.BatchNorm2D(4, use_global_stats=False)(x),  # the batch's own statistics
    IMAGES,
    only=JSON,  # Paddle 2.6.2 cannot run its export
    layers=("BatchNorm2d",),
)
layer("sync_batch_norm", "BatchNorm2D", IMAGES, 4, becomes="BatchNorm2d", edit=synchronize)

layer("layer_norm", "LayerNorm", floats(-2, -3, 6), 6, epsilon=0.001, becomes="LayerNorm")
layer("layer_norm", "LayerNorm", floats(-2, 3, 6), [3, 6], becomes="LayerNorm")
layer("layer_norm", "LayerNorm", floats(-2, 6), 6, bias_attr=False, becomes="LayerNorm")
layer("layer_norm", "LayerNorm", floats(-2, 6), 6, weight_attr=False)
case("layer_norm", lambda x: F.layer_norm(x, [3, 6]), floats(-2, 3, 6))
case("layer_norm", lambda x, w, b: F.layer_norm(x, 6, w, b), floats(-2, 6), floats(6), floats(6))


def make_rms_norm(folder):
    """Turns a layer norm without a bias into an rms_norm."""
    path = folder / "inference.json"
    graph = json.loads(path.read_text())
    operators = graph["program"]["regions"][0]["blocks"][0]["ops"]
    (norm,) = (each for each in operators if each["#"] == "1.layer_norm")
    shape = {"N": "normalized_shape", "AT": {"#": "0.a_array", "D": [{"#": "0.a_i64", "D": 6}]}}
    attributes = [each for each in norm["A"] if each["N"] != "begin_norm_axis"]
    norm.update(
        {"#": "1.rms_norm", "I": norm["I"][:2], "O": norm["O"][:2], "A": [*attributes, shape]}
    )
    path.write_text(json.dumps(graph))


case(
    "rms_norm",
    lambda x: F.layer_norm(x, 6, weight(6), epsilon=0.001),
    floats(-2, 3, 6),
    reference=lambda x: x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + 0.001) * weight(6),
    edit=make_rms_norm,
    only=JSON,
    layers=("RMSNorm",),
)

layer("group_norm", "GroupNorm", IMAGES, 2, 4, epsilon=0.001, becomes="GroupNorm")
layer("group_norm", "GroupNorm", IMAGES_LAST, 2, 4, data_format="NHWC", becomes="GroupNorm")
# Without a scale, Paddle 3's gradient is wrong.
layer("group_norm", "GroupNorm", SEQUENCES, 1, 4, weight_attr=False, gradients=False)
layer("group_norm", "GroupNorm", VOLUMES, 4, 4, bias_attr=False)

layer("instance_norm", "InstanceNorm2D", IMAGES, 4, epsilon=0.001, becomes="InstanceNorm2d")
layer("instance_norm", "InstanceNorm1D", SEQUENCES, 4, becomes="InstanceNorm1d")
layer("instance_norm", "InstanceNorm3D", VOLUMES, 4, becomes="InstanceNorm3d")
layer("instance_norm", "InstanceNorm2D", IMAGES, 4, weight_attr=False, bias_attr=False)


def old_lrn(**attributes):
    return lambda x: old_operator("lrn", {"X": x}, ("Out", "MidOut"), **attributes)


case("lrn", old_lrn(n=3, k=1.5, alpha=0.2, beta=0.6), IMAGES, only=PDMODEL)
case("lrn", old_lrn(alpha=0.2, data_format="NHWC"), IMAGES_LAST, only=PDMODEL)


def old_affine_channel(layout):
    def build(x):
        inputs = {"X": x, "Scale": weight(4), "Bias": weight(4)}
        return old_operator("affine_channel", inputs, data_layout=layout)

    return build


case("affine_channel", old_affine_channel("NCHW"), IMAGES, only=PDMODEL)
case("affine_channel", old_affine_channel("NHWC"), IMAGES_LAST, only=PDMODEL)
case("affine_channel", old_affine_channel("AnyLayout"), floats(-2, 4, 3, 4), only=PDMODEL)
case(
    "affine_channel",
    lambda x: paddle._C_ops.affine_channel(x, weight(4), weight(4), "NCHW"),
    IMAGES,
    only=JSON,
)

for dim, iterations in [(1, 2), (0, 1)]:
    case(
        "spectral_norm",
        lambda w, options=(dim, iterations): paddle.nn.SpectralNorm([4, 3, 2], *options)(w),
        floats(4, 3, 2),
        gradients=False,  # Paddle's is not the derivative of its result
    )
