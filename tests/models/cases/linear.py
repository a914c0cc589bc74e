"""Products of matrices."""

from .case import case, floats, paddle, weight

case("matmul", lambda x: paddle.nn.Linear(4, 4)(x), floats(-2, 3, 4), layers=("Linear",))
case(
    "matmul",
    lambda x: paddle.matmul(x, weight(5, 4), transpose_y=True),
    floats(-2, 4),
    layers=("Linear",),
)
case("matmul", lambda x, y: paddle.matmul(x, y, True, True), floats(-2, 3, 4), floats(5, 3))
