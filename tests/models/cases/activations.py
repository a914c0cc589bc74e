"""Activation functions."""

from .case import JSON, PDMODEL, F, case, floats, given, old_operator, paddle, weight

WIDE = floats(-4, 6, low=-8, high=8)


def activation(name, *settings, function=None):
    """One case, with the function's defaults and then with each setting."""
    every = [{}, *settings]
    case(name, lambda x: [getattr(F, function or name)(x, **each) for each in every], WIDE)


for name in ("relu", "relu6", "silu", "softsign", "swish", "mish", "hardswish"):
    activation(name)
activation("logsigmoid", function="log_sigmoid")
activation("tanh_shrink", function="tanhshrink")
activation("leaky_relu", {"negative_slope": 0.3}, {"negative_slope": 2.0})
activation("thresholded_relu", {"threshold": -2.0})
activation("elu", {"alpha": 0.3}, {"alpha": -0.5})
activation("celu", {"alpha": 0.3})
activation("selu", {"scale": 1.5, "alpha": 0.5})
activation("gelu", {"approximate": True})
activation("softplus", {"beta": 2, "threshold": 3})
activation("hardtanh", {"min": -3.0, "max": 5.0})
activation("hardsigmoid", {"slope": 0.2}, {"slope": 0.1, "offset": 0.3})
activation("hardshrink", {"threshold": 3.0})
activation("softshrink", {"threshold": 3.0})
activation("softmax", {"axis": 0})
activation("log_softmax", {"axis": 0})

case("relu", lambda x: F.relu(x), floats(0, 3))
case("softmax", lambda x: [F.softmax(x), F.log_softmax(x)], floats())
case("hardshrink", lambda x: F.hardshrink(x), given([-0.5, 0.5, 0.2]))
case("thresholded_relu", lambda x: F.thresholded_relu(x, 1.0, 2.5), WIDE, only=JSON)
case("mish", lambda x: paddle._C_ops.mish(x, 1.0), WIDE, only=JSON, gradients=False)
case("stanh", lambda x: [paddle.stanh(x), paddle.stanh(x, 0.3, 2.0)], WIDE)
case("rrelu", lambda x: F.rrelu(x, 0.1, 0.4, training=False), WIDE, gradients=False)
case("soft_relu", lambda x: old_operator("soft_relu", {"X": x}, threshold=3.0), WIDE, only=PDMODEL)
case("swiglu", lambda x, y: [F.swiglu(x, y), F.swiglu(x)], WIDE, WIDE, only=JSON)

case("prelu", lambda x: paddle.nn.PReLU(3)(x), floats(-2, 3, 4, 5), layers=("PReLU",))
case("prelu", lambda x: paddle.nn.PReLU()(x), floats(-5), layers=("PReLU",))
case("prelu", lambda x: F.prelu(x, weight(5), "NHWC"), floats(-2, 3, 4, 5), layers=("PReLU",))
for mode, shape in [("element", (1, 3, 4, 5)), ("channel", (1, 3, 1, 1))]:
    case(
        "prelu",
        lambda x, mode=mode, shape=shape: old_operator(
            "prelu", {"X": x, "Alpha": weight(*shape)}, mode=mode
        ),
        floats(-2, 3, 4, 5),
        only=PDMODEL,
    )

case("maxout", lambda x: [F.maxout(x, 2), F.maxout(x, 3, axis=-1)], floats(-2, 4, 2, 6))
