"""Operators that reverse or rotate axes, or work on triangles and diagonals."""

from .case import JSON, PDMODEL, F, case, floats, given, ints, old_operator, paddle

case("flip", lambda x: [x.flip([0, -1]), paddle.shape(x).flip([0])], floats(-2, 3, 4))
case("reverse", lambda x: paddle._C_ops.reverse(x, [1]), floats(-2, 3), only=JSON)
case("reverse", lambda x: old_operator("reverse", {"X": x}, axis=[1]), floats(-2, 3), only=PDMODEL)
case("roll", lambda x: [x.roll([1, -5], [0, -1]), x.roll(2)], floats(-3, 4))
case("roll", lambda x, shifts: x.roll(shifts, [1, 0]), ints(3, 4), given([1, 2], "int64"))
case("tril", lambda x: [x.tril(), x.tril(-1), x.triu(), x.triu(2)], floats(-2, 3, 4))
case(
    "diag",
    lambda x, y: [paddle.diag(x, -1), paddle.diag(x, 1, 2.5), paddle.diag(y, 1)],
    floats(3),
    floats(3, 4),
)
case("diag", lambda x: paddle.diag(x, 1, 2), ints(3))
case(
    "diag_embed",
    lambda x: [F.diag_embed(x), F.diag_embed(x, -1, 2, 0)],
    floats(2, 3),
    gradients=False,
)
case("diagonal", lambda x: [x.diagonal(), x.diagonal(-1, -1, 0)], floats(2, 3, 4))
case(
    "fill_diagonal_tensor",
    lambda x, y: paddle.diagonal_scatter(x, y, 1),
    floats(3, 4),
    floats(3),
    gradients=False,
)
case(
    "fill_diagonal_tensor",
    lambda x, y: paddle.diagonal_scatter(x, y, 0, 0, 2),
    floats(3, 2, 4),
    floats(2, 3),
    gradients=False,
)
