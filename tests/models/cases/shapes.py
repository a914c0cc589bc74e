"""Operators that read or change a tensor's shape."""

from .case import JSON, PDMODEL, case, floats, given, ints, old_operator, paddle


def _old(type, **attributes):
    outputs = ("Out", "XShape") if type.endswith("2") else ("Out",)
    return lambda x: old_operator(type, {"X": x}, outputs, **attributes)


case(
    "shape",
    lambda x, y: [paddle.shape(x), paddle.shape(paddle.shape(x)), paddle.shape(y)],
    floats(-2, 3),
    ints(),
)
case("shape32", lambda x: paddle._C_ops.shape(x), floats(-2, 3), only=JSON)
case("numel", lambda x: [paddle.numel(x), paddle.numel(paddle.shape(x))], floats(-2, 3))
case("is_empty", lambda x, y: [paddle.is_empty(x), paddle.is_empty(y)], floats(-2), floats(0, 3))

case("reshape", lambda x: x.reshape([0, -1, 2]), floats(-2, 3, 4))
case("reshape", lambda x, y: paddle.reshape(x, paddle.shape(y)), floats(-2, 3, 4), floats(-4, -6))
case("reshape", lambda x: x.reshape([-1, paddle.shape(x)[0], 2]), floats(-2, 3, 4))
case("reshape", lambda x, shape: x.reshape(shape), floats(2, 3, 4), given([0, -1], "int32"))
case("reshape", lambda x: [x.reshape([]), paddle.shape(x)[0].reshape([1])], floats(-1, 1))
case("reshape", lambda x: x.reshape([0, 0, 2, 2]), floats(2, 0, 4), gradients=False, only=JSON)
case("reshape", lambda x: x.reshape([0, -1]), floats(3, 0, 2), gradients=False, only=JSON)
case("reshape", lambda x: paddle.shape(x.reshape([0, 0, 2, 2])), floats(2, 0, 4), only=PDMODEL)
case("reshape1", _old("reshape", shape=[0, -1]), floats(-2, 3, 4), only=PDMODEL)

case(
    "flatten",
    lambda x, y: [x.flatten(1), x.flatten(-3, -2), y.flatten()],
    floats(-2, 3, 4),
    floats(),
)
for axis in (1, 0, 2, 3):
    case("flatten2", _old("flatten2", axis=axis), floats(-2, 3, 4), only=PDMODEL)

case(
    "squeeze",
    lambda x: [x.squeeze(1), x.squeeze([1, -1]), x.squeeze(), x.squeeze(2), x.squeeze([1, -3])],
    floats(-2, 1, 3, 1),
)
case("squeeze", lambda x: [x.squeeze(), paddle.shape(x)[:1].squeeze(0)], floats(1, 1))
case(
    "unsqueeze",
    lambda x: [x.unsqueeze(-1), x.unsqueeze([2, 0, -2]), paddle.shape(x)[0].unsqueeze(0)],
    floats(-2, 3),
)
case(
    "unsqueeze",
    lambda x, axes: x.unsqueeze(axes),
    floats(2, 3),
    given([0, 2], "int32"),
    gradients=False,
)
case("transpose", lambda x: [x.transpose([2, 0, 1]), x.transpose([-1, 1, 0])], floats(-2, 3, 4))
case("transpose", lambda x: x.transpose([]), floats())
case("transpose1", _old("transpose", axis=[1, 0]), floats(-2, 3), only=PDMODEL)
