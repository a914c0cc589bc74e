"""Products of matrices."""

from .case import JSON, PDMODEL, F, case, floats, ints, old_operator, paddle, weight

LINEAR = ("Linear",)

case("matmul", lambda x: paddle.nn.Linear(4, 4)(x), floats(-2, 3, 4), layers=LINEAR)
case(
    "matmul",
    lambda x: paddle.matmul(x, weight(5, 4), transpose_y=True),
    floats(-2, 4),
    layers=LINEAR,
)
case("matmul", lambda x, y: paddle.matmul(x, y, True, True), floats(-2, 3, 4), floats(5, 3))
case("matmul", lambda x, y: paddle.matmul(x, y, True, True), floats(4), floats(4))
case("matmul", lambda x, y: paddle.matmul(x, y), floats(-2, 1, 3, 4), floats(1, 5, 4, 2))
case("matmul", lambda x, y: paddle.matmul(x, y), floats(-2, 3, 4), floats(4))


def old_matmul(x, y, **attributes):
    return old_operator("matmul", {"X": x, "Y": y}, **attributes)


case(
    "old_matmul",
    lambda x, y: old_matmul(x, y, transpose_X=True, transpose_Y=True, alpha=0.5),
    floats(-2, 3, 4),
    floats(-2, 5, 3),
    only=PDMODEL,
)
case(
    "old_matmul",
    lambda x: old_matmul(x, weight(4, 5)) + weight(5),
    floats(-2, 3, 4),
    only=PDMODEL,
    layers=LINEAR,
)
case("old_matmul", old_matmul, floats(4), floats(4), only=PDMODEL)


def mul(x, y, x_num_col_dims, y_num_col_dims):
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.matmul_with_flatten(x, y, x_num_col_dims, y_num_col_dims)
    attributes = {"x_num_col_dims": x_num_col_dims, "y_num_col_dims": y_num_col_dims}
    return old_operator("mul", {"X": x, "Y": y}, **attributes)


case("mul", lambda x: mul(x, weight(12, 5), 1, 1) + weight(5), floats(-2, 3, 4), layers=LINEAR)
case("mul", lambda x, y: mul(x, y, 2, 2), floats(-2, 3, 2, 3), floats(3, 2, 4, 2))


def fc(x):
    w, bias = weight(12, 5), weight(5)
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.fc(x, w, bias, 1, "relu", False)
    return old_operator("fc", {"Input": x, "W": w, "Bias": bias}, activation_type="relu")


case("fc", fc, floats(-2, 3, 4), gradients=False, layers=LINEAR)
for transposed in (False, True):
    case(
        "linear_v2",
        lambda x, t=transposed: paddle._C_ops.linear_v2(x, weight(4, 4), weight(4), t),
        floats(-2, 3, 4),
        only=JSON,
        layers=LINEAR,
    )

case("bmm", lambda x, y: paddle.bmm(x, y), floats(-2, 3, 4), floats(-2, 4, 5))
case("mv", lambda x, y: paddle.mv(x, y), floats(-2, 3), floats(3))
case("dot", lambda x, y: paddle.dot(x, y), floats(-2, 3), floats(-2, 3))
case("dot", lambda x, y: paddle.dot(x, y), ints(3, dtype="int32"), ints(3, dtype="int32"))
case("addmm", lambda *xs: paddle.addmm(*xs, 0.5, 2.0), floats(1, 4), floats(2, 3), floats(3, 4))
case(
    "baddbmm",
    lambda *xs: paddle.baddbmm(*xs, beta=0.5, alpha=2.0),
    floats(2, 3, 5),
    floats(2, 3, 4),
    floats(2, 4, 5),
    only=JSON,
)
case("multi_dot", lambda *xs: paddle.linalg.multi_dot(xs), floats(3), floats(3, 4), floats(4, 2))
case("einsum", lambda *xs: paddle.einsum("bij,bkj->bik", *xs), floats(-2, 3, 4), floats(-2, 5, 4))
case("einsum", lambda *xs: paddle.einsum("...j,jk", *xs), floats(2, 3, 4), floats(4, 5), only=JSON)
case("einsum", lambda x: paddle.einsum("ii", x), floats(3, 3))
case(
    "bilinear",
    lambda *xs: F.bilinear(*xs, weight(5, 3, 4), weight(1, 5)),
    floats(-2, 3),
    floats(-2, 4),
)
case("kron", lambda x, y: paddle.kron(x, y), floats(2, 3), floats(2, 2, 2))
case("cross", lambda x, y: [x.cross(y), x.cross(y, -1)], floats(2, 3, 3), floats(2, 3, 3))
